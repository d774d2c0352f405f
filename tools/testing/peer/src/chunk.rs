// SPDX-License-Identifier: GPL-2.0

//! The memory behind a chunk, laid out so that any stray access shows.

use crate::{
    link::Link,
    outcome::{same_bytes, Result},
    verbs::{access, Region},
    wire::Segment,
};

/// Fills all memory that holds no data. It is neither pad nor a byte of any pattern.
const POISON: u8 = 0xa6;
/// The registered bytes around each segment. Being odd, it also misaligns the segments.
const GUARD: usize = 61;
/// Neighbours share a key, in descending order of address, so that chunks have both repeated and
/// distinct keys and no two segments can be merged.
const SEGMENTS_PER_KEY: usize = 2;

/// Splits `total` bytes into `count` uneven lengths, none of them 0.
pub fn uneven(total: usize, count: usize) -> Vec<usize> {
    let weight = |index: usize| 1 + index * 7 % 11;
    let sum: usize = (0..count).map(weight).sum();
    let share = |index| 1 + (total - count) * weight(index) / sum;
    let mut lengths: Vec<_> = (0..count).map(share).collect();
    lengths[0] += total - lengths.iter().sum::<usize>();
    lengths
}

pub struct Chunk {
    regions: Vec<Region>,
    pub segments: Vec<Segment>,
}

impl Chunk {
    fn new(link: &mut Link, parts: &[Vec<u8>], rights: u32, window: bool) -> Result<Self> {
        let (mut regions, mut segments) = (Vec::new(), Vec::new());
        for group in parts.chunks(SEGMENTS_PER_KEY) {
            let mut contents = vec![POISON; GUARD];
            let mut places = Vec::new();
            for part in group.iter().rev() {
                places.push((contents.len(), part.len()));
                contents.extend(part);
                contents.extend([POISON; GUARD]);
            }
            let region = link.expose(contents, rights, window)?;
            segments.extend(places.iter().rev().map(|&(start, len)| Segment {
                handle: region.key(),
                length: len as u32,
                offset: region.address() + start as u64,
            }));
            regions.push(region);
        }
        Ok(Self { regions, segments })
    }

    /// A Read chunk that holds `data` in `count` uneven segments.
    pub fn source(link: &mut Link, mut data: &[u8], count: usize, window: bool) -> Result<Self> {
        let mut parts = Vec::new();
        for len in uneven(data.len(), count) {
            parts.push(data[..len].to_vec());
            data = &data[len..];
        }
        Self::new(link, &parts, access::REMOTE_READ, window)
    }

    /// A poisoned Write or Reply chunk.
    pub fn sink(link: &mut Link, lengths: &[usize], window: bool) -> Result<Self> {
        let parts: Vec<_> = lengths.iter().map(|&len| vec![POISON; len]).collect();
        Self::new(link, &parts, access::REMOTE_WRITE, window)
    }

    /// Returns what the responder says it wrote, after checking that it echoed the segments,
    /// filled them in order and touched nothing else (RFC 8166 3.4.6).
    pub fn written(&self, returned: &[Segment]) -> Result<Vec<u8>> {
        let (got, want) = (returned.len(), self.segments.len());
        ensure!(got == want, "{got} segments came back for {want}");
        let mut full = true;
        for (back, offer) in returned.iter().zip(&self.segments) {
            let echoed = (back.handle, back.offset) == (offer.handle, offer.offset);
            ensure!(
                echoed && back.length <= offer.length,
                "{back:?} came back for {offer:?}"
            );
            ensure!(
                full || back.length == 0,
                "a segment was used after a partial one"
            );
            full &= back.length == offer.length;
        }
        let mut data = Vec::new();
        for (region, group) in self.regions.iter().zip(returned.chunks(SEGMENTS_PER_KEY)) {
            let mut memory = region.copy(0..region.len());
            for segment in group {
                let start = (segment.offset - region.address()) as usize;
                let used = &mut memory[start..start + segment.length as usize];
                data.extend_from_slice(used);
                used.fill(POISON);
            }
            let poison = vec![POISON; memory.len()];
            same_bytes("memory beyond the returned lengths", &memory, &poison)?;
        }
        Ok(data)
    }

    /// Checks that nothing was written outside the segments.
    pub fn check_guards(&self) -> Result {
        self.written(&self.segments).map(drop)
    }
}
