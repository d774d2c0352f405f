// SPDX-License-Identifier: GPL-2.0

//! When to try to connect again: eagerly during a short break, ever more rarely in a long one.

use core::time::Duration;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(15);
const MIN_PATIENCE: Duration = Duration::from_millis(1500);
const MAX_PATIENCE: Duration = Duration::from_secs(60);
const SHORT_BREAK: Duration = Duration::from_secs(15);

/// The attempts to connect since the server last answered. Times count from any fixed moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    /// When the first and the latest attempt began.
    attempts: Option<(Duration, Duration)>,
    was_reachable: bool,
}

impl Backoff {
    /// How long the break has lasted.
    fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.attempts.map_or(now, |(first, _)| first))
    }

    /// How long to wait before the next attempt. Attempts are an eighth of the break's age apart.
    pub fn delay(&self, now: Duration) -> Duration {
        let Some((_, latest)) = self.attempts else {
            return Duration::ZERO;
        };
        let interval = self.eighth(now).clamp(MIN_INTERVAL, MAX_INTERVAL);
        latest.saturating_add(interval).saturating_sub(now)
    }

    /// An attempt begins. Returns how long it may take.
    ///
    /// The connection manager repeats a lost request only after several seconds, so during a short
    /// break a new attempt finds the server sooner than a patient one.
    pub fn begin(&mut self, now: Duration) -> Duration {
        self.attempts = Some((self.attempts.map_or(now, |(first, _)| first), now));
        match self.was_reachable {
            true => self.eighth(now).clamp(MIN_PATIENCE, MAX_PATIENCE),
            false => MAX_PATIENCE,
        }
    }

    /// Whether a server that has answered before has only just gone away.
    pub fn is_short_break(&self, now: Duration) -> bool {
        self.was_reachable && self.age(now) < SHORT_BREAK
    }

    /// The server has answered an RPC, which ends the break. Being accepted is not enough.
    pub fn reset(&mut self) {
        *self = Self {
            attempts: None,
            was_reachable: true,
        };
    }

    fn eighth(&self, now: Duration) -> Duration {
        self.age(now).checked_div(8).unwrap_or_default()
    }
}
