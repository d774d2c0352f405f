// SPDX-License-Identifier: GPL-2.0

//! Keeping the module's code in memory until every thread has left it.
//!
//! sunrpc has a transport drop its own reference to the module, so the thread that drops the last
//! one still has to return through our code. If it is preempted on the way, the module could be
//! removed under it.

use crate::bindings;

/// Dropping this waits for the threads that were running or preempted, until each has slept.
pub(crate) struct ExitBarrier;

impl Drop for ExitBarrier {
    fn drop(&mut self) {
        // SAFETY: May be called in any context that can sleep.
        unsafe { bindings::rpcrdma_synchronize_rcu_tasks() };
    }
}
