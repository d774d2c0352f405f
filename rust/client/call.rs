// SPDX-License-Identifier: GPL-2.0

//! Sending a Call: its registrations and its Send, with one doorbell.

use super::{
    attempt::EXTRA_RECEIVES,
    session::{Agreed, Live, Session},
    statistics::Field,
};
use crate::{
    compat::{ENOBUFS, ENOTCONN},
    observe::{log, trace, Cause, Event, Stat},
    os::{
        alloc::Reclaim,
        memory::{Readable, Writable},
        page_pool,
        pages::PageArray,
        queue::Item,
    },
    protocol::{
        call::{may_outgrow, CallHeader, CallRoute, ReplyRoute, SPACIOUS_REPLY},
        inline::{Header, Inline, PlainHeader},
        message::Span,
        xdr::Xid,
    },
    requester::Chunks,
    sunrpc::{
        xdr::{Buffer, Framed},
        xprt::Request,
    },
    verbs::{Batch, Ready},
};
use kernel::prelude::*;

/// Nothing here waits for writeback, since the Call may be what frees memory.
pub(super) fn send(live: &Live<'_>, agreed: &Agreed, request: &Request<'_>) -> Result {
    let (record, xid, terms) = (live.record(), request.xid(), agreed.terms);
    // Even if its Reply has just come, the first Call may not be complete yet. A second would then
    // expose the same memory, and the first one's fence would be taken for its own.
    if request.is_repeated() {
        return Err(agreed.requester.reconnect(live));
    }
    let open = agreed.requester.admit(live, xid)?;
    if record.get(Stat::Receives) <= open.saturating_add(EXTRA_RECEIVES).into() {
        live.add_receive(Reclaim::Never)?;
    }

    let (call, reply) = (request.message()?, request.reply()?);
    let (argument, result) = request.eligible();
    let spare = may_outgrow(reply.layout(), request.is_read()).then(|| spacious_reply(live));
    let (reply_route, spare) = match spare.flatten() {
        Some(pages) => (ReplyRoute::ReplyChunk, Some(pages)),
        None => (ReplyRoute::choose(reply.layout(), result, terms), None),
    };
    let credits = agreed.requester.ceiling();
    let sender = Sender {
        live,
        agreed,
        xid,
        busy: open > 0,
        call: &call,
    };
    match &Inline::plain(xid, credits, call.layout(), terms.send) {
        Ok(inline) if reply_route == ReplyRoute::Inline => sender.plain(inline),
        _ => sender.with_chunks(argument, &reply, reply_route, spare),
    }
}

/// Pages of our own for a Reply that may outgrow its buffer.
///
/// Without memory the Call does without, which fails only if its Reply really is too long. To wait
/// would hold up the writeback that is queued behind it.
fn spacious_reply(live: &Live<'_>) -> Option<Item<PageArray>> {
    let mut pages = page_pool::take(live.record().id())
        .or_else(|| Item::new(PageArray::default(), Reclaim::Briefly).ok())?;
    pages.resize(SPACIOUS_REPLY, Reclaim::Briefly).ok()?;
    Some(pages)
}

/// A Call that has been admitted.
struct Sender<'a> {
    live: &'a Live<'a>,
    agreed: &'a Agreed,
    xid: Xid,
    /// Whether other Calls are open.
    busy: bool,
    call: &'a Buffer<'a, Readable>,
}

impl<'a> Sender<'a> {
    #[inline(always)]
    fn plain(&self, inline: &Inline<PlainHeader>) -> Result {
        let batch = self.live.batch(self.xid, Reclaim::Never)?;
        let batch = self.finish(batch, inline)?;
        self.describe(inline.header_size(), CallRoute::Inline, ReplyRoute::Inline);
        self.post(batch, Chunks::NONE)
    }

    /// `eligible` says that the pages of the Call may travel in a chunk of their own. If there are
    /// `spare` pages, the Reply goes there instead of to `reply`.
    #[inline(never)]
    fn with_chunks(
        &self,
        eligible: bool,
        reply: &Buffer<'_, Writable>,
        reply_route: ReplyRoute,
        spare: Option<Item<PageArray>>,
    ) -> Result {
        let (live, xid, call) = (self.live, self.xid, self.call);
        let threshold = self.agreed.terms.send;
        let mut header = CallHeader::new(xid, self.agreed.requester.ceiling(), reply_route);
        let mut batch = live.batch(xid, Reclaim::Never)?;
        let offer = |segment| header.writable.push(segment).map_err(|_| EMSGSIZE);
        match &spare {
            Some(pages) => batch.expose(
                pages.memory(Span {
                    start: 0,
                    len: SPACIOUS_REPLY,
                })?,
                offer,
            ),
            None => batch.expose(reply.memory(reply_route.exposed(reply.layout()))?, offer),
        }?;
        let route = header.route(call.layout(), eligible, threshold);
        let exposed = route.exposed(call.layout());
        batch.expose(call.memory(exposed)?, |segment| {
            header.readable.push(segment).map_err(|_| EMSGSIZE)
        })?;
        let inline = header.frame(call.layout(), threshold);
        let inline = inline.map_err(|_| EMSGSIZE)?;
        let batch = self.finish(batch, &inline)?;

        self.describe(inline.header_size(), route, reply_route);
        count_chunks(live, xid, &header, exposed.start, reply_route);
        let chunks = Chunks {
            offer: header.offer(),
            exposes_caller: exposed.len > 0 || spare.is_none() && reply_route != ReplyRoute::Inline,
            reply_pages: spare,
        };
        self.post(batch, chunks)
    }

    #[inline(always)]
    fn finish(
        &self,
        batch: Batch<'a, Session>,
        inline: &Inline<impl Header>,
    ) -> Result<Ready<'a, Session>> {
        let batch = batch.gather(&Framed(inline, self.call), None, self.busy)?;
        let copied = inline.body().size().saturating_sub(batch.uncopied());
        self.live.handler().statistics.add(Field::CopiedOut, copied);
        Ok(batch)
    }

    #[inline(always)]
    fn post(&self, batch: Ready<'_, Session>, chunks: Chunks) -> Result {
        let record = self.live.record();
        self.agreed.requester.post(self.xid, batch, chunks, |open| {
            record.set(Stat::CreditsInUse, open);
            record.note(Event::Call, self.xid)
        })
    }

    #[inline(always)]
    fn describe(&self, header: u32, route: CallRoute, reply: ReplyRoute) {
        let (live, call) = (self.live, self.call.layout());
        let (position, pad) = match route {
            CallRoute::Inline => (0, 0),
            CallRoute::ReadChunk(payload) => (payload.position().get(), payload.length().pad()),
            CallRoute::Long => {
                live.handler().statistics.add(Field::LongCalls, 1);
                (0, 0)
            }
        };
        let (head, pages, tail) = (call.head(), call.pages().len, call.tail());
        trace::xprtrdma_marshal(
            live.record(),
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
pub(super) fn failed(live: &Live<'_>, request: &Request<'_>, error: Error) -> Result {
    let (record, xid) = (live.record(), request.xid());
    trace::xprtrdma_marshal_failed(record, xid, error.to_errno());
    live.handler().statistics.add(Field::FailedMarshals, 1);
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
            live.fail(Cause::Post(error));
            live.handler().link.disconnect();
            Err(ENOTCONN)
        }
    }
}

fn count_chunks(live: &Live<'_>, xid: Xid, header: &CallHeader, position: u32, reply: ReplyRoute) {
    let (record, statistics) = (live.record(), &live.handler().statistics);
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
