// SPDX-License-Identifier: GPL-2.0

//! Planning a Reply: which bytes go to which chunk, and which inline (RFC 8166 4.3).

use super::{
    chunk::{Chunks, Transfer, MAX_CHUNKS},
    header::{self, Fault, Message},
    inline::{sealed::Emit, Header, Inline, TooLong},
    message::{Layout, Payload, Remainder, Results},
    negotiate::SendThreshold,
    xdr::Xid,
};

/// The header of a Reply, which returns the Call's chunks with the lengths written.
#[derive(Clone, Copy, Debug)]
pub struct ReplyHeader<'a> {
    xid: Xid,
    credits: u32,
    offer: Chunks<'a>,
    /// What each Write chunk takes; an unused chunk takes an empty payload.
    placed: [Payload; MAX_CHUNKS],
    /// The bytes in the Reply chunk, if the Reply is a Long one.
    long: Option<u32>,
}

impl Emit for ReplyHeader<'_> {
    #[inline(always)]
    fn emit(&self, out: &mut impl FnMut(u32)) {
        out(self.xid.0);
        out(header::VERSION);
        out(self.credits);
        out(self.long.map_or(header::RDMA_MSG, |_| header::RDMA_NOMSG));
        out(0);
        for (chunk, payload) in self.offer.writes().zip(&self.placed) {
            out(1);
            chunk.echo(payload.length().get(), out);
        }
        out(0);
        out(self.offer.reply.is_some().into());
        if let Some(chunk) = self.offer.reply {
            chunk.0.echo(self.long.unwrap_or(0), out);
        }
    }
}

/// How one Reply travels: some RDMA Writes, then one Send.
#[derive(Clone, Copy, Debug)]
pub struct ReplyPlan<'a> {
    send: Inline<ReplyHeader<'a>>,
    /// What goes to the Reply chunk; nothing unless the Reply is a Long one.
    long: Remainder,
}

impl<'a> ReplyPlan<'a> {
    /// Plans the answer to `call`, granting `credits`.
    pub fn new(
        call: &Message<'a>,
        reply: Layout,
        results: &Results,
        credits: u32,
        threshold: SendThreshold,
    ) -> Result<Self, Fault> {
        let mut header = ReplyHeader {
            xid: call.xid,
            credits,
            offer: call.chunks,
            placed: Default::default(),
            long: None,
        };
        let mut remainder = Remainder::of(reply);

        // Chunks pair with results in order, and an empty chunk keeps its result inline
        // (RFC 8267 6.4.1).
        let pairs = header.offer.writes().zip(results.payloads());
        for ((chunk, &payload), placed) in pairs.zip(&mut header.placed) {
            // The service may have cut a result off again after it announced it.
            if chunk.is_empty() || remainder.reduce(payload).is_err() {
                continue;
            }
            if payload.length().get() > chunk.capacity() {
                return Err(Fault::WriteChunkTooSmall);
            }
            *placed = payload;
        }

        let mut long = Remainder::default();
        if header.size().saturating_add(remainder.size()) > threshold.get() {
            let room = header.offer.reply.map_or(0, |chunk| chunk.0.capacity());
            if remainder.size() > room {
                return Err(Fault::ReplyTooLong);
            }
            header.long = Some(remainder.size());
            long = core::mem::take(&mut remainder);
        }
        match Inline::new(header, remainder, threshold) {
            Ok(send) => Ok(Self { send, long }),
            Err(TooLong) => Err(Fault::ReplyTooLong),
        }
    }

    /// The payloads that go to Write chunks.
    pub fn payloads(&self) -> impl Iterator<Item = Payload> + '_ {
        let header = self.send.header();
        let pairs = header.offer.writes().zip(&header.placed);
        let placed = pairs.map(|(_, &payload)| payload);
        placed.filter(|payload| payload.length().get() > 0)
    }

    /// Whether the Reply chunk is used.
    pub fn is_long(&self) -> bool {
        self.send.header().long.is_some()
    }

    /// The RDMA Writes, which come before the Send.
    pub fn transfers(&self) -> impl Iterator<Item = Transfer> + use<'_, 'a> {
        let header = self.send.header();
        let pairs = header.offer.writes().zip(&header.placed);
        let results = pairs.flat_map(|(chunk, &payload)| chunk.place(payload));
        let reply = header.offer.reply.into_iter();
        results.chain(reply.flat_map(|chunk| chunk.fill(self.long.spans())))
    }

    /// The Send.
    pub fn send(&self) -> &Inline<ReplyHeader<'a>> {
        &self.send
    }
}
