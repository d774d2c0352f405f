// SPDX-License-Identifier: GPL-2.0

//! The typed `xdr_buf`: a message as one stream of bytes, its payloads, and what is left of it.
//!
//! A payload is known by its place in the stream, never by the part of the buffer that holds it.
//!
//! Whatever is planned for a message keeps the [`Stream`] that it was planned for. So the offsets
//! in a plan cannot be applied to another buffer.

use super::{
    chunk::MAX_CHUNKS,
    list::List,
    xdr::{Position, Unpadded},
};
use core::num::NonZeroU32;

/// A run of bytes in a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// How many bytes there are.
    pub len: u32,
}

/// One of the places where an `xdr_buf` keeps bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The head buffer.
    Head,
    /// The page with this index in the page array.
    Page(u32),
    /// The tail buffer.
    Tail,
}

/// A run of bytes that lies within one [`Part`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Where the bytes are kept.
    pub part: Part,
    /// The offset of the first byte within that part.
    pub offset: u32,
    /// How many bytes there are; never zero.
    pub len: u32,
}

/// The shape of an `xdr_buf`, with no sum that overflows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    head: u32,
    page_base: u32,
    pages: u32,
    tail: u32,
}

impl Layout {
    /// Takes the lengths of the three parts and the offset of the data in the page array.
    pub fn new(head: u32, page_base: u32, pages: u32, tail: u32) -> Option<Self> {
        head.checked_add(pages)?.checked_add(tail)?;
        page_base.checked_add(pages)?;
        Some(Self {
            head,
            page_base,
            pages,
            tail,
        })
    }

    /// The same bytes, with the boundary moved so that `head` of them are in the head and the rest
    /// of the head's and the tail's are in the tail.
    pub(super) fn with_head(self, head: u32) -> Option<Self> {
        let tail = self.head.wrapping_add(self.tail).checked_sub(head)?;
        Some(Self { head, tail, ..self })
    }

    /// The bytes in the head.
    pub fn head(self) -> u32 {
        self.head
    }

    /// The bytes in the tail.
    pub fn tail(self) -> u32 {
        self.tail
    }

    /// The part of the stream that lies in the page array.
    pub fn pages(self) -> Span {
        Span {
            start: self.head,
            len: self.pages,
        }
    }

    /// The whole stream.
    pub fn whole(self) -> Span {
        Span {
            start: 0,
            len: self.head.wrapping_add(self.pages).wrapping_add(self.tail),
        }
    }

    /// Says where the bytes of `span` are kept, in order, or `None` if some lie beyond the end.
    pub fn extents(
        self,
        span: Span,
        page_size: NonZeroU32,
    ) -> Option<impl Iterator<Item = Extent>> {
        let end = span.start.checked_add(span.len)?;
        let mut at = span.start;
        (end <= self.whole().len).then_some(core::iter::from_fn(move || {
            let left = end.checked_sub(at).filter(|&left| left > 0)?;
            let mut extent = self.locate(at, page_size);
            extent.len = extent.len.min(left);
            at = at.wrapping_add(extent.len);
            Some(extent)
        }))
    }

    /// What `span` covers of the head, of the pages and of the tail, or `None` if it goes beyond.
    ///
    /// Each starts at an offset in its own part. For the pages, that counts from the first page's
    /// first byte.
    #[inline]
    pub fn parts(self, span: Span) -> Option<[Span; 3]> {
        let end = span.start.checked_add(span.len)?;
        let cover = |begin: u32, len: u32, base: u32| {
            let within = |at: u32| at.saturating_sub(begin).min(len);
            Span {
                start: base.wrapping_add(within(span.start)),
                len: within(end).wrapping_sub(within(span.start)),
            }
        };
        (end <= self.whole().len).then(|| {
            [
                cover(0, self.head, 0),
                cover(self.head, self.pages, self.page_base),
                cover(self.head.wrapping_add(self.pages), self.tail, 0),
            ]
        })
    }

    /// The longest extent that starts at stream offset `at`, which lies before the end.
    ///
    /// This runs for every page of every message, and `new` has ruled out overflow.
    #[inline(always)]
    fn locate(self, at: u32, page_size: NonZeroU32) -> Extent {
        let into = at.wrapping_sub(self.head);
        let (part, offset, len) = if at < self.head {
            (Part::Head, at, self.head.wrapping_sub(at))
        } else if into < self.pages {
            let byte = self.page_base.wrapping_add(into);
            let (page, offset) = (Part::Page(byte / page_size), byte % page_size);
            let room = page_size.get().wrapping_sub(offset);
            (page, offset, room.min(self.pages.wrapping_sub(into)))
        } else {
            let offset = into.wrapping_sub(self.pages);
            (Part::Tail, offset, self.tail.wrapping_sub(offset))
        };
        Extent { part, offset, len }
    }
}

/// A buffer that holds a message, or has room for one. In the kernel it refers to an `xdr_buf`.
pub trait Stream: Copy {
    /// How its bytes are divided.
    fn layout(self) -> Layout;
}

/// A message whose bytes do not matter.
impl Stream for Layout {
    fn layout(self) -> Layout {
        self
    }
}

/// A data item that may travel in a chunk of its own. Its pad is no part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    position: Position,
    len: Unpadded,
}

impl Payload {
    /// The item of `len` bytes that starts at `position`.
    pub fn new(position: Position, len: Unpadded) -> Self {
        Self { position, len }
    }

    /// Where the item starts.
    pub fn position(self) -> Position {
        self.position
    }

    /// The length of the item.
    pub fn length(self) -> Unpadded {
        self.len
    }

    /// The item's own bytes.
    pub fn span(self) -> Span {
        Span {
            start: self.position.get(),
            len: self.len.get(),
        }
    }

    /// Where the stream goes on after the item and its pad.
    pub fn end(self) -> Option<u32> {
        self.position.get().checked_add(self.len.padded().get())
    }
}

/// The results in a Reply that are eligible for direct placement, in the order of encoding.
#[derive(Clone, Copy, Debug)]
pub enum Results {
    /// The message is sent as it was encoded, so these positions hold.
    Clear(List<Payload, MAX_CHUNKS>),
    /// GSS wraps the message after encoding. Every position would be stale, and nothing may be
    /// reduced anyway (RFC 8166 8.2.2.3).
    Wrapped,
}

impl Default for Results {
    fn default() -> Self {
        Self::Clear(List::default())
    }
}

impl Results {
    /// Notes the next result.
    pub fn record(&mut self, payload: Payload) {
        if let Self::Clear(payloads) = self {
            // A result beyond the last possible Write chunk stays inline and needs no note.
            let _ = payloads.push(payload);
        }
    }

    /// The results that may be placed.
    pub fn payloads(&self) -> &[Payload] {
        match self {
            Self::Clear(payloads) => payloads,
            Self::Wrapped => &[],
        }
    }
}

/// What is left of a message when some payloads and their pads are gone (RFC 8166 3.4.4).
#[derive(Clone, Copy, Debug)]
pub struct Remainder<B = Layout> {
    buffer: B,
    /// The stretches that lie before a removed payload.
    before: List<Span, MAX_CHUNKS>,
    /// The stretch after the last removed payload.
    last: Span,
}

/// A payload does not lie, pad and all, between the one removed before it and the message's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misplaced;

/// No message at all, to follow a header that stands alone.
impl Default for Remainder {
    fn default() -> Self {
        Self::none(Layout::default())
    }
}

impl<B: Stream> Remainder<B> {
    /// The message in `buffer`, from which nothing has been removed.
    pub fn of(buffer: B) -> Self {
        Self {
            last: buffer.layout().whole(),
            ..Self::none(buffer)
        }
    }

    /// Nothing of the message in `buffer`.
    pub fn none(buffer: B) -> Self {
        Self {
            buffer,
            before: List::default(),
            last: Span::default(),
        }
    }

    /// The buffer that the spans refer to.
    pub fn buffer(&self) -> B {
        self.buffer
    }

    /// Removes `payload` and its pad. Payloads go in the order of their positions.
    pub fn reduce(&mut self, payload: Payload) -> Result<(), Misplaced> {
        let Span { start, len } = self.last;
        let resume = payload.end().ok_or(Misplaced)?;
        let kept = payload.position.get().checked_sub(start).ok_or(Misplaced)?;
        let left = start.saturating_add(len).checked_sub(resume);
        let last = Span {
            start: resume,
            len: left.ok_or(Misplaced)?,
        };
        let kept = Span { start, len: kept };
        self.before.push(kept).map_err(|_| Misplaced)?;
        self.last = last;
        Ok(())
    }

    /// The stretches of the original stream that are left, in order.
    pub fn spans(&self) -> Spans<'_> {
        Spans {
            before: &self.before,
            last: Some(self.last),
        }
    }

    /// How many bytes are left.
    pub fn size(&self) -> u32 {
        let add = |sum: u32, span: &Span| sum.saturating_add(span.len);
        self.before.iter().fold(self.last.len, add)
    }
}

/// The iterator of [`Remainder::spans`]. It is a type of its own to keep the names of its users
/// short, since those must fit a kernel symbol.
#[derive(Clone, Debug)]
pub struct Spans<'a> {
    before: &'a [Span],
    last: Option<Span>,
}

impl Iterator for Spans<'_> {
    type Item = Span;

    fn next(&mut self) -> Option<Span> {
        while let [span, rest @ ..] = self.before {
            self.before = rest;
            if span.len > 0 {
                return Some(*span);
            }
        }
        self.last.take().filter(|span| span.len > 0)
    }
}
