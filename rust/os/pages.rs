// SPDX-License-Identifier: GPL-2.0

//! Pages that the module owns and may lend to a device.

use super::{
    alloc::Reclaim,
    memory::{Memory, Writable, PAGE_SIZE},
};
use crate::{
    bindings,
    protocol::message::{Layout, Part, Span},
};
use core::ptr::NonNull;
use kernel::{
    page,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// A page, or a compound one of several.
///
/// # Invariants
///
/// Owns a reference to the page, which holds only plain bytes.
#[repr(transparent)]
pub(crate) struct Block(NonNull<bindings::page>);

// SAFETY: Any thread may use or release a page.
unsafe impl Send for Block {}
// SAFETY: A shared block gives out only raw pointers.
unsafe impl Sync for Block {}

impl Block {
    pub(crate) fn new(gfp: bindings::gfp_t, order: u32) -> Result<Self> {
        // SAFETY: The allocator checks the order, and the flags are the kernel's own.
        let start = NonNull::new(unsafe { bindings::rpcrdma_alloc_pages(gfp, order) });
        // SAFETY: The address is that of a page in the linear mapping.
        let page = unsafe { bindings::rpcrdma_virt_to_page(start.ok_or(ENOMEM)?.as_ptr()) };
        NonNull::new(page).map(Self).ok_or(ENOMEM)
    }

    pub(crate) fn start(&self) -> *mut u8 {
        // SAFETY: The page is held.
        unsafe { bindings::rpcrdma_page_address(self.0.as_ptr()) }.cast()
    }

    /// Whether anyone else, such as a loan, has a reference.
    pub(crate) fn is_shared(&self) -> bool {
        // SAFETY: The page is held.
        unsafe { bindings::page_count(self.0.as_ptr()) > 1 }
    }

    /// Takes back a block that was passed to C, by the address of its first byte.
    ///
    /// # Safety
    ///
    /// The caller must own the reference of the block that starts at `start`.
    pub(crate) unsafe fn from_start(start: *mut u8) -> Option<Self> {
        // SAFETY: The address is that of a page in the linear mapping.
        NonNull::new(unsafe { bindings::rpcrdma_virt_to_page(start.cast()) }).map(Self)
    }

    /// Passes the reference to C.
    pub(crate) fn into_raw(self) -> *mut bindings::page {
        core::mem::ManuallyDrop::new(self).0.as_ptr()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference that the block owns.
        unsafe { bindings::rpcrdma_put_page_at(self.start().cast()) };
    }
}

/// The bytes in all [`PageArray`]s.
static HELD: Atomic<usize> = Atomic::new(0);

/// A buffer made of single pages.
#[derive(Default)]
pub(crate) struct PageArray(KVVec<Block>);

impl PageArray {
    /// The bytes that all arrays hold together.
    pub(crate) fn total() -> usize {
        HELD.load(Relaxed)
    }

    /// The bytes that this array holds.
    pub(crate) fn size(&self) -> usize {
        self.0.len().saturating_mul(page::PAGE_SIZE)
    }

    /// Makes the array just long enough for `len` bytes, whose values are unspecified.
    ///
    /// Returns whether it had to allocate.
    pub(crate) fn resize(&mut self, len: u32, reclaim: Reclaim) -> Result<bool> {
        let (count, before) = ((len as usize).div_ceil(page::PAGE_SIZE), self.size());
        self.0.truncate(count);
        let missing = count.saturating_sub(self.0.len());
        let result = (|| {
            self.0.reserve(missing, reclaim.flags())?;
            for _ in 0..missing {
                self.0.push_within_capacity(Block::new(reclaim.gfp(), 0)?)?;
            }
            Ok(missing > 0)
        })();
        HELD.add(self.size().wrapping_sub(before), Relaxed);
        result
    }

    /// The bytes of `span`, page by page.
    pub(crate) fn memory(&self, span: Span) -> Result<impl Iterator<Item = Memory<'_, Writable>>> {
        let layout = Layout::new(0, 0, self.size().try_into()?, 0).ok_or(EINVAL)?;
        let extents = layout.extents(span, PAGE_SIZE).ok_or(EINVAL)?;
        Ok(extents.filter_map(|extent| {
            let Part::Page(index) = extent.part else {
                return None;
            };
            let page = self.0.get(index as usize)?.start();
            let start = page.wrapping_add(extent.offset as usize);
            // SAFETY: An extent lies within its page, which the array holds and which has only
            // plain bytes.
            Some(unsafe { Memory::new(start, extent.len as usize) })
        }))
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        &self.0
    }
}

impl Drop for PageArray {
    fn drop(&mut self) {
        HELD.add(self.size().wrapping_neg(), Relaxed);
    }
}
