// SPDX-License-Identifier: GPL-2.0

//! Calls that wait for their Replies on one connection: a client's RPCs, or a server's callbacks.

#![forbid(unsafe_code)]

use crate::{
    compat::{ENOBUFS, ENOTCONN},
    observe::{trace, Age, Cause, Event},
    os::{
        alloc, memory::Reclaimed, page_pool, pages::PageArray, queue::Item, time, wait::WaitQueue,
    },
    protocol::{
        call::{Delivery, Offer},
        header::{Fault, Incoming, Refusal},
        outstanding::{table_size, Blocked, Entry, Outstanding},
        xdr::Xid,
    },
    sunrpc::xprt,
    verbs::{Connection, Handler, Live, Loan, Ready, Received, Shared},
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{new_spinlock, SpinLock},
};

/// How long a cancelled RPC waits for its Reply before it ends the connection instead.
const CANCEL_PATIENCE: Duration = Duration::from_millis(500);

/// The memory that a Call has registered for the peer.
pub(crate) struct Chunks {
    pub(crate) offer: Offer,
    /// The pages of the Reply chunk, if they are ours and not the caller's.
    pub(crate) reply_pages: Option<Item<PageArray>>,
    /// Whether any chunk is the caller's memory.
    pub(crate) exposes_caller: bool,
}

impl Chunks {
    pub(crate) const NONE: Self = Self {
        offer: Offer::NONE,
        reply_pages: None,
        exposes_caller: false,
    };
}

/// A Call that holds a credit.
struct Open {
    /// `None` once an answer has come and the fence is under way.
    loan: Option<Loan>,
    /// Whether its caller waits for the fence.
    awaited: bool,
    chunks: Chunks,
    sent: Age,
}

/// The state of the credits.
#[derive(Clone, Copy)]
pub(crate) struct Credits {
    pub(crate) granted: u32,
    pub(crate) open: u32,
}

/// Why an RPC ends without a Reply.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    Refused(Refusal),
    Invalid(Fault),
}

/// The end of a Call.
#[derive(Clone, Copy)]
pub(crate) struct Answer<'a> {
    pub(crate) xid: Xid,
    /// When the Call was sent.
    pub(crate) sent: Age,
    pub(crate) credits: Credits,
    pub(crate) reply: Result<Delivery<'a>, Failure>,
}

/// The Requester of one direction of one connection.
#[pin_data]
pub(crate) struct Requester {
    link: xprt::Link,
    ceiling: u32,
    #[pin]
    calls: SpinLock<Outstanding<KVVec<Option<Entry<Open>>>>>,
    #[pin]
    answered: WaitQueue,
}

impl Requester {
    /// One that asks for `ceiling` credits.
    pub(crate) fn new(link: xprt::Link, ceiling: u32) -> Result<Pin<KBox<Self>>> {
        let table = alloc::filled(table_size(ceiling), |_| None)?;
        let calls = Outstanding::new(table, ceiling).ok_or(EINVAL)?;
        let requester = pin_init!(Self {
            link,
            ceiling,
            calls <- new_spinlock!(calls),
            answered <- WaitQueue::new(),
        });
        KBox::pin_init(requester, GFP_KERNEL)
    }

    pub(crate) fn link(&self) -> &xprt::Link {
        &self.link
    }

    pub(crate) fn ceiling(&self) -> u32 {
        self.ceiling
    }

    /// Ends the connection if a Call has waited too long for credits that cancelled Calls hold.
    pub(crate) fn tick<H: Handler>(&self, connection: &Connection<H>) {
        let left = self.calls.lock().starves_in(time::now());
        match left {
            Some(Duration::ZERO) => connection.fail(Cause::CreditsLost),
            Some(left) => connection.wake(left),
            None => {}
        }
    }

    /// Returns the number of open Calls if `xid` may be sent, or else the error for sunrpc.
    pub(crate) fn admit<H: Handler>(&self, live: &Live<'_, H>, xid: Xid) -> Result<u32> {
        let mut calls = self.calls.lock();
        match calls.admit(xid) {
            Ok(()) => Ok(calls.open()),
            Err(Blocked::NoCredit) => {
                // Under the lock, so that the next answer cannot miss it.
                self.link.wait_for_room();
                trace::rpcrdma_credit_wait(live.record(), xid, calls.granted());
                live.record().note(Event::CreditWait, xid);
                Err(EAGAIN)
            }
            Err(Blocked::Duplicate) => {
                drop(calls);
                Err(self.reconnect(live))
            }
        }
    }

    /// Ends the connection so that a Call can be sent again. Returns the error for sunrpc.
    pub(crate) fn reconnect<H: Handler>(&self, live: &Live<'_, H>) -> Error {
        live.fail(Cause::Timeout);
        self.link.disconnect();
        ENOTCONN
    }

    /// Posts a Call that was admitted. `before` runs first, under the lock that orders answers.
    #[inline(always)]
    pub(crate) fn post<H: Handler>(
        &self,
        xid: Xid,
        batch: Ready<'_, H>,
        chunks: Chunks,
        before: impl FnOnce(u32) -> Age,
    ) -> Result {
        let mut calls = self.calls.lock();
        let open = Open {
            loan: None,
            awaited: false,
            chunks,
            sent: before(calls.open().saturating_add(1)),
        };
        // On failure, the batch is dropped after the lock.
        let open = calls.insert(xid, open).map_err(|_| ENOBUFS)?;
        open.loan = Some(batch.post());
        Ok(())
    }

    /// Starts to fence the Call that `message` answers, or hands the message back if there is none.
    pub(crate) fn fence<H: Handler>(
        &self,
        live: &Live<'_, H>,
        xid: Xid,
        message: Received,
    ) -> Result<(), Received> {
        let loan = self
            .calls
            .lock()
            .get_mut(xid)
            .and_then(|open| open.loan.take());
        match loan {
            Some(loan) => live.fence(loan, message),
            None => return Err(message),
        }
        Ok(())
    }

    /// Ends the Call that was fenced with `message`. `observe` runs before its caller wakes, under
    /// the lock that orders answers.
    pub(crate) fn finish(
        &self,
        proof: Reclaimed,
        message: &Received,
        observe: impl FnOnce(Answer<'_>),
    ) {
        let (xid, incoming) = (Xid(proof.tag()), Incoming::parse(message.bytes()));
        let grant = match incoming {
            Incoming::Reply(reply) => Some(reply.credits),
            _ => None,
        };
        let mut calls = self.calls.lock();
        let wanted = calls.is_wanted();
        let Some(call) = calls.answer(xid, grant) else {
            return;
        };
        let reply = match incoming {
            Incoming::Reply(reply) => call.chunks.offer.accept(&reply).map_err(Failure::Invalid),
            Incoming::Error(_, refusal) => Err(Failure::Refused(refusal)),
            _ => Err(Failure::Invalid(Fault::NoMessage)),
        };
        let (granted, open, sent) = (calls.granted(), calls.open(), call.sent);
        let credits = Credits { granted, open };
        observe(Answer {
            xid,
            sent,
            credits,
            reply,
        });
        drop(calls);

        self.link
            .complete(proof, reply.ok(), call.chunks.reply_pages.as_deref());
        if let Some(pages) = call.chunks.reply_pages {
            page_pool::keep(message.connection(), pages);
        }
        if wanted {
            self.link.room_available();
        }
        if call.awaited {
            self.answered.wake_all();
        }
    }

    /// The caller of `xid` has given up. On return, the peer cannot reach its memory.
    ///
    /// Invalidating it instead would make the server's next access end the connection anyway, and
    /// as a fault. A Reply that is on its way ends the loan at no cost.
    pub(crate) fn abandon<H: Handler>(&self, connection: &Shared<H>, xid: Xid) {
        let is_reachable = |open: &Open| {
            let sent = open
                .loan
                .as_ref()
                .is_some_and(|loan| !loan.is_being_sent(connection));
            open.chunks.exposes_caller || !sent
        };
        let mut calls = self.calls.lock();
        calls.abandon(xid);
        match calls.get_mut(xid) {
            Some(open) if is_reachable(open) => open.awaited = true,
            _ => return,
        }
        drop(calls);

        let record = connection.record();
        let is_safe = || {
            self.calls
                .lock()
                .get_mut(xid)
                .is_none_or(|open| !is_reachable(open))
        };
        self.answered
            .wait(CANCEL_PATIENCE, || record.cause().is_some() || is_safe());
        let answered = is_safe();
        trace::xprtrdma_mrs_zap(record, xid, answered);
        if !answered {
            connection.clone().shut_down(Cause::Cancelled);
        }
    }
}
