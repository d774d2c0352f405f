// SPDX-License-Identifier: GPL-2.0

//! Event queues, which tell the driver why it was interrupted.

use crate::{dma::AddressSpace, pages::Ring, violation::Checked};
use std::collections::VecDeque;

const ENTRY_SIZE: usize = 16;

/// The driver's `ERDMA_AE_TYPE_*`.
#[derive(Clone, Copy)]
pub enum Asynchronous {
    QpFatal = 0,
    AccessError = 2,
    CqError = 3,
}

pub struct EventQueue {
    ring: Ring,
    pub vector: usize,
    produced: u16,
    consumed: u16,
    armed: bool,
    /// The first two words of the events that the ring has no room for.
    waiting: VecDeque<[u32; 2]>,
}

impl EventQueue {
    pub fn new(address: u64, depth: u32, vector: usize) -> Checked<Self> {
        Ok(Self {
            ring: Ring::contiguous(address, depth, ENTRY_SIZE)?,
            vector,
            produced: 0,
            consumed: 0,
            armed: true,
            waiting: VecDeque::new(),
        })
    }

    pub fn add_completion(&mut self, memory: &AddressSpace, cqn: u32) -> Checked {
        self.waiting.push_back([cqn, 0]);
        self.write(memory)
    }

    pub fn add_error(&mut self, memory: &AddressSpace, kind: Asynchronous, number: u32) -> Checked {
        self.waiting.push_back([(kind as u32) << 16, number]);
        self.write(memory)
    }

    pub fn arm(&mut self, memory: &AddressSpace, consumed: u16) -> Checked {
        (self.consumed, self.armed) = (consumed, true);
        self.write(memory)
    }

    fn write(&mut self, memory: &AddressSpace) -> Checked {
        while u32::from(self.produced.wrapping_sub(self.consumed)) < self.ring.depth {
            let Some([header, data]) = self.waiting.pop_front() else {
                break;
            };
            let index = self.produced.into();
            let words = [header | self.ring.owner(index), data, 0, 0].map(u32::to_le_bytes);
            memory.publish(self.ring.address(index), words.as_flattened())?;
            self.produced = self.produced.wrapping_add(1);
        }
        Ok(())
    }

    /// Whether to interrupt now. The next interrupt needs the queue to be armed again.
    pub fn take_interrupt(&mut self) -> bool {
        let due = self.armed && self.produced != self.consumed;
        self.armed &= !due;
        due
    }
}
