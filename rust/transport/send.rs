// SPDX-License-Identifier: GPL-2.0

//! A connection's Send Queue, its spare Send contexts, and whether it is congested.
//!
//! One spinlock covers all three. Nothing is posted before the connection is established, and
//! nobody waits for room: a chain that does not fit is posted by the completion that makes room.
//!
//! The connection counts as congested, which keeps nfsd from taking more Calls, while it has too
//! many bytes to write or more chains waiting than Receives. A shorter backlog is only a busy link.

use super::{
    completion,
    fence::Slot,
    free_list::FreeList,
    shrinker::{self, Reclaimable},
    Connection, Handler, QpConfig, QpGuard,
};
use crate::{
    compat::prelude::*,
    observe::{trace, Age, Event, Record, Stat},
    os::{
        alloc::AllocMode,
        queue::{Item, Queue},
    },
    protocol::{requester::Chunks, xdr::Xid},
    rdma::{Mr, QpHandle, RecvCtxt, SendCompletion, SendCtxt, SendQueue, WcError},
};
use core::time::Duration;
use kernel::sync::{new_spinlock, SpinLock, SpinLockGuard};

/// The contexts that are made in advance, for when no more can be made. A chain that takes one is
/// signalled, so that the reserve never waits for a completion that only more work would bring.
const RESERVE: u32 = 2;

/// What the handler is to be told when a chain has completed.
pub(super) enum OnCompletion<H: Handler> {
    /// That these RDMA Reads are done.
    ReadDone(H::Reading),
    /// That the Call which this Reply answers has been fenced.
    Fenced(RecvCtxt),
}

/// When a submitted chain goes to the device.
#[derive(Clone, Copy)]
pub(super) enum Doorbell {
    Now,
    /// At the latest with [`Sender::ring_doorbell`].
    Later,
}

/// What a chain carries through the Send Queue.
pub(super) struct ChainData<H: Handler> {
    pub(super) xid: Xid,
    /// When a chain with data to write was submitted, for the record.
    pub(super) timed_from: Option<Age>,
    pub(super) on_completion: Option<OnCompletion<H>>,
    /// While it is a prepared Call: the slot for its MRs, and what they are to the requester.
    pub(super) slot: Option<Slot>,
    pub(super) chunks: Chunks,
}

pub(super) type Ctxt<H> = Item<SendCtxt<ChainData<H>>>;

struct State<H: Handler> {
    queue: SendQueue<ChainData<H>>,
    free: FreeList<SendCtxt<ChainData<H>>>,
    /// Chains that have completed, and wait for another processor to unmap them.
    completed: Queue<SendCtxt<ChainData<H>>>,
    /// The bytes of Writes and gathered Sends that have not completed.
    writing: usize,
    established: bool,
}

#[pin_data]
pub(super) struct Sender<H: Handler> {
    qp: QpHandle,
    send_size: u32,
    write_budget: usize,
    /// The longest backlog that a peer which keeps to its credits can cause.
    usual_backlog: u32,
    /// The size of all the contexts.
    size: Reclaimable,
    #[pin]
    state: SpinLock<State<H>>,
}

impl<H: Handler> Sender<H> {
    pub(super) fn new(
        qp: QpHandle,
        config: &QpConfig,
        queue: SendQueue<ChainData<H>>,
    ) -> impl PinInit<Self> + use<H> {
        let (send_size, write_budget) = (config.send_size, config.write_budget);
        let usual_backlog = config.receives;
        let state = State {
            queue,
            free: FreeList::default(),
            completed: Queue::default(),
            writing: 0,
            established: false,
        };
        pin_init!(Self {
            qp,
            send_size,
            write_budget,
            usual_backlog,
            size: Reclaimable::new(),
            state <- new_spinlock!(state),
        })
    }

    pub(super) fn fill_reserve(&self, record: &Record) -> Result {
        for _ in 0..RESERVE {
            self.put_ctxt(self.create_ctxt(record, AllocMode::Wait)?);
        }
        Ok(())
    }

    #[cold]
    fn create_ctxt(&self, record: &Record, mode: AllocMode) -> Result<Ctxt<H>> {
        let data = ChainData {
            xid: Xid::default(),
            timed_from: None,
            on_completion: None,
            slot: None,
            chunks: Chunks::NONE,
        };
        let ctxt = Item::new(SendCtxt::new(&self.qp, self.send_size, data, mode)?, mode)?;
        record.add(Stat::Memory, self.send_size);
        self.size.add(self.send_size);
        record.count(Stat::Allocations);
        Ok(ctxt)
    }

    /// An empty context. Also says whether the next chain is due to be signalled anyway.
    #[inline]
    pub(super) fn get_ctxt(&self, qp: &QpGuard<'_, H>, mode: AllocMode) -> Result<(Ctxt<H>, bool)> {
        let mut state = self.state.lock();
        let spare = (state.free.len() > RESERVE).then(|| state.free.take());
        let due = state.queue.signal_is_due();
        drop(state);
        let ctxt = (spare.flatten()).map_or_else(|| self.create_or_borrow(qp, mode), Ok)?;
        Ok((ctxt, due))
    }

    #[cold]
    fn create_or_borrow(&self, qp: &QpGuard<'_, H>, mode: AllocMode) -> Result<Ctxt<H>> {
        self.create_ctxt(qp.record(), mode).or_else(|error| {
            let borrow = || self.state.lock().free.take();
            let reclaim = || qp.discard_all_prepared().then(borrow)?;
            let mut ctxt = borrow().or_else(reclaim).ok_or(error)?;
            ctxt.signal();
            Ok(ctxt)
        })
    }

    /// Keeps a context that has been reset.
    pub(super) fn put_ctxt(&self, ctxt: Ctxt<H>) {
        self.state.lock().free.keep(ctxt);
    }

    /// Frees the contexts beyond the reserve that have not been needed lately.
    pub(super) fn trim(&self, record: &Record, now: Duration) {
        let age = shrinker::spare_age();
        let surplus = self.state.lock().free.expire(now, age, RESERVE);
        let bytes = self.send_size.saturating_mul(surplus.len());
        record.subtract(Stat::Memory, bytes);
        self.size.subtract(bytes);
    }

    /// The connection is established, so the backlog may go.
    pub(super) fn start(&self, connection: &Connection<H>) {
        let mut state = self.state.lock();
        state.established = true;
        self.post(connection, state);
    }

    pub(super) fn stop(&self) {
        self.state.lock().queue.stop();
    }

    pub(super) fn backlog(&self) -> u32 {
        self.state.lock().queue.backlog()
    }

    pub(super) fn awaits_completion(&self) -> bool {
        self.state.lock().queue.awaits_completion()
    }

    /// Posts what [`Self::submit`] has left for later.
    pub(super) fn ring_doorbell(&self, connection: &Connection<H>) {
        self.post(connection, self.state.lock());
    }

    /// Posts a chain, now or when there is room, and returns its serial number.
    ///
    /// The MRs that it registers go to `registered`. A chain that cannot be posted is handed back.
    pub(super) fn submit(
        &self,
        connection: &Connection<H>,
        mut ctxt: Ctxt<H>,
        registered: &mut Queue<Mr>,
        doorbell: Doorbell,
    ) -> Result<u64, Ctxt<H>> {
        let (xid, entries) = (ctxt.data.xid, ctxt.entries());
        let bytes = if ctxt.is_read() {
            0
        } else {
            ctxt.mapped_bytes()
        };
        ctxt.data.timed_from = (bytes > self.send_size as usize).then(|| connection.record().age());
        let mut state = self.state.lock();
        let room = state.queue.room();
        let waits = !state.queue.has_room_for(entries);
        let serial = state.queue.enqueue(ctxt, registered)?;
        state.writing = state.writing.saturating_add(bytes);
        if waits && state.established {
            trace::rpcrdma_sq_full(connection.record(), xid, entries, room);
            connection.record().note(Event::QueueWait, xid);
            connection.handler().queue_full();
        }
        if let Doorbell::Now = doorbell {
            self.post(connection, state);
        }
        Ok(serial)
    }

    /// Posts as much of the backlog as fits, updates the congestion, and unlocks.
    #[inline(always)]
    fn post(&self, connection: &Connection<H>, mut state: SpinLockGuard<'_, State<H>>) {
        let record = connection.record();
        if state.established {
            let posted = state.queue.post(|ctxt, room| {
                let (xid, signalled) = (ctxt.data.xid, ctxt.is_signalled());
                trace::rpcrdma_post_send(record, xid, ctxt.entries(), signalled, room);
            });
            if let Err(error) = posted {
                completion::post_failed(connection, c"send", error);
            }
        }
        let backlog = state.queue.backlog();
        record.set(Stat::SendQueueBacklog, backlog);
        record.set(Stat::SendQueueInUse, state.queue.used());
        let congested = backlog > self.usual_backlog || state.writing > self.write_budget;
        if connection.congestion.set(congested) {
            drop(state);
            connection.handler().relieved();
        }
    }

    /// Returns the chain that `completion` is for, and uses the room that it leaves.
    pub(super) fn complete(
        &self,
        connection: &Connection<H>,
        completion: SendCompletion<'_>,
    ) -> Result<Option<Ctxt<H>>, WcError> {
        let mut state = self.state.lock();
        let State { queue, free, .. } = &mut *state;
        let Some(ctxt) = queue.complete(completion, |earlier| free.keep(earlier))? else {
            return Ok(None);
        };
        if !ctxt.is_read() {
            state.writing = state.writing.saturating_sub(ctxt.mapped_bytes());
        }
        trace::rpcrdma_wc_send(connection.record(), ctxt.data.xid, ctxt.entries());
        self.post(connection, state);
        Ok(Some(ctxt))
    }

    pub(super) fn keep_completed(&self, ctxt: Ctxt<H>) {
        self.state.lock().completed.push_back(ctxt);
    }

    pub(super) fn next_completed(&self) -> Option<Ctxt<H>> {
        self.state.lock().completed.pop_front()
    }

    /// The caller drops the result without any lock.
    pub(super) fn take_completed(&self) -> impl Sized + use<H> {
        core::mem::take(&mut self.state.lock().completed)
    }

    /// Lets the completion of the signalled chain `serial` report the fence for `reply`. Hands the
    /// Reply back if that chain has completed already.
    pub(super) fn fence_after(&self, serial: u64, reply: RecvCtxt) -> Option<RecvCtxt> {
        let mut state = self.state.lock();
        let Some(data) = state.queue.data_mut(serial) else {
            return Some(reply);
        };
        data.on_completion = Some(OnCompletion::Fenced(reply));
        None
    }
}
