// SPDX-License-Identifier: GPL-2.0

//! Memory regions for fast registration, and the loans that expose them to the peer.
//!
//! A region is free, lent, or invalid but not yet retired. The last state exists because a
//! registration is not signalled: the peer can use the key and invalidate it while the work request
//! is still in the Send Queue, where a driver may keep a pointer to the region. Its pages go back
//! to the RPC at once, but it is neither reused nor destroyed until a later completion.
//!
//! A few regions are a reserve for when no more can be made. A chain that takes one is signalled,
//! so that the reserve never waits for a completion that only more work would bring.

use super::{
    dma::{Direction, Scatter},
    driver, Connection, Handler, Live, Received,
};
use crate::{
    bindings,
    observe::{trace, Cause, Stat},
    os::{
        alloc::{self, NoIo, Reclaim},
        memory::{Access, Memory, Reclaimed},
        queue::{Item, Queue},
        shrinker::{self, Reclaimable},
        spares::Spares,
    },
    protocol::{chunk::Segment, xdr::Xid},
};
use core::{iter::Peekable, mem, ptr, time::Duration};
use kernel::{
    error::{from_err_ptr, to_result},
    page::{PAGE_MASK, PAGE_SIZE},
    prelude::*,
};

/// A memory region and what it describes.
///
/// # Invariants
///
/// Owns `mr`, whose protection domain outlives it. `scatter` is cleared only while the region is
/// not valid on the device, or once its queue pair is gone.
pub(super) struct Region {
    pub(super) mr: *mut bindings::ib_mr,
    pub(super) key: u32,
    /// The key that the device has until the registration of `key` runs.
    former_key: u32,
    scatter: Scatter,
    /// The chain that registered it, while that is waited for.
    serial: u64,
    _size: Reclaimable,
}

/// A region that is ready to be registered.
pub(super) struct Prepared {
    pub(super) mr: *mut bindings::ib_mr,
    pub(super) segment: Segment,
    /// Whether the chain that registers it has to be signalled.
    pub(super) needs_signal: bool,
}

// SAFETY: A memory region belongs to no thread.
unsafe impl Send for Region {}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: The region is owned, and no work request that names it is in a Send Queue.
        unsafe { bindings::ib_dereg_mr(self.mr) };
    }
}

/// How soon a fence for which there was no memory is tried again, if nothing completes.
const RETRY: Duration = Duration::from_millis(20);

/// How long a region beyond the reserve is kept if nobody needs it. Making one is a command to the
/// firmware, so they outlast the pauses of a load unless memory is short.
const SPARE_AGE: Duration = Duration::from_secs(30);

/// One loan.
#[derive(Default)]
struct Place {
    regions: Queue<Region>,
    /// The tag and the message of a fence that waits for memory.
    parked: Option<(Xid, Received)>,
}

/// The regions of a connection that are not in a chain.
#[derive(Default)]
pub(super) struct Regions {
    /// Invalid and empty.
    free: Spares<Region>,
    /// Invalid and empty, but their registrations may still be in the Send Queue.
    unretired: Queue<Region>,
    /// Whether the device has failed to describe memory that is contiguous to the CPU.
    splits_pages: bool,
    lent: KVVec<Place>,
    /// How many of those are parked.
    parked: u32,
    /// The indices into `lent` that no loan or batch has.
    vacant: KVVec<u32>,
}

impl Regions {
    pub(super) fn take(&mut self) -> Self {
        mem::take(self)
    }

    /// Claims the place of a loan.
    pub(super) fn claim(&mut self) -> Option<u32> {
        self.vacant.pop()
    }

    /// Puts `regions` in a place that was claimed.
    pub(super) fn lend(&mut self, place: u32, regions: &mut Queue<Region>) {
        if let Some(lent) = self.lent.get_mut(place as usize) {
            lent.regions.extend(regions.drain());
        }
    }

    /// Gives up a place that was claimed, and is empty.
    pub(super) fn vacate(&mut self, place: u32) {
        // There is room for every index.
        let _ = self.vacant.push_within_capacity(place);
    }

    fn recall(&mut self, place: u32) -> Queue<Region> {
        let lent = self.lent.get_mut(place as usize);
        lent.map(|lent| mem::take(&mut lent.regions))
            .unwrap_or_default()
    }

    fn park(&mut self, place: u32, tag: Xid, message: Received) {
        if let Some(lent) = self.lent.get_mut(place as usize) {
            lent.parked = Some((tag, message));
            self.parked = self.parked.saturating_add(1);
        }
    }

    fn unpark(&mut self) -> Option<(u32, (Xid, Received))> {
        self.parked = self.parked.checked_sub(1)?;
        (0..)
            .zip(self.lent.iter_mut())
            .find_map(|(place, lent)| Some((place, lent.parked.take()?)))
    }
}

/// The memory, if any, that a posted message has exposed to the peer or the device.
///
/// It stays exposed, and its pages held, until the loan is fenced or the connection ends.
pub(crate) struct Loan {
    pub(super) connection: u64,
    pub(super) tag: Xid,
    pub(super) place: Option<u32>,
    /// The chain that sends the message.
    pub(super) serial: u64,
    /// Whether that chain reads memory where it lies. It is signalled if so.
    pub(super) gathered: bool,
}

impl Loan {
    /// Whether neither the peer nor the device was given any of the sender's memory.
    fn is_empty(&self) -> bool {
        self.place.is_none() && !self.gathered
    }

    /// Whether the device of `connection` may yet read a gathered part of the message.
    pub(crate) fn is_being_sent<H: Handler>(&self, connection: &Connection<H>) -> bool {
        self.gathered && !connection.has_retired(self.serial)
    }
}

impl<H: Handler> Live<'_, H> {
    pub(super) fn reserve_regions(&self) -> Result {
        let shape = &self.hardware.shape;
        let mut regions = Regions {
            lent: alloc::filled(shape.loans as usize, |_| Place::default())?,
            vacant: alloc::filled(shape.loans as usize, |index| index as u32)?,
            ..Default::default()
        };
        for _ in 0..shape.reserved_regions {
            regions.free.keep(self.create_region(Reclaim::Wait)?);
        }
        mem::swap(&mut *self.regions.lock(), &mut regions);
        Ok(())
    }

    /// Frees the regions beyond the reserve that have not been needed lately.
    pub(super) fn trim_regions(&self, now: Duration) {
        let (mut regions, reserve) = (self.regions.lock(), self.hardware.shape.reserved_regions);
        let age = match shrinker::memory_is_short() {
            true => Duration::from_secs(1),
            false => SPARE_AGE,
        };
        let surplus = regions.free.expire(now, age, reserve);
        drop(regions);
        self.record().subtract(Stat::Regions, surplus.len());
        self.record().subtract(
            Stat::Memory,
            self.region_size().saturating_mul(surplus.len()),
        );
    }

    /// The memory that one RDMA Read holds besides its sink: on iWARP, a region.
    pub(crate) fn read_overhead(&self) -> usize {
        match self.hardware.limits.iwarp {
            true => self.region_size() as usize,
            false => 0,
        }
    }

    fn region_size(&self) -> u32 {
        let pages = self.hardware.shape.region_pages;
        pages.saturating_mul(size_of::<bindings::scatterlist>() as u32)
    }

    fn create_region(&self, reclaim: Reclaim) -> Result<Item<Region>> {
        let (hardware, record) = (self.hardware, self.record());
        let pages = hardware.shape.region_pages;
        let scatter = Scatter::new(hardware.dma, pages as usize, reclaim)?;
        let _scope = NoIo::enter();
        // SAFETY: The gate keeps the PD.
        let mr = from_err_ptr(unsafe {
            driver::ib_alloc_mr(hardware.pd, bindings::IB_MR_TYPE_MEM_REG, pages)
        });
        trace::rpcrdma_mr_alloc(record, mr.err().map_or(0, Error::to_errno));
        // Whatever the device lacks, it may have it later.
        let mr = mr.map_err(|_| ENOMEM)?;
        // SAFETY: The region is live, and nobody else has it.
        let key = unsafe { (*mr).rkey };
        let region = Item::new(
            Region {
                mr,
                key,
                former_key: key,
                scatter,
                serial: 0,
                _size: Reclaimable::new(self.region_size() as usize),
            },
            reclaim,
        )?;
        for stat in [Stat::Regions, Stat::RegionsCreated, Stat::Allocations] {
            record.count(stat);
        }
        record.add(Stat::Memory, self.region_size());
        Ok(region)
    }

    /// Describes as much of `memory` as one region can, and adds that region to `regions`.
    ///
    /// The caller is to post its registration. Until then it is not valid.
    pub(super) fn prepare_region<'m, A: Access>(
        &self,
        tag: Xid,
        memory: &mut Peekable<impl Iterator<Item = Memory<'m, A>>>,
        direction: Direction,
        reclaim: Reclaim,
        regions: &mut Queue<Region>,
    ) -> Result<Prepared> {
        let reserve = self.hardware.shape.reserved_regions;
        let mut locked = self.regions.lock();
        let spare = (locked.free.len() > reserve).then(|| locked.free.take());
        let whole_pages = locked.splits_pages || self.hardware.limits.bounces;
        drop(locked);
        let (mut region, reserved) = match spare
            .flatten()
            .map_or_else(|| self.create_region(reclaim), Ok)
        {
            Ok(region) => (region, false),
            Err(error) => (self.regions.lock().free.take().ok_or(error)?, true),
        };
        self.record().count(Stat::RegionsInUse);
        let segment = self
            .fill(&mut region, memory, whole_pages, reclaim)
            .and_then(|()| self.describe(tag, &mut region, direction, whole_pages, reclaim));
        let mr = region.mr;
        regions.push_back(region);
        Ok(Prepared {
            mr,
            segment: segment?,
            needs_signal: reserved || self.hardware.limits.repeats_registration,
        })
    }

    /// Takes as much of `memory` as `region` can describe. With `whole_pages`, a part of a page is
    /// not joined to anything.
    fn fill<'m, A: Access>(
        &self,
        region: &mut Region,
        memory: &mut Peekable<impl Iterator<Item = Memory<'m, A>>>,
        whole_pages: bool,
        reclaim: Reclaim,
    ) -> Result {
        region.former_key = region.key;
        let (scatter, mut room) = (
            &mut region.scatter,
            self.hardware.shape.region_pages as usize,
        );
        // A region is a list of whole pages, so it ends at the first gap.
        while let Some(next) = memory
            .peek()
            .filter(|next| scatter.continues(next, whole_pages))
        {
            let Some(left) = room.checked_sub(next.pages().len()) else {
                break;
            };
            scatter.push(next, reclaim)?;
            room = left;
            memory.next();
        }
        Ok(())
    }

    /// Maps what [`Self::fill`] took, tells the driver, and gives the region a new key.
    fn describe(
        &self,
        tag: Xid,
        region: &mut Region,
        direction: Direction,
        whole_pages: bool,
        reclaim: Reclaim,
    ) -> Result<Segment> {
        let (mr, scatter) = (region.mr, &mut region.scatter);
        let length = u32::try_from(scatter.size())?;
        let entries = scatter.map(direction, reclaim);
        let entries = entries.inspect_err(|_| trace::rpcrdma_dma_map_err(self.record(), length))?;
        let (list, count) = (entries.as_mut_ptr(), c_int::try_from(entries.len())?);

        // hns allocates in this call, and returns zero if it cannot.
        let scope = NoIo::enter();
        // SAFETY: The region is invalid and nobody else has it. The entries are mapped.
        let described =
            unsafe { driver::ib_map_mr_sg(mr, list, count, ptr::null_mut(), PAGE_SIZE as c_uint) };
        drop(scope);
        if described != count {
            trace::rpcrdma_dma_map_err(self.record(), length);
            to_result(described)?;
            // The mapping has a gap. Without cache coherence, a tiny entry is bounced like that.
            let has_gap = described > 0;
            self.regions.lock().splits_pages |= has_gap;
            return Err(if has_gap && whole_pages { EIO } else { ENOMEM });
        }
        // The key changes, so that the old one is dead. Neither it nor the address that the peer
        // gets can be foreseen. ocrdma needs the lower half of the bus address there, but a
        // software device's is a kernel address, of which only the offset in the page may show.
        let kept = match self.hardware.dma.is_virtual {
            true => !PAGE_MASK as u64,
            false => u32::MAX.into(),
        };
        // SAFETY: May be called in any context.
        let random = unsafe { bindings::get_random_u64() };
        let variant = (region.key as u8).wrapping_add((random as u8).max(1));
        // SAFETY: The region is invalid and nobody else has it.
        let offset = unsafe {
            bindings::ib_update_fast_reg_key(mr, variant);
            region.key = (*mr).rkey;
            (*mr).iova = (random >> 33 << 32) | ((*mr).iova & kept);
            (*mr).iova
        };
        trace::rpcrdma_mr_fastreg(self.record(), tag, region.key, length, count.unsigned_abs());
        self.record().count(Stat::Registrations);
        let handle = region.key;
        Ok(Segment {
            handle,
            length,
            offset,
        })
    }

    /// Unmaps `regions`, releases their pages and keeps them for reuse.
    ///
    /// # Safety
    ///
    /// None of them may be valid on the device, or be named by an entry of the Send Queue.
    pub(super) unsafe fn recycle_regions(&self, regions: &mut Queue<Region>) {
        for mut region in regions.drain() {
            region.scatter.clear();
            self.regions.lock().free.keep(region);
            self.record().subtract(Stat::RegionsInUse, 1u32);
        }
    }

    /// Unmaps a region that the peer has invalidated, and releases its pages. It becomes free when
    /// the chain `serial`, which registered it, has retired.
    ///
    /// # Safety
    ///
    /// It must be invalid on the device, and stay so even if that chain has not retired.
    unsafe fn release_region(&self, mut region: Item<Region>, serial: u64) {
        region.scatter.clear();
        region.serial = serial;
        self.record().subtract(Stat::RegionsInUse, 1u32);
        let mut regions = self.regions.lock();
        match self.has_retired(serial) {
            true => regions.free.keep(region),
            false => regions.unretired.push_back(region),
        }
    }

    /// A chain has completed, and with it the registrations before it.
    pub(super) fn free_retired_regions(&self) {
        let mut regions = self.regions.lock();
        for region in mem::take(&mut regions.unretired).drain() {
            match self.has_retired(region.serial) {
                true => regions.free.keep(region),
                false => regions.unretired.push_back(region),
            }
        }
    }

    /// As [`Self::recycle_regions`], for regions that were prepared in vain. Their next keys must
    /// still differ from the device's, or invalidating one would not prove that it was registered.
    ///
    /// # Safety
    ///
    /// Their registrations must not have been posted, now or later.
    pub(super) unsafe fn withdraw_regions(&self, regions: &mut Queue<Region>) {
        let mut restored = Queue::default();
        for mut region in regions.drain() {
            region.key = region.former_key;
            restored.push_back(region);
        }
        // SAFETY: They were invalid before they were prepared, and still are.
        unsafe { self.recycle_regions(&mut restored) };
    }

    /// Ends `loan`, which `message` answers. [`Handler::fenced`] gets the proof and the message:
    /// at once if the device has let go of all its memory, and otherwise when it has.
    #[inline(always)]
    pub(crate) fn fence(&self, loan: Loan, message: Received) {
        if loan.connection != self.record().id() {
            self.fail(Cause::Post(EINVAL));
        } else if loan.is_empty() && !message.has_invalidated() {
            // SAFETY: The loan never had any memory.
            H::fenced(self, unsafe { Reclaimed::new(loan.tag.0) }, message);
        } else {
            self.fence_regions(loan, message);
        }
    }

    /// As [`Self::fence`], once the loan is known to be of this connection.
    fn fence_regions(&self, loan: Loan, mut message: Received) {
        let record = self.record();
        let recall = |place| self.regions.lock().recall(place);
        let mut lent = loan.place.map(recall).unwrap_or_default();
        let mut key = message.take_invalidated(record.id());

        // An invalidation that overtakes the completion may yet be undone by a repeated registration.
        let (limits, early) = (&self.hardware.limits, message.has_overtaken(loan.serial));
        let believed = limits.checks_keys && !(early && limits.repeats_registration);

        let mut valid = Queue::default();
        for region in lent.drain() {
            if key.take_if(|key| *key == region.key).is_some() && believed {
                trace::rpcrdma_mr_reminv(record, loan.tag, region.key);
                record.count(Stat::RemoteInvalidations);
                // SAFETY: The device has found this very key valid, so its registration has run,
                // and has invalidated it. It will not run that registration again.
                unsafe { self.release_region(region, loan.serial) };
            } else {
                valid.push_back(region);
            }
        }
        if key.is_some() {
            self.fail(Cause::WrongKey);
        }

        if let Some(place) = loan.place {
            if !valid.is_empty() {
                // The invalidation completes after the Send.
                self.close_loan(place, loan.tag, valid, message);
                return;
            }
            self.regions.lock().vacate(place);
        }
        // A Reply can overtake the completion of its Call, whose page is mapped until then.
        let message = match loan.gathered && early {
            true => self.fence_after(loan.serial, message),
            false => Some(message),
        };
        if let Some(message) = message {
            // SAFETY: The loan has no region left, and its Send holds no memory any more.
            H::fenced(self, unsafe { Reclaimed::new(loan.tag.0) }, message);
        }
    }

    /// Posts the invalidation of a loan's last regions, or parks it. Says whether it is posted.
    fn close_loan(
        &self,
        place: u32,
        tag: Xid,
        mut valid: Queue<Region>,
        message: Received,
    ) -> bool {
        match self.invalidation(tag, &valid) {
            Ok(invalidation) => {
                self.regions.lock().vacate(place);
                invalidation.post(valid, message);
                return true;
            }
            Err(ENOMEM) => {
                let mut regions = self.regions.lock();
                regions.lend(place, &mut valid);
                regions.park(place, tag, message);
                drop(regions);
                self.wake(RETRY);
            }
            Err(error) => {
                // They stay valid, and held, until the queue pair is gone.
                self.regions.lock().lend(place, &mut valid);
                self.fail(Cause::Post(error));
            }
        }
        false
    }

    /// Tries the parked fences again.
    pub(super) fn resume_fences(&self) {
        loop {
            let mut regions = self.regions.lock();
            let Some((place, (tag, message))) = regions.unpark() else {
                return;
            };
            let valid = regions.recall(place);
            drop(regions);
            if !self.close_loan(place, tag, valid, message) {
                return;
            }
        }
    }
}
