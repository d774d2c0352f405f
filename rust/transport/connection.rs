// SPDX-License-Identifier: GPL-2.0

//! The life of a connection: who owns it, who may use it, and how it ends.
//!
//! A [`Connection`] is shared. One [`ConnOwner`](super::ConnOwner) makes it and finally drops it,
//! any number of [`ConnRef`]s refer to it, and its id and its queue pair hold it as their handler.
//! To post anything, a thread borrows the queues as a [`QpGuard`].
//!
//! Any context can end it with [`Connection::fail`], which notes the cause and refuses new
//! guards. The connection's timer then tears it down: it drains the queue pair, waits for the
//! guards, and takes all memory back from the device. Only then is the role told. A connection is
//! never used again, so no old completion can meet the state of a new one.

use super::{
    completion,
    congestion::Congestion,
    connect::{Cm, Handshake},
    directory,
    queues::Queues,
    Invalidated, QpGuard,
};
use crate::{
    compat::prelude::*,
    observe::{Age, Cause, OpenRecord, Record, Waiting},
    os::{alloc::NoIo, first::First, gated::Gated, time, work::Timer},
    rdma::RecvCtxt,
};
use core::{mem, net::SocketAddr, ops::Deref, time::Duration};
use kernel::{
    static_lock_class,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

/// How long to wait, after a flush, for the event that says why.
pub(super) const CAUSE_GRACE: Duration = Duration::from_millis(200);

/// What a connection's role is doing at a tick.
#[derive(Default)]
pub(crate) struct Activity {
    /// What its open work waits for, if it has any.
    pub(crate) waiting: Option<Waiting>,
    /// A time since which an RPC has been open.
    pub(crate) oldest: Option<Age>,
    /// Whether a dead peer would hold something up, and so has to be noticed soon.
    pub(crate) awaits_peer: bool,
}

/// The client's or the server's part of a connection, and what the connection tells it.
///
/// All of these run in process context. None may wait for the connection, shut it down or drop its
/// owner. Messages arrive one at a time, on any CPU.
pub(crate) trait Handler: Sized + Send + Sync + 'static {
    /// What a chain of RDMA Reads carries to its completion.
    type Reading: Send;

    /// A step of connecting has succeeded. A failure is reported by [`Handler::failed`] instead.
    fn progressed(&self) {}

    /// A message has arrived. Its Receive is out of use until it is posted again.
    fn received(qp: &QpGuard<'_, Self>, message: RecvCtxt);

    /// A chain of RDMA Reads has completed, and its memory is unmapped. Several may at once.
    fn read_done(_qp: &QpGuard<'_, Self>, _reading: Self::Reading) {}

    /// The peer can no longer reach the memory of the Call that `reply` answers, so that Call can
    /// complete. This follows [`QpGuard::fence`], also if the connection has ended meanwhile.
    fn fenced(connection: &Connection<Self>, proof: Invalidated, reply: &RecvCtxt);

    /// A chain has to wait for room in the Send Queue. Runs under a spinlock.
    fn queue_full(&self) {}

    /// The connection is no longer congested. May run under the lock of whoever posts.
    fn relieved(&self) {}

    /// Runs every few seconds, and when [`Connection::wake`] asks.
    fn tick(qp: &QpGuard<'_, Self>) -> Activity;

    /// The connection has failed, and the device has let go of all its memory.
    fn failed(&self);
}

/// A reliable connection, or an attempt at one.
#[pin_data]
pub(crate) struct Connection<H: Handler> {
    handler: H,
    record: OpenRecord,
    number: u64,
    /// The first reason to end it, if there has been one.
    cause: First<Cause>,
    /// When a work request was first flushed, since boot.
    pub(super) flushed_at: First<Duration>,
    /// The lock is held for each step of connecting, and for the whole teardown.
    #[pin]
    pub(super) cm: Mutex<Cm<H>>,
    pub(super) handshake: Handshake,
    #[pin]
    pub(super) queues: Gated<Queues<H>>,
    pub(super) congestion: Congestion,
    #[pin]
    pub(super) timer: Timer<Self>,
}

impl<H: Handler> Connection<H> {
    pub(super) fn new(
        record: OpenRecord,
        handler: H,
        cm: Cm<H>,
        handshake: Handshake,
    ) -> impl PinInit<Self> {
        static NEXT_NUMBER: Atomic<u64> = Atomic::new(0);

        pin_init!(Self {
            handler,
            record,
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            cause: First::new(),
            flushed_at: First::new(),
            cm <- new_mutex!(cm),
            handshake,
            queues <- Gated::new(),
            congestion: Congestion::new(),
            timer <- Timer::new(static_lock_class!()),
        })
    }

    pub(crate) fn handler(&self) -> &H {
        &self.handler
    }

    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    /// The record, for what may outlast the connection.
    pub(crate) fn share_record(&self) -> Arc<Record> {
        self.record.share()
    }

    /// A number that no other connection has.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// This end's address, once it is resolved.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        self.handshake.local.copy()
    }

    /// Why the connection has ended, if it has.
    ///
    /// Until the queue pair is drained, a fault of the peer can still replace
    /// [`Cause::PeerClosed`]. See [`Record::failed_late`].
    pub(crate) fn cause(&self) -> Option<Cause> {
        let first = self.cause.get();
        first.map(|&first| self.record.best_cause(first))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.cause.get().is_some()
    }

    /// Borrows the queues, unless the connection has ended or has none yet.
    #[inline]
    pub(crate) fn qp(&self) -> Option<QpGuard<'_, H>> {
        (!self.has_ended()).then(|| self.qp_while_draining())?
    }

    /// As [`Self::qp`], but also after the end, until the queue pair has been drained.
    pub(super) fn qp_while_draining(&self) -> Option<QpGuard<'_, H>> {
        Some(QpGuard::new(self, self.queues.borrow()?))
    }

    /// Ends the connection soon. Any context may call it.
    #[cold]
    pub(crate) fn fail(&self, cause: Cause) {
        if self.cause.set(cause) {
            self.record.ended(cause);
            self.wake(Duration::ZERO);
        } else {
            self.record.failed_late(cause);
        }
    }

    /// The queue pair has stopped, and nothing has said why yet. If nothing does, the watchdog
    /// ends the connection.
    pub(super) fn flushed(&self) {
        if self.flushed_at.set(time::now()) {
            self.wake(CAUSE_GRACE);
        }
    }

    /// Makes a tick come within `delay`.
    pub(crate) fn wake(&self, delay: Duration) {
        self.timer.schedule(delay);
    }

    /// Whether the peer takes data more slowly than it is posted. Any context may call it.
    ///
    /// If so, [`Handler::relieved`] will follow, and see what the caller has written before.
    pub(crate) fn is_congested(&self) -> bool {
        self.congestion.is_set()
    }

    /// See [`ConnRef::shut_down`]. This waits for every [`QpGuard`], so handlers must not reach it.
    pub(super) fn tear_down(&self, cause: Cause) {
        self.cause.set(cause);
        let cause = self.cause().unwrap_or(cause);
        self.record.ended(cause);

        let _scope = NoIo::enter();
        let mut cm = self.cm.lock();
        match mem::replace(&mut *cm, Cm::Closed) {
            Cm::Closed => return,
            Cm::Idle => {}
            Cm::Id(id) => drop(id),
            Cm::Qp(mut qp) => {
                // Messages that have already arrived are still handled while the queues drain.
                if let Some(guard) = self.qp_while_draining() {
                    guard.queues().stop();
                }
                qp.drain();
                // An MR has to outlast the queue pair, in case its registration is still there.
                let mrs = self.queues.revoke().map(|queues| queues.take_mrs());
                let destroyed = qp.destroy();
                drop(mrs);
                if let Some(destroyed) = destroyed {
                    completion::abandon(self, destroyed.take_unfinished());
                }
            }
        }
        directory::remove(self.number);
        self.record.retire();
        if cause != Cause::Closed {
            self.handler.failed();
        }
    }
}

/// A reference to a connection that may outlast its owner.
pub(crate) struct ConnRef<H: Handler>(pub(super) Arc<Connection<H>>);

impl<H: Handler> ConnRef<H> {
    /// Ends the connection now, and sleeps until the device has let go of all memory.
    ///
    /// That includes waiting for every [`QpGuard`]. The exclusive borrow rules out holding one that
    /// came from this reference.
    pub(crate) fn shut_down(&mut self, cause: Cause) {
        self.0.tear_down(cause);
    }
}

impl<H: Handler> Clone for ConnRef<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Handler> Deref for ConnRef<H> {
    type Target = Connection<H>;

    fn deref(&self) -> &Connection<H> {
        &self.0
    }
}
