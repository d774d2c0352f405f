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
        inline::{ErrorHeader, Inline},
        message::{Layout, Remainder, Results},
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
    let built = reply
        .map_err(Obstacle::Local)
        .and_then(|reply| build(&live, &call.request, &reply, results));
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
    let credits = session.grant();
    let inline = Inline::new(
        ErrorHeader {
            xid,
            credits,
            fault,
        },
        Remainder::default(),
        session.terms.send,
    );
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
fn conclude(live: &Live<'_>, call: Context, batch: Result<Ready<'_, Session>>) -> Result {
    if let Err(error) = batch {
        live.fail(Cause::of_post(error));
    }
    session::retire(live, call);
    batch?.post();
    Ok(())
}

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
    describe(live, call, credits, reply.layout(), plan);

    let mut batch = live.batch(xid, Reclaim::Wait)?;
    let mut invalidate = None;
    if !header.chunks.is_empty() {
        place(live, &mut batch, xid, reply, plan)?;
        if session.terms.remote_invalidation {
            invalidate = header.chunks.handle_to_invalidate();
        }
    }
    let message = Framed(plan.send(), reply);
    Ok(match record.get(Stat::CreditsInUse) > 1 {
        true => batch.gather(&message, invalidate),
        false => batch.send(&message, invalidate),
    }?)
}

/// Adds the RDMA Writes of `plan` to `batch`.
fn place(
    live: &Live<'_>,
    batch: &mut Batch<'_, Session>,
    xid: Xid,
    reply: &Buffer<'_, Readable>,
    plan: &ReplyPlan<'_>,
) -> Result {
    let (session, record) = (live.handler(), live.record());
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
    Ok(())
}

fn describe(live: &Live<'_>, call: &Call, credits: u32, reply: Layout, plan: &ReplyPlan<'_>) {
    let mut placed = false;
    for payload in plan.payloads() {
        let (position, len) = (payload.position().get(), payload.length());
        trace::svcrdma_payload(live.record(), call.xid, position, len.get(), len.pad());
        placed = true;
    }
    let placement = match (placed, plan.is_long()) {
        (false, false) => c"inline",
        (true, false) => c"write list",
        (false, true) => c"reply chunk",
        (true, true) => c"write list and reply chunk",
    };
    let (header, inline) = (plan.send().header_size(), plan.send().body().size());
    let (head, pages, tail) = (reply.head(), reply.pages().len, reply.tail());
    trace::svcrdma_reply(
        live.record(),
        call.xid,
        credits,
        header,
        head,
        pages,
        tail,
        inline,
        placement,
    );
}
