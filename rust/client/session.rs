// SPDX-License-Identifier: GPL-2.0

//! The client's state for one connection, and what it does with each message that arrives.

use super::{
    callback,
    failure::FailureReport,
    statistics::{Field, Statistics},
    Client,
};
use crate::{
    observe::{log, trace, Cause, Event, Record, Stat, Waiting},
    os::memory::Reclaimed,
    protocol::{
        call::Delivery,
        header::{Fault, Incoming, Refusal},
        negotiate::Terms,
        xdr::Xid,
    },
    requester::{Answer, Failure, Requester},
    sunrpc::xprt::Link,
    verbs::{self, Handler, Received},
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{Arc, SetOnce},
};

pub(super) type Connection = verbs::Connection<Session>;
pub(super) type Live<'a> = verbs::Live<'a, Session>;

/// What exists once the server has accepted.
pub(super) struct Agreed {
    pub(super) terms: Terms,
    pub(super) requester: Pin<KBox<Requester>>,
}

pub(super) struct Session {
    pub(super) link: Link,
    pub(super) statistics: Arc<Statistics>,
    pub(super) agreed: SetOnce<Agreed>,
    pub(super) callbacks: callback::Permits,
    failure: FailureReport,
}

impl Session {
    pub(super) fn new(client: &Client) -> Result<Self> {
        Ok(Self {
            link: client.link.clone(),
            statistics: client.statistics.clone(),
            agreed: SetOnce::new(),
            callbacks: callback::Permits::new()?,
            failure: FailureReport::new(),
        })
    }

    /// From now on a failure, even an earlier one, makes sunrpc reconnect.
    pub(super) fn report_failure(&self, connection: &Connection) {
        if self.failure.arm(|| connection.record().cause().is_some()) {
            self.link.disconnect();
        }
    }

    /// sunrpc is closing the connection itself.
    pub(super) fn keep_quiet(&self) {
        self.failure.take();
    }

    fn observe(
        &self,
        record: &Record,
        Answer {
            xid,
            sent,
            credits,
            reply,
        }: Answer<'_>,
    ) {
        record.set(Stat::Credits, credits.granted);
        record.set(Stat::CreditsInUse, credits.open);
        let (inline, chunked) = match reply {
            Ok(Delivery::Inline(body)) => (body.len() as u32, 0),
            Ok(Delivery::Placed(body, payload)) => (body.len() as u32, payload.get()),
            Ok(Delivery::Long(len)) => (0, len),
            Err(failure) => return self.observe_failure(record, xid, failure),
        };
        trace::xprtrdma_reply(record, xid, credits.granted, inline, chunked);
        record.replied(xid, sent);
        self.statistics.add(Field::CopiedIn, inline);
        if chunked > 0 {
            record.add(Stat::BytesWritten, chunked);
        }
    }

    fn observe_failure(&self, record: &Record, xid: Xid, failure: Failure) {
        self.statistics.add(Field::BadReplies, 1);
        let reason = match failure {
            Failure::Invalid(fault) => return record.faulted(xid, fault),
            Failure::Refused(Refusal::Version(min, max)) => {
                trace::xprtrdma_err_vers(record, xid, min, max);
                "ERR_VERS"
            }
            Failure::Refused(Refusal::Chunk) => {
                trace::xprtrdma_err_chunk(record, xid);
                "ERR_CHUNK"
            }
        };
        record.note(Event::Error, xid);
        if record.get(Stat::Errors) == 1 {
            log!(
                "{}: RPC {:#010x} was refused with {reason}; check the server's log",
                record.name(),
                xid.0
            );
        }
    }
}

/// Drops a message that answers no open Call.
fn discard(live: &Live<'_>, xid: Xid, fault: Fault, message: Received) {
    live.record().dropped(xid, fault);
    live.handler().statistics.add(Field::BadReplies, 1);
    release(live, message);
}

/// Posts the Receive of a message that had no right to invalidate anything.
pub(super) fn release(live: &Live<'_>, message: Received) {
    if message.has_invalidated() {
        live.fail(Cause::WrongKey);
    }
    live.repost(message);
}

impl Handler for Session {
    type Token = ();

    fn progressed(&self) {
        self.link.advance_within(Duration::ZERO);
    }

    fn received(live: &Live<'_>, message: Received) {
        let agreed = live.handler().agreed.as_ref();
        let (xid, agreed) = match (Incoming::parse(message.bytes()), agreed) {
            (Incoming::Reply(reply), Some(agreed)) => (reply.xid, agreed),
            (Incoming::Error(xid, _), Some(agreed)) => (xid, agreed),
            (Incoming::Call(_), Some(agreed)) => return callback::receive(live, agreed, message),
            (Incoming::Invalid(xid, fault), _) => return discard(live, xid, fault, message),
            (Incoming::Ignored(fault), _) => return discard(live, Xid::default(), fault, message),
            (_, None) => return discard(live, Xid::default(), Fault::UnknownXid, message),
        };
        if let Err(message) = agreed.requester.fence(live, xid, message) {
            discard(live, xid, Fault::UnknownXid, message);
        }
    }

    fn fenced(connection: &Connection, proof: Reclaimed, message: Received) {
        let session = connection.handler();
        // An RPC that has timed out is encoded again at once, and GSS would then refuse the Reply
        // to its first form.
        let stale = connection.record().cause() == Some(Cause::Timeout);
        if let Some(agreed) = session.agreed.as_ref().filter(|_| !stale) {
            agreed.requester.finish(proof, &message, |answer| {
                session.observe(connection.record(), answer)
            });
        }
        connection.repost(message);
    }

    fn tick(live: &Live<'_>) -> Option<Waiting> {
        live.handler().agreed.as_ref()?.requester.tick(live);
        let waiting = live.record().get(Stat::CreditsInUse) > 0;
        if waiting && live.record().get(Stat::BytesReceived) == 0 {
            // If that fails, the next tick tries again.
            let _ = live.prod();
        }
        waiting.then_some(Waiting::Reply)
    }

    fn failed(&self) {
        if self.failure.take() {
            self.link.disconnect();
        } else {
            self.progressed();
        }
    }
}
