// SPDX-License-Identifier: GPL-2.0

//! Queue pairs of reliable connections.
//!
//! A queue pair has three owners: the [`QueuePair`], which connects and drains it, the
//! [`SendQueue`] and the [`RecvQueue`]. It is destroyed when the last of them is dropped. A queue
//! that is dropped earlier leaves its posted buffers with the queue pair, which frees them only
//! once the device can no longer reach them.
//!
//! A [`QpHandle`] does not keep the queue pair. Buffers and MRs hold one, which keeps their
//! protection domain and ties them to the one queue pair on which they may be posted.

use super::{
    dma::Dma, driver, recv_queue::PostedReceives, CmId, ConnParams, Cq, Limits, Pd, RecvQueue,
    SendCtxt, SendQueue,
};
use crate::{
    bindings,
    os::{prelude::*, queue::Queue},
};
use core::{mem, ptr};
use kernel::{
    error::to_result,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        new_spinlock, Arc, SpinLock, UniqueArc,
    },
};

/// How many work requests each queue takes.
#[derive(Clone, Copy)]
pub(crate) struct QpCaps {
    pub(crate) send_depth: u32,
    pub(crate) recv_depth: u32,
    /// The entries of the Receive Queue beyond `recv_depth`, for [`RecvQueue::add_extra`].
    pub(crate) recv_extra: u32,
    /// The most SGEs of one work request, within the device's limit. Each makes every entry of the
    /// Send Queue larger.
    pub(crate) send_sges: u32,
}

impl QpCaps {
    /// The entries that the completion queue needs. Each queue has one more, for draining it.
    pub(crate) fn completions(self) -> u32 {
        let both = self.send_depth.saturating_add(self.recv_entries());
        both.saturating_add(2)
    }

    pub(super) fn recv_entries(self) -> u32 {
        self.recv_depth.saturating_add(self.recv_extra)
    }
}

/// What an asynchronous event means for the connection.
#[derive(Clone, Copy)]
pub(crate) enum QpEventKind {
    /// The peer has broken the rules of an MR.
    AccessError,
    /// The queue pair has gone to the error state for another reason.
    Fatal,
    Other,
}

/// An asynchronous event, with ib_core's name for it.
pub(crate) struct QpEvent {
    pub(crate) kind: QpEventKind,
    pub(crate) name: &'static CStr,
}

/// Receives the asynchronous events of a queue pair.
pub(crate) trait QpHandler: Send + Sync + 'static {
    /// May run in interrupt context.
    fn qp_event(&self, event: QpEvent);
}

/// The value of [`QpState::retired`] once the queue pair is gone.
const DESTROYED: u64 = u64::MAX;

/// What buffers and MRs know of their queue pair.
pub(super) struct QpState {
    /// No other queue pair has had this number.
    pub(super) number: u64,
    pub(super) pd: Pd,
    pub(super) lkey: u32,
    pub(super) dma: Dma,
    pub(super) limits: Limits,
    pub(super) caps: QpCaps,
    /// The serial number of the latest chain that the Send Queue has accepted.
    pub(super) enqueued: Atomic<u64>,
    /// That of the latest chain that has completed, other than one of RDMA Reads.
    pub(super) retired: Atomic<u64>,
}

/// Identifies a queue pair. Dropping the last one frees the protection domain, and sleeps.
#[derive(Clone)]
pub(crate) struct QpHandle(pub(super) Arc<QpState>);

impl QpHandle {
    pub(crate) fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// Whether the device is done with the chain `serial`, which is not one of RDMA Reads.
    pub(crate) fn has_retired(&self, serial: u64) -> bool {
        serial <= self.0.retired.load(Acquire)
    }

    pub(super) fn is_destroyed(&self) -> bool {
        self.has_retired(DESTROYED)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What the context pointer of a queue pair refers to.
struct EventContext {
    handler: Arc<dyn QpHandler>,
    id: *mut bindings::rdma_cm_id,
    iwarp: bool,
}

/// What the device still had when a queue was dropped.
pub(super) struct Unfinished<T> {
    pub(super) sends: Queue<SendCtxt<T>>,
    pub(super) receives: PostedReceives,
}

/// The queue pair itself. Its fields are dropped in this order, after it has been destroyed.
///
/// # Invariants
///
/// `raw` is the queue pair of `id` until `handle` says that it is destroyed, which happens only
/// when this value has a single owner. Its completions go to `cq`, and no others do.
#[pin_data(PinnedDrop)]
pub(super) struct RawQp<T> {
    pub(super) raw: *mut bindings::ib_qp,
    #[pin]
    pub(super) unfinished: SpinLock<Unfinished<T>>,
    _events: Pin<KBox<EventContext>>,
    pub(super) cq: Cq,
    pub(super) handle: QpHandle,
    id: CmId,
}

// SAFETY: Any thread may use or destroy a queue pair, and `T` is `Send`.
unsafe impl<T: Send> Send for RawQp<T> {}
// SAFETY: Verbs may be called on a queue pair from several threads, and each `T` is under a lock.
unsafe impl<T: Send> Sync for RawQp<T> {}

impl<T> RawQp<T> {
    /// After this, the device touches no memory for this queue pair.
    ///
    /// That assumes that the driver succeeds: rdma_cm does not say if it failed (limits.rst).
    ///
    /// # Safety
    ///
    /// The caller must be the only owner, and must not use `raw` again.
    unsafe fn destroy(&self) {
        if !self.handle.is_destroyed() {
            // SAFETY: The id is live and has a queue pair, which has no user left.
            unsafe { bindings::rdma_destroy_qp(self.id.as_ptr()) };
            self.handle.0.retired.store(DESTROYED, Release);
        }
    }
}

#[pinned_drop]
impl<T> PinnedDrop for RawQp<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: This is the last owner.
        unsafe { self.destroy() };
    }
}

/// Connects, drains and destroys a queue pair whose work carries a `T`. All its methods sleep.
pub(crate) struct QueuePair<T>(Arc<RawQp<T>>);

impl<T> QueuePair<T> {
    /// Creates the queue pair of `id`, whose address must be resolved.
    ///
    /// `cq` should have [`QpCaps::completions`] entries. An overrun ends the connection.
    pub(crate) fn new(
        id: CmId,
        pd: Pd,
        cq: Cq,
        caps: QpCaps,
        handler: Arc<dyn QpHandler>,
    ) -> Result<(Self, SendQueue<T>, RecvQueue<T>)> {
        static NEXT_NUMBER: Atomic<u64> = Atomic::new(1);

        let (device, limits) = match id.attachment() {
            Some((device, port)) if device == pd.device() && *device == cq.device => {
                (device, port.limits.with_sges(caps.send_sges))
            }
            _ => return Err(EINVAL),
        };
        let state = QpState {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            lkey: pd.local_dma_lkey(),
            pd,
            dma: Dma::new(device),
            limits,
            caps,
            enqueued: Atomic::new(0),
            retired: Atomic::new(0),
        };
        let handle = QpHandle(Arc::new(state, GFP_KERNEL)?);
        let events = EventContext {
            handler,
            id: id.as_ptr(),
            iwarp: limits.iwarp,
        };
        let events = KBox::pin(events, GFP_KERNEL)?;
        // Nothing may fail once the queue pair exists.
        let room = UniqueArc::new_uninit(GFP_KERNEL)?;

        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(handle_event),
            qp_context: ptr::from_ref(&*events).cast_mut().cast(),
            send_cq: cq.as_ptr(),
            recv_cq: cq.as_ptr(),
            cap: bindings::ib_qp_cap {
                max_send_wr: caps.send_depth.checked_add(1).ok_or(EINVAL)?,
                max_recv_wr: caps.recv_entries().checked_add(1).ok_or(EINVAL)?,
                max_send_sge: limits.send_sges,
                max_recv_sge: 1,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        // SAFETY: The id, which has no queue pair yet, the PD and the CQ are live and on one
        // device. `RawQp` keeps them and the context until it has destroyed the queue pair.
        let raw = unsafe {
            let pd = handle.0.pd.as_ptr();
            to_result(driver::rdma_create_qp(id.as_ptr(), pd, &mut attributes))?;
            (*id.as_ptr()).qp
        };
        let unfinished = Unfinished {
            sends: Queue::default(),
            receives: PostedReceives::default(),
        };
        let Ok(qp) = room.pin_init_with(pin_init!(RawQp {
            raw,
            unfinished <- new_spinlock!(unfinished),
            _events: events,
            cq,
            handle,
            id,
        }));
        let qp = Arc::from(qp);
        let (sends, receives) = (SendQueue::new(qp.clone()), RecvQueue::new(qp.clone()));
        Ok((Self(qp), sends, receives))
    }

    pub(crate) fn handle(&self) -> &QpHandle {
        &self.0.handle
    }

    /// Asks the server for a connection, after the route has been resolved.
    ///
    /// siw first makes a TCP connection, and sleeps until that is done or TCP gives up.
    pub(crate) fn connect(&mut self, params: &ConnParams<'_>) -> Result {
        // SAFETY: The id is live and has a queue pair, and no other call is made on it. The
        // parameters are copied.
        to_result(unsafe { driver::rdma_connect(self.0.id.as_ptr(), &mut params.to_raw()?) })
    }

    /// Accepts the request that the id came from.
    pub(crate) fn accept(&mut self, params: &ConnParams<'_>) -> Result {
        let (id, mut params) = (self.0.id.as_ptr(), params.to_raw()?);
        // SAFETY: As for `connect`, and the handler mutex is held.
        to_result(unsafe {
            bindings::rdma_lock_handler(id);
            let status = driver::rdma_accept(id, &mut params);
            bindings::rdma_unlock_handler(id);
            status
        })
    }

    /// Disconnects, and waits until the handler has seen the completions of all that was posted.
    pub(crate) fn drain(&mut self) {
        // SAFETY: Both are live, and each queue has an entry to spare. Disconnecting an id that is
        // not connected fails, on iWARP only once a handshake that is under way has ended.
        unsafe {
            bindings::rdma_disconnect(self.0.id.as_ptr());
            bindings::ib_drain_qp(self.0.raw);
        }
    }

    /// Destroys the queue pair now, provided that both of its queues have been dropped.
    pub(crate) fn destroy(self) -> Option<DestroyedQp<T>> {
        let qp = Arc::into_unique_or_drop(self.0)?;
        // SAFETY: There is no other owner, and `DestroyedQp` does not use `raw`.
        unsafe { qp.destroy() };
        Some(DestroyedQp(qp))
    }
}

/// What is left of a queue pair. Dropping it frees the completion queue, and the id last.
pub(crate) struct DestroyedQp<T>(Pin<UniqueArc<RawQp<T>>>);

impl<T> DestroyedQp<T> {
    /// The chains that were accepted by the Send Queue and never given back.
    pub(crate) fn take_unfinished(&self) -> Queue<SendCtxt<T>> {
        mem::take(&mut self.0.unfinished.lock().sends)
    }
}

/// # Safety
///
/// Only for the event handler of a [`RawQp`].
unsafe extern "C" fn handle_event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: By the contract. ib_core's names for events are static.
    let (context, code, name) = unsafe {
        let code = (*event).event;
        let name = CStr::from_char_ptr(bindings::ib_event_msg(code));
        (&*context.cast::<EventContext>(), code, name)
    };
    let kind = match code {
        bindings::IB_EVENT_QP_ACCESS_ERR => QpEventKind::AccessError,
        bindings::IB_EVENT_QP_FATAL | bindings::IB_EVENT_QP_REQ_ERR => QpEventKind::Fatal,
        _ => QpEventKind::Other,
    };
    context.handler.qp_event(QpEvent { kind, name });
    // Data has overtaken the last message of the handshake, which may have been lost.
    if code == bindings::IB_EVENT_COMM_EST && !context.iwarp {
        // SAFETY: The id outlives the queue pair, and this may be called in any context.
        unsafe { bindings::rdma_notify(context.id, code) };
    }
}
