// SPDX-License-Identifier: GPL-2.0

//! The server's callbacks, on the client's own connection (RFC 8167).

use super::session::{Connection, Live, Session};
use crate::{
    compat::{ENOBUFS, ENOTCONN},
    observe::{trace, Cause, Event, Stat},
    os::{alloc::Reclaim, memory::Reclaimed},
    protocol::{credits::SERVER_CALLBACKS, header::Fault, inline::Inline, xdr::Xid},
    requester::{Chunks, Failure, Requester},
    sunrpc::{
        xdr::Framed,
        xprt::{self, Demand, Doubt, Request},
    },
    verbs::{Received, Shared},
};
use core::time::Duration;
use kernel::prelude::*;

/// It lasts exactly as long as its connection. After a reconnect, nfsd makes another.
pub(crate) struct Backchannel(Shared<Session>);

impl Backchannel {
    pub(super) fn new(connection: Shared<Session>, link: xprt::Link) -> Result<Self> {
        let requester = Requester::new(link, SERVER_CALLBACKS)?;
        if !connection.handler().callbacks.populate(requester) {
            return Err(EEXIST);
        }
        connection.record().backchannel_ready();
        Ok(Self(connection))
    }
}

impl xprt::Transport for Backchannel {
    /// Only the client can connect.
    fn connect(&self, _: Demand) -> Result<Option<Duration>> {
        Err(EPIPE)
    }

    fn send(&self, request: &Request<'_>) -> Result {
        let (session, record, xid) = (self.0.handler(), self.0.record(), request.xid());
        let requester = session.callbacks.as_ref().ok_or(ENOTCONN)?;
        let Some(live) = self.0.live() else {
            requester.link().disconnect();
            return Err(ENOTCONN);
        };
        requester.admit(&live, xid)?;

        let (call, credits) = (request.message()?, requester.ceiling());
        let Ok(inline) = Inline::plain(xid, credits, call.layout(), session.terms.send) else {
            record.faulted(xid, Fault::CallTooLong);
            request.fail();
            return Ok(());
        };
        let batch = live.batch(xid, Reclaim::Never).map_err(|_| ENOBUFS)?;
        let batch = batch
            .send(&Framed(&inline, &call), None)
            .map_err(|_| ENOBUFS)?;
        trace::svcrdma_cb_call(record, xid);
        requester.post(xid, batch, Chunks::NONE, |open| {
            record.set(Stat::CallbacksOpen, open);
            record.note(Event::Callback, xid)
        })
    }

    fn abandon(&self, xid: Xid) {
        if let Some(requester) = self.0.handler().callbacks.as_ref() {
            requester.abandon(&self.0, xid);
        }
    }

    /// nfsd itself tells the client when callbacks time out.
    fn doubt(&self, why: Doubt) {
        if matches!(why, Doubt::Injected) {
            self.0.fail(Cause::Injected);
        }
    }

    /// A backchannel cannot come back on its own, so the client has to notice and bind a new one.
    fn close(&self) {
        self.0.handler().link.close();
    }
}

/// `message` claims to answer the callback `xid`.
pub(super) fn answered(live: &Live<'_>, xid: Xid, message: Received) {
    let unclaimed = match live.handler().callbacks.as_ref() {
        Some(requester) => requester.fence(live, xid, message),
        None => Err(message),
    };
    if let Err(message) = unclaimed {
        live.record().dropped(xid, Fault::UnknownXid);
        live.repost(message);
    }
}

/// Completes a callback.
///
/// Its credit returns a moment before its Receive does, for which the spare Receives make up.
pub(super) fn finish(connection: &Connection, proof: Reclaimed, message: Received) {
    let record = connection.record();
    if let Some(requester) = connection.handler().callbacks.as_ref() {
        requester.finish(proof, &message, |answer| {
            record.set(Stat::CallbacksOpen, answer.credits.open);
            trace::svcrdma_cb_reply(record, answer.xid, answer.credits.granted);
            let event = match answer.reply {
                Ok(_) => Event::CallbackReply,
                Err(Failure::Refused(_)) => Event::Error,
                Err(Failure::Invalid(fault)) => return record.faulted(answer.xid, fault),
            };
            record.note(event, answer.xid);
        });
    }
    connection.repost(message);
}
