// SPDX-License-Identifier: GPL-2.0

//! An `xdr_buf`, checked once where it leaves C and then used as one stream of bytes.
//!
//! An [`XdrBuf`] borrows sunrpc's buffer and owns nothing. Others may write to its pages at any
//! time, so it gives out [`Memory`] and never a slice. Which bytes go where is for `protocol` to
//! plan, and its plans keep a reference to the buffer that they were made for.

use crate::{
    bindings,
    compat::prelude::*,
    os::{
        alloc::AllocMode,
        memory::{self, Gap, Memory, Outgoing, Readable, Writable, PAGE_SIZE},
        pages::{OwnedPage, PageArray},
        scattered::Scattered,
    },
    protocol::{
        inline::{ErrorHeader, Header, Inline},
        message::{Layout, Part, Span, Stream},
    },
};
use core::{marker::PhantomData, ops::Range};
use kernel::page;

/// A message, or the room for one.
///
/// # Invariants
///
/// Every byte that `layout` describes meets the invariants of `Memory<'a, A>`.
pub(crate) struct XdrBuf<'a, A> {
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

/// The lengths of the parts of `raw`, unless they overflow.
pub(super) fn layout(raw: &bindings::xdr_buf) -> Option<Layout> {
    let ([head], [tail]) = (raw.head, raw.tail);
    let (head, tail) = (head.iov_len.try_into().ok()?, tail.iov_len.try_into().ok()?);
    Layout::new(head, raw.page_base, raw.page_len, tail)
}

impl<'a, A: 'a> XdrBuf<'a, A> {
    /// # Safety
    ///
    /// During `'a`, the head, the tail and those pages of `raw` that are present must meet the
    /// invariants of `Memory<'a, A>`, and the page array must not change.
    pub(super) unsafe fn new(raw: &bindings::xdr_buf) -> Result<Self> {
        // SAFETY: The array has an entry for every page of the buffer.
        let missing = |slot| unsafe { raw.pages.add(slot).read() }.is_null();
        if page_slots(raw).any(missing) {
            return Err(EFAULT);
        }
        // SAFETY: By the contract and that check.
        unsafe { Self::with_all_pages(raw) }
    }

    /// # Safety
    ///
    /// As for [`XdrBuf::new`], and every page of `raw` must be present.
    pub(super) unsafe fn with_all_pages(raw: &bindings::xdr_buf) -> Result<Self> {
        let ([head], [tail]) = (raw.head, raw.tail);
        Ok(Self {
            layout: layout(raw).ok_or(EINVAL)?,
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
    #[inline]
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

    /// The bytes of `span` for a device: those in the head, in the pages and in the tail.
    #[inline]
    pub(crate) fn scattered(&self, span: Span) -> Result<impl Iterator<Item = Scattered<'a, A>>> {
        let [head, pages, tail] = self.layout.parts(span).ok_or(EINVAL)?;
        let run = |base: *mut u8, part: Span| {
            let start = base.wrapping_add(part.start as usize);
            // SAFETY: A part lies within the layout, so the invariant covers it.
            (part.len > 0).then(|| unsafe { Memory::new(start, part.len as usize) }.into())
        };
        // SAFETY: As above, and `new` has checked those entries.
        let middle = (pages.len > 0).then(|| unsafe {
            Scattered::new(self.pages, pages.start as usize, pages.len as usize)
        });
        Ok([run(self.head, head), middle, run(self.tail, tail)]
            .into_iter()
            .flatten())
    }
}

impl<A> Stream for &XdrBuf<'_, A> {
    fn layout(self) -> Layout {
        self.layout
    }
}

impl XdrBuf<'_, Writable> {
    /// Like [`XdrBuf::new`], but first supplies the pages that the caller has left to the
    /// transport. The caller frees them.
    ///
    /// # Safety
    ///
    /// As for [`XdrBuf::new`], and nobody else may be using the page array.
    pub(super) unsafe fn complete(raw: &bindings::xdr_buf) -> Result<Self> {
        if raw.flags & bindings::XDRBUF_SPARSE_PAGES != 0 {
            for slot in page_slots(raw) {
                // SAFETY: The array has an entry for every page, and no other user.
                let slot = unsafe { &mut *raw.pages.add(slot) };
                if slot.is_null() {
                    *slot = OwnedPage::new(AllocMode::NoWait.gfp(), 0)?.into_raw();
                }
            }
        }
        // SAFETY: By the contract.
        unsafe { Self::new(raw) }
    }

    /// Copies `data` to the start of the buffer.
    pub(super) fn fill(&self, data: &[u8]) -> Result {
        let len = data.len().try_into()?;
        memory::scatter(data, self.memory(Span { start: 0, len })?)
    }

    /// Copies the first `len` bytes of `pages` to the start of the buffer.
    pub(super) fn fill_from(&self, pages: &PageArray, len: u32) -> Result {
        let mut start = 0;
        for from in pages.memory(0, len)? {
            let len = from.size().try_into()?;
            from.copy_to(self.memory(Span { start, len })?)?;
            start = start.saturating_add(len);
        }
        Ok(())
    }
}

/// The shortest run that is cheaper to map for the device than to copy.
const LONG_RUN: usize = 3072;

/// Copies `message` to `out`, all but its first run of at least `long` bytes. A message that is
/// only a head is copied whole.
#[inline(always)]
fn write<'a>(
    message: &Inline<impl Header, &XdrBuf<'a, Readable>>,
    out: &mut [u8],
    long: usize,
) -> Option<Option<Gap<'a>>> {
    let (body, size, mut gap) = (message.body(), out.len(), None);
    let mut rest = message.write_header(out)?;
    let (buffer, layout) = (body.buffer(), body.buffer().layout);
    // Most messages are only a head, and all of it is sent.
    if (layout.head(), body.size()) == (layout.whole().len, layout.whole().len) {
        // SAFETY: The invariant of the buffer covers its head.
        let head = unsafe { Memory::<Readable>::new(buffer.head, layout.head() as usize) };
        return head.read(rest)?.is_empty().then_some(None);
    }
    for span in body.spans() {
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

// SAFETY: The header and then each run of the body, but for the gap, fill the front of what is left
// of `out`, and nothing may be left at the end. No run is `usize::MAX` bytes long.
unsafe impl<H: Header> Outgoing for Inline<H, &XdrBuf<'_, Readable>> {
    fn size(&self) -> u32 {
        Inline::size(self)
    }

    fn write_to(&self, out: &mut [u8]) -> Option<()> {
        write(self, out, usize::MAX).map(drop)
    }

    fn write_around(&self, out: &mut [u8]) -> Option<Option<Gap<'_>>> {
        write(self, out, LONG_RUN)
    }
}

// SAFETY: It succeeds only if the header fills all of `out`.
unsafe impl Outgoing for Inline<ErrorHeader> {
    fn size(&self) -> u32 {
        Inline::size(self)
    }

    fn write_to(&self, out: &mut [u8]) -> Option<()> {
        self.write_header(out)?.is_empty().then_some(())
    }
}
