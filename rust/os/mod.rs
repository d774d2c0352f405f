// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks.

pub(crate) mod alloc;
mod deadline;
pub(crate) mod debugfs;
pub(crate) mod first;
pub(crate) mod gate;
pub(crate) mod gated;
pub(crate) mod global;
mod irq;
pub(crate) mod memory;
pub(crate) mod module;
pub(crate) mod net;
pub(crate) mod netlink;
pub(crate) mod pages;
pub(crate) mod queue;
pub(crate) mod scattered;
pub(crate) mod shrinker;
pub(crate) mod sysctl;
#[cfg(rpcrdma_test)]
mod tests;
pub(crate) mod time;
pub(crate) mod wait;
pub(crate) mod work;

use crate::bindings;

// `rdma` reaches the differences between kernels only through here.
#[cfg(rpcrdma_test)]
pub(crate) use crate::compat::AtomicFlag;
pub(crate) use crate::compat::{prelude, SetOnce, MINUS_ONE};

/// Whether the module's rate limit allows another log line.
pub(crate) fn may_log() -> bool {
    // SAFETY: May be called in any context.
    unsafe { bindings::rpcrdma_ratelimit() }
}
