// SPDX-License-Identifier: GPL-2.0

//! Bytes in a list of pages, in the form in which a device is given them.
//!
//! [`Memory`] is for the CPU, and is one contiguous run. A device needs no address of the CPU's, so
//! a [`Scattered`] stands for any number of pages at once, and costs nothing for each until then.

use super::memory::Memory;
use crate::bindings;
use core::{marker::PhantomData, ptr};
use kernel::page::PAGE_SIZE;

/// `len` bytes, from `offset` in the page `first` on.
///
/// # Invariants
///
/// The bytes meet the invariants of `Memory<'a, A>`, and `offset` is less than a page. The pages
/// after the first are listed at `others`, which does not change during `'a`. If that is null, they
/// are the `struct page`s that follow the first.
pub(crate) struct Scattered<'a, A> {
    first: *mut bindings::page,
    others: *const *mut bindings::page,
    offset: usize,
    len: usize,
    _access: PhantomData<(&'a (), A)>,
}

impl<'a, A> From<Memory<'a, A>> for Scattered<'a, A> {
    fn from(memory: Memory<'a, A>) -> Self {
        Self {
            // SAFETY: The memory is in the linear mapping. If it crosses pages, they are one folio.
            first: unsafe { bindings::rpcrdma_virt_to_page(memory.start().cast()) },
            others: ptr::null(),
            offset: memory.start().addr() % PAGE_SIZE,
            len: memory.size(),
            _access: PhantomData,
        }
    }
}

impl<A> Clone for Scattered<'_, A> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<A> Scattered<'_, A> {
    /// # Safety
    ///
    /// The `len` bytes from `start` in the list `pages` must meet the invariants of the type.
    pub(crate) unsafe fn new(pages: *const *mut bindings::page, start: usize, len: usize) -> Self {
        let pages = pages.wrapping_add(start / PAGE_SIZE);
        Self {
            first: match len {
                0 => ptr::null_mut(),
                // SAFETY: By the contract, the list has the page of the first byte.
                _ => unsafe { pages.read() },
            },
            others: pages.wrapping_add(1),
            offset: start % PAGE_SIZE,
            len,
            _access: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The `len` bytes from `start` in the compound page `head` must meet the type's invariants.
    pub(super) unsafe fn in_folio(head: *mut bindings::page, start: usize, len: usize) -> Self {
        Self {
            first: head.wrapping_add(start / PAGE_SIZE),
            others: ptr::null(),
            offset: start % PAGE_SIZE,
            len,
            _access: PhantomData,
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.len
    }

    /// Where the first byte is in its page.
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    /// The number of pages that the bytes touch.
    pub(crate) fn pages(&self) -> usize {
        // The bytes exist, so nothing here overflows.
        self.offset
            .wrapping_add(self.len)
            .wrapping_add(PAGE_SIZE - 1)
            / PAGE_SIZE
    }

    /// Removes the first `len` bytes, or all if there are fewer. Unless that is all, the cut moves
    /// back to a page boundary.
    pub(crate) fn take_front(&mut self, len: usize) -> Self {
        let mut front = self.clone();
        let pages = self.offset.saturating_add(len) / PAGE_SIZE;
        if len >= self.len {
            self.len = 0;
        } else if pages == 0 {
            front.len = 0;
        } else {
            front.len = pages.wrapping_mul(PAGE_SIZE).wrapping_sub(self.offset);
            // SAFETY: Some bytes lie beyond the cut, so there is such a page.
            self.first = unsafe { self.page(pages) };
            if !self.others.is_null() {
                self.others = self.others.wrapping_add(pages);
            }
            (self.offset, self.len) = (0, self.len.wrapping_sub(front.len));
        }
        front
    }

    /// # Safety
    ///
    /// `index` must be at least one, and less than [`Self::pages`].
    #[inline]
    unsafe fn page(&self, index: usize) -> *mut bindings::page {
        match self.others.is_null() {
            true => self.first.wrapping_add(index),
            // SAFETY: By the contract and the invariants.
            false => unsafe { self.others.add(index.wrapping_sub(1)).read() },
        }
    }

    /// Passes the page, the offset and the length of each physically contiguous run to `use_it`. A
    /// run goes on into another page only if it then has no more than `longest` bytes.
    #[inline]
    pub(crate) fn for_each_run(
        &self,
        longest: usize,
        mut use_it: impl FnMut(*mut bindings::page, usize, usize),
    ) {
        let (mut start, mut last, mut offset) = (self.first, self.first, self.offset);
        // The length up to the end of the page `last`, and of the runs before.
        let (mut len, mut done) = (PAGE_SIZE.wrapping_sub(offset), 0usize);
        let is_one_run = self.others.is_null() && self.len <= longest;
        for index in 1..if is_one_run { 0 } else { self.pages() } {
            // SAFETY: By the range.
            let page = unsafe { self.page(index) };
            if page != last.wrapping_add(1) || len.wrapping_add(PAGE_SIZE) > longest {
                use_it(start, offset, len);
                (start, offset, done, len) = (page, 0, done.wrapping_add(len), 0);
            }
            (last, len) = (page, len.wrapping_add(PAGE_SIZE));
        }
        if self.len > 0 {
            use_it(start, offset, self.len.wrapping_sub(done));
        }
    }
}
