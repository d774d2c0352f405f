// SPDX-License-Identifier: GPL-2.0

//! One PCI function, which is one RDMA device with one port: its registers, doorbells and
//! interrupts, and the objects that its driver has made.

use crate::{
    behaviour::Behaviour,
    completion::{Completion, CompletionQueue},
    dma::AddressSpace,
    event::{Asynchronous, EventQueue},
    fields::{bits, Fields},
    names::named,
    pages::{Ring, BLOCK},
    queue_pair::{Gid, Path, QueuePair, State},
    region::Regions,
    violation::{Checked, Rule},
};
use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::Write,
    time::Duration,
};

named! {
    /// The driver reads this when it is bound.
    Protocol {
        Iwarp = "iwarp",
        Roce = "roce",
    }
}

/// Offsets in BAR 0.
mod at {
    pub const VERSION: usize = 0x00;
    pub const PROTOCOL: usize = 0x0c;
    pub const CONTROL: usize = 0x10;
    pub const STATUS: usize = 0x14;
    pub const MAC: usize = 0x18;
    pub const COMMAND_SQ: usize = 0x20;
    pub const COMMAND_CQ: usize = 0x28;
    pub const COMMAND_DEPTH: usize = 0x30;
    pub const COMMAND_EQ_DEPTH: usize = 0x34;
    pub const COMMAND_EQ: usize = 0x38;
    pub const ERROR_EQ: usize = 0x40;
    pub const ERROR_EQ_DEPTH: usize = 0x48;
    pub const ERROR_EQ_DOORBELL: usize = 0x50;
    pub const EQ_DOORBELLS: usize = 0x100;
    pub const COMMAND_SQ_DOORBELL: usize = 0x200;
    pub const COMMAND_CQ_DOORBELL: usize = 0x300;
    pub const SQ_DOORBELLS: usize = 0x1000;
    pub const RQ_DOORBELLS: usize = 0x61000;
    pub const CQ_DOORBELLS: usize = 0x79000;
}

/// Bits of the control and status registers.
const RESET: u32 = 1;
const INIT: u32 = 2;

/// The number of the command queue's CQ, and of its EQ. The driver numbers its own from 1.
pub const COMMANDS: u32 = 0;

/// Where the asynchronous event queue is kept among the others.
const ERRORS: u32 = u32::MAX;

/// All that a reset forgets.
#[derive(Default)]
pub struct Objects {
    pub commands: Option<Ring>,
    pub commands_fetched: u16,
    pub eqs: BTreeMap<u32, EventQueue>,
    pub cqs: HashMap<u32, CompletionQueue>,
    pub qps: BTreeMap<u32, QueuePair>,
    pub regions: Regions,
    pub gids: BTreeMap<u16, Gid>,
    pub address_handles: HashMap<u32, Path>,
}

pub struct Function {
    pub name: String,
    /// That of the network interface that the driver is to pair with.
    mac: u64,
    pub protocol: Protocol,
    /// An unplugged function answers nothing and touches no memory.
    pub plugged: bool,
    pub memory: AddressSpace,
    /// An eventfd for each MSI-X vector.
    pub vectors: BTreeMap<usize, File>,
    pub behaviour: Behaviour,
    pub objects: Objects,
    registers: [u8; at::EQ_DOORBELLS],
}

/// What is left to do after a write to BAR 0.
pub enum Rung {
    Nothing,
    /// Run the commands before this block.
    Commands(u16),
    QueuePair(u32),
}

impl Function {
    pub fn new(name: &str, mac: u64) -> Self {
        Self {
            name: name.into(),
            mac,
            protocol: Protocol::Roce,
            plugged: true,
            memory: AddressSpace::default(),
            vectors: BTreeMap::new(),
            behaviour: Behaviour::new(0),
            objects: Objects::default(),
            registers: [0; at::EQ_DOORBELLS],
        }
    }

    pub fn reset(&mut self) {
        self.objects = Objects::default();
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let value = match offset {
            _ if !self.plugged => u64::MAX,
            at::VERSION => 1,
            at::PROTOCOL => (self.protocol == Protocol::Roce).into(),
            at::STATUS if self.objects.commands.is_some() => INIT.into(),
            at::STATUS => RESET.into(),
            at::MAC => self.mac,
            _ if offset == at::MAC + 4 => self.mac >> 32,
            _ => 0,
        };
        for (byte, value) in bytes.iter_mut().zip(value.to_le_bytes()) {
            *byte = value;
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8], now: Duration) -> Checked<Rung> {
        match (offset, bytes.len()) {
            _ if !self.plugged => (),
            (at::CONTROL, 4) if bytes.u32(0) & INIT != 0 => self.start()?,
            (at::CONTROL, 4) if bytes.u32(0) & RESET != 0 => self.reset(),
            (at::ERROR_EQ_DOORBELL | at::EQ_DOORBELLS.., 8) => {
                return self.ring(offset, bytes.u64(0), now);
            }
            (_, length) => match self.registers.get_mut(offset..offset + length) {
                Some(register) => register.copy_from_slice(bytes),
                None => {
                    let detail = format!("a write of {length} bytes to doorbell {offset:#x}");
                    return Err(Rule::Malformed.broken(detail));
                }
            },
        }
        Ok(Rung::Nothing)
    }

    /// Sets up the queues whose addresses the driver has left in the registers.
    fn start(&mut self) -> Checked {
        self.reset();
        let (registers, objects) = (&self.registers, &mut self.objects);
        for (number, address, depth) in [
            (COMMANDS, at::COMMAND_EQ, at::COMMAND_EQ_DEPTH),
            (ERRORS, at::ERROR_EQ, at::ERROR_EQ_DEPTH),
        ] {
            let queue = EventQueue::new(registers.u64(address), registers.u32(depth), 0)?;
            objects.eqs.insert(number, queue);
        }
        let depth = registers.u32(at::COMMAND_DEPTH);
        let ring = |address| Ring::contiguous(registers.u64(address), depth, BLOCK);
        let completions = CompletionQueue::new(ring(at::COMMAND_CQ)?, COMMANDS, COMMANDS);
        objects.cqs.insert(COMMANDS, completions);
        objects.commands = Some(ring(at::COMMAND_SQ)?);
        Ok(())
    }

    fn ring(&mut self, offset: usize, value: u64, now: Duration) -> Checked<Rung> {
        let (index, consumed) = (value as u16, bits(value, 23, 0));
        match offset {
            at::ERROR_EQ_DOORBELL => self.arm_eq(ERRORS, index)?,
            at::EQ_DOORBELLS..at::COMMAND_SQ_DOORBELL => {
                self.arm_eq((offset - at::EQ_DOORBELLS) as u32 / 8, index)?;
            }
            at::COMMAND_SQ_DOORBELL => return Ok(Rung::Commands(index)),
            at::COMMAND_CQ_DOORBELL => self.arm_cq(COMMANDS, consumed)?,
            at::SQ_DOORBELLS..at::CQ_DOORBELLS => {
                let qpn = bits(value, 51, 32);
                let Some(qp) = self.objects.qps.get_mut(&qpn) else {
                    return Err(Rule::Malformed.broken(format!("a doorbell for no QP: {qpn}")));
                };
                let fetched = if offset < at::RQ_DOORBELLS {
                    qp.sends
                        .fetch(&self.memory, index, qp.datagram, &self.behaviour, now)
                } else {
                    qp.receives.fetch(&self.memory, index, now)
                };
                if let Err(mut violation) = fetched {
                    self.break_qp(qpn, Asynchronous::QpFatal)?;
                    violation.detail += &format!(", on QP {qpn}");
                    return Err(violation);
                }
                return Ok(Rung::QueuePair(qpn));
            }
            at::CQ_DOORBELLS.. => self.arm_cq(bits(value, 55, 32), consumed)?,
            _ => return Err(Rule::Malformed.broken(format!("no doorbell is at {offset:#x}"))),
        }
        Ok(Rung::Nothing)
    }

    fn arm_eq(&mut self, eqn: u32, consumed: u16) -> Checked {
        let eq = self.objects.eqs.get_mut(&eqn);
        eq.map_or(Ok(()), |eq| eq.arm(&self.memory, consumed))
    }

    fn arm_cq(&mut self, cqn: u32, consumed: u32) -> Checked {
        let cq = self.objects.cqs.get_mut(&cqn);
        let armed = cq.map_or(Ok(()), |cq| cq.arm(consumed));
        if armed.is_err() {
            self.report(Asynchronous::CqError, cqn)?;
        }
        self.complete(cqn, None).and(armed)
    }

    /// Adds to a completion queue, and writes what it can.
    pub fn complete(&mut self, cqn: u32, completion: Option<Completion>) -> Checked {
        let Objects { cqs, eqs, .. } = &mut self.objects;
        let Some(cq) = cqs.get_mut(&cqn) else {
            return Ok(());
        };
        if let Some(completion) = completion {
            cq.add(completion);
        }
        eqs.get_mut(&cq.eqn)
            .map_or(Ok(()), |eq| cq.write(&self.memory, eq))
    }

    fn report(&mut self, event: Asynchronous, number: u32) -> Checked {
        let eq = self.objects.eqs.get_mut(&ERRORS);
        eq.map_or(Ok(()), |eq| eq.add_error(&self.memory, event, number))
    }

    /// Puts a queue pair in the error state for a reason that no completion of its own can give.
    pub fn break_qp(&mut self, qpn: u32, event: Asynchronous) -> Checked {
        match self.objects.qps.get_mut(&qpn) {
            Some(qp) if qp.state != State::Error => {
                qp.state = State::Error;
                self.report(event, qpn)
            }
            _ => Ok(()),
        }
    }

    /// Raises the interrupts that are due.
    pub fn interrupt(&mut self) {
        for eq in self.objects.eqs.values_mut() {
            if let (true, Some(mut vector)) = (eq.take_interrupt(), self.vectors.get(&eq.vector)) {
                // An eventfd refuses only when its count is full, and then it is signalled anyway.
                let _ = vector.write_all(&1u64.to_ne_bytes());
            }
        }
    }

    pub fn is_on_network(&self) -> bool {
        self.plugged && !self.behaviour.silent
    }
}
