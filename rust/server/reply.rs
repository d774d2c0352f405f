// SPDX-License-Identifier: GPL-2.0

//! Answering a Call: RDMA Writes and a Send, with one doorbell.

use super::{
    call::{Call, Context},
    session::{self, Connection, Live, Session},
};
use crate::{
    compat::ENOTCONN,
    observe::{trace, Cause, Event, Stat},
    os::{alloc::Reclaim, memory::Readable},
    protocol::{
        header::Fault,
        inline::{Header, Inline},
        message::{Layout, Results},
        reply::ReplyPlan,
        xdr::Xid,
    },
    sunrpc::xdr::{Buffer, Framed},
    verbs::{Batch, Ready},
};
use kernel::prelude::*;

/// Why a Reply cannot be sent.
enum Obstacle {
    /// The Call has not made room for it.
    Peer(Fault),
    Local(Error),
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        match error {
            E2BIG => Self::Peer(Fault::TooManySegments),
            _ => Self::Local(error),
        }
    }
}

/// Sends `reply`, or the error that explains why it cannot be.
pub(super) fn answer(
    connection: &Connection,
    call: Context,
    reply: Result<Buffer<'_, Readable>>,
    results: &Results,
) -> Result {
    let Some(live) = connection.live() else {
        session::retire(connection, call);
        return Err(ENOTCONN);
    };
    let built = match (reply, call.request.has_chunks) {
        (Ok(reply), false) => build_plain(&live, call.request.xid, &reply),
        (Ok(reply), true) => build(&live, &call.request, &reply, results),
        (Err(error), _) => Err(Obstacle::Local(error)),
    };
    let batch = match built {
        Ok(batch) => Ok(batch),
        Err(Obstacle::Peer(fault)) => return refuse(connection, call, fault),
        Err(Obstacle::Local(error)) => Err(error),
    };
    if batch.is_ok() {
        live.record()
            .replied(call.request.xid, call.request.arrived);
    }
    conclude(&live, call, batch)
}

/// Answers `call` with an `RDMA_ERROR`.
pub(super) fn refuse(connection: &Connection, call: Context, fault: Fault) -> Result {
    let Some(live) = connection.live() else {
        session::retire(connection, call);
        return Err(ENOTCONN);
    };
    let (record, session, xid) = (live.record(), live.handler(), call.request.xid);
    record.faulted(xid, fault);
    match fault {
        Fault::Version(_) => trace::svcrdma_err_vers(record, xid),
        _ => trace::svcrdma_err_chunk(record, xid),
    }
    let inline = Inline::error(xid, session.grant(), fault, session.terms.send);
    let batch = inline.map_err(|_| EMSGSIZE).and_then(|inline| {
        live.batch(xid, Reclaim::Wait)?
            .send(&Framed(&inline, &Buffer::empty()), None)
    });
    conclude(&live, call, batch)
}

/// nfsd drops `call`. The client will send it again, on a new connection.
pub(super) fn discard(connection: &Connection, call: Context) {
    connection.record().note(Event::Dropped, call.request.xid);
    session::retire(connection, call);
}

/// Posts the answer to `call`. If there is none, only a disconnect makes the client try again.
#[inline(always)]
fn conclude(live: &Live<'_>, call: Context, batch: Result<Ready<'_, Session>>) -> Result {
    if let Err(error) = batch {
        live.fail(Cause::of_post(error));
    }
    session::retire(live, call);
    batch?.post();
    Ok(())
}

/// The Reply to a Call without chunks needs no plan.
#[inline(always)]
fn build_plain<'a>(
    live: &'a Live<'_>,
    xid: Xid,
    reply: &Buffer<'_, Readable>,
) -> Result<Ready<'a, Session>, Obstacle> {
    let (session, credits) = (live.handler(), live.handler().grant());
    let Ok(inline) = &Inline::plain(xid, credits, reply.layout(), session.terms.send) else {
        return Err(Obstacle::Peer(Fault::ReplyTooLong));
    };
    describe(live, xid, credits, reply.layout(), inline, c"inline");
    let batch = live.batch(xid, Reclaim::Wait)?;
    Ok(send(live, batch, &Framed(inline, reply), None)?)
}

#[inline(never)]
fn build<'a>(
    live: &'a Live<'_>,
    call: &Call,
    reply: &Buffer<'_, Readable>,
    results: &Results,
) -> Result<Ready<'a, Session>, Obstacle> {
    let (session, record, xid) = (live.handler(), live.record(), call.xid);
    let (header, credits) = (call.header().map_err(Obstacle::Peer)?, session.grant());
    let plan = ReplyPlan::new(
        &header,
        reply.layout(),
        results,
        credits,
        session.terms.send,
    );
    let plan = plan.as_ref().map_err(|&fault| Obstacle::Peer(fault))?;
    let placement = describe_payloads(live, xid, plan);
    describe(live, xid, credits, reply.layout(), plan.send(), placement);

    let mut batch = live.batch(xid, Reclaim::Wait)?;
    for transfer in plan.transfers() {
        let to = transfer.to;
        trace::svcrdma_encode_wseg(
            record,
            xid,
            transfer.from.start,
            to.handle,
            to.length,
            to.offset,
        );
        batch.write(reply.memory(transfer.from)?, to)?;
        session.counters.writes.add(1);
        record.add(Stat::BytesWritten, to.length);
    }
    let invalidate = match session.terms.remote_invalidation {
        true => header.chunks.handle_to_invalidate(),
        false => None,
    };
    Ok(send(live, batch, &Framed(plan.send(), reply), invalidate)?)
}

#[inline(always)]
fn send<'a>(
    live: &Live<'_>,
    batch: Batch<'a, Session>,
    message: &Framed<'_, impl Header>,
    invalidate: Option<u32>,
) -> Result<Ready<'a, Session>> {
    let busy = live.record().get(Stat::CreditsInUse) > 1;
    batch.gather(message, invalidate, busy)
}

/// Traces the payloads that are placed, and names the chunks that are used.
fn describe_payloads(live: &Live<'_>, xid: Xid, plan: &ReplyPlan<'_>) -> &'static CStr {
    let mut placed = false;
    for payload in plan.payloads() {
        let (position, len) = (payload.position().get(), payload.length());
        trace::svcrdma_payload(live.record(), xid, position, len.get(), len.pad());
        placed = true;
    }
    match (placed, plan.is_long()) {
        (false, false) => c"inline",
        (true, false) => c"write list",
        (false, true) => c"reply chunk",
        (true, true) => c"write list and reply chunk",
    }
}

#[inline(always)]
fn describe(
    live: &Live<'_>,
    xid: Xid,
    credits: u32,
    reply: Layout,
    send: &Inline<impl Header>,
    placement: &CStr,
) {
    let (header, inline) = (send.header_size(), send.body().size());
    let (head, pages, tail) = (reply.head(), reply.pages().len, reply.tail());
    trace::svcrdma_reply(
        live.record(),
        xid,
        credits,
        header,
        head,
        pages,
        tail,
        inline,
        placement,
    );
}
