// SPDX-License-Identifier: GPL-2.0

//! rdma_cm ids of connections, and their events.
//!
//! Each step of connecting is started by a call and ended by an event. An id holds its handler
//! until it is dropped, and the handler never makes rdma_cm destroy the id.
//!
//! An id also holds a reference to its device. `rdma_destroy_id` lets the removal of a device go on
//! before it has released the id's GID table entry. If removal wins that race, the entry is freed
//! after its table. The reference makes removal wait until the id is gone altogether.

use super::{Device, InboundDepth, Limits, OutboundDepth};
use crate::{
    bindings,
    os::{
        net::{Namespace, RawAddress},
        prelude::*,
        SetOnce,
    },
};
use core::{
    net::{IpAddr, SocketAddr},
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    sync::Arc,
};

/// Where an id is attached on this machine.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub(crate) local: SocketAddr,
    pub(crate) device_name: [u8; 64],
    pub(crate) number: u32,
    pub(crate) limits: Limits,
}

impl Port {
    /// # Safety
    ///
    /// `id` must be live and bound to a port of `device`, and its handler must be running.
    pub(super) unsafe fn of(id: *const bindings::rdma_cm_id, device: &Device) -> Result<Self> {
        // SAFETY: By the contract. The address is a `sockaddr_storage`, which does not change
        // during the handler.
        unsafe {
            Ok(Self {
                local: RawAddress::read((&raw const (*id).route.addr.src_addr).cast())?,
                device_name: device.name(),
                number: (*id).port_num,
                limits: Limits::of(device, (*id).port_num),
            })
        }
    }
}

/// What has happened to an id.
pub(crate) enum CmEventKind<'a> {
    AddressResolved(&'a Port),
    AddressError(Error),
    RouteResolved,
    RouteError,
    /// The connection is up. A client gets the server's private data here.
    Established(&'a [u8]),
    ConnectError(Error),
    Unreachable,
    /// `stale` says that the peer remembers an earlier connection with this queue pair.
    Rejected {
        stale: bool,
    },
    Disconnected,
    DeviceRemoval,
    AddressChange,
    Other,
}

/// An event, with rdma_cm's own name and status for it.
pub(crate) struct CmEvent<'a> {
    pub(crate) kind: CmEventKind<'a>,
    pub(crate) name: &'static CStr,
    pub(crate) status: i32,
}

/// Receives the events of a [`CmId`], one at a time and in process context.
pub(crate) trait CmHandler: Send + Sync + 'static {
    /// It must neither drop the id nor wait for a thread that does.
    fn cm_event(&self, event: CmEvent<'_>);
}

/// What one end says when it connects or accepts.
pub(crate) struct ConnParams<'a> {
    pub(crate) private_data: &'a [u8],
    pub(crate) inbound: InboundDepth,
    pub(crate) outbound: OutboundDepth,
    /// How often the device repeats an unacknowledged packet. Seven is the most that fits.
    pub(crate) retries: u8,
    /// How often a Send is repeated if it finds no Receive.
    pub(crate) rnr_retries: u8,
}

impl ConnParams<'_> {
    /// The result points into `self`.
    pub(super) fn to_raw(&self) -> Result<bindings::rdma_conn_param> {
        Ok(bindings::rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len().try_into()?,
            responder_resources: self.inbound.get(),
            initiator_depth: self.outbound.get(),
            retry_count: self.retries,
            rnr_retry_count: self.rnr_retries,
            ..Default::default()
        })
    }
}

/// What the context pointer of a [`CmId`] refers to.
#[derive(Default)]
pub(super) struct Context {
    pub(super) handler: SetOnce<Arc<dyn CmHandler>>,
    /// Set by the first event after the id is bound.
    pub(super) device: SetOnce<Device>,
    /// Set once the address is resolved.
    pub(super) port: SetOnce<Port>,
}

/// The id of one connection. Dropping it waits for its handler.
///
/// # Invariants
///
/// Owns `raw`, whose handler is [`handle_event`] and whose context is `context`.
pub(crate) struct CmId {
    raw: NonNull<bindings::rdma_cm_id>,
    context: Pin<KBox<Context>>,
}

// SAFETY: Any thread may use or destroy an id.
unsafe impl Send for CmId {}
// SAFETY: A shared id gives access only to its context, which is `Sync`.
unsafe impl Sync for CmId {}

impl CmId {
    /// An id that is yet to be resolved. `rdma resource` shows `owner` with it.
    pub(crate) fn new(
        net: &Namespace,
        owner: &'static CStr,
        handler: Arc<dyn CmHandler>,
    ) -> Result<Self> {
        let context = KBox::pin(Context::default(), GFP_KERNEL)?;
        context.handler.populate(handler);
        // SAFETY: The context suits the handler, and `drop` destroys the id before it.
        let raw = unsafe { create(net, owner, Some(handle_event), &*context) }?;
        Ok(Self { raw, context })
    }

    /// Takes over the id of a connection request. Also returns its context.
    ///
    /// # Safety
    ///
    /// Must be called by the handler of that request, once, and that handler must return zero. The
    /// context may be used only until then.
    pub(super) unsafe fn adopt<'a>(
        raw: NonNull<bindings::rdma_cm_id>,
        context: Pin<KBox<Context>>,
    ) -> (Self, &'a Context) {
        let pointer = ptr::from_ref(&*context);
        // SAFETY: The handler mutex is held, so no other event reads these fields. Dropping the id
        // takes that mutex before it frees the context.
        unsafe {
            (*raw.as_ptr()).context = pointer.cast_mut().cast();
            (*raw.as_ptr()).event_handler = Some(handle_event);
            (Self { raw, context }, &*pointer)
        }
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.raw.as_ptr()
    }

    /// The device and its port, once the address is resolved. They do not change after that.
    pub(crate) fn attachment(&self) -> Option<(&Device, &Port)> {
        self.context.device.as_ref().zip(self.context.port.as_ref())
    }

    /// Sets the IP traffic class, or on InfiniBand the QoS class. It is for a new id.
    pub(crate) fn set_traffic_class(&mut self, class: u8) {
        // SAFETY: The id is live.
        unsafe { bindings::rdma_set_service_type(self.as_ptr(), class.into()) };
    }

    /// Makes the device wait 4.096 µs times two to the power of `exponent` before each retry.
    pub(crate) fn set_ack_timeout(&mut self, exponent: u8) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { bindings::rdma_set_ack_timeout(self.as_ptr(), exponent) })
    }

    /// Starts to look for the device through which `peer` is reached, from `local` if given.
    pub(crate) fn resolve_address(
        &mut self,
        local: Option<IpAddr>,
        peer: SocketAddr,
        timeout_ms: u32,
    ) -> Result {
        let (peer, timeout) = (RawAddress::from(peer), timeout_ms as c_ulong);
        let local = local.map(|ip| RawAddress::from(SocketAddr::new(ip, 0)));
        let local = local.as_ref().map_or(ptr::null(), RawAddress::as_ptr);
        // SAFETY: The id is live, no other call is made on it, and the addresses are only copied.
        to_result(unsafe {
            bindings::rdma_resolve_addr(self.as_ptr(), local.cast_mut(), peer.as_ptr(), timeout)
        })
    }

    /// Starts to look for a path to the peer, after its address has been resolved.
    pub(crate) fn resolve_route(&mut self, timeout_ms: u32) -> Result {
        // SAFETY: The id is live and no other call is made on it. rdma_cm checks its state.
        to_result(unsafe { bindings::rdma_resolve_route(self.as_ptr(), timeout_ms as c_ulong) })
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: The id is owned. A queue pair owns its id, and is destroyed before it drops that.
        unsafe { destroy(self.raw) };
    }
}

/// Creates an id for reliable connections.
///
/// # Safety
///
/// `context` must suit `handler` until the id is destroyed.
pub(super) unsafe fn create<T>(
    net: &Namespace,
    owner: &'static CStr,
    handler: bindings::rdma_cm_event_handler,
    context: &T,
) -> Result<NonNull<bindings::rdma_cm_id>> {
    let (context, name) = (ptr::from_ref(context).cast_mut(), owner.as_char_ptr());
    let (space, kind) = (bindings::RDMA_PS_TCP, bindings::IB_QPT_RC);
    // SAFETY: The namespace is held, the name is static, and the rest is by the contract.
    let id = unsafe {
        bindings::__rdma_create_kernel_id(net.as_ptr(), handler, context.cast(), space, kind, name)
    };
    NonNull::new(from_err_ptr(id)?).ok_or(ENOMEM)
}

/// Destroys `id` and waits for its handler, holding its device meanwhile.
///
/// An id that is still resolving its address can be bound after the device was looked for here.
/// Its handler is then told, and has to take the reference.
///
/// # Safety
///
/// `id` must be live, have no queue pair and not be used again.
pub(super) unsafe fn destroy(id: NonNull<bindings::rdma_cm_id>) {
    // SAFETY: By the contract, and the handler mutex is held where that is needed.
    unsafe {
        bindings::rdma_lock_handler(id.as_ptr());
        let _device = Device::of(id.as_ptr());
        bindings::rdma_unlock_handler(id.as_ptr());
        bindings::rdma_destroy_id(id.as_ptr());
    }
}

/// # Safety
///
/// `event` must be about a reliable connection, and its handler must be running.
pub(super) unsafe fn private_data(event: &bindings::rdma_cm_event) -> &[u8] {
    // SAFETY: Events about reliable connections use this member.
    let peer = unsafe { &event.param.conn };
    match NonNull::new(peer.private_data.cast_mut()) {
        // SAFETY: rdma_cm keeps this many bytes there until the handler returns.
        Some(data) => unsafe {
            NonNull::slice_from_raw_parts(data.cast(), peer.private_data_len.into()).as_ref()
        },
        None => &[],
    }
}

/// Records the port of an id whose address has just been resolved.
///
/// # Safety
///
/// Only for the handler of that event.
unsafe fn attach(id: *mut bindings::rdma_cm_id, context: &Context) -> Result<&Port> {
    let device = context.device.as_ref().ok_or(ENODEV)?;
    // SAFETY: Resolving has bound the id to a port of that device.
    context.port.populate(unsafe { Port::of(id, device) }?);
    context.port.as_ref().ok_or(ENODEV)
}

/// # Safety
///
/// Only for the handler of a [`CmId`].
unsafe extern "C" fn handle_event(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    use CmEventKind::*;

    // SAFETY: By the contract. rdma_cm's names for events are static.
    let (context, event, name, device) = unsafe {
        let name = CStr::from_char_ptr(bindings::rdma_event_msg((*event).event));
        let context = &*(*id).context.cast::<Context>();
        (context, &*event, name, Device::of(id))
    };
    if let Some(device) = device {
        context.device.populate(device);
    }
    let status = event.status;
    let error = || to_result(status).err().unwrap_or(EIO);
    let kind = match event.event {
        bindings::RDMA_CM_EVENT_ADDR_RESOLVED => {
            // SAFETY: This is the handler of that event.
            unsafe { attach(id, context) }.map_or_else(AddressError, AddressResolved)
        }
        bindings::RDMA_CM_EVENT_ADDR_ERROR => AddressError(error()),
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => RouteResolved,
        bindings::RDMA_CM_EVENT_ROUTE_ERROR => RouteError,
        // SAFETY: The id is for a reliable connection, and this is the event's handler.
        bindings::RDMA_CM_EVENT_ESTABLISHED => Established(unsafe { private_data(event) }),
        bindings::RDMA_CM_EVENT_CONNECT_ERROR => ConnectError(error()),
        bindings::RDMA_CM_EVENT_UNREACHABLE => Unreachable,
        bindings::RDMA_CM_EVENT_REJECTED => Rejected {
            stale: status == bindings::IB_CM_REJ_STALE_CONN as c_int,
        },
        bindings::RDMA_CM_EVENT_DISCONNECTED => Disconnected,
        bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => DeviceRemoval,
        bindings::RDMA_CM_EVENT_ADDR_CHANGE => AddressChange,
        _ => Other,
    };
    if let Some(handler) = context.handler.as_ref() {
        handler.cm_event(CmEvent { kind, name, status });
    }
    0
}
