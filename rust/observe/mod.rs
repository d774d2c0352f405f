// SPDX-License-Identifier: GPL-2.0

//! What the module says about itself: tracepoints, connection records and the log.

mod cause;
mod history;
mod record;
mod registry;
pub(crate) mod trace;

pub(crate) use self::{
    cause::{Cause, Waiting},
    history::{Age, Event},
    record::{Agreement, DeviceName, Place, Record, Role, Stat},
    registry::{Listing, Registry, Tracked},
};

/// Logs one warning, unless the module has lately logged too many.
macro_rules! log {
    ($($arg:tt)*) => {
        if $crate::os::may_log() {
            ::kernel::pr_warn!("{}\n", ::core::format_args!($($arg)*));
        }
    };
}
pub(crate) use log;
