// SPDX-License-Identifier: GPL-2.0

//! Completion queues, and how an overrun is told from a driver that has not yet said how far it is.
//!
//! The adapter learns the consumer index only when the queue is armed. So when the ring seems
//! full, completions wait for that moment. If they would not have fitted even then, the queue has
//! been overrun. They are still delivered, so that the test can end.

use crate::{
    dma::AddressSpace,
    event::EventQueue,
    pages::Ring,
    violation::{require, Checked, Rule},
};
use std::collections::VecDeque;

/// The driver's `enum erdma_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Success = 0,
    General = 1,
    BadReceive = 2,
    RemoteKey = 3,
    RemoteBound = 4,
    RemoteRight = 5,
    RemotePd = 6,
    BadRequest = 8,
    Key = 10,
    Bound = 11,
    Right = 12,
    Pd = 13,
    Flushed = 15,
    RetryExceeded = 16,
}

impl From<Rule> for Status {
    fn from(rule: Rule) -> Self {
        match rule {
            Rule::Key => Self::Key,
            Rule::Bound => Self::Bound,
            Rule::Right => Self::Right,
            Rule::Pd => Self::Pd,
            Rule::RemoteKey => Self::RemoteKey,
            Rule::RemoteBound => Self::RemoteBound,
            Rule::RemoteRight => Self::RemoteRight,
            Rule::RemotePd => Self::RemotePd,
            // erdma has no status of its own for "receiver not ready".
            Rule::NoReceive => Self::RetryExceeded,
            Rule::Malformed => Self::BadRequest,
            Rule::Mapping | Rule::Length | Rule::Overrun | Rule::RegionInUse => Self::General,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Queue {
    Send = 0,
    Receive = 1,
    Command = 2,
}

/// The words of a `struct erdma_cqe`, without the owner bit.
#[derive(Clone, Copy)]
pub struct Completion([u32; 8]);

impl Completion {
    /// The completion of the entry at `index`, with the rest of its words.
    pub fn new(queue: Queue, opcode: u8, status: Status, index: u16, rest: [u32; 6]) -> Self {
        let header = u32::from_be_bytes([0, opcode, queue as u8, status as u8]);
        let mut words = [header, index.into(), 0, 0, 0, 0, 0, 0];
        words[2..].copy_from_slice(&rest);
        Self(words)
    }
}

/// Doorbells carry this much of an index.
const INDEX_MASK: u32 = 0xff_ffff;

pub struct CompletionQueue {
    ring: Ring,
    number: u32,
    pub eqn: u32,
    produced: u32,
    consumed: u32,
    armed: bool,
    waiting: VecDeque<Completion>,
    overrun: bool,
}

impl CompletionQueue {
    pub fn new(ring: Ring, number: u32, eqn: u32) -> Self {
        Self {
            ring,
            number,
            eqn,
            produced: 0,
            consumed: 0,
            armed: false,
            waiting: VecDeque::new(),
            overrun: false,
        }
    }

    fn unconsumed(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & INDEX_MASK
    }

    pub fn add(&mut self, completion: Completion) {
        self.waiting.push_back(completion);
    }

    /// Reports the first overrun.
    pub fn arm(&mut self, consumed: u32) -> Checked {
        (self.consumed, self.armed) = (consumed, true);
        let (needed, depth) = (
            self.unconsumed() + self.waiting.len() as u32,
            self.ring.depth,
        );
        let first = needed > depth && !self.overrun;
        self.overrun |= first;
        require!(
            !first,
            Overrun,
            "{needed} completions for CQ {} of {depth}",
            self.number
        );
        Ok(())
    }

    /// Writes the completions that fit, and an event if the queue is armed and not empty.
    pub fn write(&mut self, memory: &AddressSpace, events: &mut EventQueue) -> Checked {
        // The event goes first: having seen its last completion, the driver may free both rings.
        if self.armed && (self.unconsumed() > 0 || !self.waiting.is_empty()) {
            self.armed = false;
            events.add_completion(memory, self.number)?;
        }
        while self.unconsumed() < self.ring.depth {
            let Some(Completion(mut words)) = self.waiting.pop_front() else {
                break;
            };
            words[0] |= self.ring.owner(self.produced);
            let address = self.ring.address(self.produced);
            memory.publish(address, words.map(u32::to_be_bytes).as_flattened())?;
            self.produced = self.produced.wrapping_add(1);
        }
        Ok(())
    }
}
