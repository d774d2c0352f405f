// SPDX-License-Identifier: GPL-2.0

//! Pulling the Read chunks of Calls into pages.
//!
//! This is done as Calls arrive, so no nfsd thread waits for a client. A Call gets its pages if the
//! [`Budget`] has room. Otherwise it waits, in order, until an earlier Call gives its pages back.
//! Its RDMA Reads then own it, and their completion passes it to nfsd.
//!
//! If memory is short, the Call goes back to the front of the queue, and the connection's timer
//! tries again. If the connection ends, waiting and pulling Calls are dropped with their pages.

use super::{
    call::{BoxedCall, Call, Pages, State},
    conn::{Connection, QpGuard, ServerConn},
};
use crate::{
    compat::prelude::*,
    observe::{trace, Event, Stat},
    os::{
        alloc::{self, AllocMode},
        memory,
        pages::{PageArray, Promise},
        queue::{Item, Queue},
    },
    protocol::{
        arguments::PagedCall,
        budget::{Budget, Charge, PageSupply},
        header::Fault,
        reassembly::Origin,
        xdr::Xid,
    },
    sunrpc::svc,
    transport::{page_pool, ReadChain},
};
use core::{mem, time::Duration};
use kernel::page::PAGE_SIZE;

/// How soon a Call for which there was no memory is tried again, by work that may wait for it.
const RETRY: Duration = Duration::from_millis(20);

/// The handler of Receives posts the Reads for a Call itself only if it has no more runs of pages
/// to allocate and map than this. Otherwise that takes longer than waking another processor.
const FEW_RUNS: usize = 32;

/// The most that all connections may hold in pages.
fn limit() -> usize {
    alloc::total_memory() / 16
}

/// The page pool, as one Call sees it. The pages that it removes are freed when it is dropped, so
/// that is done after the connection's lock is released.
pub(super) struct Supply {
    connection: u64,
    spare: Option<Item<PageArray>>,
    evicted: Queue<PageArray>,
}

impl Supply {
    pub(super) fn new(connection: &Connection) -> Self {
        Self {
            connection: connection.number(),
            spare: None,
            evicted: Queue::default(),
        }
    }

    /// The most runs of pages that a Call of `bytes` has to deal with, given the spare ones.
    fn runs_for(&self, bytes: u32) -> usize {
        let (size, runs) =
            (self.spare.as_ref()).map_or((0, 0), |array| (array.size(), array.runs()));
        match (bytes as usize).next_multiple_of(PAGE_SIZE) {
            needed if needed == size => runs,
            // A change of size can replace every page, and the kernel may clear each.
            needed => needed.max(size) / PAGE_SIZE,
        }
    }
}

impl PageSupply for Supply {
    fn limit(&self) -> usize {
        limit()
    }

    fn held(&self) -> usize {
        PageArray::total()
    }

    fn take_spare(&mut self) -> usize {
        self.spare = page_pool::take(self.connection);
        self.spare.as_ref().map_or(0, |array| array.size())
    }

    fn free_spare(&mut self, bytes: usize) -> usize {
        page_pool::evict(bytes, &mut self.evicted)
    }
}

/// What is to be done with a Call, once the connection's lock is released.
pub(super) enum Step {
    /// It needs no pages, and can go to nfsd.
    Dispatch(BoxedCall),
    /// The budget has room for it.
    Pull(BoxedCall, PagedCall, Charge),
}

/// A Call whose RDMA Reads are posted.
pub(crate) struct Pulling {
    call: BoxedCall,
    plan: PagedCall,
    pages: Pages,
}

/// The Calls of one connection that wait for pages, and its budget.
#[derive(Default)]
pub(super) struct ReadQueue {
    /// Oldest first, with the ready Calls that must not overtake them.
    waiting: Queue<svc::Context<Call>>,
    /// Calls that the budget has room for, and that wait for another processor to pull them.
    admitted: Queue<svc::Context<Call>>,
    budget: Budget,
}

impl ReadQueue {
    /// Takes a Call that has just arrived. Returns `None` if it has to wait.
    pub(super) fn arrive(
        &mut self,
        qp: &QpGuard<'_>,
        call: BoxedCall,
        supply: &mut Supply,
    ) -> Option<Step> {
        let needs_pages = matches!(call.call.state, State::Received(_));
        if !needs_pages && (self.waiting.is_empty() || !call.call.is_sequenced()) {
            return Some(Step::Dispatch(call));
        }
        let is_first = self.waiting.is_empty();
        self.waiting.push_back(call);
        is_first.then(|| self.next(qp, supply))?
    }

    /// Takes the oldest waiting Call, if the budget has room for it.
    fn next(&mut self, qp: &QpGuard<'_>, supply: &mut Supply) -> Option<Step> {
        let call = self.waiting.pop_front()?;
        let State::Received(plan) = call.call.state else {
            return Some(Step::Dispatch(call));
        };
        let bytes = (plan.paged() as usize).next_multiple_of(PAGE_SIZE);
        let overhead = (call.call.chunks().reads.len()).saturating_mul(qp.read_overhead());
        let Some(charge) = self.budget.admit(bytes, overhead, supply) else {
            self.waiting.push_front(call);
            return None;
        };
        (qp.record()).set(Stat::ReadMemory, self.budget.charged() as u64);
        Some(Step::Pull(call, plan, charge))
    }

    /// A Call has given up its pages. Returns whether others wait, so that [`resume`] is due.
    pub(super) fn release(&mut self, connection: &Connection, charge: Charge) -> bool {
        self.budget.release(charge);
        (connection.record()).set(Stat::ReadMemory, self.budget.charged() as u64);
        !self.waiting.is_empty()
    }
}

/// Keeps the pages of a Call that is done with them, unless the server holds too many.
pub(super) fn recycle(connection: &Connection, array: Item<PageArray>) {
    if PageArray::total() <= limit() {
        page_pool::keep(connection.number(), array);
    }
}

/// Carries out what [`ReadQueue::arrive`] has decided. `paged` is what that Call needs in pages.
#[inline(never)]
pub(super) fn start(qp: &QpGuard<'_>, xid: Xid, paged: u32, step: Option<Step>, supply: Supply) {
    let waits = match step {
        Some(Step::Pull(mut call, plan, charge)) if supply.runs_for(paged) > FEW_RUNS => {
            let spare = supply.spare.as_ref().map_or(0, |array| array.size());
            let promise = Promise::new((paged as usize).saturating_sub(spare));
            call.call.state = State::Admitted(plan, charge, supply.spare, promise);
            qp.handler().calls.lock().reads.admitted.push_back(call);
            return qp.in_parallel(pull_admitted);
        }
        Some(step) => !take(qp, step, supply, AllocMode::NoWait),
        None => {
            drop(supply);
            resume(qp, AllocMode::NoWait)
        }
    };
    if waits {
        note_wait(qp, xid, paged);
    }
}

fn note_wait(qp: &QpGuard<'_>, xid: Xid, paged: u32) {
    trace::svcrdma_read_wait(qp.record(), xid, paged);
    qp.record().note(Event::MemoryWait, xid);
}

/// Posts the Reads of the oldest admitted Call.
fn pull_admitted(qp: &QpGuard<'_>) {
    let Some(mut call) = qp.handler().calls.lock().reads.admitted.pop_front() else {
        return;
    };
    let state = mem::replace(&mut call.call.state, State::Ready(None));
    let State::Admitted(plan, charge, spare, _promise) = state else {
        return;
    };
    call.call.state = State::Received(plan);
    let (xid, mut supply) = (call.call.xid, Supply::new(qp));
    supply.spare = spare;
    let step = Step::Pull(call, plan, charge);
    if !take(qp, step, supply, AllocMode::NoWait) {
        note_wait(qp, xid, plan.paged());
    }
}

/// Tries the waiting Calls again. Returns whether they lack only memory.
pub(super) fn tick(qp: &QpGuard<'_>) -> bool {
    resume(qp, AllocMode::NoRetry) && qp.handler().calls.lock().reads.budget.charged() == 0
}

/// Starts as many waiting Calls as it can, and says whether any still wait.
pub(super) fn resume(qp: &QpGuard<'_>, mode: AllocMode) -> bool {
    loop {
        let mut supply = Supply::new(qp);
        let mut calls = qp.handler().calls.lock();
        let Some(step) = calls.reads.next(qp, &mut supply) else {
            return !calls.reads.waiting.is_empty();
        };
        drop(calls);
        if !take(qp, step, supply, mode) {
            return true;
        }
    }
}

/// Takes `step`. Returns false if memory is short, so that its Call waits again.
fn take(qp: &QpGuard<'_>, step: Step, supply: Supply, mode: AllocMode) -> bool {
    let Supply { spare, evicted, .. } = supply;
    drop(evicted);
    let (mut call, plan, charge) = match step {
        Step::Pull(call, plan, charge) => (call, plan, charge),
        Step::Dispatch(call) => {
            qp.handler().dispatch(call);
            return true;
        }
    };
    let built = allocate(qp, spare, plan.paged(), mode)
        .map(|array| (build_reads(qp, &call.call, &plan, &array, mode), array));
    let pages = |array, charge| Pages {
        array,
        charge,
        head: plan.head(),
        len: plan.paged(),
    };
    match built {
        Ok((Ok(reads), array)) => {
            let pages = pages(array, charge);
            // Chunks that are all empty leave nothing to post.
            let unposted = reads.post(Pulling { call, plan, pages });
            unposted.unwrap_or_else(|pulling| finish(qp, pulling));
        }
        Err(_) | Ok((Err(ENOMEM), _)) => {
            let mut calls = qp.handler().calls.lock();
            calls.reads.release(qp, charge);
            calls.reads.waiting.push_front(call);
            drop(calls);
            qp.wake(RETRY);
            return false;
        }
        // The device's Send Queue is too short for so many pieces.
        Ok((Err(_), array)) => {
            call.call.state = State::Faulty(Fault::TooManySegments, Some(pages(array, charge)));
            qp.handler().dispatch(call);
        }
    }
    true
}

/// Pages for `len` bytes, using `spare` ones if there are any.
fn allocate(
    qp: &QpGuard<'_>,
    spare: Option<Item<PageArray>>,
    len: u32,
    mode: AllocMode,
) -> Result<Item<PageArray>> {
    let mut array = spare.map_or_else(|| Item::new(PageArray::default(), mode), Ok)?;
    if array.resize(len, mode)? {
        qp.record().count(Stat::Allocations);
    }
    Ok(array)
}

fn build_reads<'a>(
    qp: &'a QpGuard<'_>,
    call: &Call,
    plan: &PagedCall,
    array: &PageArray,
    mode: AllocMode,
) -> Result<ReadChain<'a, ServerConn>> {
    let (record, mut reads) = (qp.record(), qp.read_chain(call.xid, mode)?);
    plan.pieces(call.chunks().reads, |span, origin| {
        let Origin::Remote(from) = origin else {
            return Ok(());
        };
        let position = span.start.saturating_add(plan.head());
        let (handle, length, offset) = (from.handle, from.length, from.offset);
        trace::svcrdma_decode_rseg(record, call.xid, position, handle, length, offset);
        qp.handler().counters.reads.add(1);
        record.add(Stat::BytesRead, length);
        reads.read([array.scattered(span.start, span.len)?], from)
    })?;
    Ok(reads)
}

/// The Reads have completed, so the Call is either ready or faulty.
pub(super) fn finish(qp: &QpGuard<'_>, pulling: Pulling) {
    let Pulling {
        mut call,
        plan,
        pages,
    } = pulling;
    trace::svcrdma_read_finished(qp.record(), call.call.xid);
    call.call.since = qp.record().timed(Stat::PullTime, call.call.since);
    call.call.state = match complete(&call.call, &plan, &pages.array) {
        Ok(()) => State::Ready(Some(pages)),
        Err(fault) => State::Faulty(fault, Some(pages)),
    };
    qp.handler().dispatch(call);
}

/// Fills the gaps between the chunks, and checks the message.
///
/// The CPU may write to the pages only now. While they were mapped, unmapping could have undone it.
fn complete(call: &Call, plan: &PagedCall, array: &PageArray) -> Result<(), Fault> {
    let body = call.body();
    let filled = plan.pieces(call.chunks().reads, |span, origin| {
        let source = match origin {
            Origin::Remote(_) => return Ok(()),
            Origin::Inline(from) => body.get(from as usize..),
            Origin::Zeros => Some(&[0; 3][..]),
        };
        let source = source.and_then(|source| source.get(..span.len as usize));
        memory::scatter(source.ok_or(EINVAL)?, array.memory(span.start, span.len)?)
    });
    filled.map_err(|_| Fault::Position)?;

    plan.check(call.xid, |offset| {
        let mut word = [0; 4];
        match offset.checked_sub(plan.head()) {
            None => word = *body.get(offset as usize..)?.first_chunk()?,
            Some(start) => {
                array.memory(start, 4).ok()?.next()?.read(&mut word)?;
            }
        }
        Some(u32::from_be_bytes(word))
    })
}
