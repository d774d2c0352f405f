// SPDX-License-Identifier: GPL-2.0

//! The time by which a job has to run, shared by all who ask for it to run.
//!
//! The kernel can set a delayed work item to a new time, but cannot set it only if that is earlier.
//! So the earliest request is kept here. Whoever lowers it sets the timer, and then checks that no
//! earlier request has been overwritten.

use kernel::sync::atomic::{Atomic, Full, Relaxed};

/// Nobody has asked for the job since it last started.
const NEVER: u64 = u64::MAX;

/// A time, in any unit, that only moves closer until it is cleared.
pub(crate) struct Deadline(Atomic<u64>);

impl Deadline {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(NEVER))
    }

    /// Asks for the job to start between now and `time`. It then sees all that the caller has done.
    ///
    /// `set_timer` must replace the timer's time with its argument.
    pub(crate) fn request(&self, mut time: u64, set_timer: impl Fn(u64)) {
        let mut earlier = self.lower(time);
        if earlier <= time {
            return;
        }
        loop {
            set_timer(time);
            earlier = self.lower(NEVER);
            if earlier >= time {
                return;
            }
            time = earlier;
        }
    }

    /// The job is starting, which satisfies every request so far.
    pub(crate) fn clear(&self) {
        self.0.xchg(NEVER, Full);
    }

    /// Returns the previous time. It writes even if nothing changes, for the sake of ordering.
    fn lower(&self, time: u64) -> u64 {
        let mut old = self.0.load(Relaxed);
        while let Err(now) = self.0.cmpxchg(old, old.min(time), Full) {
            old = now;
        }
        old
    }
}
