// SPDX-License-Identifier: GPL-2.0

//! RDMA devices: what one can do, and whether there are any.

use super::dma::Dma;
use crate::{bindings, compat::attribute};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    types::Opaque,
};

/// The most SGEs in a work request. More would make every Send Queue entry larger.
const MAX_SGES: u32 = 16;

/// How many RDMA Reads the peer may have open towards this end (IRD).
#[derive(Clone, Copy)]
pub(crate) struct InboundDepth(u8);

/// How many RDMA Reads this end may have open towards the peer (ORD).
#[derive(Clone, Copy)]
pub(crate) struct OutboundDepth(u8);

impl InboundDepth {
    pub(super) const NONE: Self = Self(0);

    pub(crate) fn get(self) -> u8 {
        self.0
    }
}

impl OutboundDepth {
    pub(super) const NONE: Self = Self(0);

    pub(crate) fn get(self) -> u8 {
        self.0
    }

    /// No more than the peer can take. rdma_cm has already turned its offer round.
    pub(super) fn within(self, offer: &bindings::rdma_conn_param) -> Self {
        Self(self.0.min(offer.initiator_depth))
    }
}

/// What a port of a device can do.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(super) queue_depth: u32,
    pub(super) completions: u32,
    pub(super) send_sges: u32,
    pub(super) read_sges: u32,
    /// Whether the sink of an RDMA Read has to be registered.
    pub(super) iwarp: bool,
    /// Whether a remote invalidation proves that the key was valid. siw accepts any key of a
    /// region, even before its registration has run.
    pub(super) checks_keys: bool,
    /// Whether a registration that is still in the Send Queue runs again when the device retries
    /// an earlier work request, as on soft-RoCE. That makes an invalidated key valid again.
    pub(super) repeats_registration: bool,
    pub(super) bounces: bool,
    /// Whether the device has Send With Invalidate. It comes with fast registration.
    pub(crate) remote_invalidation: bool,
    /// The pages in one memory region; zero if the device has no fast registration.
    pub(crate) region_pages: u32,
    pub(crate) inbound: InboundDepth,
    pub(crate) outbound: OutboundDepth,
}

impl Limits {
    /// # Safety
    ///
    /// `id` must be a live id that is bound to a device.
    pub(super) unsafe fn of(id: *const bindings::rdma_cm_id) -> Self {
        // SAFETY: The id holds its device, whose attributes do not change, while `dma` is used.
        let (attrs, iwarp, driver, dma) = unsafe {
            let device = (*id).device;
            let iwarp = bindings::rdma_protocol_iwarp(device, (*id).port_num);
            (
                &(*device).attrs,
                iwarp,
                bindings::rpcrdma_driver_id(device),
                Dma::new(device),
            )
        };
        #[cfg(rpcrdma_test)]
        let attrs = &super::adapter::attributes(attrs);
        let extensions =
            attrs.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0;
        let depth = |limit: u32| u8::try_from(limit).unwrap_or(u8::MAX);
        let send_sges = attribute(attrs.max_send_sge).clamp(1, MAX_SGES);
        Self {
            queue_depth: attribute(attrs.max_qp_wr),
            completions: attribute(attrs.max_cqe),
            send_sges,
            read_sges: attribute(attrs.max_sge_rd).min(send_sges).max(1),
            iwarp,
            checks_keys: driver != bindings::RDMA_DRIVER_SIW,
            repeats_registration: driver == bindings::RDMA_DRIVER_RXE,
            bounces: dma.bounces,
            remote_invalidation: extensions,
            region_pages: match extensions {
                true => attrs.max_fast_reg_page_list_len,
                false => 0,
            },
            inbound: InboundDepth(depth(attribute(attrs.max_qp_rd_atom))),
            outbound: OutboundDepth(depth(attribute(attrs.max_qp_init_rd_atom))),
        }
    }

    /// The regions that a message may take besides those for its whole pages: its head and tail,
    /// and with bounce buffers its first and last page.
    pub(crate) fn loose_regions(&self) -> u32 {
        if self.bounces {
            4
        } else {
            2
        }
    }
}

static DEVICES: Atomic<u32> = Atomic::new(0);

/// Counts the devices that the kernel can use.
///
/// Removal needs no help from here: it waits for every id, and a connection destroys its id last.
///
/// # Invariants
///
/// The client is registered.
pub(crate) struct Devices {
    client: Pin<KBox<Opaque<bindings::ib_client>>>,
    #[cfg(rpcrdma_test)]
    _controls: super::adapter::Controls,
}

// SAFETY: Any thread may unregister the client.
unsafe impl Send for Devices {}
// SAFETY: A shared registration offers nothing.
unsafe impl Sync for Devices {}

impl Devices {
    pub(crate) fn register() -> Result<Self> {
        extern "C" fn add(_: *mut bindings::ib_device) -> c_int {
            DEVICES.add(1, Relaxed);
            0
        }

        extern "C" fn remove(_: *mut bindings::ib_device, _: *mut c_void) {
            DEVICES.fetch_sub(1, Relaxed);
        }

        #[cfg(rpcrdma_test)]
        let _controls = super::adapter::Controls::new()?;
        let client = bindings::ib_client {
            name: c"rpcrdma".as_char_ptr(),
            add: Some(add),
            remove: Some(remove),
            ..Default::default()
        };
        let client = KBox::pin(Opaque::new(client), GFP_KERNEL)?;
        // SAFETY: The client is filled in, and stays pinned until it is unregistered.
        to_result(unsafe { bindings::ib_register_client(client.get()) })?;
        Ok(Self {
            client,
            #[cfg(rpcrdma_test)]
            _controls,
        })
    }

    pub(crate) fn any() -> bool {
        DEVICES.load(Relaxed) > 0
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        // SAFETY: The client is registered.
        unsafe { bindings::ib_unregister_client(self.client.get()) };
    }
}
