// SPDX-License-Identifier: GPL-2.0

//! Telling sunrpc, exactly once, that the connection in use has failed.
//!
//! A connection can fail at any time: also before an RPC takes it into use, and while sunrpc closes
//! it. A report that is lost leaves RPCs waiting on a dead connection. One too many closes the
//! next.

use crate::compat::AtomicFlag;
use kernel::sync::atomic::Full;

/// Whether sunrpc has yet to hear of a failure.
pub(super) struct FailureReport(AtomicFlag);

impl FailureReport {
    pub(super) fn new() -> Self {
        Self(AtomicFlag::new(false))
    }

    /// The connection is taken into use. Returns whether the caller has to report a failure now.
    pub(super) fn arm(&self, has_failed: impl FnOnce() -> bool) -> bool {
        self.0.xchg(true, Full);
        has_failed() && self.take()
    }

    /// Returns whether a report is due. No other will be.
    pub(super) fn take(&self) -> bool {
        self.0.xchg(false, Full)
    }
}
