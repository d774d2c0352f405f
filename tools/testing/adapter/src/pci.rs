// SPDX-License-Identifier: GPL-2.0

//! A function's PCI configuration space, whose upper half carries a test's orders.
//!
//! QEMU emulates the BAR registers and the MSI-X table. An order is a line of text written at
//! [`MAILBOX`], and the answer is then read from there. So orders stay in sequence with the
//! doorbells, need no driver, and work in any guest that has PCI.

pub const SIZE: usize = 256;
pub const MAILBOX: usize = 128;

/// The registers and doorbells are in BAR 0, and the MSI-X table is in BAR 2.
pub const REGISTERS_SIZE: u64 = 512 << 10;
pub const MSIX_SIZE: u64 = 4 << 10;
pub const VECTORS: u16 = 32;

const COMMAND: usize = 0x04;
const MSIX: usize = 0x40;

pub struct Configuration {
    bytes: [u8; SIZE],
    order: Vec<u8>,
}

impl Default for Configuration {
    fn default() -> Self {
        let mut bytes = [0; SIZE];
        for (offset, value) in [
            // Alibaba's Elastic RDMA Adapter.
            (0x00, 0x107f_1ded),
            // The status says that there are capabilities.
            (0x04, 0x0010_0000),
            // A network controller of the "other" kind.
            (0x08, 0x0280_0000),
            // Both BARs are of 64 bits.
            (0x10, 4),
            (0x18, 4),
            (0x34, MSIX as u32),
            // The capability, then the offset and the BAR of its table and of its pending bits.
            (MSIX, (u32::from(VECTORS - 1) << 16) | 0x11),
            (MSIX + 4, 2),
            (MSIX + 8, 0x800 | 2),
        ] {
            bytes[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(value));
        }
        Self {
            bytes,
            order: Vec::new(),
        }
    }
}

impl Configuration {
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        for (offset, byte) in (offset..).zip(bytes) {
            *byte = self.bytes.get(offset).copied().unwrap_or(0);
        }
    }

    /// Returns an order, if this write ends one.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Option<String> {
        for (offset, &byte) in (offset..).zip(bytes) {
            match (offset, byte) {
                (MAILBOX..SIZE, _) => {
                    self.order.truncate(offset - MAILBOX);
                    if byte == b'\n' {
                        return Some(String::from_utf8_lossy(&self.order).into());
                    }
                    self.order.push(byte);
                }
                _ if offset & !1 == COMMAND => self.bytes[offset] = byte,
                _ => (),
            }
        }
        None
    }

    /// Leaves as much of an answer as fits in the mailbox, padded with blanks.
    pub fn answer(&mut self, text: &str) {
        let padded = text.bytes().chain(std::iter::repeat(b' '));
        for (byte, value) in self.bytes[MAILBOX..].iter_mut().zip(padded) {
            *byte = value;
        }
    }
}
