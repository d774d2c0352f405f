// SPDX-License-Identifier: GPL-2.0

//! Mapping memory for a device. No other file calls the DMA API.
//!
//! There are two kinds of mapping. A [`Mapping`] is made once for a Send or Receive buffer, which
//! is then synced each time it changes hands. An [`SgList`] maps other people's pages for one
//! transfer, and holds a reference to each of their folios meanwhile. Both unmap when they are
//! dropped. A mapping that fails gives `ENOMEM`, since other transfers will free the space for it.

use super::{driver, Device};
use crate::{
    bindings::{self, scatterlist},
    os::{
        alloc::{self, AllocMode},
        memory::Access,
        prelude::*,
        scattered::Scattered,
    },
};
use core::ops::Range;
use kernel::{alloc::NumaNode, page::PAGE_SIZE};

/// Which way the bytes of a mapping go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToDevice,
    FromDevice,
}

impl Direction {
    fn raw(self) -> bindings::dma_data_direction {
        match self {
            Self::ToDevice => bindings::DMA_TO_DEVICE,
            Self::FromDevice => bindings::DMA_FROM_DEVICE,
        }
    }
}

/// A device to map memory for.
#[derive(Clone)]
pub(super) struct Dma {
    device: Device,
    /// The most bytes that one entry of a scatterlist may cover.
    max_entry: usize,
    /// Whether the device may get a copy of each entry, which starts anywhere in a page.
    pub(super) bounces: bool,
    /// Whether the device is software, to which addresses are the kernel's own.
    pub(super) is_virtual: bool,
    /// Whether an IOMMU translates the device's addresses, which makes each mapping costly.
    pub(super) is_translated: bool,
}

impl Dma {
    pub(super) fn new(device: &Device) -> Self {
        let raw = device.as_ptr();
        // SAFETY: The device is held.
        let (segment, mapping) = unsafe {
            let segment = bindings::ib_dma_max_seg_size(raw) as usize;
            (segment, driver::rpcrdma_dma_max_mapping_size(raw))
        };
        // An entry's `struct page`s must be adjacent too, which classic SPARSEMEM does not promise.
        let adjacent = cfg!(any(CONFIG_SPARSEMEM_VMEMMAP, not(CONFIG_SPARSEMEM)));
        Self {
            device: device.clone(),
            max_entry: if adjacent { segment.min(mapping) } else { 0 },
            bounces: mapping != usize::MAX,
            // SAFETY: The device is held.
            is_virtual: unsafe { driver::ib_uses_virt_dma(raw) },
            // SAFETY: The device is held.
            is_translated: unsafe { bindings::rpcrdma_dma_is_translated(raw) },
        }
    }

    /// A buffer of `len` zeros, on the device's NUMA node if that has memory to spare.
    pub(super) fn buffer(&self, len: u32, mode: AllocMode) -> Result<KVec<u8>> {
        // SAFETY: The device is held.
        let node = unsafe { bindings::ibdev_to_node(self.device.as_ptr()) };
        alloc::zeros(len, NumaNode::new(node).unwrap_or(NumaNode::NO_NODE), mode)
    }

    /// Maps `buffer` until the result is dropped.
    pub(super) fn map(&self, buffer: &mut KVec<u8>, direction: Direction) -> Result<Mapping> {
        let Ok(len @ 1..) = u32::try_from(buffer.len()) else {
            return Err(EINVAL);
        };
        let (device, start) = (self.device.as_ptr(), buffer.as_mut_ptr().cast());
        // SAFETY: The buffer is not empty, so it is from kmalloc.
        // A mapping alone makes the device do nothing.
        let address =
            unsafe { driver::ib_dma_map_single(device, start, len as usize, direction.raw()) };
        // SAFETY: The device is held.
        if unsafe { driver::ib_dma_mapping_error(device, address) } != 0 {
            return Err(ENOMEM);
        }
        Ok(Mapping {
            dma: self.clone(),
            address,
            len,
            direction,
        })
    }

    /// Gives the CPU the first `len` bytes of the [`Mapping`] at `address`.
    ///
    /// # Safety
    ///
    /// The mapping and its buffer must exist, and nothing may refer to the buffer's bytes.
    pub(super) unsafe fn sync_for_cpu(&self, address: u64, len: usize, direction: Direction) {
        // SAFETY: By the contract.
        unsafe {
            driver::ib_dma_sync_single_for_cpu(self.device.as_ptr(), address, len, direction.raw())
        };
    }

    /// Gives the device the first `len` bytes of the [`Mapping`] at `address`.
    ///
    /// # Safety
    ///
    /// As for [`Dma::sync_for_cpu`].
    pub(super) unsafe fn sync_for_device(&self, address: u64, len: usize, direction: Direction) {
        let direction = direction.raw();
        // SAFETY: By the contract.
        unsafe {
            driver::ib_dma_sync_single_for_device(self.device.as_ptr(), address, len, direction)
        };
    }
}

/// The lasting mapping of a Send or Receive buffer.
///
/// Dropping it does not touch the buffer, which may be in use by the CPU, or gone.
pub(super) struct Mapping {
    dma: Dma,
    address: u64,
    len: u32,
    direction: Direction,
}

impl Mapping {
    pub(super) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (device, direction) = (self.dma.device.as_ptr(), self.direction.raw());
        let len = self.len as usize;
        // SAFETY: These are the arguments that it was mapped with.
        unsafe { driver::rpcrdma_dma_unmap_nosync(device, self.address, len, direction) };
    }
}

/// Entries of a [`SgList`] that were mapped together.
struct Mapped {
    entries: Range<usize>,
    direction: Direction,
}

/// A scatterlist of memory that a device uses in place.
///
/// Clearing or dropping it unmaps and releases the pages, so whoever gave the addresses to a device
/// must keep it until the device is done.
///
/// # Invariants
///
/// Each entry holds one reference to every folio that it touches, except those in `unheld`, which
/// is in order. `mapped` lists the entries that are mapped, in order; the rest follow them.
pub(super) struct SgList {
    dma: Dma,
    entries: KVVec<scatterlist>,
    /// The entries that have memory from kmalloc, to which there can be no reference.
    unheld: KVVec<usize>,
    mapped: KVec<Mapped>,
    /// Whether the device may write to all the unmapped entries.
    writable: bool,
    size: usize,
}

// SAFETY: Pages and mappings belong to no thread.
unsafe impl Send for SgList {}

impl SgList {
    /// A list that takes `entries` entries, mapped at once, without allocating.
    pub(super) fn new(dma: &Dma, entries: usize, mode: AllocMode) -> Result<Self> {
        Ok(Self {
            dma: dma.clone(),
            entries: KVVec::with_capacity(entries, mode.flags())?,
            unheld: KVVec::with_capacity(entries, mode.flags())?,
            mapped: KVec::with_capacity(entries.min(1), mode.flags())?,
            writable: true,
            size: 0,
        })
    }

    /// The bytes in all entries.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Whether `memory` would continue the unmapped entries at a page boundary. A bounce buffer
    /// keeps that boundary only for `whole_pages`.
    pub(super) fn continues<A>(&self, memory: &Scattered<'_, A>, whole_pages: bool) -> bool {
        let unmapped = self
            .entries
            .get(self.first_unmapped()..)
            .unwrap_or_default();
        unmapped.last().is_none_or(|last| {
            let (end, lengths) = (
                last.offset.wrapping_add(last.length),
                last.length as usize | memory.size(),
            );
            (end as usize | memory.offset()) % PAGE_SIZE == 0
                && (!whole_pages || lengths % PAGE_SIZE == 0)
        })
    }

    /// Takes references to `memory` and adds it to what [`SgList::map`] maps next.
    pub(super) fn push<A: Access>(&mut self, memory: &Scattered<'_, A>, mode: AllocMode) -> Result {
        // Some devices take an empty SGE for 2 GiB.
        if u32::try_from(memory.size())? == 0 {
            return Err(EINVAL);
        }
        let mut needed = memory.pages();
        if needed > self.entries.spare_capacity_mut().len() {
            needed = 0;
            memory.for_each_run(self.dma.max_entry, |_, _, _| {
                needed = needed.wrapping_add(1)
            });
            self.entries.reserve(needed, mode.flags())?;
        }
        let room = self.entries.spare_capacity_mut();
        let (first, mut count) = (room.as_mut_ptr().cast::<scatterlist>(), 0usize);
        memory.for_each_run(self.dma.max_entry, |page, offset, len| {
            if let Some(entry) = room.get_mut(count) {
                // This is `sg_set_page()`, which as a call costs more than the rest of the loop.
                entry.write(scatterlist {
                    page_link: page.expose_provenance() as c_ulong,
                    offset: offset as u32,
                    length: len as u32,
                    ..Default::default()
                });
                count = count.wrapping_add(1);
            }
        });
        self.writable &= A::WRITABLE;
        let mut next = 0;
        while let left @ 1.. = count.wrapping_sub(next) {
            // SAFETY: The entries from `next` on have been set, and follow the last of the list.
            // Their pages are in use, and the `struct page`s of each are adjacent.
            let held = unsafe {
                let held = bindings::rpcrdma_get_sg_folios(first.add(next), left);
                self.entries.inc_len(held);
                held
            };
            if held == left {
                break;
            }
            self.unheld.push(self.entries.len(), mode.flags())?;
            // SAFETY: That entry has been set too.
            unsafe { self.entries.inc_len(1) };
            next = next.wrapping_add(held).wrapping_add(1);
        }
        self.size = self.size.saturating_add(memory.size());
        Ok(())
    }

    /// The number of entries.
    pub(super) fn entries(&self) -> usize {
        self.entries.len()
    }

    fn first_unmapped(&self) -> usize {
        self.mapped.last().map_or(0, |last| last.entries.end)
    }

    /// Maps what was pushed since the last call. Returns the entries that the device is to use.
    pub(super) fn map(
        &mut self,
        direction: Direction,
        mode: AllocMode,
    ) -> Result<&mut [scatterlist]> {
        let range = self.first_unmapped()..self.entries.len();
        if range.is_empty() || direction == Direction::FromDevice && !self.writable {
            return Err(EINVAL);
        }
        self.mapped.reserve(1, mode.flags())?;
        let entries = self.entries.get_mut(range.clone()).ok_or(EINVAL)?;
        let (list, count) = (entries.as_mut_ptr(), c_int::try_from(entries.len())?);
        // SAFETY: `list` is `count` entries, at least one. Their pages are held, or are from
        // kmalloc and in use, by the contract of `Memory`.
        let used = unsafe {
            bindings::sg_init_marker(list, count.unsigned_abs());
            driver::ib_dma_map_sg(self.dma.device.as_ptr(), list, count, direction.raw())
        };
        let used = usize::try_from(used)
            .ok()
            .filter(|&used| used > 0)
            .ok_or(ENOMEM)?;
        self.mapped.push_within_capacity(Mapped {
            entries: range,
            direction,
        })?;
        self.writable = true;
        entries.get_mut(..used).ok_or(EINVAL)
    }

    /// Maps `memory` for the device to read as one SGE. Without a mapping, it is not held either.
    pub(super) fn map_run<A: Access>(
        &mut self,
        memory: Scattered<'_, A>,
        lkey: u32,
        mode: AllocMode,
    ) -> Result<bindings::ib_sge> {
        let (entries, size) = (self.entries.len(), self.size);
        let pushed = self.push(&memory, mode).is_ok();
        if pushed && self.entries.len() == self.first_unmapped().wrapping_add(1) {
            if let Ok([entry]) = self.map(Direction::ToDevice, mode) {
                return Ok(sge(entry, lkey));
            }
        }
        self.release_from(entries);
        self.size = size;
        Err(ENOMEM)
    }

    /// Releases the entries from `first` on, unless any of them is mapped.
    fn release_from(&mut self, first: usize) {
        let first = first.max(self.first_unmapped());
        loop {
            let unheld = self.unheld.last().copied().filter(|&index| index >= first);
            let start = unheld.map_or(first, |index| index.wrapping_add(1));
            if let Some(entries @ [_, ..]) = self.entries.get_mut(start..) {
                // SAFETY: Gives up the references that the entries hold; they are forgotten below.
                // A folio that is held cannot be split, so these are the same that were taken.
                unsafe { bindings::rpcrdma_put_sg_folios(entries.as_mut_ptr(), entries.len()) };
            }
            self.entries.truncate(unheld.unwrap_or(first));
            if unheld.and_then(|_| self.unheld.pop()).is_none() {
                break;
            }
        }
        self.writable = true;
    }

    /// Leaves everything mapped and held for ever.
    pub(super) fn leak(&mut self) {
        self.mapped.clear();
        self.entries.clear();
        self.unheld.clear();
    }

    /// Unmaps everything and releases the pages.
    pub(super) fn clear(&mut self) {
        self.unmap();
        self.release_from(0);
        self.size = 0;
    }

    /// Unmaps everything. The pages are held until [`SgList::clear`], which has to come next.
    pub(super) fn unmap(&mut self) {
        for mapped in self.mapped.drain_all() {
            let entries = self.entries.get_mut(mapped.entries).unwrap_or_default();
            let (list, count) = (entries.as_mut_ptr(), entries.len() as c_int);
            // SAFETY: These entries were mapped together, in this direction.
            unsafe {
                driver::rpcrdma_dma_unmap_sg(
                    self.dma.device.as_ptr(),
                    list,
                    count,
                    mapped.direction.raw(),
                )
            };
        }
        self.writable = false;
    }
}

impl Drop for SgList {
    fn drop(&mut self) {
        self.clear();
    }
}

/// The SGE for an entry that [`SgList::map`] has returned.
pub(super) fn sge(entry: &scatterlist, lkey: u32) -> bindings::ib_sge {
    // These are `sg_dma_address()` and `sg_dma_len()`.
    bindings::ib_sge {
        addr: entry.dma_address,
        #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
        length: entry.dma_length,
        #[cfg(not(CONFIG_NEED_SG_DMA_LENGTH))]
        length: entry.length,
        lkey,
    }
}
