// SPDX-License-Identifier: GPL-2.0

//! Running work requests: checking their keys and moving their bytes.
//!
//! A request that fails gives a completion in error and breaks its queue pair. If it was the peer
//! that refused it, the peer's queue pair breaks too, and its driver gets an asynchronous event.
//! A request that the peer does not answer is retried until the function's timeout.

use crate::{
    adapter::{Adapter, QpId},
    behaviour::{Counter, Fault, Injection, Target},
    completion::Status,
    event::Asynchronous,
    function::Protocol,
    network::{route_header, ROUTE_HEADER},
    queue_pair::{Arrival, State},
    region::Access,
    request::{Payload, Request, Sge, Work},
    violation::{require, Checked, Rule, Violation},
};
use std::time::Duration;

const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Why a request did not succeed.
enum Failure {
    Unanswered,
    Injected,
    Violation(Violation),
}

impl From<Violation> for Failure {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl Adapter {
    /// Runs a queue pair's requests for as long as they are due. Returns when to call again.
    pub(crate) fn run_requests(&mut self, id: QpId) -> Option<Duration> {
        let now = self.now;
        loop {
            let function = &mut self.functions[id.function];
            let qp = function.objects.qps.get_mut(&id.qpn)?;
            let next = qp
                .sends
                .posted
                .front_mut()
                .filter(|_| qp.state == State::ReadyToSend)?;
            if next.due <= now && !next.admitted && !qp.datagram {
                (next.due, next.admitted) =
                    (function.behaviour.admit(now, next.request.length), true);
            }
            if next.due > now {
                return Some(next.due);
            }

            let request = next.request.clone();
            let status = match self.execute(id, &request) {
                Ok(()) => Status::Success,
                Err(Failure::Injected) => Status::General,
                Err(Failure::Unanswered) => match self.next_retry(id) {
                    None => Status::RetryExceeded,
                    time => return time,
                },
                Err(Failure::Violation(mut violation)) => {
                    let status = violation.rule.into();
                    let name = request.operation().map(|operation| operation.to_string());
                    let name = name.as_deref().unwrap_or("request");
                    violation.detail += &format!(", in a {name} on QP {}", id.qpn);
                    self.note(id.function, Err(violation));
                    status
                }
            };
            let qp = self.qp(id)?;
            qp.sends.finish(status, now);
            if status != Status::Success {
                qp.state = State::Error;
            } else if !qp.datagram {
                let behaviour = &mut self.functions[id.function].behaviour;
                behaviour.add(Counter::Requests, 1);
                behaviour.add(Counter::Bytes, request.length.into());
            }
        }
    }

    /// When to retry the oldest request, unless its time is up.
    fn next_retry(&mut self, id: QpId) -> Option<Duration> {
        let (now, timeout) = (self.now, self.functions[id.function].behaviour.timeout);
        let next = self.qp(id)?.sends.posted.front_mut()?;
        let end = *next.unanswered_since.get_or_insert(now) + timeout;
        if now < end {
            return Some(end.min(now + RETRY_INTERVAL));
        }
        self.functions[id.function]
            .behaviour
            .add(Counter::Timeouts, 1);
        None
    }

    fn execute(&mut self, id: QpId, request: &Request) -> Result<(), Failure> {
        let pd = self.pd(id);
        match &request.work {
            Work::Send {
                payload,
                invalidate,
            } => {
                let (peer, fault) = self.reach(id, request)?;
                let mut bytes = self.gather(id, payload)?;
                if self.damage(id, peer, fault, &mut bytes) {
                    self.deliver(peer, &bytes, *invalidate, 0)?;
                }
            }
            Work::Write { payload, sink } => {
                let (peer, fault) = self.reach(id, request)?;
                let mut bytes = self.gather(id, payload)?;
                self.damage(id, peer, fault, &mut bytes);
                let stored = self.store(peer, *sink, Access::RemoteWrite, &bytes);
                self.answer(peer, stored)?;
            }
            Work::Read {
                source,
                sink,
                invalidate,
            } => {
                let (peer, fault) = self.reach(id, request)?;
                let loaded = self.load(peer, *source, Access::RemoteRead);
                let mut bytes = self.answer(peer, loaded)?;
                self.damage(id, peer, fault, &mut bytes);
                // iWARP's Read Response names the sink by its key, as a Write does.
                let access = match self.functions[id.function].protocol {
                    Protocol::Iwarp => Access::RemoteWrite,
                    Protocol::Roce => Access::LocalWrite,
                };
                self.store(id, *sink, access, &bytes)?;
                if let (Some(named), false) = (*invalidate, self.is_cut(id)) {
                    // ib_core's `rdma_rw` names the sink's region by its previous key, which
                    // differs in the lowest byte. Real devices must therefore ignore that byte.
                    let key = named & !0xff | sink.key & 0xff;
                    self.functions[id.function]
                        .objects
                        .regions
                        .invalidate(key, pd)?;
                }
            }
            Work::Register(registration) => {
                self.draw_fault(id, request)?;
                let function = &mut self.functions[id.function];
                return Ok(function.objects.regions.register(
                    &function.memory,
                    registration,
                    pd,
                )?);
            }
            Work::Invalidate(key) => {
                self.draw_fault(id, request)?;
                return Ok(self.functions[id.function]
                    .objects
                    .regions
                    .invalidate(*key, pd)?);
            }
            Work::Datagram {
                payload,
                qkey,
                qpn,
                handle,
            } => {
                let bytes = self.gather(id, payload)?;
                return Ok(self.send_datagram(id, &bytes, *handle, *qpn, *qkey)?);
            }
            Work::Unsupported => {
                let detail = format!(
                    "opcode {} is not modelled, or its entry is bad",
                    request.opcode
                );
                return Err(Rule::Malformed.broken(detail).into());
            }
        }
        if self.is_cut(id) {
            return Err(Failure::Unanswered);
        }
        Ok(())
    }

    fn pd(&self, id: QpId) -> u32 {
        self.functions[id.function].objects.qps[&id.qpn].pd
    }

    fn is_cut(&self, id: QpId) -> bool {
        self.functions[id.function].objects.qps[&id.qpn]
            .connection
            .cut
    }

    /// Fails the request if the test wants that, or returns what is to happen to its bytes.
    fn draw_fault(&mut self, id: QpId, request: &Request) -> Result<Option<Injection>, Failure> {
        let behaviour = &mut self.functions[id.function].behaviour;
        let target = request.operation().map(Target::Request);
        match target.and_then(|target| behaviour.strike(target, request.length as usize)) {
            Some(Injection {
                fault: Fault::FailRequest,
                ..
            }) => Err(Failure::Injected),
            other => Ok(other),
        }
    }

    fn reach(&mut self, id: QpId, request: &Request) -> Result<(QpId, Option<Injection>), Failure> {
        let peer = self.peer(id).ok_or(Failure::Unanswered)?;
        Ok((peer, self.draw_fault(id, request)?))
    }

    /// Applies a fault to the bytes of a transfer. Returns whether they all arrive.
    fn damage(
        &mut self,
        id: QpId,
        peer: QpId,
        fault: Option<Injection>,
        bytes: &mut Vec<u8>,
    ) -> bool {
        let Some(Injection { fault, offset, .. }) = fault.filter(|_| !bytes.is_empty()) else {
            return true;
        };
        let random = &mut self.functions[id.function].behaviour.random;
        let position = offset.unwrap_or_else(|| random.usize(..bytes.len()));
        if fault == Fault::Corrupt {
            if let Some(byte) = bytes.get_mut(position) {
                *byte = !*byte;
            }
            return true;
        }
        // Now and then only the acknowledgement is lost.
        let whole = offset.is_none() && random.u32(..3) == 0;
        if !whole {
            bytes.truncate(position);
        }
        for end in [id, peer] {
            if let Some(qp) = self.qp(end) {
                qp.connection.cut = true;
            }
        }
        whole
    }

    fn load(&mut self, id: QpId, buffer: Sge, access: Access) -> Checked<Vec<u8>> {
        let (pd, function) = (self.pd(id), &mut self.functions[id.function]);
        function
            .memory
            .gather(&function.objects.regions.translate(buffer, pd, access)?)
    }

    fn store(&mut self, id: QpId, buffer: Sge, access: Access, bytes: &[u8]) -> Checked {
        let (pd, function) = (self.pd(id), &mut self.functions[id.function]);
        function.memory.scatter(
            &function.objects.regions.translate(buffer, pd, access)?,
            bytes,
        )
    }

    fn gather(&mut self, id: QpId, payload: &Payload) -> Checked<Vec<u8>> {
        match payload {
            Payload::Inline(bytes) => Ok(bytes.clone()),
            Payload::Gathered(buffers) => {
                let parts = buffers
                    .iter()
                    .map(|&buffer| self.load(id, buffer, Access::LocalRead));
                Ok(parts.collect::<Checked<Vec<_>>>()?.concat())
            }
        }
    }

    /// Passes on the result of an access to the peer's memory, and breaks the peer if it refused.
    fn answer<T>(&mut self, peer: QpId, result: Checked<T>) -> Checked<T> {
        result.map_err(|violation| {
            self.break_peer(peer, Asynchronous::AccessError);
            violation.remote()
        })
    }

    fn break_peer(&mut self, peer: QpId, event: Asynchronous) {
        let reported = self.functions[peer.function].break_qp(peer.qpn, event);
        self.note(peer.function, reported);
        self.wake(peer, self.now);
    }

    /// Puts a message in the peer's next Receive.
    fn deliver(
        &mut self,
        peer: QpId,
        bytes: &[u8],
        invalidate: Option<u32>,
        source: u32,
    ) -> Checked {
        let Some(buffer) = self.qp(peer).and_then(|qp| qp.receives.next_buffer()) else {
            // RoCE tells only the sender. iWARP ends the stream.
            if self.functions[peer.function].protocol == Protocol::Iwarp {
                self.break_peer(peer, Asynchronous::QpFatal);
            }
            return Err(Rule::NoReceive.broken(format!("QP {} has no Receive", peer.qpn)));
        };
        let placed = self.place(peer, buffer, bytes, invalidate);
        let arrival = match &placed {
            Ok(()) => Arrival {
                status: Status::Success,
                length: bytes.len() as u32,
                invalidated: invalidate,
                source,
            },
            Err(violation) if violation.rule == Rule::Length => Arrival::of(Status::BadReceive),
            Err(violation) => Arrival::of(violation.rule.into()),
        };
        let function = &mut self.functions[peer.function];
        if let Some(qp) = function.objects.qps.get_mut(&peer.qpn) {
            qp.receives.finish(arrival, &function.behaviour, self.now);
            if placed.is_err() {
                qp.state = State::Error;
            }
        }
        self.wake(peer, self.now);
        placed
    }

    fn place(&mut self, peer: QpId, buffer: Sge, bytes: &[u8], invalidate: Option<u32>) -> Checked {
        let (length, room) = (bytes.len(), buffer.length as usize);
        require!(
            length <= room,
            Length,
            "{length} bytes for a Receive of {room}"
        );
        self.store(peer, buffer, Access::LocalWrite, bytes)
            .map_err(|mut violation| {
                violation.detail += &format!(", in a Receive on QP {}", peer.qpn);
                violation
            })?;
        let (pd, function) = (self.pd(peer), &mut self.functions[peer.function]);
        let invalidated =
            invalidate.map_or(Ok(()), |key| function.objects.regions.invalidate(key, pd));
        invalidated.map_err(Violation::remote)
    }

    /// A datagram that nobody is ready for is lost, and its sender is never told.
    fn send_datagram(
        &mut self,
        id: QpId,
        bytes: &[u8],
        handle: u32,
        qpn: u32,
        qkey: u32,
    ) -> Checked {
        let function = &self.functions[id.function];
        let Some(&path) = function.objects.address_handles.get(&handle) else {
            return Err(Rule::Malformed.broken(format!("no address handle {handle}")));
        };
        let owner = self.owner(id.function, path.destination);
        let (Some(source), Some(function)) = (function.source_of(path), owner) else {
            return Ok(());
        };
        let peer = QpId { function, qpn };
        if self.qp(peer).is_some_and(|qp| {
            qp.datagram
                && qp.can_receive()
                && qp.qkey == qkey
                && qp.receives.next_buffer().is_some()
        }) {
            let (header, is_ipv6) = route_header(source, path.destination);
            let mut message = Vec::with_capacity(ROUTE_HEADER + bytes.len());
            message.extend(header.iter().chain(bytes));
            let delivered = self.deliver(peer, &message, None, (u32::from(is_ipv6) << 31) | id.qpn);
            self.note(function, delivered);
        }
        Ok(())
    }
}
