// SPDX-License-Identifier: GPL-2.0

//! An `xdr_buf`, checked once where it leaves C and then used as one stream of bytes.

use crate::{
    bindings,
    os::{
        alloc::Reclaim,
        memory::{self, Gap, Memory, Outgoing, Readable, Writable, PAGE_SIZE},
        pages::{Block, PageArray},
    },
    protocol::{
        inline::{Header, Inline},
        message::{Layout, Part, Span},
    },
};
use core::{marker::PhantomData, ops::Range, ptr};
use kernel::{page, prelude::*};

/// A message, or the room for one.
///
/// # Invariants
///
/// Every byte that `layout` describes meets the invariants of `Memory<'a, A>`.
pub(crate) struct Buffer<'a, A> {
    layout: Layout,
    head: *mut u8,
    pages: *mut *mut bindings::page,
    tail: *mut u8,
    _access: PhantomData<(&'a (), A)>,
}

/// The entries of the page array that hold bytes of `raw`.
pub(super) fn page_slots(raw: &bindings::xdr_buf) -> Range<usize> {
    let (start, len) = (raw.page_base as usize, raw.page_len as usize);
    match len {
        0 => 0..0,
        _ => start / page::PAGE_SIZE..start.saturating_add(len).div_ceil(page::PAGE_SIZE),
    }
}

impl<'a, A: 'a> Buffer<'a, A> {
    /// # Safety
    ///
    /// During `'a`, the head, the tail and those pages of `raw` that are present must meet the
    /// invariants of `Memory<'a, A>`, and the page array must not change.
    #[inline(always)]
    pub(super) unsafe fn new(raw: &bindings::xdr_buf) -> Result<Self> {
        let ([head], [tail]) = (raw.head, raw.tail);
        let lengths = (head.iov_len.try_into()?, tail.iov_len.try_into()?);
        let layout = Layout::new(lengths.0, raw.page_base, raw.page_len, lengths.1);
        // SAFETY: The array has an entry for every page of the buffer.
        let missing = |slot| unsafe { raw.pages.add(slot).read() }.is_null();
        if page_slots(raw).any(missing) {
            return Err(EFAULT);
        }
        Ok(Self {
            layout: layout.ok_or(EINVAL)?,
            head: head.iov_base.cast(),
            pages: raw.pages,
            tail: tail.iov_base.cast(),
            _access: PhantomData,
        })
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// The bytes of `span`, in runs that each lie within the head, one page or the tail.
    #[inline(always)]
    pub(crate) fn memory(&self, span: Span) -> Result<impl Iterator<Item = Memory<'a, A>> + '_> {
        let extents = self.layout.extents(span, PAGE_SIZE).ok_or(EINVAL)?;
        Ok(extents.map(|extent| {
            let part = match extent.part {
                Part::Head => self.head,
                // SAFETY: An extent names only entries that `new` has checked.
                Part::Page(slot) => unsafe {
                    bindings::rpcrdma_page_address(self.pages.add(slot as usize).read()).cast()
                },
                Part::Tail => self.tail,
            };
            let start = part.wrapping_add(extent.offset as usize);
            // SAFETY: An extent lies within the layout, so the invariant covers it.
            unsafe { Memory::new(start, extent.len as usize) }
        }))
    }
}

impl Buffer<'static, Readable> {
    /// No bytes, to follow a header that stands alone.
    pub(crate) fn empty() -> Self {
        Self {
            layout: Layout::default(),
            head: ptr::null_mut(),
            pages: ptr::null_mut(),
            tail: ptr::null_mut(),
            _access: PhantomData,
        }
    }
}

impl Buffer<'_, Writable> {
    /// Like [`Buffer::new`], but first supplies the pages that the caller has left to the
    /// transport. The caller frees them.
    ///
    /// # Safety
    ///
    /// As for [`Buffer::new`], and nobody else may be using the page array.
    pub(super) unsafe fn complete(raw: &bindings::xdr_buf) -> Result<Self> {
        if raw.flags & bindings::XDRBUF_SPARSE_PAGES != 0 {
            for slot in page_slots(raw) {
                // SAFETY: The array has an entry for every page, and no other user.
                let slot = unsafe { &mut *raw.pages.add(slot) };
                if slot.is_null() {
                    *slot = Block::new(Reclaim::Never.gfp(), 0)?.into_raw();
                }
            }
        }
        // SAFETY: By the contract.
        unsafe { Self::new(raw) }
    }

    /// Copies as much of `data` as fits to the start of the buffer, and says how much that was.
    #[inline(always)]
    pub(super) fn fill(&self, data: &[u8]) -> Result<u32> {
        let len = self.layout.whole().len.min(data.len().try_into()?);
        let data = data.get(..len as usize).ok_or(EINVAL)?;
        memory::scatter(data, self.memory(Span { start: 0, len })?)?;
        Ok(len)
    }

    /// As [`Buffer::fill`], from the first `len` bytes of `pages`.
    pub(super) fn fill_from(&self, pages: &PageArray, len: u32) -> Result<u32> {
        let (len, mut start) = (self.layout.whole().len.min(len), 0);
        for from in pages.memory(Span { start, len })? {
            let len = from.size().try_into()?;
            from.copy_to(self.memory(Span { start, len })?)?;
            start = start.saturating_add(len);
        }
        Ok(len)
    }
}

/// A checked [`Inline`] with the buffer that holds its body: the only thing that can be Sent.
pub(crate) struct Framed<'a, H>(
    pub(crate) &'a Inline<H>,
    pub(crate) &'a Buffer<'a, Readable>,
);

/// The shortest run that is cheaper to map for the device than to copy.
const LONG_RUN: usize = 3072;

impl<H: Header> Framed<'_, H> {
    /// Copies all but the first run of at least `long` bytes.
    #[inline(always)]
    fn write(&self, out: &mut [u8], long: usize) -> Option<Option<Gap<'_>>> {
        let (Self(inline, buffer), size, mut gap) = (self, out.len(), None);
        let mut rest = inline.write_header(out)?;
        for span in inline.body().spans() {
            for memory in buffer.memory(span).ok()? {
                if memory.size() < long || gap.is_some() {
                    rest = memory.read(rest)?;
                } else {
                    let offset = size.checked_sub(rest.len())?;
                    rest = rest.get_mut(memory.size()..)?;
                    gap = Some((offset, memory));
                }
            }
        }
        rest.is_empty().then_some(gap)
    }
}

// SAFETY: The header and then each run of the body, but for the gap, fill the front of what is left
// of `out`, and nothing may be left at the end. No run is `usize::MAX` bytes long.
unsafe impl<H: Header> Outgoing for Framed<'_, H> {
    fn size(&self) -> u32 {
        self.0.size()
    }

    #[inline(always)]
    fn write_to(&self, out: &mut [u8]) -> Option<()> {
        self.write(out, usize::MAX).map(drop)
    }

    fn write_around(&self, out: &mut [u8]) -> Option<Option<Gap<'_>>> {
        self.write(out, LONG_RUN)
    }
}
