// SPDX-License-Identifier: GPL-2.0

//! A connection's own work: ending it after a failure, noticing a stall, and freeing spare memory.

use super::{Connection, Handler};
use crate::{
    observe::{Cause, Stat, Waiting},
    os::{first::First, time, work::Job},
};
use core::time::Duration;
use kernel::sync::atomic::{Atomic, AtomicFlag, Relaxed};

/// The time between ticks.
pub(super) const TICK: Duration = Duration::from_secs(2);

/// How long work may make no progress before the log says so.
const STALL_SECONDS: u64 = 30;

/// How long to wait, after a flush, for the event that says why.
const CAUSE_GRACE: Duration = Duration::from_millis(200);

/// What one tick leaves for the next.
pub(super) struct Watchdog {
    /// When the first work request was flushed, since boot.
    flushed: First<Duration>,
    /// The RPCs that had ended at the last tick.
    ended: Atomic<u64>,
    /// When work was first seen waiting with no RPC ending, in seconds since boot; else zero.
    since: Atomic<u64>,
    reported: AtomicFlag,
}

impl Watchdog {
    pub(super) fn new() -> Self {
        Self {
            flushed: First::new(),
            ended: Atomic::new(0),
            since: Atomic::new(0),
            reported: AtomicFlag::new(false),
        }
    }
}

impl<H: Handler> Connection<H> {
    /// The queue pair has stopped, and nothing has said why yet.
    pub(super) fn flushed(&self) {
        if self.watchdog.flushed.set(time::now()) {
            self.wake(CAUSE_GRACE);
        }
    }

    fn watch(&self, waiting: Option<Waiting>) {
        let (record, state, now) = (self.record(), &self.watchdog, time::now().as_secs());
        let ended = record
            .get(Stat::Replies)
            .wrapping_add(record.get(Stat::Errors));
        let moved = state.ended.xchg(ended, Relaxed) != ended;
        let since = state.since.load(Relaxed);
        match waiting {
            Some(waiting) if !moved && since != 0 => {
                let seconds = now.saturating_sub(since);
                if seconds >= STALL_SECONDS && !state.reported.xchg(true, Relaxed) {
                    record.stalled(seconds, waiting);
                }
            }
            _ => {
                state.since.store(waiting.map_or(0, |_| now), Relaxed);
                state.reported.store(false, Relaxed);
            }
        }
    }
}

impl<H: Handler> Job for Connection<H> {
    fn run(&self) {
        let now = time::now();
        if let Some(flushed) = self.watchdog.flushed.get() {
            match flushed.saturating_add(CAUSE_GRACE).checked_sub(now) {
                Some(left) => self.timer.schedule(left),
                // An iWARP queue pair stops by itself when the peer leaves; others need a fault.
                None => self.fail(match self.limits.as_ref() {
                    Some(limits) if limits.iwarp => Cause::PeerClosed,
                    _ => Cause::Device(c"queue pair in error state"),
                }),
            }
        }
        if let Some(cause) = self.record().cause() {
            return self.tear_down(cause);
        }
        self.timer.schedule(TICK);
        let Some(live) = self.live() else { return };

        live.resume_fences();
        live.trim_chains(now);
        live.trim_regions(now);
        let waiting = H::tick(&live);
        let posted = self.sends.lock().awaits_completion();
        self.watch(posted.then_some(Waiting::Completion).or(waiting));
    }
}
