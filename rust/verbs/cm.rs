// SPDX-License-Identifier: GPL-2.0

//! Connecting and accepting through rdma_cm.
//!
//! No thread waits for the peer. A client starts each step and returns; when rdma_cm reports the
//! result, the connection's handler is told and asks for the [`Progress`]. rdma_cm also decides
//! when to give up, for only it knows whether a server has the request and is slow to accept it.

use super::{
    device::{InboundDepth, Limits, OutboundDepth},
    driver,
    hardware::Resources,
    id,
    watchdog::TICK,
    Connection, Handler, Owner,
};
use crate::{
    bindings,
    compat::{ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ENETUNREACH, ENOTCONN},
    observe::{trace, Cause, DeviceName, Place, Record, Role, Tracked},
    os::net::{Namespace, RawAddress},
    protocol::list::List,
};
use core::ptr::{self, NonNull};
use kernel::{error::to_result, prelude::*, sync::SetOnce};

/// How long rdma_cm may take to resolve an address, and then a route, in milliseconds.
const RESOLVE_MS: c_ulong = 5000;

/// How often the device repeats an unacknowledged packet. Seven is the most that fits.
const RETRIES: u8 = 6;

/// The steps of connecting that have been taken.
#[derive(Default)]
pub(super) struct Handshake {
    /// Whether rdma_cm has been asked for the route.
    routing: SetOnce<()>,
    routed: SetOnce<()>,
    /// The private data with which the peer has accepted.
    greeting: SetOnce<List<u8, 255>>,
}

/// How far a client's connection has come.
pub(crate) enum Progress<'a> {
    /// rdma_cm is resolving the address, or waits for the server.
    Waiting,
    /// The peer is reached through a port with these limits. The next steps are [`Owner::open`] and
    /// [`Owner::connect`].
    Routed(Limits),
    /// The server has accepted, with this private data.
    Established(&'a [u8]),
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
    /// Starts to look for the device and the route to the record's peer.
    pub(crate) fn resolve(&self, net: &Namespace) -> Result<(), Cause> {
        self.step(|resources| {
            if resources.id.is_some() {
                return Err(Cause::Closed);
            }
            // SAFETY: The owner holds the connection until the id has been destroyed.
            let id = unsafe { id::create::<Connection<H>>(net, Some(event::<H>), self) };
            let id = resources
                .id
                .insert(id.map_err(|error| Cause::Setup("create an id", error))?);
            let peer = RawAddress::from(self.record().peer());
            // SAFETY: The id is live, and the address is copied.
            let status = unsafe {
                bindings::rdma_resolve_addr(id.as_ptr(), ptr::null_mut(), peer.as_ptr(), RESOLVE_MS)
            };
            to_result(status).map_err(Cause::NoDevice)
        })
    }

    /// How far the connection has come, or why it has ended. May sleep.
    pub(crate) fn progress(&self) -> Result<Progress<'_>, Cause> {
        let Handshake {
            routing,
            routed,
            greeting,
        } = &self.handshake;
        // This allocates, so it is left to the caller's thread, which may have reserves.
        if self.limits.as_ref().is_some() && routing.populate(()) {
            self.step(|resources| {
                let id = resources.id.ok_or(Cause::Closed)?;
                // SAFETY: The id is live.
                let status = unsafe { bindings::rdma_resolve_route(id.as_ptr(), RESOLVE_MS) };
                to_result(status).map_err(|_| Cause::NoRoute)
            })?;
        }
        let unopened = self.hardware.as_ref().is_none();
        match (greeting.as_ref(), self.record().cause(), routed.as_ref()) {
            (Some(private_data), ..) => Ok(Progress::Established(private_data)),
            (None, Some(cause), _) => Err(cause),
            (None, None, Some(())) if unopened => self
                .limits
                .copy()
                .map(Progress::Routed)
                .ok_or(Cause::Closed),
            (None, None, _) => Ok(Progress::Waiting),
        }
    }

    /// Sends the request for an open connection.
    ///
    /// siw first makes a TCP connection, and sleeps until that is done or TCP gives up.
    pub(crate) fn connect(
        &self,
        private_data: &[u8; 8],
        inbound: InboundDepth,
    ) -> Result<(), Cause> {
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
        })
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
            to_result(status).map_err(|error| match error {
                // On iWARP, no event says that the client has left.
                ECONNRESET | ENOTCONN | EPIPE => Cause::Withdrawn,
                _ => Cause::Setup("accept", error),
            })
        })
    }

    /// The id, if it has a queue pair.
    fn opened(&self, resources: &Resources) -> Result<*mut bindings::rdma_cm_id, Cause> {
        let id = self.hardware.as_ref().and(resources.id);
        Ok(id.ok_or(Cause::Closed)?.as_ptr())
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
    // SAFETY: This is the id's handler.
    unsafe { connection.device.take(id) };
    let error = || to_result(event.status).err().unwrap_or(EIO);

    match event.event {
        bindings::RDMA_CM_EVENT_ADDR_RESOLVED => {
            // SAFETY: Resolving has bound the id to a device.
            connection.limits.populate(unsafe { attach(record, id) });
            connection.handler().progressed();
        }
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => {
            handshake.routed.populate(());
            connection.handler().progressed();
        }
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
            connection.handler().progressed();
        }
        bindings::RDMA_CM_EVENT_ADDR_ERROR => connection.fail(Cause::NoDevice(error())),
        bindings::RDMA_CM_EVENT_ROUTE_ERROR => connection.fail(Cause::NoRoute),
        bindings::RDMA_CM_EVENT_CONNECT_ERROR => connection.fail(Cause::Setup("connect", error())),
        bindings::RDMA_CM_EVENT_UNREACHABLE => connection.fail(Cause::Unreachable),
        bindings::RDMA_CM_EVENT_REJECTED if record.role() == Role::Server => {
            connection.fail(Cause::Withdrawn);
        }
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
