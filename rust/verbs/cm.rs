// SPDX-License-Identifier: GPL-2.0

//! Connecting and accepting through rdma_cm.

use super::{
    device::{InboundDepth, Limits, OutboundDepth},
    driver,
    hardware::Resources,
    watchdog::TICK,
    Connection, Handler, Owner,
};
use crate::{
    bindings,
    compat::{ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ENETUNREACH},
    observe::{trace, Cause, DeviceName, Place, Record, Role, Tracked},
    os::{
        net::{Namespace, RawAddress},
        time,
        wait::WaitQueue,
    },
    protocol::list::List,
};
use core::{
    ptr::{self, NonNull},
    time::Duration,
};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        SetOnce,
    },
};

/// How long rdma_cm may take to resolve an address, and then a route, in milliseconds.
const RESOLVE_MS: c_ulong = 5000;

/// How often the device repeats an unacknowledged packet. Seven is the most that fits.
const RETRIES: u8 = 6;

const ADDRESS_RESOLVED: u32 = 1;
const ROUTE_RESOLVED: u32 = 2;
const ESTABLISHED: u32 = 3;

/// How far the set-up has come.
#[pin_data]
pub(super) struct Handshake {
    stage: Atomic<u32>,
    /// The private data with which the peer has accepted.
    greeting: SetOnce<List<u8, 255>>,
    #[pin]
    changed: WaitQueue,
}

impl Handshake {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            stage: Atomic::new(0),
            greeting: SetOnce::new(),
            changed <- WaitQueue::new(),
        })
    }

    /// The connection has ended, so there is nothing more to wait for.
    pub(super) fn interrupt(&self) {
        self.changed.wake_all();
    }

    fn reach(&self, stage: u32) {
        self.stage.store(stage, Release);
        self.changed.wake_all();
    }
}

/// Creates an id for reliable connections.
///
/// # Safety
///
/// `context` must suit `handler` until the id is destroyed.
pub(super) unsafe fn create_id<T>(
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

/// Notes in `record` where `id` is attached, and returns the limits of that port.
///
/// # Safety
///
/// `id` must be a live id that is bound to a device, and be in its handler.
unsafe fn attach(record: &Record, id: *const bindings::rdma_cm_id) -> Limits {
    // SAFETY: The address is a `sockaddr_storage`, which does not change during the handler.
    if let Ok(local) = unsafe { RawAddress::read((&raw const (*id).route.addr.src_addr).cast()) } {
        // SAFETY: The id holds the device. A rename at this moment can only garble the copy.
        let (name, port) = unsafe {
            (
                (&raw const (*(*id).device).name).read_volatile(),
                (*id).port_num,
            )
        };
        let device = DeviceName(name);
        record.attached(Place {
            local,
            device,
            port,
        });
    }
    // SAFETY: By the contract.
    unsafe { Limits::of(id) }
}

/// # Safety
///
/// `event` must be about a reliable connection, and its handler must be running.
unsafe fn private_data(event: &bindings::rdma_cm_event) -> &[u8] {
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

fn parameters(
    private_data: &[u8; 8],
    inbound: InboundDepth,
    outbound: OutboundDepth,
) -> bindings::rdma_conn_param {
    bindings::rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: 8,
        responder_resources: inbound.get(),
        initiator_depth: outbound.get(),
        retry_count: RETRIES,
        // Credits guarantee a Receive for every Send, and iWARP could not retry anyway.
        rnr_retry_count: 0,
        ..Default::default()
    }
}

/// What a client says when it asks for a connection.
pub(crate) struct ConnectRequest<'a> {
    pub(crate) limits: Limits,
    pub(crate) private_data: &'a [u8],
    /// The most that both this device and the client allow.
    pub(crate) outbound: OutboundDepth,
}

impl<H: Handler> Owner<H> {
    /// Finds the device and the route to the record's peer, by `deadline` since boot.
    pub(crate) fn resolve(&self, net: &Namespace, deadline: Duration) -> Result<Limits, Cause> {
        self.step(|resources| {
            if resources.id.is_some() {
                return Err(Cause::Closed);
            }
            // SAFETY: The owner holds the connection until the id has been destroyed.
            let id = unsafe { create_id::<Connection<H>>(net, Some(event::<H>), self) };
            let id = resources
                .id
                .insert(id.map_err(|error| Cause::Setup("create an id", error))?);
            let peer = RawAddress::from(self.record().peer());
            // SAFETY: The id is live, and the address is copied.
            let status = unsafe {
                bindings::rdma_resolve_addr(id.as_ptr(), ptr::null_mut(), peer.as_ptr(), RESOLVE_MS)
            };
            to_result(status).map_err(Cause::NoDevice)
        })?;
        self.wait_for(ADDRESS_RESOLVED, deadline);
        self.step(|resources| {
            let id = resources.id.ok_or(Cause::Closed)?;
            // SAFETY: The id is live.
            let status = unsafe { bindings::rdma_resolve_route(id.as_ptr(), RESOLVE_MS) };
            to_result(status).map_err(|_| Cause::NoRoute)
        })?;
        self.wait_for(ROUTE_RESOLVED, deadline);
        self.step(|_| Ok(()))?;
        self.limits.copy().ok_or(Cause::Closed)
    }

    /// Connects an open connection, by `deadline` since boot. Returns the peer's private data.
    ///
    /// siw first makes a TCP connection, which only TCP's own timeout ends.
    pub(crate) fn connect(
        &self,
        private_data: &[u8; 8],
        inbound: InboundDepth,
        deadline: Duration,
    ) -> Result<&[u8], Cause> {
        self.step(|resources| {
            let id = self.opened(resources)?;
            let mut parameters = parameters(private_data, inbound, OutboundDepth::NONE);
            // SAFETY: The id is live and has a QP, and the parameters are copied.
            match to_result(unsafe { driver::rdma_connect(id, &mut parameters) }) {
                Ok(()) => Ok(()),
                // siw makes its TCP connection before it returns.
                Err(ECONNREFUSED | ECONNRESET) => Err(Cause::Refused),
                Err(ETIMEDOUT | EHOSTUNREACH | ENETUNREACH) => Err(Cause::Unreachable),
                Err(error) => Err(Cause::Setup("connect", error)),
            }
        })?;
        self.wait_for(ESTABLISHED, deadline);
        let greeting = self.handshake.greeting.as_ref().map(|data| &**data);
        greeting.ok_or(self.record().cause().unwrap_or(Cause::Closed))
    }

    /// Accepts an open connection that came from a listener.
    ///
    /// Work may be posted at once; it waits until the connection is established.
    pub(crate) fn accept(
        &self,
        private_data: &[u8; 8],
        outbound: OutboundDepth,
    ) -> Result<(), Cause> {
        self.step(|resources| {
            let id = self.opened(resources)?;
            let mut parameters = parameters(private_data, InboundDepth::NONE, outbound);
            // SAFETY: The id is live and has a QP, the handler mutex is held, and the parameters
            // are copied.
            let status = unsafe {
                bindings::rdma_lock_handler(id);
                let status = driver::rdma_accept(id, &mut parameters);
                bindings::rdma_unlock_handler(id);
                status
            };
            to_result(status).map_err(|error| Cause::Setup("accept", error))
        })
    }

    /// The id, if it has a queue pair.
    fn opened(&self, resources: &Resources) -> Result<*mut bindings::rdma_cm_id, Cause> {
        let id = self.hardware.as_ref().and(resources.id);
        Ok(id.ok_or(Cause::Closed)?.as_ptr())
    }

    fn wait_for(&self, stage: u32, deadline: Duration) {
        let over =
            || self.handshake.stage.load(Acquire) >= stage || self.record().cause().is_some();
        if !self
            .handshake
            .changed
            .wait(deadline.saturating_sub(time::now()), over)
        {
            self.fail(Cause::Unreachable);
        }
    }

    /// Takes over the id of a connection request, with the handler that `admit` makes for it.
    ///
    /// The owner must not be dropped before the running handler returns.
    ///
    /// # Safety
    ///
    /// Must be called by the handler of that request. It must return zero on success, since the id
    /// is now owned here, and an error otherwise, so that rdma_cm destroys the id.
    pub(super) unsafe fn adopt(
        id: *mut bindings::rdma_cm_id,
        request: &bindings::rdma_cm_event,
        admit: impl FnOnce(&ConnectRequest<'_>) -> Result<H, Cause>,
    ) -> Result<Self> {
        // SAFETY: The address is a `sockaddr_storage`, which does not change during the handler.
        let peer = unsafe { RawAddress::read((&raw const (*id).route.addr.dst_addr).cast()) }?;
        let record = Tracked::new(Role::Server, peer, None)?;
        // SAFETY: The id of a request is bound to a device, and its handler is running.
        let (limits, private_data, offer) = unsafe {
            (
                attach(&record, id),
                private_data(request),
                &request.param.conn,
            )
        };
        let handler = admit(&ConnectRequest {
            limits,
            private_data,
            outbound: limits.outbound.within(offer),
        });
        let handler = handler.map_err(|cause| {
            record.ended(cause);
            ECONNREFUSED
        })?;

        let mut resources = Resources::default();
        resources.id = NonNull::new(id);
        let owner = Self::with(record, handler, resources)?;
        owner.limits.populate(limits);
        // SAFETY: The handler mutex is held, so no other event is reading these. The owner holds
        // the connection until the id has been destroyed.
        unsafe {
            (*id).context = ptr::from_ref::<Connection<H>>(&owner).cast_mut().cast();
            (*id).event_handler = Some(event::<H>);
        }
        Ok(owner)
    }
}

/// Handles an event of a connection's id. It never asks rdma_cm to destroy the id.
///
/// # Safety
///
/// Only for the handler of an id whose context is a live `Connection<H>`.
unsafe extern "C" fn event<H: Handler>(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: By the contract. rdma_cm's names for events are static.
    let (connection, event, name) = unsafe {
        let name = CStr::from_char_ptr(bindings::rdma_event_msg((*event).event));
        (&*(*id).context.cast::<Connection<H>>(), &*event, name)
    };
    let (record, handshake) = (connection.record(), &connection.handshake);
    trace::rpcrdma_cm_event(record, name, event.status);
    let error = || to_result(event.status).err().unwrap_or(EIO);

    match event.event {
        bindings::RDMA_CM_EVENT_ADDR_RESOLVED => {
            // SAFETY: Resolving has bound the id to a device.
            connection.limits.populate(unsafe { attach(record, id) });
            handshake.reach(ADDRESS_RESOLVED);
        }
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => handshake.reach(ROUTE_RESOLVED),
        bindings::RDMA_CM_EVENT_ESTABLISHED => {
            connection.start_sends();
            connection.timer.schedule(TICK);
            let mut greeting = List::default();
            // SAFETY: The id is for a reliable connection, and this is the event's handler.
            for &byte in unsafe { private_data(event) } {
                // The length is one byte, so the list takes it all.
                let _ = greeting.push(byte);
            }
            handshake.greeting.populate(greeting);
            handshake.reach(ESTABLISHED);
        }
        bindings::RDMA_CM_EVENT_ADDR_ERROR => connection.fail(Cause::NoDevice(error())),
        bindings::RDMA_CM_EVENT_ROUTE_ERROR => connection.fail(Cause::NoRoute),
        bindings::RDMA_CM_EVENT_CONNECT_ERROR => connection.fail(Cause::Setup("connect", error())),
        bindings::RDMA_CM_EVENT_UNREACHABLE => connection.fail(Cause::Unreachable),
        bindings::RDMA_CM_EVENT_REJECTED => {
            let stale = event.status == bindings::IB_CM_REJ_STALE_CONN as c_int;
            connection.fail(if stale { Cause::Stale } else { Cause::Refused });
        }
        bindings::RDMA_CM_EVENT_DISCONNECTED => connection.fail(Cause::PeerClosed),
        bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => connection.fail(Cause::DeviceRemoved),
        bindings::RDMA_CM_EVENT_ADDR_CHANGE => connection.fail(Cause::AddressChanged),
        _ => {}
    }
    0
}
