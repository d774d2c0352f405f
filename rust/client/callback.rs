// SPDX-License-Identifier: GPL-2.0

//! Taking and answering the server's callbacks (RFC 8167).

use super::session::{self, Agreed, Live};
use crate::{
    observe::{trace, Cause, Event, Record, Stat},
    os::alloc::Reclaim,
    protocol::{
        credits::CLIENT_CALLBACKS,
        header::{Fault, Incoming, Message},
        inline::Inline,
        xdr::Xid,
    },
    sunrpc::{
        xdr::{Buffer, Framed},
        xprt::Request,
    },
    verbs::Received,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The server may use a credit again a moment before the callback that had it is freed.
const MOST_OPEN: u32 = 2 * CLIENT_CALLBACKS;

/// Counts the callbacks that the service holds.
pub(super) struct Permits(Arc<Atomic<u32>>);

impl Permits {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(0), GFP_KERNEL)?))
    }
}

struct Permit(Arc<Atomic<u32>>, Arc<Record>);

impl Permit {
    fn take(live: &Live<'_>) -> Option<Self> {
        let Permits(open) = &live.handler().callbacks;
        let within = open.fetch_add(1, Relaxed) < MOST_OPEN;
        live.record().count(Stat::CallbacksOpen);
        Some(Self(open.clone(), live.share_record())).filter(|_| within)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
        self.1.subtract(Stat::CallbacksOpen, 1u32);
    }
}

/// Passes a copy of the callback in `message` to the service, so its Receive is free at once.
pub(super) fn receive(live: &Live<'_>, agreed: &Agreed, message: Received) {
    if let Incoming::Call(call) = Incoming::parse(message.bytes()) {
        accept(live, agreed, &call).unwrap_or_else(|cause| live.fail(cause));
    }
    session::release(live, message);
}

fn accept(live: &Live<'_>, agreed: &Agreed, call: &Message<'_>) -> Result<(), Cause> {
    let (record, xid) = (live.record(), call.xid);
    let Some(body) = call.body.filter(|_| call.chunks.is_empty()) else {
        return refuse(live, agreed, xid);
    };
    trace::xprtrdma_cb_call(record, xid);
    record.note(Event::Callback, xid);
    record.backchannel_ready();
    let permit = Permit::take(live).ok_or(Cause::CallbackOverrun)?;
    live.handler()
        .link
        .callback(xid, body, permit)
        .map_err(Cause::of_post)
}

/// Answers a callback that has chunks (RFC 8167 5.3).
fn refuse(live: &Live<'_>, agreed: &Agreed, xid: Xid) -> Result<(), Cause> {
    let (fault, credits) = (Fault::CallbackChunks, CLIENT_CALLBACKS);
    live.record().faulted(xid, fault);
    // A server that sends these faster than it takes the answers would use up memory.
    if live.record().get(Stat::SendQueueBacklog)
        > u64::from(agreed.requester.ceiling().saturating_add(MOST_OPEN))
    {
        return Err(Cause::CallbackOverrun);
    }
    let inline = Inline::error(xid, credits, fault, agreed.terms.send);
    let inline = inline.map_err(|_| Cause::Post(EMSGSIZE))?;
    let batch = live
        .batch(xid, Reclaim::Never)
        .and_then(|batch| batch.send(&Framed(&inline, &Buffer::empty()), None));
    batch.map_err(Cause::of_post)?.post();
    Ok(())
}

/// Sends the service's Reply to a callback. It takes no credit of ours.
pub(super) fn reply(live: &Live<'_>, agreed: &Agreed, request: &Request<'_>) -> Result {
    let (xid, credits, reply) = (request.xid(), CLIENT_CALLBACKS, request.message()?);
    let inline = Inline::plain(xid, credits, reply.layout(), agreed.terms.send);
    let inline = inline.map_err(|_| EMSGSIZE)?;
    let batch = live
        .batch(xid, Reclaim::Never)?
        .send(&Framed(&inline, &reply), None)?;
    trace::xprtrdma_cb_reply(live.record(), xid);
    live.record().note(Event::CallbackReply, xid);
    batch.post();
    Ok(())
}
