// SPDX-License-Identifier: GPL-2.0

//! Reading the little-endian structures of `erdma_hw.h`.

/// A command, a queue entry or a doorbell. Offsets are in bytes.
pub trait Fields {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N];

    fn u16(&self, offset: usize) -> u16 {
        u16::from_le_bytes(self.array(offset))
    }

    fn u32(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.array(offset))
    }

    fn u64(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.array(offset))
    }
}

impl Fields for [u8] {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self[offset + index])
    }
}

/// The kernel's `FIELD_GET(GENMASK(high, low), word)`, for at most 32 bits.
pub fn bits(word: impl Into<u64>, high: u32, low: u32) -> u32 {
    ((word.into() >> low) & ((2 << (high - low)) - 1)) as u32
}
