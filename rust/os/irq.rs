// SPDX-License-Identifier: GPL-2.0

//! Keeping interrupts off this processor for a moment.

use crate::bindings;

/// Runs `action`, which must be brief and must not sleep.
pub(super) fn without_interrupts<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: May be called in any context.
    let flags = unsafe { bindings::rpcrdma_irq_save() };
    let result = action();
    // SAFETY: These are the flags that this processor saved above.
    unsafe { bindings::rpcrdma_irq_restore(flags) };
    result
}
