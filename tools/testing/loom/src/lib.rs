// SPDX-License-Identifier: GPL-2.0

//! The little of the `kernel` crate that the module's lock-free files use, built on loom.

pub mod sync;

pub mod prelude {
    pub use pinned_init::{pin_data, pin_init, PinInit};
}

pub mod processor {
    pub use loom::thread::yield_now as cpu_relax;
}
