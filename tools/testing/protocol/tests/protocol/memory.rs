// SPDX-License-Identifier: GPL-2.0

//! Real bytes for the plans to move: an XDR stream, an `xdr_buf` and registered memory.

use crate::seeds::skewed;
use fastrand::Rng;
use rpcrdma_protocol::{
    chunk::Segment,
    inline::{Header, Inline},
    message::{Layout, Part, Payload, Span},
    wire,
    xdr::{Position, Unpadded},
};
use std::num::NonZeroU32;

pub const XID: u32 = 0x0102_0304;
pub const CALL: u32 = 0;
pub const REPLY: u32 = 1;

/// Fills memory that is no part of a message.
pub const POISON: u8 = 0xa5;

pub fn payload(position: u32, len: u32) -> Payload {
    let position = Position::new(position).unwrap();
    Payload::new(position, Unpadded::new(len).unwrap())
}

/// A segment that nobody reads or writes.
pub fn segment(handle: u32, length: u32) -> Segment {
    Segment {
        handle,
        length,
        offset: (u64::from(handle) << 33) + 0x123,
    }
}

pub fn slice(bytes: &[u8], span: Span) -> &[u8] {
    &bytes[span.start as usize..][..span.len as usize]
}

/// An RPC message of random bytes, but for its first two words and the pads of `payloads`.
pub fn stream(rng: &mut Rng, direction: u32, len: u32, payloads: &[Payload]) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    rng.fill(&mut bytes);
    bytes[..8].copy_from_slice(&wire::words(&[XID, direction]));
    for payload in payloads {
        let Span { start, len } = payload.span();
        bytes[(start + len) as usize..(start + len).next_multiple_of(4) as usize].fill(0);
    }
    bytes
}

/// Lays out `count` payloads, and returns them with the length of their message.
pub fn scatter_payloads(rng: &mut Rng, count: usize) -> (Vec<Payload>, u32) {
    let mut at = 8;
    let mut next = |rng: &mut Rng| {
        let (start, len) = (at + 4 * skewed(rng, 300), skewed(rng, 6000));
        at = (start + len).next_multiple_of(4);
        payload(start, len)
    };
    let payloads = (0..count).map(|_| next(rng)).collect();
    (payloads, at + 4 * skewed(rng, 300))
}

/// A message in a head, pages and a tail.
pub struct XdrBuf {
    pub layout: Layout,
    page_size: usize,
    head: Vec<u8>,
    pages: Vec<u8>,
    tail: Vec<u8>,
}

impl XdrBuf {
    pub fn new(stream: &[u8], head: u32, page_base: u32, pages: u32, page_size: usize) -> Self {
        let (first, rest) = stream.split_at(head as usize);
        let (middle, last) = rest.split_at(pages as usize);
        Self {
            layout: Layout::new(head, page_base, pages, last.len() as u32).unwrap(),
            page_size,
            head: first.to_vec(),
            pages: [&vec![POISON; page_base as usize], middle].concat(),
            tail: last.to_vec(),
        }
    }

    /// Cuts `stream` anywhere.
    pub fn random(rng: &mut Rng, stream: &[u8]) -> Self {
        let len = stream.len() as u32;
        let head = skewed(rng, len);
        let pages = len - head - skewed(rng, len - head);
        Self::new(stream, head, skewed(rng, 9000), pages, 4096)
    }

    /// Gathers `span` from the places that the layout names.
    pub fn read(&self, span: Span) -> Vec<u8> {
        let page_size = NonZeroU32::new(self.page_size as u32).unwrap();
        let mut bytes = Vec::new();
        for extent in self.layout.extents(span, page_size).unwrap() {
            let mut pages = self.pages.chunks(self.page_size);
            let part = match extent.part {
                Part::Head => &self.head,
                Part::Page(index) => pages.nth(index as usize).unwrap(),
                Part::Tail => &self.tail,
            };
            assert_ne!(extent.len, 0);
            bytes.extend_from_slice(&part[extent.offset as usize..][..extent.len as usize]);
        }
        bytes
    }

    /// What the peer receives.
    pub fn send(&self, send: &Inline<impl Header>) -> Vec<u8> {
        let mut bytes = wire::header_bytes(send);
        for span in send.body().spans() {
            bytes.extend_from_slice(&self.read(span));
        }
        assert_eq!(bytes.len(), send.size() as usize);
        bytes
    }
}

/// A Requester's memory regions. An access outside them panics.
#[derive(Default)]
pub struct Registered {
    regions: Vec<(u64, Vec<u8>)>,
    pub written: u32,
}

impl Registered {
    /// Exposes a copy of `bytes` as `count` segments of uneven length, some perhaps empty.
    pub fn expose(&mut self, rng: &mut Rng, mut bytes: &[u8], count: usize) -> Vec<Segment> {
        let mut segments = Vec::new();
        for left in (1..=count).rev() {
            let len = match left {
                1 => bytes.len(),
                _ => rng.usize(0..=2 * bytes.len() / left),
            };
            let segment = Segment {
                handle: self.regions.len() as u32,
                length: len as u32,
                offset: rng.u64(..1 << 63),
            };
            self.regions.push((segment.offset, bytes[..len].to_vec()));
            segments.push(segment);
            bytes = &bytes[len..];
        }
        segments
    }

    /// Exposes `len` bytes of poison.
    pub fn offer(&mut self, rng: &mut Rng, len: u32, count: usize) -> Vec<Segment> {
        self.expose(rng, &vec![POISON; len as usize], count)
    }

    pub fn bytes(&mut self, segment: Segment) -> &mut [u8] {
        let (start, bytes) = &mut self.regions[segment.handle as usize];
        &mut bytes[(segment.offset - *start) as usize..][..segment.length as usize]
    }

    pub fn write(&mut self, to: Segment, bytes: &[u8]) {
        self.bytes(to).copy_from_slice(bytes);
        self.written += to.length;
    }

    pub fn join(&mut self, chunk: &[Segment]) -> Vec<u8> {
        let parts: Vec<_> = chunk.iter().map(|&s| self.bytes(s).to_vec()).collect();
        parts.concat()
    }
}
