// SPDX-License-Identifier: GPL-2.0

//! The Send Queue: room in it, the chains that wait for room, and their completion.
//!
//! Nobody waits for room. A chain that does not fit joins a backlog, in order, and the completion
//! that makes room posts it.

use super::{
    chain::{Chain, Outcome},
    driver, Connection, Handler, Live, Received,
};
use crate::{
    bindings,
    observe::{trace, Cause, Event, Stat},
    os::{
        alloc::Reclaim,
        memory::Reclaimed,
        queue::{Item, Queue},
        spares::Spares,
    },
};
use core::{mem, ptr, time::Duration};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        SpinLockGuard,
    },
};

/// A chain is signalled at the latest when this many entries have gone unsignalled.
pub(super) const SIGNAL_INTERVAL: u32 = 12;

/// The chains that are made in advance. Some are always free or about to complete.
const RESERVE: u32 = SIGNAL_INTERVAL + 2;

/// How long a chain beyond those is kept if nobody needs it.
const SPARE_AGE: Duration = Duration::from_secs(1);

/// # Invariants
///
/// Until `broken`, `sent` and `reading` hold the chains that the device has, each in its order of
/// completion. They are apart because siw lets a Send complete before an earlier Read.
pub(super) struct SendQueue<T> {
    backlog: Queue<Chain<T>>,
    sent: Queue<Chain<T>>,
    reading: Queue<Chain<T>>,
    free: Spares<Chain<T>>,
    /// The [`Chain::serial`] of the latest chain.
    serial: u64,
    /// The entries that posted chains take.
    used: u32,
    /// Those of them that no signalled chain follows.
    unsignalled: u32,
    /// The bytes of Writes that have not completed.
    writing: usize,
    established: bool,
    stopped: bool,
    broken: bool,
}

impl<T> Default for SendQueue<T> {
    fn default() -> Self {
        Self {
            backlog: Queue::default(),
            sent: Queue::default(),
            reading: Queue::default(),
            free: Spares::default(),
            serial: 0,
            used: 0,
            unsignalled: 0,
            writing: 0,
            established: false,
            stopped: false,
            broken: false,
        }
    }
}

impl<T> SendQueue<T> {
    pub(super) fn stop(&mut self) {
        self.stopped = true;
    }

    /// Takes all the chains of a stopped queue.
    pub(super) fn take(&mut self) -> Queue<Chain<T>> {
        let mut all = mem::take(&mut self.sent);
        for queue in [&mut self.reading, &mut self.backlog] {
            all.extend(queue.drain());
        }
        all.extend(core::iter::from_fn(|| self.free.take()));
        all
    }

    pub(super) fn awaits_completion(&self) -> bool {
        self.used > self.unsignalled || !self.backlog.is_empty()
    }
}

impl<H: Handler> Connection<H> {
    /// Whether the device is known to be done with the chain `serial`, which is not one of Reads.
    pub(super) fn has_retired(&self, serial: u64) -> bool {
        serial <= self.retired.load(Acquire)
    }

    /// The connection is established, so the backlog may go.
    pub(super) fn start_sends(&self) {
        if let Some(live) = self.enter() {
            let mut queue = self.sends.lock();
            queue.established = true;
            live.advance(queue);
        }
    }

    /// Frees chains that will never complete. A fence among them has done its job all the same.
    ///
    /// # Safety
    ///
    /// The queue pair must be gone.
    pub(super) unsafe fn abandon(&self, mut chains: Queue<Chain<H::Token>>) {
        for mut chain in chains.drain() {
            let (tag, outcome) = (
                chain.tag,
                mem::replace(&mut chain.outcome, Outcome::Nothing),
            );
            drop(chain);
            if let Outcome::Fence(message) = outcome {
                // SAFETY: The chain held all that was left of the loan, which is now gone too.
                H::fenced(self, unsafe { Reclaimed::new(tag.0) }, message);
            }
        }
    }
}

impl<H: Handler> Live<'_, H> {
    /// The most entries that always fit once all signalled chains have completed.
    pub(super) fn longest_chain(&self) -> u32 {
        self.hardware.send_depth.saturating_sub(SIGNAL_INTERVAL)
    }

    pub(super) fn reserve_chains(&self) -> Result {
        (0..RESERVE).try_for_each(|_| {
            self.create_chain(Reclaim::Wait)
                .map(|chain| self.keep_chain(chain))
        })
    }

    fn create_chain(&self, reclaim: Reclaim) -> Result<Item<Chain<H::Token>>> {
        let size = self.hardware.shape.send_size;
        let chain = Item::new(Chain::new(self.hardware.dma, size, reclaim)?, reclaim)?;
        self.record().add(Stat::Memory, size);
        self.record().count(Stat::Allocations);
        Ok(chain)
    }

    /// Also says whether the next chain to be posted ends the [`SIGNAL_INTERVAL`].
    #[inline(always)]
    pub(super) fn take_chain(&self, reclaim: Reclaim) -> Result<(Item<Chain<H::Token>>, bool)> {
        let mut queue = self.sends.lock();
        let (free, due) = (queue.free.take(), queue.unsignalled >= SIGNAL_INTERVAL - 1);
        drop(queue);
        Ok((free.map_or_else(|| self.create_chain(reclaim), Ok)?, due))
    }

    /// Keeps a chain that holds nothing for reuse.
    pub(super) fn keep_chain(&self, chain: Item<Chain<H::Token>>) {
        self.sends.lock().free.keep(chain);
    }

    /// Frees the chains beyond the reserve that have not been needed lately.
    pub(super) fn trim_chains(&self, now: Duration) {
        let mut queue = self.sends.lock();
        let unsignalled = queue.sent.iter().filter(|chain| !chain.signalled).count();
        let keep = RESERVE.saturating_sub((unsignalled as u32).min(SIGNAL_INTERVAL));
        let surplus = queue.free.expire(now, SPARE_AGE, keep);
        drop(queue);
        let size = self.hardware.shape.send_size;
        self.record()
            .subtract(Stat::Memory, size.saturating_mul(surplus.len()));
    }

    /// Posts a chain of at least one and at most [`Self::longest_chain`] entries, now or later.
    /// Returns its serial number.
    pub(super) fn submit(&self, mut chain: Item<Chain<H::Token>>) -> u64 {
        let mut queue = self.sends.lock();
        let serial = queue.serial.wrapping_add(1);
        (queue.serial, chain.serial) = (serial, serial);
        if !matches!(chain.outcome, Outcome::Read(_)) {
            queue.writing = queue.writing.saturating_add(chain.scatter.size());
        }
        let room = self.hardware.send_depth.saturating_sub(queue.used);
        let waits = chain.entries() > room || !queue.backlog.is_empty();
        if queue.established && !queue.stopped && !waits {
            self.post(&mut queue, chain, room);
            self.settle(queue);
            return serial;
        }
        if queue.established && waits {
            trace::rpcrdma_sq_full(self.record(), chain.tag, chain.entries(), room);
            self.record().note(Event::QueueWait, chain.tag);
            self.handler().queue_full();
        }
        queue.backlog.push_back(chain);
        self.advance(queue);
        serial
    }

    /// Makes the signalled chain `serial` end a loan with `message` when it completes. Hands the
    /// message back if it has completed already.
    pub(super) fn fence_after(&self, serial: u64, message: Received) -> Option<Received> {
        let mut queue = self.sends.lock();
        let SendQueue { sent, backlog, .. } = &mut *queue;
        let mut chains = Iterator::chain(sent.iter_mut(), backlog.iter_mut());
        let Some(chain) = chains.find(|chain| chain.serial == serial) else {
            return Some(message);
        };
        chain.outcome = Outcome::Fence(message);
        None
    }

    /// Posts as much of the backlog as fits, and unlocks the queue.
    fn advance(&self, mut queue: SpinLockGuard<'_, SendQueue<H::Token>>) {
        while queue.established && !queue.stopped {
            let room = self.hardware.send_depth.saturating_sub(queue.used);
            match queue.backlog.pop_front() {
                Some(chain) if chain.entries() <= room => self.post(&mut queue, chain, room),
                Some(chain) => {
                    queue.backlog.push_front(chain);
                    break;
                }
                None => break,
            }
        }
        self.record()
            .set(Stat::SendQueueBacklog, queue.backlog.len());
        self.settle(queue);
    }

    /// Says how full the queue has become, and unlocks it.
    #[inline(always)]
    fn settle(&self, queue: SpinLockGuard<'_, SendQueue<H::Token>>) {
        self.record().set(Stat::SendQueueInUse, queue.used);
        let congested =
            !queue.backlog.is_empty() || queue.writing > self.hardware.shape.write_budget;
        if self.congestion.set(congested) {
            drop(queue);
            self.handler().relieved();
        }
    }

    #[inline(always)]
    fn post(&self, queue: &mut SendQueue<H::Token>, mut chain: Item<Chain<H::Token>>, room: u32) {
        let (entries, callbacks) = (chain.entries(), &self.hardware.callbacks);
        let unsignalled = queue.unsignalled.saturating_add(entries);
        chain.signalled = chain.needs_signal() || unsignalled >= SIGNAL_INTERVAL;
        queue.used = queue.used.saturating_add(entries);
        trace::rpcrdma_post_send(self.record(), chain.tag, entries, chain.signalled, room);

        let (lane, callback) = match chain.outcome {
            Outcome::Read(_) => (&mut queue.reading, &callbacks.read),
            _ => {
                queue.unsignalled = if chain.signalled { 0 } else { unsignalled };
                (&mut queue.sent, &callbacks.send)
            }
        };
        let first = chain.link(callback);
        lane.push_back(chain);
        // SAFETY: The gate keeps the QP, and it has room. The chain stays in its lane, untouched,
        // until it completes or the QP is gone; so too if only a part of it gets posted.
        let status = unsafe { driver::ib_post_send(self.hardware.qp, first, ptr::null_mut()) };
        if let Err(error) = to_result(status) {
            (queue.stopped, queue.broken) = (true, true);
            self.post_failed(c"send", error);
        }
    }

    /// Retires the oldest signalled chain of a lane, with the unsignalled ones before it.
    fn complete(&self, mut queue: SpinLockGuard<'_, SendQueue<H::Token>>, read: bool) {
        let mut chain = loop {
            let lane = if read {
                &mut queue.reading
            } else {
                &mut queue.sent
            };
            let Some(chain) = lane.pop_front() else {
                return;
            };
            queue.used = queue.used.saturating_sub(chain.entries());
            if chain.signalled {
                break chain;
            }
            queue.free.keep(chain);
        };
        if !read {
            queue.writing = queue.writing.saturating_sub(chain.scatter.size());
        }
        let tag = chain.tag;
        trace::rpcrdma_wc_send(self.record(), tag, chain.entries());
        self.advance(queue);

        // SAFETY: The chain has completed, and it invalidates all the regions that it holds.
        unsafe { self.recycle_regions(&mut chain.regions) };
        chain.scatter.clear();
        let outcome = mem::replace(&mut chain.outcome, Outcome::Nothing);
        if !read {
            self.retired.store(chain.serial, Release);
        }
        self.keep_chain(chain);
        if self.hardware.shape.loans > 0 {
            self.free_retired_regions();
            self.resume_fences();
        }
        match outcome {
            Outcome::Nothing => {}
            Outcome::Read(token) => H::read(self, token),
            // SAFETY: The chain held all that was left of the loan.
            Outcome::Fence(message) => H::fenced(self, unsafe { Reclaimed::new(tag.0) }, message),
        }
    }
}

/// Handles a completion of the Send Queue; `READ` says of which lane.
///
/// # Safety
///
/// Only for the callback of a CQ whose context is a live `Connection<H>`.
pub(super) unsafe extern "C" fn done<H: Handler, const READ: bool>(
    cq: *mut bindings::ib_cq,
    completion: *mut bindings::ib_wc,
) {
    // SAFETY: By the contract.
    let (connection, completion) =
        unsafe { (&*(*cq).cq_context.cast::<Connection<H>>(), &*completion) };
    #[cfg(rpcrdma_test)]
    let completion = &super::adapter::completion(completion);
    let Some(live) = connection.enter() else {
        return;
    };
    let mut queue = live.sends.lock();
    if queue.broken {
        return;
    }
    let cause = match completion.status {
        bindings::IB_WC_SUCCESS => return live.complete(queue, READ),
        bindings::IB_WC_RETRY_EXC_ERR => Some(Cause::RetriesExceeded),
        bindings::IB_WC_RNR_RETRY_EXC_ERR => Some(Cause::PeerNotReady),
        bindings::IB_WC_REM_ACCESS_ERR => Some(Cause::AccessRefused),
        bindings::IB_WC_REM_INV_REQ_ERR => Some(Cause::RequestRefused),
        _ => None,
    };
    (queue.stopped, queue.broken) = (true, true);
    live.completion_failed(if READ { c"read" } else { c"send" }, completion, cause);
}
