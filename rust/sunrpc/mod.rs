// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over sunrpc's transport interfaces. Nothing here knows about RDMA devices.

pub(crate) mod svc;
pub(crate) mod xdr;
pub(crate) mod xprt;

use crate::os::gate::Gate;
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
};

/// A pointer to a C transport that holds no reference, and is cut before the transport goes.
///
/// # Invariants
///
/// The pointer is null, or valid while the gate has a pass out.
#[pin_data]
struct Tether<T> {
    raw: Atomic<*mut T>,
    #[pin]
    gate: Gate,
}

// SAFETY: sunrpc's transports may be used from any thread, and from several at once.
unsafe impl<T> Send for Tether<T> {}
// SAFETY: As above.
unsafe impl<T> Sync for Tether<T> {}

impl<T: 'static> Tether<T> {
    fn new() -> Result<Arc<Self>> {
        let tether = pin_init!(Self {
            raw: Atomic::new(ptr::null_mut()),
            gate <- Gate::new(),
        });
        Arc::pin_init(tether, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// `raw` must be initialised, and stay valid until [`Tether::cut`] has returned.
    unsafe fn tie(&self, raw: *mut T) {
        self.raw.store(raw, Release);
    }

    /// Waits for the users of the pointer, and shuts out later ones.
    fn cut(&self) {
        self.gate.close();
    }

    /// Runs `use_it` with a valid pointer, if there is one.
    fn with<R>(&self, use_it: impl FnOnce(*mut T) -> R) -> Option<R> {
        let _pass = self.gate.enter()?;
        let raw = self.raw.load(Acquire);
        (!raw.is_null()).then(|| use_it(raw))
    }
}

/// The return value of a C operation.
fn status(result: Result) -> c_int {
    result.err().map_or(0, Error::to_errno)
}
