// SPDX-License-Identifier: GPL-2.0

//! Sending a Call: its registrations and its Send, with one doorbell.
//!
//! The RPC keeps its buffers. What does not travel inline is registered, and the connection holds
//! references to those pages until the Call is fenced.
//!
//! A Call with a payload is built by its own thread if it can be, before sunrpc's lock for sending
//! is taken. Any other is built when it is sent.
//!
//! Nothing here waits for memory, since the Call may be what frees some. If memory is short, sunrpc
//! tries again after a pause. A Call that no legal message can carry ends in `EIO`, and any other
//! failure ends the connection.

use super::{
    conn::{ClientConn, Established, QpGuard},
    statistics::Field,
};
use crate::{
    compat::prelude::*,
    observe::{log, trace, Cause, Event, Stat},
    os::{
        alloc::AllocMode,
        memory::{Readable, Writable},
        pages::PageArray,
        queue::Item,
    },
    protocol::{
        call::{may_outgrow, CallHeader, CallRoute, ReplyRoute, SPACIOUS_REPLY},
        inline::{Header, Inline, PlainHeader},
        requester::Chunks,
        xdr::Xid,
    },
    sunrpc::{xdr::XdrBuf, xprt::Rqst},
    transport::{page_pool, FinishedChain, SendChain},
};

/// What is to become of a Call's chain.
#[derive(Clone, Copy)]
enum Purpose {
    /// The Call has been admitted, so it is posted.
    Send,
    /// It is kept until the Call is sent.
    Prepare,
}

/// Builds a Call in advance. If that fails, [`send`] tries again and deals with the failure.
pub(super) fn prepare(qp: &QpGuard<'_>, established: &Established, request: &Rqst<'_>) {
    if qp.prepared_calls() > 0 {
        // It may have been encoded before.
        qp.discard_prepared(request.xid());
    }
    // So the credits limit how much is mapped. Without one the Call has to wait anyway.
    let (has_credit, busy) = established.requester.outlook(qp.prepared_calls());
    if has_credit {
        let _ = build(qp, established, request, busy, Purpose::Prepare);
    }
}

pub(super) fn send(qp: &QpGuard<'_>, established: &Established, request: &Rqst<'_>) -> Result {
    let xid = request.xid();
    // Even if its Reply has just come, the first Call may not be complete yet. A second would then
    // expose the same memory, and the first one's fence would be taken for its own.
    if request.is_repeated() {
        return Err(established.requester.reconnect(qp));
    }
    let busy = established.requester.admit(qp, xid)?;
    if qp.prepared_calls() > 0 {
        // Without a payload, a chain could only be from an earlier encoding.
        if let Some((chain, chunks)) = qp.take_prepared(xid).filter(|_| request.has_payload()) {
            return post(qp, established, xid, chain, &chunks, None);
        }
    }
    build(qp, established, request, busy, Purpose::Send)
}

/// `busy` says whether other Calls are open.
fn build(
    qp: &QpGuard<'_>,
    established: &Established,
    request: &Rqst<'_>,
    busy: bool,
    purpose: Purpose,
) -> Result {
    let (xid, negotiated) = (request.xid(), established.negotiated);
    let (call, reply) = (request.message()?, request.reply()?);
    let (argument, result) = request.eligible();
    let spare = match (may_outgrow(reply.layout(), request.is_read()), purpose) {
        (false, _) => None,
        (true, Purpose::Send) => spacious_reply(qp),
        // A prepared Call keeps no pages of ours.
        (true, Purpose::Prepare) => return Ok(()),
    };
    let reply_route = match spare {
        Some(_) => ReplyRoute::ReplyChunk,
        None => ReplyRoute::choose(reply.layout(), result, negotiated),
    };
    let credits = established.requester.ceiling();
    let sender = Sender {
        qp,
        established,
        xid,
        busy,
        purpose,
        call: &call,
    };
    match &Inline::plain(xid, credits, &call, negotiated.send) {
        Ok(inline) if reply_route == ReplyRoute::Inline => sender.plain(inline),
        _ => sender.with_chunks(argument, &reply, reply_route, spare),
    }
}

/// Opens the Call `xid`, which has been admitted, and posts its chain.
#[inline(never)]
fn post(
    qp: &QpGuard<'_>,
    established: &Established,
    xid: Xid,
    chain: FinishedChain<'_, ClientConn>,
    chunks: &Chunks,
    reply_pages: Option<Item<PageArray>>,
) -> Result {
    let record = qp.record();
    (established.requester).post(xid, chain, *chunks, reply_pages, |open| {
        record.set(Stat::CreditsInUse, open);
        record.note(Event::Call, xid)
    })
}

/// Pages of our own for a Reply that may outgrow its buffer.
///
/// Without memory the Call does without, which fails only if its Reply really is too long. To wait
/// would hold up the writeback that is queued behind it.
fn spacious_reply(qp: &QpGuard<'_>) -> Option<Item<PageArray>> {
    let mut pages = page_pool::take(qp.number())
        .or_else(|| Item::new(PageArray::default(), AllocMode::NoRetry).ok())?;
    pages.resize(SPACIOUS_REPLY, AllocMode::NoRetry).ok()?;
    Some(pages)
}

/// A Call whose chain is being built.
struct Sender<'a> {
    qp: &'a QpGuard<'a>,
    established: &'a Established,
    xid: Xid,
    /// Whether other Calls are open.
    busy: bool,
    purpose: Purpose,
    call: &'a XdrBuf<'a, Readable>,
}

impl<'a> Sender<'a> {
    fn plain(&self, inline: &Inline<PlainHeader, &XdrBuf<'_, Readable>>) -> Result {
        let chain = self.qp.send_chain(self.xid, AllocMode::NoWait)?;
        let chain = self.finish(chain, inline)?;
        self.trace(inline.header_size(), CallRoute::Inline, ReplyRoute::Inline);
        self.pass_on(chain, &Chunks::NONE, None)
    }

    /// `eligible` says that the pages of the Call may travel in a chunk of their own. If there are
    /// `spare` pages, the Reply goes there instead of to `reply`.
    #[inline(never)]
    fn with_chunks(
        &self,
        eligible: bool,
        reply: &XdrBuf<'_, Writable>,
        reply_route: ReplyRoute,
        spare: Option<Item<PageArray>>,
    ) -> Result {
        let (qp, xid, call) = (self.qp, self.xid, self.call);
        let threshold = self.established.negotiated.send;
        let mut header = CallHeader::new(xid, self.established.requester.ceiling(), reply_route);
        let mut chain = qp.send_chain(xid, AllocMode::NoWait)?;
        let offer = |segment| header.writable.push(segment).map_err(|_| EMSGSIZE);
        match &spare {
            Some(pages) => chain.register([pages.scattered(0, SPACIOUS_REPLY)?], offer),
            None => chain.register(reply.scattered(reply_route.exposed(reply.layout()))?, offer),
        }?;
        let route = header.route(call.layout(), eligible, threshold);
        let exposed = route.exposed(call.layout());
        chain.register(call.scattered(exposed)?, |segment| {
            header.readable.push(segment).map_err(|_| EMSGSIZE)
        })?;
        let inline = header.frame(call, threshold);
        let inline = inline.map_err(|_| EMSGSIZE)?;
        let chain = self.finish(chain, &inline)?;

        self.trace(inline.header_size(), route, reply_route);
        count_chunks(qp, xid, &header, exposed.start, reply_route);
        let chunks = Chunks {
            offer: header.offer(),
            exposes_caller: exposed.len > 0 || spare.is_none() && reply_route != ReplyRoute::Inline,
        };
        self.pass_on(chain, &chunks, spare)
    }

    fn finish(
        &self,
        chain: SendChain<'a, ClientConn>,
        inline: &Inline<impl Header, &XdrBuf<'_, Readable>>,
    ) -> Result<FinishedChain<'a, ClientConn>> {
        let chain = chain.gather(inline, None, self.busy)?;
        let copied = inline.body().size().saturating_sub(chain.uncopied());
        self.qp.handler().statistics.add(Field::CopiedOut, copied);
        Ok(chain)
    }

    #[inline]
    fn pass_on(
        &self,
        chain: FinishedChain<'_, ClientConn>,
        chunks: &Chunks,
        reply_pages: Option<Item<PageArray>>,
    ) -> Result {
        if let Purpose::Send = self.purpose {
            return post(
                self.qp,
                self.established,
                self.xid,
                chain,
                chunks,
                reply_pages,
            );
        }
        chain.keep_prepared(chunks);
        Ok(())
    }

    fn trace(&self, header: u32, route: CallRoute, reply: ReplyRoute) {
        let (qp, call) = (self.qp, self.call.layout());
        let (position, pad) = match route {
            CallRoute::Inline => (0, 0),
            CallRoute::ReadChunk(payload) => (payload.position().get(), payload.length().pad()),
            CallRoute::Long => {
                qp.handler().statistics.add(Field::LongCalls, 1);
                (0, 0)
            }
        };
        let (head, pages, tail) = (call.head(), call.pages().len, call.tail());
        trace::xprtrdma_marshal(
            qp.record(),
            self.xid,
            header,
            head,
            pages,
            tail,
            position,
            pad,
            route.name(),
            reply.name(),
        );
    }
}

/// Decides what becomes of a message that could not be sent. Returns the result for sunrpc.
pub(super) fn failed(qp: &QpGuard<'_>, request: &Rqst<'_>, error: Error) -> Result {
    let (record, xid) = (qp.record(), request.xid());
    trace::xprtrdma_marshal_failed(record, xid, error.to_errno());
    qp.handler().statistics.add(Field::FailedMarshals, 1);
    match error {
        ENOMEM | ENOBUFS => {
            record.note(Event::MemoryWait, xid);
            Err(ENOBUFS)
        }
        // The message itself is at fault, so it would fail again.
        EMSGSIZE | EFAULT => {
            record.note(Event::Error, xid);
            log!(
                "{}: RPC {:#010x} fits no legal message ({error:?}); \
                 raise the inline sizes and mr_pages",
                record.name(),
                xid.0
            );
            request.fail();
            Ok(())
        }
        _ => {
            qp.fail(Cause::Post(error));
            qp.handler().xprt.disconnect();
            Err(ENOTCONN)
        }
    }
}

fn count_chunks(qp: &QpGuard<'_>, xid: Xid, header: &CallHeader, position: u32, reply: ReplyRoute) {
    let (record, statistics) = (qp.record(), &qp.handler().statistics);
    for segment in header.readable.iter() {
        trace::xprtrdma_chunk_read(
            record,
            xid,
            position,
            segment.handle,
            segment.length,
            segment.offset,
        );
        statistics.add(Field::ReadSegments, 1);
        record.add(Stat::BytesRead, segment.length);
    }
    for segment in header.writable.iter() {
        if reply == ReplyRoute::WriteChunk {
            trace::xprtrdma_chunk_write(
                record,
                xid,
                segment.handle,
                segment.length,
                segment.offset,
            );
            statistics.add(Field::WriteSegments, 1);
        } else {
            trace::xprtrdma_chunk_reply(
                record,
                xid,
                segment.handle,
                segment.length,
                segment.offset,
            );
            statistics.add(Field::ReplySegments, 1);
        }
        statistics.add(Field::Offered, segment.length);
    }
}
