// SPDX-License-Identifier: GPL-2.0

//! Calls that wait for their Replies on one connection: a client's RPCs, or a server's callbacks.
//!
//! [`protocol::requester`](crate::protocol::requester) makes the decisions. This file holds its
//! lock and carries them out: it posts Calls, fences them when they are answered, completes their
//! RPCs, and wakes whoever waits for a credit or for a cancelled Call.
//!
//! When the connection ends, open Calls are simply dropped. sunrpc sends them again on the next.

use super::{
    page_pool, send::Doorbell, ConnRef, Connection, FinishedChain, Handler, Invalidated,
    PostedSend, QpGuard,
};
use crate::{
    compat::prelude::*,
    observe::{trace, Age, Cause, Event, Record},
    os::{
        alloc::{self, AllocMode},
        pages::PageArray,
        queue::Item,
        time,
        wait::WaitQueue,
    },
    protocol::{
        header::Incoming,
        oldest::Oldest,
        outstanding::{table_size, Blocked},
        placement::{Accepted, Delivery},
        requester::{self, Admitted, Chunks, Failure, Slot, CANCEL_PATIENCE},
        xdr::Xid,
    },
    rdma::RecvCtxt,
    sunrpc::xprt::{Fenced, XprtHandle},
};
use core::time::Duration;
use kernel::sync::{new_spinlock, SpinLock};

/// What the kernel keeps with an open Call.
struct CallData {
    /// The pages of the Reply chunk, if they are ours and not the caller's.
    reply_pages: Option<Item<PageArray>>,
    sent: Age,
}

/// The end of a Call, for the record.
#[derive(Clone, Copy)]
pub(crate) struct Answer<'a> {
    pub(crate) xid: Xid,
    /// When the Call was sent.
    pub(crate) sent: Age,
    /// The credits that are granted, and those that are still in use.
    pub(crate) granted: u32,
    pub(crate) open: u32,
    pub(crate) reply: Result<Delivery<'a>, Failure>,
}

struct Calls {
    table: requester::Requester<KVVec<Slot<PostedSend, CallData>>>,
    oldest: Oldest<Age>,
    /// Whether new Calls are held back.
    paused: bool,
}

/// The Requester of one direction of one connection.
#[pin_data]
pub(crate) struct Requester {
    xprt: XprtHandle,
    ceiling: u32,
    #[pin]
    calls: SpinLock<Calls>,
    /// Where callers that have given up wait for their Calls to be fenced.
    #[pin]
    fenced: WaitQueue,
}

impl Requester {
    /// One that asks for `ceiling` credits. `receives` Receives are posted for its Replies.
    pub(crate) fn new(xprt: XprtHandle, ceiling: u32, receives: u32) -> Result<Pin<KBox<Self>>> {
        let table = alloc::filled(table_size(ceiling), |_| None)?;
        let calls = Calls {
            table: requester::Requester::new(table, ceiling, receives).ok_or(EINVAL)?,
            oldest: Oldest::default(),
            paused: false,
        };
        let requester = pin_init!(Self {
            xprt,
            ceiling,
            calls <- new_spinlock!(calls),
            fenced <- WaitQueue::new(),
        });
        KBox::pin_init(requester, GFP_KERNEL)
    }

    pub(crate) fn xprt(&self) -> &XprtHandle {
        &self.xprt
    }

    pub(crate) fn ceiling(&self) -> u32 {
        self.ceiling
    }

    /// A time since which a Call has been open, if any is. It is to be called every few seconds.
    pub(crate) fn oldest_call(&self, record: &Record) -> Option<Age> {
        let calls = &mut *self.calls.lock();
        calls.oldest.look(record.age(), calls.table.open())
    }

    /// Holds back new Calls until [`Self::resume`]. Returns whether none is open any more.
    pub(crate) fn pause(&self) -> bool {
        let mut calls = self.calls.lock();
        calls.paused = true;
        calls.table.open() == 0
    }

    pub(crate) fn resume(&self) {
        let was_paused = core::mem::take(&mut self.calls.lock().paused);
        if was_paused {
            self.xprt.room_available();
        }
    }

    /// Whether the peer has ever sent a valid Reply on this connection.
    pub(crate) fn has_had_a_reply(&self) -> bool {
        self.calls.lock().table.has_had_a_reply()
    }

    /// Ends the connection if a Call has waited too long for credits that cancelled Calls hold.
    pub(crate) fn tick<H: Handler>(&self, connection: &Connection<H>) {
        let left = self.calls.lock().table.starves_in(time::now());
        match left {
            Some(Duration::ZERO) => connection.fail(Cause::CreditsLost),
            Some(left) => connection.wake(left),
            None => {}
        }
    }

    /// Whether a credit would be left for a Call after `waiting` others, and whether any is ahead.
    pub(crate) fn outlook(&self, waiting: u32) -> (bool, bool) {
        let calls = self.calls.lock();
        let ahead = calls.table.open().saturating_add(waiting);
        (ahead < calls.table.granted(), ahead > 0)
    }

    /// Makes sure that the Call `xid` has a credit, and its Reply a Receive.
    ///
    /// Returns whether other Calls are open, or else the error for sunrpc.
    pub(crate) fn admit<H: Handler>(&self, qp: &QpGuard<'_, H>, xid: Xid) -> Result<bool> {
        let mut calls = self.calls.lock();
        match calls.table.admit(xid) {
            Ok(Admitted {
                busy,
                needs_receive,
            }) => {
                drop(calls);
                if needs_receive {
                    qp.add_receive(AllocMode::NoWait)?;
                    self.calls.lock().table.receive_added();
                    qp.batch_receives();
                }
                Ok(busy)
            }
            Err(Blocked::NoCredit) => {
                // Under the lock, so that the next answer cannot miss it.
                self.xprt.wait_for_room();
                trace::rpcrdma_credit_wait(qp.record(), xid, calls.table.granted());
                qp.record().note(Event::CreditWait, xid);
                Err(EAGAIN)
            }
            Err(Blocked::Duplicate) => {
                drop(calls);
                Err(self.reconnect(qp))
            }
        }
    }

    /// Ends the connection so that a Call can be sent again. Returns the error for sunrpc.
    pub(crate) fn reconnect<H: Handler>(&self, connection: &Connection<H>) -> Error {
        connection.fail(Cause::Timeout);
        self.xprt.disconnect();
        ENOTCONN
    }

    /// Posts a Call that was admitted. A Long Reply is to go to `reply_pages`, if there are any.
    ///
    /// `note` is told how many Calls will be open, under the lock that orders answers.
    #[inline(always)]
    pub(crate) fn post<H: Handler>(
        &self,
        xid: Xid,
        chain: FinishedChain<'_, H>,
        chunks: Chunks,
        reply_pages: Option<Item<PageArray>>,
        note: impl FnOnce(u32) -> Age,
    ) -> Result {
        let mut calls = self.calls.lock();
        if calls.paused {
            // Under the lock, so that resuming cannot miss it.
            self.xprt.wait_for_room();
            return Err(EAGAIN);
        }
        let sent = note(calls.table.open().saturating_add(1));
        let data = CallData { reply_pages, sent };
        let (qp, submit) = (chain.qp(), || chain.submit(Doorbell::Later));
        let posted = calls.table.send(xid, chunks, data, submit);
        // A doorbell is slow, and the handler of Replies needs this lock.
        drop(calls);
        qp.queues().sends.ring_doorbell(qp);
        posted.then_some(()).ok_or(ENOBUFS)
    }

    /// Starts to fence the Call that `message` answers, or hands the message back if there is none.
    pub(crate) fn fence<H: Handler>(
        &self,
        qp: &QpGuard<'_, H>,
        xid: Xid,
        message: RecvCtxt,
    ) -> Result<(), RecvCtxt> {
        let call = self.calls.lock().table.answered(xid);
        match call {
            Some(call) => qp.fence(call, message),
            None => return Err(message),
        }
        Ok(())
    }

    /// Completes the RPC that `message` answers. Its MRs have been invalidated, so the peer can no
    /// longer reach its pages.
    ///
    /// `observe` runs before the caller wakes, under the lock that orders answers.
    pub(crate) fn complete<H: Handler>(
        &self,
        connection: &Connection<H>,
        proof: Invalidated,
        message: &RecvCtxt,
        observe: impl FnOnce(Answer<'_>),
    ) {
        let (xid, incoming) = (proof.xid(), Incoming::parse(message.bytes()));
        let mut calls = self.calls.lock();
        let Some(ended) = calls.table.fenced(xid, &incoming) else {
            return;
        };
        let CallData { reply_pages, sent } = ended.data;
        calls.oldest.ended(sent);
        observe(Answer {
            xid,
            sent,
            granted: calls.table.granted(),
            open: calls.table.open(),
            reply: ended.reply.map(Accepted::delivery),
        });
        drop(calls);

        (self.xprt).complete(proof, ended.reply.ok(), reply_pages.as_deref());
        if let Some(pages) = reply_pages {
            page_pool::keep(connection.number(), pages);
        }
        if ended.wakes_senders {
            self.xprt.room_available();
        }
        if ended.wakes_caller {
            self.fenced.wake_all();
        }
    }

    /// The caller of `xid` has given up. On return, the peer cannot reach its memory.
    ///
    /// Invalidating that memory now would make the server's next access end the connection anyway,
    /// and as a fault. A Reply that is on its way fences the Call at no cost, so this waits a
    /// little for one, and only then ends the connection.
    pub(crate) fn cancel<H: Handler>(&self, connection: &ConnRef<H>, xid: Xid) {
        let is_being_sent = |call: &PostedSend| call.is_being_sent(connection);
        if !self.calls.lock().table.cancel(xid, is_being_sent) {
            return;
        }
        let is_safe = || !self.calls.lock().table.is_reachable(xid, is_being_sent);
        (self.fenced).wait(CANCEL_PATIENCE, || connection.has_ended() || is_safe());
        let answered = is_safe();
        trace::xprtrdma_mrs_zap(connection.record(), xid, answered);
        if !answered {
            connection.clone().shut_down(Cause::Cancelled);
        }
    }
}
