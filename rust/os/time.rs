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

pub(crate) fn millis(time: Duration) -> u64 {
    let whole = time.as_secs().saturating_mul(1000);
    whole.saturating_add(time.subsec_millis().into())
}

pub(crate) fn to_jiffies(time: Duration) -> Jiffies {
    msecs_to_jiffies(millis(time).try_into().unwrap_or(u32::MAX))
}

/// The kernel's tick counter.
pub(crate) fn jiffies() -> Jiffies {
    // SAFETY: Only reads the counter.
    unsafe { bindings::rpcrdma_jiffies() }
}
