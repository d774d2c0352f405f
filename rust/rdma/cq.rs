// SPDX-License-Identifier: GPL-2.0

//! Completion queues.
//!
//! ib_core polls the queue from a workqueue, and each completion reaches the [`CqHandler`] as a
//! value that only this file can make. The handler passes that value to the Send Queue or the
//! Receive Queue, which gives back the buffers that the device has finished with.

use super::Device;
use crate::{
    bindings,
    os::{prelude::*, work::Workqueue},
};
use core::{marker::PhantomData, ptr};
use kernel::{error::from_err_ptr, sync::Arc};

/// Receives the completions of a [`Cq`], one at a time, in process context and on any CPU.
///
/// It must neither destroy nor drain the queue pair, nor wait for a thread that does.
pub(crate) trait CqHandler: Send + Sync + 'static {
    fn recv_done(&self, completion: RecvCompletion<'_>);

    fn send_done(&self, completion: SendCompletion<'_>);
}

/// The kinds of failed completion that say something about the peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WcStatus {
    /// The queue pair was already in the error state, for a reason that is reported elsewhere.
    Flushed,
    LocalLength,
    LocalQpOperation,
    RetriesExceeded,
    RnrRetriesExceeded,
    RemoteAccess,
    RemoteInvalidRequest,
    Other,
}

/// A work request has failed, which puts the queue pair in the error state.
#[derive(Clone, Copy)]
pub(crate) struct WcError {
    pub(crate) status: WcStatus,
    /// ib_core's words for the status.
    pub(crate) name: &'static CStr,
    pub(crate) vendor_code: u32,
}

/// An entry that ib_core has taken from the completion queue `cq`.
pub(super) struct Wc<'a> {
    pub(super) raw: &'a bindings::ib_wc,
    cq: *mut bindings::ib_cq,
}

impl Wc<'_> {
    pub(super) fn is_from(&self, cq: &Cq) -> bool {
        self.cq == cq.raw
    }

    pub(super) fn status(&self) -> Result<(), WcError> {
        let status = match self.raw.status {
            bindings::IB_WC_SUCCESS => return Ok(()),
            bindings::IB_WC_WR_FLUSH_ERR => WcStatus::Flushed,
            bindings::IB_WC_LOC_LEN_ERR => WcStatus::LocalLength,
            bindings::IB_WC_LOC_QP_OP_ERR => WcStatus::LocalQpOperation,
            bindings::IB_WC_RETRY_EXC_ERR => WcStatus::RetriesExceeded,
            bindings::IB_WC_RNR_RETRY_EXC_ERR => WcStatus::RnrRetriesExceeded,
            bindings::IB_WC_REM_ACCESS_ERR => WcStatus::RemoteAccess,
            bindings::IB_WC_REM_INV_REQ_ERR => WcStatus::RemoteInvalidRequest,
            _ => WcStatus::Other,
        };
        // SAFETY: ib_core's names for statuses are static.
        let name = unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(self.raw.status)) };
        let vendor_code = self.raw.vendor_err;
        Err(WcError {
            status,
            name,
            vendor_code,
        })
    }
}

/// Proof that a Receive has completed.
pub(crate) struct RecvCompletion<'a>(pub(super) Wc<'a>);

/// Proof that a work request of the Send Queue has completed.
pub(crate) struct SendCompletion<'a> {
    pub(super) wc: Wc<'a>,
    pub(super) is_read: bool,
}

impl SendCompletion<'_> {
    /// Whether it belongs to a chain of RDMA Reads.
    pub(crate) fn is_read(&self) -> bool {
        self.is_read
    }
}

/// The functions that completions go to, in the form that work requests point to.
pub(super) struct Callbacks {
    pub(super) recv: bindings::ib_cqe,
    pub(super) send: bindings::ib_cqe,
    pub(super) read: bindings::ib_cqe,
}

/// The value for a work request's `wr_cqe`. Neither ib_core nor a driver writes through it.
pub(super) fn wr_cqe(callback: &'static bindings::ib_cqe) -> *mut bindings::ib_cqe {
    ptr::from_ref(callback).cast_mut()
}

struct Dispatch<H>(PhantomData<H>);

impl<H: CqHandler> Dispatch<H> {
    const CALLBACKS: &'static Callbacks = &Callbacks {
        recv: bindings::ib_cqe {
            done: Some(Self::recv_done),
        },
        send: bindings::ib_cqe {
            done: Some(Self::send_done::<false>),
        },
        read: bindings::ib_cqe {
            done: Some(Self::send_done::<true>),
        },
    };

    /// # Safety
    ///
    /// Only for the completions of a [`Cq`] that was made for an `H`.
    unsafe extern "C" fn recv_done(cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
        // SAFETY: By the contract. The queue holds its handler.
        let (handler, raw) = unsafe { (&*(*cq).cq_context.cast::<H>(), &*wc) };
        handler.recv_done(RecvCompletion(Wc { raw, cq }));
    }

    /// # Safety
    ///
    /// As for [`Self::recv_done`].
    unsafe extern "C" fn send_done<const IS_READ: bool>(
        cq: *mut bindings::ib_cq,
        wc: *mut bindings::ib_wc,
    ) {
        // SAFETY: By the contract. The queue holds its handler.
        let (handler, raw) = unsafe { (&*(*cq).cq_context.cast::<H>(), &*wc) };
        let (wc, is_read) = (Wc { raw, cq }, IS_READ);
        handler.send_done(SendCompletion { wc, is_read });
    }
}

/// A completion queue, for both queues of one queue pair. Dropping it waits for its handler.
///
/// # Invariants
///
/// Owns `raw`, which is on `device`. Its context is `_handler`, whose type suits `callbacks`.
pub(crate) struct Cq {
    raw: *mut bindings::ib_cq,
    pub(super) callbacks: &'static Callbacks,
    _handler: Arc<dyn Send + Sync>,
    pub(super) device: Device,
}

// SAFETY: Any thread may free a completion queue.
unsafe impl Send for Cq {}
// SAFETY: A shared queue gives out only its address.
unsafe impl Sync for Cq {}

impl Cq {
    /// A queue of at least `entries` entries. It is polled on `workqueue`, or else on ib_core's.
    pub(crate) fn new<H: CqHandler>(
        device: &Device,
        entries: u32,
        workqueue: Option<Workqueue>,
        handler: Arc<H>,
    ) -> Result<Self> {
        let (context, entries) = (Arc::as_ptr(&handler).cast_mut().cast(), entries.try_into()?);
        // SAFETY: The device is held, and `drop` frees the queue before the handler.
        let raw = from_err_ptr(unsafe {
            let polling = bindings::IB_POLL_WORKQUEUE;
            bindings::ib_alloc_cq_any(device.as_ptr(), context, entries, polling)
        })?;
        if let Some(workqueue) = workqueue {
            // ib_core has no call for this. See "Beyond the interfaces" in architecture.rst.
            // SAFETY: The queue has no queue pair yet, so nothing reads the field. The workqueue
            // outlives it, by the contract of `Workqueues::new`.
            unsafe { (*raw).comp_wq = workqueue.as_raw() };
        }
        Ok(Self {
            raw,
            callbacks: Dispatch::<H>::CALLBACKS,
            _handler: handler,
            device: device.clone(),
        })
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::ib_cq {
        self.raw
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // Otherwise a late interrupt could start another poll while the queue is being freed. See
        // "Beyond the interfaces" in architecture.rst.
        // SAFETY: The queue is owned, and `IB_POLL_WORKQUEUE` made this field its work item.
        unsafe { bindings::disable_work_sync(&raw mut (*self.raw).__bindgen_anon_1.work) };
        // SAFETY: The queue is owned. A queue pair owns its completion queue, and is destroyed
        // before it drops that.
        unsafe { bindings::ib_free_cq(self.raw) };
    }
}
