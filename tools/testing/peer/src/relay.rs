// SPDX-License-Identifier: GPL-2.0

//! A responder that has nfsd answer each Call over TCP, and lets a case spoil the answer.

use crate::{
    link::{Link, Queues},
    nfs::{CALL, PROGRAM, REPLY_HEADER, V3_ATTRIBUTES, V3_READ},
    outcome::{Result, Stop},
    tcp::Tcp,
    verbs::{Endpoint, Params},
    wire::{Header, Segment, Settings, ERROR, NOMSG},
    xdr::{padded, word_at, words, Reader},
};
use std::{collections::VecDeque, net::SocketAddr, time::Duration};

/// The inline threshold that the relay advertises.
pub const INLINE: usize = 1024;
/// The grant, unless a case changes it.
pub const GRANT: u32 = 16;

const QUEUES: Queues = Queues {
    depth: 64,
    receive_size: INLINE,
};
/// How long one call of [`Relay::next`] may wait.
const TICK: Duration = Duration::from_millis(10);

/// A Call from the kernel's client, with its Read chunks pulled in.
pub struct Request {
    pub header: Header,
    pub call: Vec<u8>,
}

impl Request {
    pub fn is_v3(&self, procedure: u32) -> bool {
        self.call.get(12..24) == Some(&words(&[PROGRAM, 3, procedure]))
    }

    /// The first segment of the Write chunk.
    pub fn sink(&self) -> Result<Segment> {
        match self.header.writes.first().and_then(|chunk| chunk.first()) {
            Some(segment) => Ok(*segment),
            None => fail!("the client offered no Write chunk"),
        }
    }
}

/// A correct Reply that has not been sent.
#[derive(Clone)]
pub struct Response {
    pub header: Header,
    pub inline: Vec<u8>,
    placements: Vec<(Segment, Vec<u8>)>,
}

impl Response {
    pub fn bytes(&self) -> Vec<u8> {
        self.header.encode(&self.inline)
    }
}

/// Spreads `data` over `chunk`, and sets the lengths to match.
fn fill(chunk: &mut [Segment], mut data: &[u8]) -> Result<Vec<(Segment, Vec<u8>)>> {
    let mut placements = Vec::new();
    for segment in chunk {
        let (part, rest) = data.split_at(data.len().min(segment.length as usize));
        segment.length = part.len() as u32;
        if !part.is_empty() {
            placements.push((*segment, part.to_vec()));
        }
        data = rest;
    }
    ensure!(
        data.is_empty(),
        "the client's chunk is {} bytes short",
        data.len()
    );
    Ok(placements)
}

/// Cuts the data from a successful NFSv3 READ Reply.
fn take_read_data(reply: &mut Vec<u8>) -> Result<Vec<u8>> {
    let mut from = Reader(reply);
    from.take(REPLY_HEADER)?;
    if from.word()? != 0 {
        return Ok(Vec::new());
    }
    if from.flag()? {
        from.take(V3_ATTRIBUTES)?;
    }
    from.take(8)?;
    let data = from.opaque()?.to_vec();
    reply.truncate(reply.len() - padded(data.len()));
    Ok(data)
}

/// Puts a Call together from its inline part and its Read list.
fn reassemble(link: &mut Link, header: &Header, inline: &[u8]) -> Result<Vec<u8>> {
    let mut call = inline.to_vec();
    for chunk in header.reads.chunk_by(|a, b| a.0 == b.0) {
        let position = chunk[0].0 as usize;
        let legal = position % 4 == 0 && position <= call.len();
        ensure!(legal, "the client sent a Read chunk at position {position}");
        let mut data = Vec::new();
        for (_, segment) in chunk {
            data.extend(link.read(segment.handle, segment.offset, segment.length as usize)?);
        }
        data.resize(padded(data.len()), 0);
        call.splice(position..position, data);
    }
    Ok(call)
}

pub struct Relay {
    listener: Endpoint,
    link: Option<Link>,
    nfsd: Tcp,
    pub grant: u32,
    /// How many connections have ended.
    pub disconnects: usize,
    /// What the client sent in answer to callbacks.
    pub callback_answers: VecDeque<Vec<u8>>,
}

impl Relay {
    /// Listens at `address`, whose host also runs nfsd.
    pub fn listen(address: SocketAddr) -> Result<Self> {
        Ok(Self {
            listener: Endpoint::listen(address)?,
            link: None,
            nfsd: Tcp::connect(address.ip())?,
            grant: GRANT,
            disconnects: 0,
            callback_answers: VecDeque::new(),
        })
    }

    pub fn link(&mut self) -> Result<&mut Link> {
        let gone = || Stop::Closed("the client has gone".into());
        self.link.as_mut().ok_or_else(gone)
    }

    pub fn hang_up(&mut self) {
        self.disconnects += usize::from(self.link.take().is_some());
    }

    /// Treats the end of the connection as an ordinary event: the client will come back.
    pub fn tolerate<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        if let Err(Stop::Closed(_)) = result {
            self.hang_up();
            return Ok(None);
        }
        result.map(Some)
    }

    /// Sends a message to which the client may react by disconnecting. That can happen before the
    /// Send has completed here, and the device then reports it as failed although it has arrived.
    pub fn send_risking_disconnect(&mut self, bytes: &[u8]) -> Result {
        let sent = self.link()?.send(bytes);
        self.tolerate(sent).map(drop)
    }

    fn accept(&mut self) -> Result {
        while let Some(event) = self.listener.event()? {
            let Some(end) = event.request else { continue };
            self.hang_up();
            let settings = Settings {
                invalidation: true,
                ..Settings::both_ways(INLINE)
            };
            let mut ours = Params::new(&settings.encode());
            ours.outbound_reads = event.params.outbound_reads.min(1);
            self.link = Some(Link::accept(end, event.params, &ours, QUEUES)?);
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<Request>> {
        let link = self.link()?;
        let Some(message) = link.receive_within(TICK)? else {
            return Ok(None);
        };
        if word_at(&message.bytes, 12) != Some(ERROR) {
            let (header, inline) = Header::decode(&message.bytes)?;
            let call = reassemble(link, &header, inline)?;
            ensure!(
                word_at(&call, 0) == Some(header.xid),
                "the client's two XIDs differ"
            );
            if word_at(&call, 4) == Some(CALL) {
                return Ok(Some(Request { header, call }));
            }
        }
        self.callback_answers.push_back(message.bytes);
        Ok(None)
    }

    /// Waits briefly for a Call, accepting a new connection if one is asked for.
    pub fn next(&mut self) -> Result<Option<Request>> {
        self.accept()?;
        if self.link.is_none() {
            self.listener.wait(TICK)?;
            return Ok(None);
        }
        let received = self.receive();
        Ok(self.tolerate(received)?.flatten())
    }

    /// Has nfsd run the Call. Only an NFSv3 READ may come with a Write chunk.
    pub fn prepare(&mut self, request: &Request) -> Result<Response> {
        let mut inline = self.nfsd.call(&request.call)?;
        let mut header = Header::new(request.header.xid, self.grant);
        header.writes = request.header.writes.clone();
        header.reply = request.header.reply.clone();
        let mut placements = Vec::new();
        match &mut header.writes[..] {
            [] => {}
            [chunk] if request.is_v3(V3_READ) => {
                placements = fill(chunk, &take_read_data(&mut inline)?)?;
            }
            _ => fail!("the relay has no result for these Write chunks"),
        }
        let fits = header.encode(&inline).len() <= INLINE;
        match &mut header.reply {
            Some(chunk) if fits => drop(fill(chunk, &[])?),
            Some(chunk) => {
                placements.extend(fill(chunk, &std::mem::take(&mut inline))?);
                header.procedure = NOMSG;
            }
            None => ensure!(fits, "no Reply chunk for {} bytes", inline.len()),
        }
        Ok(Response {
            header,
            inline,
            placements,
        })
    }

    /// Does the RDMA Writes of `response`.
    pub fn place(&mut self, response: &Response) -> Result {
        let link = self.link()?;
        let mut placements = response.placements.iter();
        placements.try_for_each(|(segment, data)| link.write(segment.handle, segment.offset, data))
    }

    pub fn deliver(&mut self, response: &Response, invalidate: Option<u32>) -> Result {
        self.place(response)?;
        self.link()?
            .send_invalidating(&response.bytes(), invalidate)
    }

    /// Answers correctly.
    pub fn answer(&mut self, request: &Request) -> Result {
        let response = self.prepare(request)?;
        self.deliver(&response, None)
    }
}
