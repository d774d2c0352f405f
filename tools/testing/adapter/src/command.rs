// SPDX-License-Identifier: GPL-2.0

//! The command queue, through which the driver makes and destroys objects.
//!
//! Commands run at once. The offsets are those of the `erdma_cmdq_*_req` structures.

use crate::{
    behaviour::{Command, Counter, Target},
    completion::{Completion, CompletionQueue, Queue, Status},
    event::EventQueue,
    fields::{bits, Fields},
    function::{Function, Protocol, COMMANDS},
    pages::{parse_table, read_table, Pages, Ring, BLOCK},
    queue_pair::{Connection, Path, QueuePair, ReceiveQueue, SendQueue, State},
    region::{Kind, Region, LOCAL_DMA_KEY},
    violation::{require, Checked, Rule, Violation},
};

const SIZE: usize = 4 * BLOCK;

/// The sub-module and the opcode, as in a command's header.
mod code {
    pub const QUERY_DEVICE: u32 = 0;
    pub const CREATE_QP: u32 = 1;
    pub const DESTROY_QP: u32 = 2;
    pub const MODIFY_QP: u32 = 3;
    pub const CREATE_CQ: u32 = 4;
    pub const DESTROY_CQ: u32 = 5;
    pub const REFLUSH: u32 = 6;
    pub const REG_MR: u32 = 8;
    pub const DEREG_MR: u32 = 9;
    pub const SET_GID: u32 = 14;
    pub const CREATE_AH: u32 = 15;
    pub const DESTROY_AH: u32 = 16;
    pub const QUERY_QP: u32 = 17;
    pub const CREATE_EQ: u32 = 0x100;
    pub const DESTROY_EQ: u32 = 0x101;
    pub const QUERY_FW_INFO: u32 = 0x102;
    pub const CONF_MTU: u32 = 0x103;
    pub const GET_STATS: u32 = 0x104;
}

/// As logarithms: 128 GIDs, 65,536 entries in a CQ, 8,192 in a Receive Queue, 4,096 address
/// handles and 2 GiB in a region. Then 16 times 1,024 queue pairs, and no optional feature.
const CAPABILITIES: [u64; 2] = [
    (7 << 48) | (16 << 40) | (13 << 16) | (12 << 8) | 31,
    ((LOCAL_DMA_KEY as u64) << 32) | (16 << 16),
];

/// What a command did besides answering the driver.
#[derive(Default)]
pub struct Effects {
    /// The queue pair that may now have work to run or to flush.
    pub qpn: Option<u32>,
    pub violation: Option<Violation>,
}

/// A command's result, or `None` if it is refused through no fault of the driver's.
type Answer = Checked<Option<[u64; 2]>>;

const DONE: Answer = Ok(Some([0; 2]));

/// Parses a `struct erdma_av_cfg`.
fn path(vector: &[u8]) -> Path {
    Path {
        source: vector.u16(10),
        destination: vector.array(20),
    }
}

impl Function {
    /// Runs the next command, if there is one before the block `end`.
    pub fn run_command(&mut self, end: u16) -> Checked<Option<Effects>> {
        let index = self.objects.commands_fetched;
        let Some(ring) = self.objects.commands.as_ref().filter(|_| index != end) else {
            return Ok(None);
        };
        let blocks = (SIZE / BLOCK) as u16;
        require!(
            end % blocks == 0,
            Malformed,
            "a doorbell for part of a command"
        );
        let mut command = [0; SIZE];
        ring.read(&self.memory, index, &mut command)?;
        self.objects.commands_fetched = index.wrapping_add(blocks);

        let mut effects = Effects::default();
        let answer = self
            .answer(&command, &mut effects)
            .unwrap_or_else(|violation| {
                effects.violation = Some(violation);
                None
            });
        let status = answer.map_or(Status::General, |_| Status::Success);
        let [low, high] = answer.unwrap_or_default();
        let rest = [low, low >> 32, high, high >> 32, 0, 0].map(|word| word as u32);
        let completion = Completion::new(Queue::Command, 0, status, index, rest);
        self.complete(COMMANDS, Some(completion))?;
        Ok(Some(effects))
    }

    fn refuses(&mut self, command: Command) -> bool {
        self.behaviour.strike(Target::Command(command), 0).is_some()
    }

    fn answer(&mut self, command: &[u8], effects: &mut Effects) -> Answer {
        let code = bits(command.u64(0), 25, 16);
        let first = command.u32(8);
        let number = bits(first, 19, 0);
        let creation = match code {
            code::CREATE_CQ => Some(Command::CreateCq),
            code::CREATE_QP => Some(Command::CreateQp),
            code::REG_MR => Some(Command::CreateMr),
            _ => None,
        };
        if creation.is_some_and(|command| self.refuses(command)) {
            return Ok(None);
        }

        match code {
            code::QUERY_DEVICE => return Ok(Some(CAPABILITIES)),
            code::QUERY_FW_INFO | code::CONF_MTU => (),
            code::GET_STATS => self.write_statistics(command.u64(16))?,
            code::CREATE_EQ => {
                let depth = 1 << (command[18] % 32);
                let eq = EventQueue::new(command.u64(8), depth, command[16].into())?;
                self.objects.eqs.insert(command[17].into(), eq);
            }
            code::DESTROY_EQ => drop(self.objects.eqs.remove(&command[17].into())),
            code::CREATE_CQ => self.create_cq(command, number)?,
            code::DESTROY_CQ => self.destroy_cq(number)?,
            code::CREATE_QP => self.create_qp(command, number)?,
            code::MODIFY_QP => {
                effects.qpn = Some(number);
                return self.modify_qp(command, number);
            }
            code::QUERY_QP => {
                let QueuePair {
                    state, connection, ..
                } = self.qp(number)?;
                let sequences = u64::from(connection.send_sequence)
                    | (u64::from(connection.receive_sequence) << 24);
                return Ok(Some([sequences | ((*state as u64) << 48), 0]));
            }
            code::REFLUSH => {
                effects.qpn = Some(number);
                self.qp(number)?.receives.settle(command.u16(16));
            }
            code::DESTROY_QP => {
                self.qp(number)?;
                self.objects.qps.remove(&number);
                self.behaviour.add(Counter::QpsDestroyed, 1);
            }
            code::REG_MR => self.create_region(command, key(first))?,
            code::DEREG_MR => {
                self.objects.regions.destroy(key(first))?;
                self.behaviour.add(Counter::MrsDestroyed, 1);
                // A real adapter would not notice, so the command succeeds.
                effects.violation = self.check_unused(key(first)).err();
            }
            code::SET_GID if bits(first, 31, 31) == 0 => {
                self.objects.gids.insert(first as u16, command.array(12));
            }
            code::SET_GID => drop(self.objects.gids.remove(&(first as u16))),
            code::CREATE_AH => {
                let handles = &mut self.objects.address_handles;
                handles.insert(command.u32(12), path(&command[16..]));
            }
            code::DESTROY_AH => drop(self.objects.address_handles.remove(&command.u32(12))),
            _ => return Err(Rule::Malformed.broken(format!("unknown command {code:#x}"))),
        }
        DONE
    }

    fn qp(&mut self, qpn: u32) -> Checked<&mut QueuePair> {
        let qp = self.objects.qps.get_mut(&qpn);
        qp.ok_or_else(|| Rule::Malformed.broken(format!("a command for no QP: {qpn}")))
    }

    /// Fills in the requests and the bytes of a `struct erdma_cmdq_query_stats_resp`.
    fn write_statistics(&self, address: u64) -> Checked {
        const MAGIC: u64 = 0x5566;
        let count = |counter| self.behaviour.count(counter);
        let words = [MAGIC, 0, count(Counter::Requests), 0, count(Counter::Bytes)];
        self.memory
            .write(address, words.map(u64::to_le_bytes).as_flattened())
    }

    fn create_cq(&mut self, command: &[u8], cqn: u32) -> Checked {
        let (sizes, address, table) = (command.u32(8), command.u64(12), command.u32(20));
        let pages = Pages {
            addresses: match bits(table, 15, 15) {
                0 => vec![address],
                _ => read_table(&self.memory, address, bits(table, 31, 16))?,
            },
            shift: 12 + bits(sizes, 23, 20),
            offset: command.u32(32).into(),
        };
        let ring = Ring::new(pages, 1 << bits(sizes, 28, 24), BLOCK)?;
        require!(
            !self.objects.cqs.contains_key(&cqn),
            Malformed,
            "CQ {cqn} exists"
        );
        let cq = CompletionQueue::new(ring, cqn, bits(table, 9, 0));
        self.objects.cqs.insert(cqn, cq);
        Ok(())
    }

    fn destroy_cq(&mut self, cqn: u32) -> Checked {
        let mut qps = self.objects.qps.values();
        let used = qps.any(|qp| qp.sends.cqn == cqn || qp.receives.cqn == cqn);
        require!(!used, Malformed, "CQ {cqn} is destroyed before its QP");
        self.objects.cqs.remove(&cqn);
        Ok(())
    }

    /// The ring and the CQ of the Send Queue (0) or the Receive Queue (1) in a CREATE_QP.
    fn work_queue(&self, command: &[u8], which: usize) -> Checked<(Ring, u32)> {
        let depth = 1 << bits(command.u32(8 + 4 * which), 23, 20);
        let (settings, table) = (command.u32(16 + 4 * which), command.u32(40 + 4 * which));
        let (address, count) = (command.u64(24 + 8 * which), bits(table, 11, 1));
        let pages = Pages {
            addresses: if bits(table, 0, 0) == 0 {
                let others = parse_table(&command[64 + 24 * which..][..24]);
                [address]
                    .into_iter()
                    .chain(others)
                    .take(count as _)
                    .collect()
            } else {
                read_table(&self.memory, address, count)?
            },
            shift: 12 + bits(settings, 31, 28),
            offset: (table & !0xfff).into(),
        };
        let cqn = bits(settings, 23, 0);
        require!(
            self.objects.cqs.contains_key(&cqn),
            Malformed,
            "a QP for no CQ: {cqn}"
        );
        Ok((Ring::new(pages, depth, BLOCK)?, cqn))
    }

    fn create_qp(&mut self, command: &[u8], qpn: u32) -> Checked {
        require!(
            !self.objects.qps.contains_key(&qpn),
            Malformed,
            "QP {qpn} exists"
        );
        let (sq, send_cqn) = self.work_queue(command, 0)?;
        let (rq, receive_cqn) = self.work_queue(command, 1)?;
        let qp = QueuePair {
            pd: bits(command.u32(12), 19, 0),
            datagram: bits(command.u32(116), 3, 0) == 1,
            qkey: 0,
            state: State::Reset,
            connection: Connection::default(),
            sends: SendQueue::new(sq, send_cqn, self.behaviour.new_generator()),
            receives: ReceiveQueue::new(rq, receive_cqn, self.behaviour.new_generator()),
            timer: None,
        };
        self.objects.qps.insert(qpn, qp);
        self.behaviour.add(Counter::QpsCreated, 1);
        Ok(())
    }

    fn modify_qp(&mut self, command: &[u8], qpn: u32) -> Answer {
        let protocol = self.protocol;
        let state = match (protocol, command[11]) {
            (Protocol::Roce, 0) => State::Reset,
            (Protocol::Roce, 1) => State::Init,
            (Protocol::Roce, 2) => State::ReadyToReceive,
            (Protocol::Roce, 3) | (Protocol::Iwarp, 2) => State::ReadyToSend,
            (Protocol::Roce, 6) | (Protocol::Iwarp, 3..=5) => State::Error,
            (_, other) => return Err(Rule::Malformed.broken(format!("QP state {other}"))),
        };
        // The driver does not learn that the adapter has put a queue pair in the error state.
        let broken = self.qp(qpn)?.state == State::Error;
        if !matches!(state, State::Reset | State::Error)
            && (broken || self.refuses(Command::ModifyQp))
        {
            return Ok(None);
        }

        let qp = self.qp(qpn)?;
        let connection = &mut qp.connection;
        qp.state = state;
        match (protocol, state) {
            (_, State::Reset) => qp.reset(),
            (_, State::Error) => (),
            (Protocol::Iwarp, _) => {
                let socket = |address, port| {
                    let ([a, b, c, d], [e, f]) = (command.array(address), command.array(port));
                    [a, b, c, d, e, f]
                };
                connection.sockets = Some([socket(20, 24), socket(16, 26)]);
                connection.send_sequence = command.u32(28);
                connection.receive_sequence = command.u32(32);
            }
            (Protocol::Roce, _) => {
                // The bits of `enum erdma_qpa_mask_rocev2`.
                let given = |bit| bits(command.u32(16), bit, bit) == 1;
                if given(1) {
                    qp.qkey = command.u32(20);
                }
                if given(2) {
                    connection.path = path(&command[32..]);
                }
                if given(3) {
                    connection.send_sequence = bits(command.u32(28), 23, 0);
                }
                if given(4) {
                    connection.receive_sequence = bits(command.u32(24), 23, 0);
                }
                if given(5) {
                    connection.qpn = bits(command.u32(12), 19, 0);
                }
            }
        }
        DONE
    }

    fn create_region(&mut self, command: &[u8], key: u32) -> Checked {
        let (settings, sizes) = (command.u32(12), command.u32(28));
        let (table, count) = (command.u64(32), bits(sizes, 19, 0));
        let mut region = Region {
            kind: Kind::Dma,
            key,
            pd: bits(settings, 31, 12),
            valid: true,
            rights: bits(settings, 5, 1),
            start: command.u64(16),
            length: command.u32(24).into(),
            pages: Pages::default(),
        };
        let shift = bits(sizes, 31, 27);
        // The driver's `ERDMA_MR_TYPE_*`.
        match bits(settings, 7, 6) {
            0 => {
                let pages = Pages {
                    addresses: match bits(sizes, 21, 20) {
                        0 => parse_table(&command[32..][..8 * count.min(4) as usize]),
                        _ => read_table(&self.memory, table, count)?,
                    },
                    shift,
                    offset: region.start % (1 << shift),
                };
                (region.kind, region.pages) = (Kind::User, pages.cover(region.length)?);
            }
            1 => {
                region.kind = Kind::Fast {
                    table,
                    capacity: count,
                };
                (region.valid, region.pages.shift) = (false, shift);
            }
            _ => (),
        }
        self.objects.regions.create(region)?;
        self.behaviour.add(Counter::MrsCreated, 1);
        Ok(())
    }

    /// Some drivers look at an entry's region when they retire the entry.
    fn check_unused(&self, key: u32) -> Checked {
        for (qpn, qp) in &self.objects.qps {
            if let Some(operation) = qp.sends.user_of(key).and_then(|user| user.operation()) {
                let detail =
                    format!("{key:#x} destroyed under an unretired {operation} on QP {qpn}");
                return Err(Rule::RegionInUse.broken(detail));
            }
        }
        Ok(())
    }
}

/// The key in the first word of a REG_MR or a DEREG_MR.
fn key(word: u32) -> u32 {
    (bits(word, 19, 0) << 8) | bits(word, 27, 20)
}
