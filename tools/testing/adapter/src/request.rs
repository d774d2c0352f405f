// SPDX-License-Identifier: GPL-2.0

//! Work requests, as the driver lays them out in a Send Queue.

use crate::{
    fields::{bits, Fields},
    names::named,
    pages::{parse_table, BLOCK},
};

/// The longest entry, in bytes.
pub const LONGEST: usize = 4 * BLOCK;

#[derive(Clone, Copy)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

impl Sge {
    pub fn parse(bytes: &[u8]) -> Self {
        Self {
            address: bytes.u64(0),
            length: bytes.u32(8),
            key: bytes.u32(12),
        }
    }
}

#[derive(Clone)]
pub enum Payload {
    Inline(Vec<u8>),
    Gathered(Vec<Sge>),
}

#[derive(Clone)]
pub struct Registration {
    pub extent: Sge,
    pub rights: u32,
    pub count: u32,
    /// The pages, if they are few enough to be in the entry.
    pub inline: Option<Vec<u64>>,
}

#[derive(Clone)]
pub enum Work {
    Send {
        payload: Payload,
        invalidate: Option<u32>,
    },
    Datagram {
        payload: Payload,
        qkey: u32,
        qpn: u32,
        handle: u32,
    },
    Write {
        payload: Payload,
        sink: Sge,
    },
    Read {
        source: Sge,
        sink: Sge,
        invalidate: Option<u32>,
    },
    Register(Registration),
    Invalidate(u32),
    /// Atomics, immediate data and nonsense.
    Unsupported,
}

named! {
    /// The work of a connected queue pair, for choosing where a fault strikes.
    Operation {
        Send = "send",
        Write = "write",
        Read = "read",
        Register = "register",
        Invalidate = "invalidate",
    }
}

#[derive(Clone)]
pub struct Request {
    /// The index of its first block.
    pub index: u16,
    pub opcode: u8,
    pub signalled: bool,
    /// The bytes that it moves.
    pub length: u32,
    pub work: Work,
}

/// How many blocks the entry with this first block has.
pub fn blocks(entry: &[u8]) -> u16 {
    bits(entry.u64(0), 54, 52) as u16 + 1
}

fn payload(entry: &[u8], offset: usize) -> Option<Payload> {
    let count = bits(entry.u64(0), 63, 56) as usize;
    if bits(entry.u64(0), 25, 25) == 1 {
        return Some(Payload::Inline(entry[offset..].get(..count)?.into()));
    }
    let list = entry[offset..].get(..16 * count)?;
    Some(Payload::Gathered(list.chunks(16).map(Sge::parse).collect()))
}

/// The numbers are the driver's `enum erdma_opcode`.
fn work(entry: &[u8], opcode: u8, datagram: bool) -> Option<Work> {
    let sink = Sge {
        address: entry.u64(20),
        length: entry.u32(12),
        key: entry.u32(16),
    };
    Some(match opcode {
        2 if datagram => Work::Datagram {
            payload: payload(entry, 32)?,
            qkey: entry.u32(16),
            qpn: entry.u32(20),
            handle: entry.u32(24),
        },
        _ if datagram => return None,
        0 => Work::Write {
            payload: payload(entry, 32)?,
            sink,
        },
        1 | 16 => Work::Read {
            source: Sge::parse(&entry[32..]),
            sink,
            invalidate: (opcode == 16).then(|| entry.u32(8)),
        },
        2 | 13 => Work::Send {
            payload: payload(entry, 16)?,
            invalidate: (opcode == 13).then(|| entry.u32(8)),
        },
        14 => {
            let (attributes, extent) = (entry.u32(24), Sge::parse(&entry[8..]));
            let count = bits(attributes, 31, 12);
            Work::Register(Registration {
                extent,
                rights: bits(attributes, 5, 1),
                count,
                inline: match bits(attributes, 7, 6) {
                    0 => Some(parse_table(entry[32..].get(..8 * count as usize)?)),
                    _ => None,
                },
            })
        }
        15 => Work::Invalidate(entry.u32(20)),
        _ => return None,
    })
}

impl Request {
    pub fn parse(entry: &[u8; LONGEST], index: u16, datagram: bool) -> Self {
        let opcode = bits(entry.u64(0), 31, 27) as u8;
        let work = work(entry, opcode, datagram).unwrap_or(Work::Unsupported);
        Self {
            index,
            opcode,
            signalled: bits(entry.u64(0), 22, 22) == 1,
            length: match work {
                Work::Register(_) | Work::Invalidate(_) | Work::Unsupported => 0,
                _ => entry.u32(12),
            },
            work,
        }
    }

    pub fn operation(&self) -> Option<Operation> {
        match self.work {
            Work::Send { .. } => Some(Operation::Send),
            Work::Write { .. } => Some(Operation::Write),
            Work::Read { .. } => Some(Operation::Read),
            Work::Register(_) => Some(Operation::Register),
            Work::Invalidate(_) => Some(Operation::Invalidate),
            Work::Datagram { .. } | Work::Unsupported => None,
        }
    }

    /// The key of the region that it registers or invalidates at this end.
    pub fn changed_region(&self) -> Option<u32> {
        match &self.work {
            Work::Register(registration) => Some(registration.extent.key),
            Work::Invalidate(key) => Some(*key),
            Work::Read { invalidate, .. } => *invalidate,
            _ => None,
        }
    }
}
