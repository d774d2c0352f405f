// SPDX-License-Identifier: GPL-2.0

//! Pulling the Read chunks of Calls into pages, within a budget.
//!
//! This happens before nfsd sees a Call, so nfsd's thread count does not limit it. All connections
//! together may hold a sixteenth of memory, and one of them half of that. A connection that holds
//! nothing may always take one Call, so that nobody can starve it. Spare pages count as well, and
//! are freed as soon as a Call needs their room.

use super::{
    call::{Call, Context, Form},
    session::{Connection, Live},
};
use crate::{
    observe::{trace, Event, Stat},
    os::{
        alloc::{self, Reclaim},
        memory, page_pool,
        pages::PageArray,
        queue::{Item, Queue},
    },
    protocol::{
        binding,
        header::Fault,
        message::Span,
        reassembly::{Origin, Reassembly},
    },
    sunrpc::svc,
};
use core::{mem, time::Duration};
use kernel::{page::PAGE_SIZE, prelude::*};

/// How soon a Call for which there was no memory is tried again, by work that may wait for it.
const RETRY: Duration = Duration::from_millis(20);

/// The pages of one connection.
#[derive(Default)]
pub(super) struct Pages {
    /// Calls that have none yet, oldest first, and those that must not overtake them.
    waiting: Queue<svc::Context<Call>>,
    /// The bytes that Calls hold.
    charged: usize,
}

fn budget() -> usize {
    alloc::total_memory() / 16
}

impl Pages {
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Takes the oldest waiting Call, if the budget has room for it.
    ///
    /// `key` is the connection's in the pool. Spare arrays that have to make room go to `evicted`.
    fn admit(&mut self, key: u64, evicted: &mut Queue<PageArray>) -> Option<Context> {
        let call = &self.waiting.iter().next()?.request;
        let bytes = (call.form.pages().1 as usize).next_multiple_of(PAGE_SIZE);
        if bytes == 0 {
            return self.waiting.pop_front();
        }
        let size = bytes.saturating_add(call.overhead);
        let charged = self.charged.saturating_add(size);
        if self.charged > 0 && charged > budget() / 2 {
            return None;
        }

        let array = page_pool::take(key);
        let missing = bytes.saturating_sub(array.as_ref().map_or(0, |array| array.size()));
        let excess = PageArray::total()
            .saturating_add(missing)
            .saturating_sub(budget());
        let fits = missing == 0 || excess == 0 || page_pool::evict(excess, evicted) >= excess;
        if self.charged > 0 && !fits {
            evicted.extend(array);
            return None;
        }
        let mut call = self.waiting.pop_front()?;
        (self.charged, call.request.charged) = (charged, size);
        call.request.pages = array;
        Some(call)
    }
}

/// Pulls the chunks of `call`, after those of the Calls before it.
pub(super) fn start(live: &Live<'_>, call: Context) {
    let (xid, (_, len)) = (call.request.xid, call.request.form.pages());
    live.handler().state.lock().pages.waiting.push_back(call);
    if advance(live, Reclaim::Never) {
        trace::svcrdma_read_wait(live.record(), xid, len);
        live.record().note(Event::MemoryWait, xid);
    }
}

/// A Call no longer needs the pages for which `charged` bytes were counted.
pub(super) fn give_back(connection: &Connection, array: Option<Item<PageArray>>, charged: usize) {
    if let Some(array) = array.filter(|_| PageArray::total() <= budget()) {
        page_pool::keep(connection.record().id(), array);
    }
    let mut state = connection.handler().state.lock();
    let pages = &mut state.pages;
    pages.charged = pages.charged.saturating_sub(charged);
    connection
        .record()
        .set(Stat::ReadMemory, pages.charged as u64);
    let waiting = !pages.waiting.is_empty();
    drop(state);
    if let Some(live) = waiting.then(|| connection.live()).flatten() {
        advance(&live, Reclaim::Never);
    }
}

/// Tries the waiting Calls again. Returns whether they lack only memory.
pub(super) fn tick(live: &Live<'_>) -> bool {
    advance(live, Reclaim::Briefly) && live.handler().state.lock().pages.charged == 0
}

/// Starts as many waiting Calls as it can, and says whether any still wait.
fn advance(live: &Live<'_>, reclaim: Reclaim) -> bool {
    let state = &live.handler().state;
    loop {
        // This is freed after the lock is released.
        let mut evicted = Queue::default();
        let mut locked = state.lock();
        let Some(call) = locked.pages.admit(live.record().id(), &mut evicted) else {
            return !locked.pages.waiting.is_empty();
        };
        live.record()
            .set(Stat::ReadMemory, locked.pages.charged as u64);
        drop(locked);
        drop(evicted);

        if call.request.charged == 0 {
            live.handler().dispatch(call);
        } else if let Err(mut call) = pull(live, call, reclaim) {
            let array = call.request.pages.take();
            let mut locked = state.lock();
            locked.pages.charged = locked
                .pages
                .charged
                .saturating_sub(mem::take(&mut call.request.charged));
            locked.pages.waiting.push_front(call);
            drop(locked);
            drop(array);
            live.wake(RETRY);
            return true;
        }
    }
}

/// Posts the Reads of `call`, or hands it back if memory is short.
fn pull(live: &Live<'_>, mut call: Context, reclaim: Reclaim) -> Result<(), Context> {
    let request = &mut call.request;
    let built = allocate(live, request, reclaim).and_then(|()| {
        let header = request.header().map_err(|_| EINVAL)?;
        let reassembly = Reassembly::new(&header, u32::MAX).map_err(|_| EINVAL)?;
        let mut reads = live.reads(request.xid, reclaim)?;
        pieces(request, &reassembly, |array, span, origin| {
            let Origin::Remote(from) = origin else {
                return Ok(());
            };
            let position = span.start.saturating_add(request.form.pages().0);
            trace::svcrdma_decode_rseg(
                live.record(),
                request.xid,
                position,
                from.handle,
                from.length,
                from.offset,
            );
            live.handler().counters.reads.add(1);
            live.record().add(Stat::BytesRead, from.length);
            reads.read(array.memory(span)?, from)
        })?;
        Ok(reads)
    });
    match built {
        // Chunks that are all empty leave nothing to post.
        Ok(reads) => reads.post(call).unwrap_or_else(|call| finish(live, call)),
        Err(ENOMEM) => return Err(call),
        // The device's Send Queue is too short for so many pieces.
        Err(_) => {
            call.request.form = Form::Faulty(Fault::TooManySegments);
            live.handler().dispatch(call);
        }
    }
    Ok(())
}

fn allocate(live: &Live<'_>, call: &mut Call, reclaim: Reclaim) -> Result {
    let array = match call.pages.take() {
        Some(array) => array,
        None => Item::new(PageArray::default(), reclaim)?,
    };
    if call
        .pages
        .insert(array)
        .resize(call.form.pages().1, reclaim)?
    {
        live.record().count(Stat::Allocations);
    }
    Ok(())
}

/// Visits the runs of the message that belong in the pages, with their places there.
fn pieces(
    call: &Call,
    reassembly: &Reassembly<'_>,
    mut visit: impl FnMut(&PageArray, Span, Origin) -> Result,
) -> Result {
    let (array, (base, len)) = (call.pages.as_ref().ok_or(EINVAL)?, call.form.pages());
    reassembly.pieces(|span, origin| match span.start.checked_sub(base) {
        Some(start) if start < len => visit(array, Span { start, ..span }, origin),
        _ => Ok(()),
    })
}

/// The Reads are complete. Only now may the CPU write to the pages, which they shared with it.
pub(super) fn finish(live: &Live<'_>, mut call: Context) {
    trace::svcrdma_read_finished(live.record(), call.request.xid);
    if let Err(fault) = complete(&call.request) {
        call.request.form = Form::Faulty(fault);
    }
    live.handler().dispatch(call);
}

/// Fills the gaps between the chunks, and checks what could not be checked with the header.
fn complete(call: &Call) -> Result<(), Fault> {
    let header = call.header()?;
    let (body, reassembly) = (header.body, Reassembly::new(&header, u32::MAX)?);
    let filled = pieces(call, &reassembly, |array, span, origin| {
        let source = match origin {
            Origin::Remote(_) => return Ok(()),
            Origin::Inline(from) => body.and_then(|body| body.get(from as usize..)),
            Origin::Zeros => Some(&[0; 3][..]),
        };
        let source = source.and_then(|source| source.get(..span.len as usize));
        memory::scatter(source.ok_or(EINVAL)?, array.memory(span)?)
    });
    filled.map_err(|_| Fault::Position)?;

    let word = |offset| call.word(body, offset);
    let is_eligible = |&payload| binding::is_eligible(payload, reassembly.size(), word);
    match (word(0), word(4)) {
        (xid, _) if xid != Some(call.xid.0) => Err(Fault::XidMismatch),
        (_, Some(0)) if reassembly.payloads().iter().all(is_eligible) => Ok(()),
        (_, Some(0)) => Err(Fault::Ineligible),
        _ => Err(Fault::NoMessage),
    }
}
