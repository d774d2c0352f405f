// SPDX-License-Identifier: GPL-2.0

//! A connection's objects on the device: their sizes, creation and destruction.

use super::{
    device::Limits, dma::Dma, driver, id::DeviceReference, receive, send, Connection, Handler,
};
use crate::{
    bindings,
    observe::{trace, Cause},
    os::{memory::PAGE_SIZE, work::Workqueue},
};
use core::ptr::{self, NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};

/// The least depth of a Send Queue. With the entry for draining and the one that some providers
/// keep free, it makes a power of two.
const MIN_SEND_DEPTH: u32 = 254;

/// What a connection is to be able to do.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// The most Receives.
    pub(crate) receives: u32,
    pub(crate) receive_size: u32,
    pub(crate) send_size: u32,
    /// The most bytes that one batch reads or writes.
    pub(crate) transfer_size: u32,
    /// The most separate Reads, Writes or regions in one batch.
    pub(crate) transfers: u32,
    /// The bytes of unfinished Writes from which the connection counts as congested.
    pub(crate) write_budget: usize,
    /// The most loans at once.
    pub(crate) loans: u32,
    /// The pages in one memory region, within the device's limit.
    pub(crate) region_pages: u32,
    /// The regions to make in advance, so that some work can go on without free memory.
    pub(crate) reserved_regions: u32,
}

impl Shape {
    /// A depth that takes the longest batch, however many Sends are unsignalled.
    fn send_depth(&self, limits: &Limits) -> u32 {
        let pages_each = match limits.iwarp {
            true => limits.send_sges.min(self.region_pages / 2),
            false => limits.read_sges,
        };
        let bulk = (self.transfer_size / PAGE_SIZE).div_ceil(pages_each.max(1));
        // Each transfer's ends take entries of their own, and more where they are bounced.
        let ends = if limits.bounces { 4 } else { 2 };
        let longest = bulk.saturating_add(self.transfers.saturating_mul(ends));
        let depth = longest
            .saturating_add(send::SIGNAL_INTERVAL)
            .max(MIN_SEND_DEPTH);
        depth.min(limits.queue_depth.saturating_sub(1))
    }

    /// The most Receives that the device allows beside this shape's Send Queue.
    pub(crate) fn most_receives(&self, limits: &Limits) -> u32 {
        let for_sends = self.send_depth(limits).saturating_add(1);
        let room = limits.completions.saturating_sub(for_sends);
        room.min(limits.queue_depth).saturating_sub(1)
    }
}

/// The completion callbacks, in the form that work requests point to.
pub(super) struct Callbacks {
    pub(super) receive: bindings::ib_cqe,
    pub(super) send: bindings::ib_cqe,
    pub(super) read: bindings::ib_cqe,
}

/// What the users of a connection need of its [`Resources`], which own the objects.
pub(super) struct Hardware {
    id: *mut bindings::rdma_cm_id,
    pub(super) pd: *mut bindings::ib_pd,
    pub(super) qp: *mut bindings::ib_qp,
    pub(super) lkey: u32,
    pub(super) dma: Dma,
    pub(super) limits: Limits,
    pub(super) shape: Shape,
    pub(super) send_depth: u32,
    pub(super) callbacks: Callbacks,
}

// SAFETY: ib_core's objects may be used from any thread, and from several at once.
unsafe impl Send for Hardware {}
// SAFETY: As above.
unsafe impl Sync for Hardware {}

/// The objects that a connection owns.
///
/// # Invariants
///
/// Each one that is present is live. The id's context is the connection that holds this value.
#[derive(Default)]
pub(super) struct Resources {
    pub(super) id: Option<NonNull<bindings::rdma_cm_id>>,
    pd: Option<NonNull<bindings::ib_pd>>,
    cq: Option<NonNull<bindings::ib_cq>>,
    qp: Option<NonNull<bindings::ib_qp>>,
    /// Whether the connection has been shut down, so that nothing may be created any more.
    pub(super) closed: bool,
}

// SAFETY: ib_core's objects may be destroyed by any thread.
unsafe impl Send for Resources {}

impl Resources {
    /// Creates the queues of `connection`, which must be the one that holds `self`.
    pub(super) fn create<H: Handler>(
        &mut self,
        connection: &Connection<H>,
        shape: Shape,
    ) -> Result<Hardware, Cause> {
        let id = self
            .id
            .filter(|_| self.pd.is_none())
            .ok_or(Cause::Closed)?
            .as_ptr();
        let limits = *connection.limits.as_ref().ok_or(Cause::Closed)?;
        let no_regions = shape.region_pages == 0 && (limits.iwarp || shape.loans > 0);
        if no_regions || shape.receives > shape.most_receives(&limits) {
            return Err(Cause::Unsupported);
        }
        // SAFETY: The limits are known, so the id is bound to a device, and it stays so.
        let device = unsafe { (*id).device };
        let context = ptr::from_ref(connection).cast_mut().cast();
        let failed = |step| move |error| Cause::Setup(step, error);

        // SAFETY: The id holds the device.
        let pd = from_err_ptr(unsafe { bindings::rpcrdma_alloc_pd(device) });
        let pd = pd.map_err(failed("allocate a protection domain"))?;
        self.pd = NonNull::new(pd);

        // Each queue has one more entry, for draining it.
        let send_depth = shape.send_depth(&limits);
        let cap = bindings::ib_qp_cap {
            max_send_wr: send_depth.saturating_add(1),
            max_recv_wr: shape.receives.saturating_add(1),
            max_send_sge: limits.send_sges,
            max_recv_sge: 1,
            ..Default::default()
        };
        let entries = cap.max_send_wr.saturating_add(cap.max_recv_wr) as c_int;
        // SAFETY: The id holds the device. The connection frees the CQ before it goes itself.
        let cq = from_err_ptr(unsafe {
            bindings::ib_alloc_cq_any(device, context, entries, bindings::IB_POLL_WORKQUEUE)
        });
        let cq = cq.map_err(failed("create a completion queue"))?;
        self.cq = NonNull::new(cq);
        // ib_core offers only queues whose workers preempt all others. At normal priority, one
        // worker can go on from a completion to the RPC that it ends.
        // SAFETY: The CQ has no QP yet, so nothing reads the field. The workqueue outlives it.
        unsafe { (*cq).comp_wq = Workqueue::Completions.as_raw() };

        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(queue_pair_event::<H>),
            qp_context: context,
            send_cq: cq,
            recv_cq: cq,
            cap,
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        // SAFETY: All three are live and on one device. The connection destroys the QP before it
        // goes itself.
        to_result(unsafe { driver::rdma_create_qp(id, pd, &mut attributes) })
            .map_err(failed("create a queue pair"))?;
        // SAFETY: The id and the PD are live, and these fields do not change any more.
        let (qp, lkey) = unsafe { ((*id).qp, (*pd).local_dma_lkey) };
        self.qp = NonNull::new(qp);

        let callback = |done| bindings::ib_cqe { done: Some(done) };
        Ok(Hardware {
            id,
            pd,
            qp,
            lkey,
            // SAFETY: Only the connection's queues and its `Live` users map memory, and all of
            // those are gone before the id, which holds the device, is destroyed.
            dma: unsafe { Dma::new(device) },
            limits,
            shape,
            send_depth,
            callbacks: Callbacks {
                receive: callback(receive::done::<H> as Done),
                send: callback(send::done::<H, false>),
                read: callback(send::done::<H, true>),
            },
        })
    }

    /// Disconnects and waits for all posted work to complete. Nothing may be posted any more.
    pub(super) fn drain(&self) {
        if let (Some(id), Some(qp)) = (self.id, self.qp) {
            // SAFETY: Both are live. Disconnecting an id that is not connected fails, on iWARP
            // only once a handshake that is under way has ended.
            unsafe {
                bindings::rdma_disconnect(id.as_ptr());
                bindings::ib_drain_qp(qp.as_ptr());
            }
        }
    }

    /// After this, the device touches no memory for this connection.
    ///
    /// # Safety
    ///
    /// Nothing may use the [`Hardware`] again.
    pub(super) unsafe fn destroy_queue_pair(&mut self) {
        if let (Some(id), Some(_)) = (self.id, self.qp.take()) {
            // SAFETY: The id is live and has a QP, which has no user left.
            unsafe { bindings::rdma_destroy_qp(id.as_ptr()) };
        }
    }

    /// Destroys the rest, and waits for its handlers. The id goes last, because rdma_cm holds up
    /// the removal of a device only for as long as an id is bound to it.
    ///
    /// # Safety
    ///
    /// The queue pair and every region and mapping must be gone.
    pub(super) unsafe fn destroy(&mut self, device: &DeviceReference) {
        if let Some(cq) = self.cq.take() {
            // SAFETY: The CQ is live and no QP uses it.
            unsafe { bindings::ib_free_cq(cq.as_ptr()) };
        }
        if let Some(pd) = self.pd.take() {
            // SAFETY: The PD is live and nothing belongs to it.
            unsafe { bindings::ib_dealloc_pd(pd.as_ptr()) };
        }
        if let Some(id) = self.id.take() {
            // SAFETY: The id is live and has no QP, and no handler shuts a connection down.
            unsafe { device.destroy(id) };
        }
    }
}

type Done = unsafe extern "C" fn(*mut bindings::ib_cq, *mut bindings::ib_wc);

/// Handles an asynchronous event, perhaps in interrupt context.
///
/// # Safety
///
/// Only for the event handler of a QP whose context is a live `Connection<H>`.
unsafe extern "C" fn queue_pair_event<H: Handler>(
    event: *mut bindings::ib_event,
    context: *mut c_void,
) {
    // SAFETY: By the contract. ib_core's names for events are static.
    let (connection, kind, name) = unsafe {
        let kind = (*event).event;
        let name = CStr::from_char_ptr(bindings::ib_event_msg(kind));
        (&*context.cast::<Connection<H>>(), kind, name)
    };
    trace::rpcrdma_qp_event(connection.record(), name);
    match kind {
        bindings::IB_EVENT_QP_ACCESS_ERR => connection.fail(Cause::AccessViolation),
        bindings::IB_EVENT_QP_FATAL | bindings::IB_EVENT_QP_REQ_ERR => {
            connection.fail(Cause::Device(name));
        }
        // Data has overtaken the last message of the handshake, which may have been lost.
        bindings::IB_EVENT_COMM_EST => {
            if let Some(hardware) = connection.hardware.as_ref().filter(|h| !h.limits.iwarp) {
                // SAFETY: The id outlives the QP, and this may be called in any context.
                unsafe { bindings::rdma_notify(hardware.id, kind) };
            }
        }
        _ => {}
    }
}
