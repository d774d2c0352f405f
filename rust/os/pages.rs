// SPDX-License-Identifier: GPL-2.0

//! Pages that the module owns and may lend to a device.

use super::{
    alloc::AllocMode,
    memory::{Memory, Writable},
    scattered::Scattered,
};
use crate::{bindings, compat::prelude::*};
use core::ptr::NonNull;
use kernel::{
    page,
    sync::atomic::{Atomic, Relaxed},
};

/// A page, or a compound one of several.
///
/// # Invariants
///
/// Owns a reference to the page, which holds only plain bytes.
#[repr(transparent)]
pub(crate) struct OwnedPage(NonNull<bindings::page>);

// SAFETY: Any thread may use or release a page.
unsafe impl Send for OwnedPage {}
// SAFETY: A shared page gives out only raw pointers.
unsafe impl Sync for OwnedPage {}

impl OwnedPage {
    pub(crate) fn new(gfp: bindings::gfp_t, order: u32) -> Result<Self> {
        // SAFETY: The allocator checks the order, and the flags are the kernel's own.
        let start = NonNull::new(unsafe { bindings::rpcrdma_alloc_pages(gfp, order) });
        // SAFETY: The address is that of a page in the linear mapping.
        let page = unsafe { bindings::rpcrdma_virt_to_page(start.ok_or(ENOMEM)?.as_ptr()) };
        NonNull::new(page).map(Self).ok_or(ENOMEM)
    }

    /// A compound page, if that takes neither reclaim nor compaction.
    fn if_free(order: u32) -> Option<Self> {
        // SAFETY: The allocator checks the order.
        NonNull::new(unsafe { bindings::rpcrdma_alloc_adjacent(order) }).map(Self)
    }

    pub(crate) fn start(&self) -> *mut u8 {
        // SAFETY: The page is held.
        unsafe { bindings::rpcrdma_page_address(self.0.as_ptr()) }.cast()
    }

    /// How many pages it consists of.
    fn pages(&self) -> usize {
        // SAFETY: The page is held.
        unsafe { bindings::rpcrdma_compound_nr(self.0.as_ptr()) }
    }

    /// Whether anyone else, such as a DMA mapping, has a reference.
    pub(crate) fn is_shared(&self) -> bool {
        // SAFETY: The page is held.
        unsafe { bindings::page_count(self.0.as_ptr()) > 1 }
    }

    /// Takes back a page that was passed to C, by the address of its first byte.
    ///
    /// # Safety
    ///
    /// The caller must own the reference of the page that starts at `start`.
    pub(crate) unsafe fn from_start(start: *mut u8) -> Option<Self> {
        // SAFETY: The address is that of a page in the linear mapping.
        NonNull::new(unsafe { bindings::rpcrdma_virt_to_page(start.cast()) }).map(Self)
    }

    /// Passes the reference to C.
    pub(crate) fn into_raw(self) -> *mut bindings::page {
        core::mem::ManuallyDrop::new(self).0.as_ptr()
    }
}

impl Drop for OwnedPage {
    fn drop(&mut self) {
        // SAFETY: Gives up the reference that this value owns.
        unsafe { bindings::rpcrdma_put_page_at(self.start().cast()) };
    }
}

/// The bytes in all [`PageArray`]s and [`Promise`]s.
static HELD: Atomic<usize> = Atomic::new(0);

/// Bytes that an array is about to allocate. They count in [`PageArray::total`] meanwhile.
pub(crate) struct Promise(usize);

impl Promise {
    pub(crate) fn new(bytes: usize) -> Self {
        HELD.add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        HELD.add(self.0.wrapping_neg(), Relaxed);
    }
}

/// The most pages that are allocated at once are two to this power.
const MAX_ORDER: u32 = 8;

/// An entry in the list of pages of a [`PageArray`].
///
/// # Invariants
///
/// The array holds the page. Others can only borrow an entry from it.
#[repr(transparent)]
pub(crate) struct ArrayPage(NonNull<bindings::page>);

// SAFETY: Any thread may use a page.
unsafe impl Send for ArrayPage {}
// SAFETY: A shared page gives out only raw pointers.
unsafe impl Sync for ArrayPage {}

impl ArrayPage {
    pub(crate) fn start(&self) -> *mut u8 {
        // SAFETY: The page is held.
        unsafe { bindings::rpcrdma_page_address(self.0.as_ptr()) }.cast()
    }

    /// Whether anyone but the array has a reference to its folio.
    #[cfg(all(rpcrdma_test, CONFIG_KUNIT = "y"))]
    pub(crate) fn is_shared(&self) -> bool {
        // SAFETY: The page is held.
        unsafe { bindings::page_count(self.0.as_ptr()) > 1 }
    }
}

/// A buffer made of pages. They lie in large folios where that costs nothing, so that a device
/// needs few references, mappings and work requests for them.
///
/// # Invariants
///
/// `pages` lists all the pages of `folios`, in order.
#[derive(Default)]
pub(crate) struct PageArray {
    folios: KVVec<OwnedPage>,
    pages: KVVec<ArrayPage>,
}

impl PageArray {
    /// The bytes that all arrays hold together.
    pub(crate) fn total() -> usize {
        HELD.load(Relaxed)
    }

    /// The bytes that this array holds.
    pub(crate) fn size(&self) -> usize {
        self.pages.len().saturating_mul(page::PAGE_SIZE)
    }

    /// Makes the array just long enough for `len` bytes, whose values are unspecified.
    ///
    /// Returns whether it had to allocate.
    pub(crate) fn resize(&mut self, len: u32, mode: AllocMode) -> Result<bool> {
        let (count, before) = ((len as usize).div_ceil(page::PAGE_SIZE), self.size());
        if count == self.pages.len() {
            return Ok(false);
        }
        while let Some(last) = self.folios.last().map(OwnedPage::pages) {
            // A folio cannot be shortened. And if memory is so little fragmented that the array has
            // few folios, then small ones make way for a large one.
            let missing = count.checked_sub(self.pages.len());
            let is_small = last < 1 << MAX_ORDER && self.folios.len() <= MAX_ORDER as usize;
            if missing.is_some_and(|missing| missing < last || !is_small) {
                break;
            }
            self.pages.truncate(self.pages.len().saturating_sub(last));
            self.folios.pop();
        }
        let allocates = self.pages.len() < count;
        let result = self.grow(count, mode);
        HELD.add(self.size().wrapping_sub(before), Relaxed);
        result.map(|()| allocates)
    }

    fn grow(&mut self, count: usize, mode: AllocMode) -> Result {
        (self.pages).reserve(count.saturating_sub(self.pages.len()), mode.flags())?;
        let mut order = MAX_ORDER;
        while let Some(fitting) = count.saturating_sub(self.pages.len()).checked_ilog2() {
            order = order.min(fitting);
            let folio = match order {
                0 => Some(OwnedPage::new(mode.gfp(), 0)?),
                _ => OwnedPage::if_free(order),
            };
            let Some(folio) = folio else {
                order /= 2;
                continue;
            };
            let (head, pages) = (folio.0, 1usize << order);
            self.folios.push(folio, mode.flags())?;
            for index in 0..pages {
                // SAFETY: The folio has that many pages, whose `struct page`s are adjacent.
                let page = ArrayPage(unsafe { head.add(index) });
                self.pages.push_within_capacity(page)?;
            }
        }
        Ok(())
    }

    /// The number of folios, each of which is physically contiguous.
    pub(crate) fn runs(&self) -> usize {
        self.folios.len()
    }

    /// The `len` bytes from offset `start`, for a device.
    pub(crate) fn scattered(&self, start: u32, len: u32) -> Result<Scattered<'_, Writable>> {
        let (start, len) = (start as usize, len as usize);
        let needed = start.saturating_add(len).div_ceil(page::PAGE_SIZE);
        match self.folios.first() {
            _ if needed > self.pages.len() => Err(EINVAL),
            Some(folio) if needed <= folio.pages() => {
                // SAFETY: The bytes lie in that folio, which is held and has only plain bytes.
                Ok(unsafe { Scattered::in_folio(folio.0.as_ptr(), start, len) })
            }
            // SAFETY: An `ArrayPage` is a pointer to a page, which is held and has only plain
            // bytes.
            _ => Ok(unsafe { Scattered::new(self.pages.as_ptr().cast(), start, len) }),
        }
    }

    /// The `len` bytes from offset `start`, page by page.
    pub(crate) fn memory(
        &self,
        start: u32,
        len: u32,
    ) -> Result<impl Iterator<Item = Memory<'_, Writable>>> {
        let (start, mut left) = (start as usize, len as usize);
        if start.saturating_add(left) > self.size() {
            return Err(EINVAL);
        }
        let mut offset = start % page::PAGE_SIZE;
        let pages = self
            .pages
            .get(start / page::PAGE_SIZE..)
            .unwrap_or_default();
        Ok(pages.iter().map_while(move |page| {
            let len = left.min(page::PAGE_SIZE.wrapping_sub(offset));
            let start = page.start().wrapping_add(core::mem::take(&mut offset));
            left = left.wrapping_sub(len);
            // SAFETY: The bytes lie within a page that the array holds, which has only plain bytes.
            (len > 0).then(|| unsafe { Memory::new(start, len) })
        }))
    }

    pub(crate) fn pages(&self) -> &[ArrayPage] {
        &self.pages
    }
}

impl Drop for PageArray {
    fn drop(&mut self) {
        HELD.add(self.size().wrapping_neg(), Relaxed);
    }
}
