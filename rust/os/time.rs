// SPDX-License-Identifier: GPL-2.0

//! Time as a [`Duration`], which the protocol core understands too.

use crate::bindings;
use core::time::Duration;
use kernel::time::{msecs_to_jiffies, Jiffies};

/// The time since boot.
pub(crate) fn now() -> Duration {
    Duration::from_nanos(nanos())
}

/// The same in nanoseconds, which takes no division.
pub(crate) fn nanos() -> u64 {
    // SAFETY: May be called in any context but NMI.
    unsafe { bindings::ktime_get() }.unsigned_abs()
}

/// Rounds up, so that a timer for `time` does not fire at once.
pub(crate) fn to_jiffies(time: Duration) -> Jiffies {
    let whole = time.as_secs().saturating_mul(1000);
    let millis = whole.saturating_add(time.subsec_nanos().div_ceil(1_000_000).into());
    msecs_to_jiffies(millis.try_into().unwrap_or(u32::MAX))
}

pub(crate) fn from_jiffies(jiffies: Jiffies) -> Duration {
    let seconds = Duration::from_secs(jiffies as u64);
    seconds
        .checked_div(bindings::RPCRDMA_HZ)
        .unwrap_or_default()
}

/// The kernel's tick counter.
pub(crate) fn jiffies() -> Jiffies {
    // SAFETY: Only reads the counter.
    unsafe { bindings::rpcrdma_jiffies() }
}
