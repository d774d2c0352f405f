// SPDX-License-Identifier: GPL-2.0

//! When to try to connect again: eagerly during a short break, more rarely in a long one.

use core::time::Duration;

/// The least time between the starts of two attempts.
pub const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// The most. It is the pause that sunrpc itself makes after a refusal.
const MAX_INTERVAL: Duration = Duration::from_secs(3);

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

    /// How long to wait before the next attempt.
    ///
    /// Attempts are an eighth of the break's age apart, and no more than `limit`.
    pub fn delay(&self, now: Duration, limit: Duration) -> Duration {
        let Some((_, latest)) = self.attempts else {
            return Duration::ZERO;
        };
        let eighth = self.age(latest).checked_div(8).unwrap_or_default();
        let interval = eighth.min(limit).clamp(MIN_INTERVAL, MAX_INTERVAL);
        latest.saturating_add(interval).saturating_sub(now)
    }

    /// An attempt begins.
    pub fn begin(&mut self, now: Duration) {
        self.attempts = Some((self.attempts.map_or(now, |(first, _)| first), now));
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
}
