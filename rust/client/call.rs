// SPDX-License-Identifier: GPL-2.0

//! Sending a Call: its registrations and its Send, with one doorbell.

use super::{
    connect::EXTRA_RECEIVES,
    session::{Agreed, Live},
    statistics::Field,
};
use crate::{
    compat::{ENOBUFS, ENOTCONN},
    observe::{log, trace, Cause, Event, Stat},
    os::alloc::Reclaim,
    protocol::{
        call::{CallHeader, CallRoute, ReplyRoute},
        message::Layout,
        xdr::Xid,
    },
    sunrpc::{xdr::Framed, xprt::Request},
};
use kernel::prelude::*;

/// Nothing here waits for writeback, since the Call may be what frees memory.
pub(super) fn send(live: &Live<'_>, agreed: &Agreed, request: &Request<'_>) -> Result {
    let (record, xid, terms) = (live.record(), request.xid(), agreed.terms);
    let open = agreed.requester.admit(live, xid)?;
    if record.get(Stat::Receives) <= open.saturating_add(EXTRA_RECEIVES).into() {
        live.add_receive(Reclaim::Never)?;
    }

    let (call, reply) = (request.message()?, request.reply()?);
    let (argument, result) = request.eligible();
    let reply_route = ReplyRoute::choose(reply.layout(), result, terms);
    let mut header = CallHeader::new(xid, agreed.requester.ceiling(), reply_route);
    let mut batch = live.batch(xid, Reclaim::Never)?;
    if reply_route != ReplyRoute::Inline {
        batch.expose(
            reply.memory(reply_route.exposed(reply.layout()))?,
            |segment| header.writable.push(segment).map_err(|_| EMSGSIZE),
        )?;
    }
    let route = header.route(call.layout(), argument, terms.send);
    if route != CallRoute::Inline {
        batch.expose(call.memory(route.exposed(call.layout()))?, |segment| {
            header.readable.push(segment).map_err(|_| EMSGSIZE)
        })?;
    }
    let inline = header
        .frame(call.layout(), terms.send)
        .map_err(|_| EMSGSIZE)?;
    let batch = match open {
        0 => batch.send(&Framed(&inline, &call), None),
        _ => batch.gather(&Framed(&inline, &call), None),
    }?;

    describe(
        live,
        xid,
        call.layout(),
        inline.header_size(),
        route,
        reply_route,
    );
    if (route, reply_route) != (CallRoute::Inline, ReplyRoute::Inline) {
        let position = route.exposed(call.layout()).start;
        count_chunks(live, xid, &header, position, reply_route);
    }
    let copied = inline.body().size().saturating_sub(batch.uncopied());
    live.handler().statistics.add(Field::CopiedOut, copied);
    agreed.requester.post(xid, batch, header.offer(), |open| {
        record.set(Stat::CreditsInUse, open);
        record.note(Event::Call, xid)
    })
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

fn describe(
    live: &Live<'_>,
    xid: Xid,
    call: Layout,
    header: u32,
    route: CallRoute,
    reply: ReplyRoute,
) {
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
        xid,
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
