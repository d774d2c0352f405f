// SPDX-License-Identifier: GPL-2.0

//! An rdma_cm id, and the reference to its device that has to outlast it.
//!
//! `rdma_destroy_id` lets the removal of a device go on before it has released the id's GID table
//! entry. If removal wins that race, the entry is freed after its table. A reference to the device
//! makes removal wait until the id is gone altogether.

use crate::{bindings, os::net::Namespace};
use core::ptr::{self, NonNull};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Creates an id for reliable connections.
///
/// # Safety
///
/// `context` must suit `handler` until the id is destroyed.
pub(super) unsafe fn create<T>(
    net: &Namespace,
    handler: bindings::rdma_cm_event_handler,
    context: &T,
) -> Result<NonNull<bindings::rdma_cm_id>> {
    let (context, name) = (
        ptr::from_ref(context).cast_mut().cast(),
        c"rpcrdma".as_char_ptr(),
    );
    let (space, kind) = (bindings::RDMA_PS_TCP, bindings::IB_QPT_RC);
    // SAFETY: The namespace is held, the name is static, and the rest is by the contract.
    let id = unsafe {
        bindings::__rdma_create_kernel_id(net.as_ptr(), handler, context, space, kind, name)
    };
    NonNull::new(from_err_ptr(id)?).ok_or(ENOMEM)
}

/// A reference to the device of one id, once that is bound.
///
/// # Invariants
///
/// The pointer is null or owns a reference from `ib_device_try_get`. While the id exists, it
/// changes only under the id's handler mutex.
pub(super) struct DeviceReference(Atomic<*mut bindings::ib_device>);

// SAFETY: Any thread may release a device.
unsafe impl Send for DeviceReference {}
// SAFETY: The pointer is atomic, and is only used to release the device.
unsafe impl Sync for DeviceReference {}

impl DeviceReference {
    pub(super) fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()))
    }

    /// Takes the reference, if `id` has a device by now. The handler of an id that is resolving an
    /// address must call this, since that binds the id at any moment.
    ///
    /// # Safety
    ///
    /// `id` must be live, and its handler mutex held.
    pub(super) unsafe fn take(&self, id: *mut bindings::rdma_cm_id) {
        // SAFETY: By the contract.
        let device = unsafe { (*id).device };
        let wanted = !device.is_null() && self.0.load(Relaxed).is_null();
        // SAFETY: rdma_cm keeps the device registered while an id is bound to it.
        if wanted && unsafe { bindings::ib_device_try_get(device) } {
            self.0.store(device, Relaxed);
        }
    }

    /// Destroys `id`, waits for its handler, and only then releases its device.
    ///
    /// # Safety
    ///
    /// `id` must be live, have no queue pair and not be used again. Its handler must not call this.
    pub(super) unsafe fn destroy(&self, id: NonNull<bindings::rdma_cm_id>) {
        // SAFETY: By the contract.
        unsafe {
            bindings::rdma_lock_handler(id.as_ptr());
            self.take(id.as_ptr());
            bindings::rdma_unlock_handler(id.as_ptr());
            bindings::rdma_destroy_id(id.as_ptr());
        }
        if let Some(device) = NonNull::new(self.0.xchg(ptr::null_mut(), Relaxed)) {
            // SAFETY: Gives up the reference that was owned.
            unsafe { bindings::ib_device_put(device.as_ptr()) };
        }
    }
}
