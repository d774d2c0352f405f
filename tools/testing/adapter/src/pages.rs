// SPDX-License-Identifier: GPL-2.0

//! Page lists, which describe both memory regions and the rings of queues.

use crate::{
    dma::{AddressSpace, Extent},
    fields::Fields,
    violation::{require, Checked},
};

/// A buffer that begins `offset` bytes into the first of some pages.
#[derive(Default)]
pub struct Pages {
    pub addresses: Vec<u64>,
    /// The logarithm of the page size.
    pub shift: u32,
    pub offset: u64,
}

/// The addresses in a page table, which the driver calls an MTT.
pub fn parse_table(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks_exact(8).map(|entry| entry.u64(0)).collect()
}

pub fn read_table(memory: &AddressSpace, address: u64, count: u32) -> Checked<Vec<u64>> {
    let length = 8 * count as usize;
    Ok(parse_table(&memory.gather(&[Extent { address, length }])?))
}

impl Pages {
    /// Checks that the pages hold `length` bytes.
    pub fn cover(self, length: u64) -> Checked<Self> {
        let room = (self.addresses.len() as u64) << self.shift;
        require!(
            self.offset + length <= room,
            Bound,
            "{length} bytes at offset {} of {} pages",
            self.offset,
            self.addresses.len()
        );
        Ok(self)
    }

    /// The bytes from `position` to the end of their page.
    fn rest_of_page(&self, position: u64) -> Extent {
        let (position, size) = (self.offset + position, 1 << self.shift);
        Extent {
            address: self.addresses[(position / size) as usize].wrapping_add(position % size),
            length: (size - position % size) as usize,
        }
    }

    /// Where some of the covered bytes are.
    pub fn extents(&self, mut position: u64, mut length: usize) -> Vec<Extent> {
        let mut extents = Vec::new();
        while length > 0 {
            let mut extent = self.rest_of_page(position);
            extent.length = extent.length.min(length);
            position += extent.length as u64;
            length -= extent.length;
            extents.push(extent);
        }
        extents
    }
}

/// The size of every queue's entries or blocks, but for event queues.
pub const BLOCK: usize = 32;

/// A circular queue in guest memory. Indices run freely, and wrap here.
pub struct Ring {
    pages: Pages,
    pub depth: u32,
    entry_size: usize,
}

impl Ring {
    pub fn new(pages: Pages, depth: u32, entry_size: usize) -> Checked<Self> {
        require!(
            depth.is_power_of_two(),
            Malformed,
            "a queue of depth {depth}"
        );
        Ok(Self {
            pages: pages.cover(u64::from(depth) * entry_size as u64)?,
            depth,
            entry_size,
        })
    }

    pub fn contiguous(address: u64, depth: u32, entry_size: usize) -> Checked<Self> {
        let pages = Pages {
            addresses: vec![address],
            shift: 31,
            offset: 0,
        };
        Self::new(pages, depth, entry_size)
    }

    pub fn address(&self, index: u32) -> u64 {
        let position = u64::from(index % self.depth) * self.entry_size as u64;
        self.pages.rest_of_page(position).address
    }

    /// Fills `bytes` from the entries at `index` and after it.
    pub fn read(&self, memory: &AddressSpace, index: u16, bytes: &mut [u8]) -> Checked {
        (u32::from(index)..)
            .zip(bytes.chunks_mut(self.entry_size))
            .try_for_each(|(index, entry)| memory.read(self.address(index), entry))
    }

    /// The bit that marks the entry at `index` as new. It is set on the first lap.
    pub fn owner(&self, index: u32) -> u32 {
        u32::from(index & self.depth == 0) << 31
    }
}
