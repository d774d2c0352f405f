// SPDX-License-Identifier: GPL-2.0

//! All the functions, and the passing of time.
//!
//! Nothing here reads a clock or blocks. The caller sets the time with [`Adapter::run_until`],
//! passes on what the guests do, and calls again when [`Adapter::next_timer`] says.

use crate::{
    behaviour::Counter,
    completion::Status,
    function::{Function, Rung},
    queue_pair::{QueuePair, State},
    violation::{Checked, Violations},
};
use std::{collections::BTreeSet, time::Duration};

/// A queue pair of some function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QpId {
    pub function: usize,
    pub qpn: u32,
}

pub struct Adapter {
    pub functions: Vec<Function>,
    pub(crate) violations: Violations,
    pub(crate) now: Duration,
    /// When to look at which queue pair. A look for no reason does no harm.
    timers: BTreeSet<(Duration, QpId)>,
}

impl Adapter {
    pub fn new(functions: Vec<Function>) -> Self {
        Self {
            functions,
            violations: Violations::default(),
            now: Duration::ZERO,
            timers: BTreeSet::new(),
        }
    }

    /// A guest writes to a function's BAR 0.
    pub fn write(&mut self, function: usize, offset: usize, bytes: &[u8]) {
        match self.functions[function].write(offset, bytes, self.now) {
            Ok(Rung::Nothing) => (),
            Ok(Rung::QueuePair(qpn)) => self.wake(QpId { function, qpn }, self.now),
            Ok(Rung::Commands(end)) => {
                let result = self.run_commands(function, end);
                self.note(function, result);
            }
            Err(violation) => {
                self.note(function, Err(violation));
                self.wake_all(function);
            }
        }
        self.run_until(self.now);
    }

    fn run_commands(&mut self, function: usize, end: u16) -> Checked {
        while let Some(effects) = self.functions[function].run_command(end)? {
            self.note(function, effects.violation.map_or(Ok(()), Err));
            if let Some(qpn) = effects.qpn {
                self.wake(QpId { function, qpn }, self.now);
            }
        }
        Ok(())
    }

    /// Moves the clock on, and does all that is due.
    pub fn run_until(&mut self, now: Duration) {
        self.now = now;
        while let Some(&(time, id)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.timers.remove(&(time, id));
            if self.functions[id.function].plugged {
                self.serve(id);
            }
        }
        self.functions.iter_mut().for_each(Function::interrupt);
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.first().map(|&(time, _)| time)
    }

    pub(crate) fn note(&mut self, function: usize, result: Checked) {
        if let Err(violation) = result {
            self.violations
                .record(&self.functions[function].name, violation);
        }
    }

    pub(crate) fn qp(&mut self, id: QpId) -> Option<&mut QueuePair> {
        self.functions[id.function].objects.qps.get_mut(&id.qpn)
    }

    /// Has a queue pair looked at, no later than `time`.
    pub(crate) fn wake(&mut self, id: QpId, time: Duration) {
        let Some(qp) = self
            .qp(id)
            .filter(|qp| qp.timer.is_none_or(|set| time < set))
        else {
            return;
        };
        if let Some(later) = qp.timer.replace(time) {
            self.timers.remove(&(later, id));
        }
        self.timers.insert((time, id));
    }

    pub(crate) fn wake_all(&mut self, function: usize) {
        let qpns: Vec<_> = self.functions[function]
            .objects
            .qps
            .keys()
            .copied()
            .collect();
        for qpn in qpns {
            self.wake(QpId { function, qpn }, self.now);
        }
    }

    fn serve(&mut self, id: QpId) {
        let Some(qp) = self.qp(id) else { return };
        qp.timer = None;
        if let Some(time) = self.run_requests(id) {
            self.wake(id, time);
        }
        if let Some(time) = self.complete(id) {
            self.wake(id, time);
        }
    }

    /// Flushes a broken queue pair, and gives the completions that are due. Returns when to
    /// call again.
    fn complete(&mut self, id: QpId) -> Option<Duration> {
        let (now, function) = (self.now, &mut self.functions[id.function]);
        let (qp, behaviour) = (
            function.objects.qps.get_mut(&id.qpn)?,
            &mut function.behaviour,
        );
        let mut next_flush = None;
        if qp.state == State::Error {
            while !qp.sends.posted.is_empty() {
                qp.sends.finish(Status::Flushed, now);
            }
            next_flush = qp.receives.flush(behaviour, now);
        }

        let mut completions = Vec::new();
        let chosen = |only: Option<u32>| only.is_none_or(|qpn| qpn == id.qpn);
        let held = !qp.datagram && behaviour.hold.is_some_and(chosen);
        if !held {
            while let Some(completion) = qp.sends.retire(id.qpn, now) {
                completions.push((qp.sends.cqn, completion));
            }
        }
        while let Some(received) = qp.receives.retire(now) {
            let is_message = !qp.datagram && received.arrival.status == Status::Success;
            if is_message && qp.sends.owes_send(received.at) {
                behaviour.add(Counter::Overtaken, 1);
            }
            completions.push((qp.receives.cqn, received.completion(id.qpn)));
        }
        let next_send = qp.sends.next_due().filter(|_| !held);
        let next = [next_flush, next_send, qp.receives.next_due()];

        for (cqn, completion) in completions {
            let written = self.functions[id.function].complete(cqn, Some(completion));
            self.note(id.function, written);
        }
        next.into_iter().flatten().min()
    }
}
