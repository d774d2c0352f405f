// SPDX-License-Identifier: GPL-2.0

//! Connecting and accepting.
//!
//! No thread waits for the peer. A client starts each step and returns. When rdma_cm reports the
//! result, the connection's handler is told and asks for the [`ConnectState`]. rdma_cm also decides
//! when to give up, for only it knows whether a server has the request and is slow to accept it.
//!
//! A step that fails ends the connection, so the caller can simply drop it.

use super::{
    directory::{Identity, Room},
    liveness,
    queues::Queues,
    send::ChainData,
    watchdog::TICK,
    ConnRef, Connection, Handler, QpConfig, OWNER,
};
use crate::{
    compat::{prelude::*, SetOnce},
    observe::{trace, Cause, DeviceName, LocalPort, OpenRecord, Record, Stat},
    os::{
        alloc::{AllocMode, NoIo},
        net::Namespace,
        work::{Started, Workqueue},
    },
    protocol::{list::List, paths::Path},
    rdma::{
        CmEvent, CmEventKind, CmHandler, CmId, ConnParams, ConnectRequest, Cq, InboundDepth,
        Limits, OutboundDepth, Pd, Port, QueuePair,
    },
};
use core::{mem, net::SocketAddr, ops::Deref};
use kernel::sync::{Arc, UniqueArc};

/// How long rdma_cm may take to resolve an address, and then a route, in milliseconds.
const RESOLVE_MS: u32 = 5000;

/// How often the device repeats an unacknowledged packet.
const RETRIES: u8 = 6;

/// The rdma_cm object that a connection has at present.
pub(super) enum Cm<H: Handler> {
    Idle,
    Id(CmId),
    /// The queue pair owns the id.
    Qp(QueuePair<ChainData<H>>),
    /// The connection has been torn down.
    Closed,
}

/// The steps of connecting that have been taken.
#[derive(Default)]
pub(super) struct Handshake {
    /// Whether the connection came from a listener.
    is_passive: bool,
    /// The limits of the port, once the address is resolved.
    pub(super) limits: SetOnce<Limits>,
    /// The local address of a client, at the same time.
    pub(super) local: SetOnce<SocketAddr>,
    /// Whether rdma_cm has been asked for the route.
    routing: SetOnce<()>,
    routed: SetOnce<()>,
    /// Whether the queue pair has been created.
    opened: SetOnce<()>,
    /// The private data with which the peer has accepted.
    private_data: SetOnce<List<u8, 255>>,
}

impl Handshake {
    pub(super) fn is_established(&self) -> bool {
        self.private_data.as_ref().is_some()
    }
}

/// The entry in the directory for the connection that has `record`.
fn directory_room(record: &Record) -> Result<Room> {
    let (id, origin) = (record.id(), record.origin());
    Room::new(Identity {
        id,
        namespace: origin.namespace,
        peer: origin.peer,
    })
}

/// How far a client's connection has come.
pub(crate) enum ConnectState<'a> {
    /// rdma_cm is resolving the address, or waits for the server.
    Waiting,
    /// The peer is reached through a port with these limits. The next steps are
    /// [`ConnOwner::open`] and [`ConnOwner::connect`].
    Routed(Limits),
    /// The server has accepted, with this private data.
    Established(&'a [u8]),
}

/// Notes in `record` where its connection is attached.
pub(super) fn record_port(record: &Record, port: &Port) {
    record.attached(LocalPort {
        local: port.local,
        device: DeviceName(port.device_name),
        port: port.number,
        iwarp: port.limits.iwarp,
    });
}

fn params(private_data: &[u8], inbound: InboundDepth, outbound: OutboundDepth) -> ConnParams<'_> {
    ConnParams {
        private_data,
        inbound,
        outbound,
        retries: RETRIES,
        // Credits guarantee a Receive for every Send, and iWARP could not retry anyway.
        rnr_retries: 0,
    }
}

/// The one owner of a connection. Dropping it shuts the connection down, and sleeps.
pub(crate) struct ConnOwner<H: Handler>(Started<Connection<H>>);

impl<H: Handler> ConnOwner<H> {
    /// A client's connection, which is yet to be resolved.
    pub(crate) fn new(record: OpenRecord, handler: H) -> Result<Self> {
        let _scope = NoIo::enter();
        let entry = directory_room(&record)?;
        let connection = Connection::new(record, handler, Cm::Idle, Handshake::default());
        Ok(Self::start(Arc::pin_init(connection, GFP_KERNEL)?, entry))
    }

    /// A server's connection, for `request`. It must not be dropped by the request's handler.
    pub(super) fn adopt(
        request: ConnectRequest<'_>,
        record: OpenRecord,
        handler: H,
    ) -> Result<Self> {
        let handshake = Handshake {
            is_passive: true,
            ..Default::default()
        };
        handshake.limits.populate(request.port().limits);
        let (room, entry) = (UniqueArc::new_uninit(GFP_KERNEL)?, directory_room(&record)?);
        let connection = request.take(|id| {
            let connection = Connection::new(record, handler, Cm::Id(id), handshake);
            let Ok(connection) = room.pin_init_with(connection);
            connection.into()
        });
        Ok(Self::start(connection?, entry))
    }

    fn start(connection: Arc<Connection<H>>, entry: Room) -> Self {
        let this = Self(Started::new(connection, |connection| &connection.timer));
        entry.list(this.arc());
        this
    }

    fn arc(&self) -> Arc<Connection<H>> {
        Arc::clone(&self.0)
    }

    pub(crate) fn share(&self) -> ConnRef<H> {
        ConnRef(self.arc())
    }

    /// Runs one step. Its failure ends the connection, whose cause is returned.
    fn step(&self, run: impl FnOnce(&mut Cm<H>) -> Result<(), Cause>) -> Result<(), Cause> {
        let _scope = NoIo::enter();
        let mut cm = self.cm.lock();
        if !self.has_ended() {
            run(&mut cm).unwrap_or_else(|cause| self.fail(cause));
        }
        self.cause().map_or(Ok(()), Err)
    }

    /// Starts to look for the device and the route of `path`.
    pub(crate) fn resolve(&self, net: &Namespace, path: Path) -> Result<(), Cause> {
        self.step(|cm| {
            let Cm::Idle = cm else {
                return Err(Cause::Closed);
            };
            let id = CmId::new(net, OWNER, self.arc());
            let mut id = id.map_err(|error| Cause::Setup("create an id", error))?;
            path.traffic_class
                .inspect(|&class| id.set_traffic_class(class));
            let started = (liveness::ack_timeout().map_or(Ok(()), |it| id.set_ack_timeout(it)))
                .and_then(|()| id.resolve_address(path.local, path.remote, RESOLVE_MS));
            *cm = Cm::Id(id);
            started.map_err(Cause::NoDevice)
        })
    }

    /// How far the connection has come, or why it has ended. May sleep.
    pub(crate) fn state(&self) -> Result<ConnectState<'_>, Cause> {
        let steps = &self.handshake;
        let limits = steps.limits.copy();
        // This allocates, so it is left to the caller's thread, which may have reserves.
        if limits.is_some() && steps.routing.populate(()) {
            self.step(|cm| match cm {
                Cm::Id(id) => id.resolve_route(RESOLVE_MS).map_err(|_| Cause::NoRoute),
                _ => Err(Cause::Closed),
            })?;
        }
        let can_open = steps.routed.as_ref().is_some() && steps.opened.as_ref().is_none();
        match (steps.private_data.as_ref(), self.cause(), limits) {
            (Some(private_data), ..) => Ok(ConnectState::Established(private_data)),
            (None, Some(cause), _) => Err(cause),
            (None, None, Some(limits)) if can_open => Ok(ConnectState::Routed(limits)),
            (None, None, _) => Ok(ConnectState::Waiting),
        }
    }

    /// Creates the queues and the reserves, and posts `receives` Receives.
    pub(crate) fn open(&self, config: QpConfig, receives: u32) -> Result<(), Cause> {
        let failed = |step| move |error| Cause::Setup(step, error);
        self.step(|cm| {
            let (device, port) = match cm {
                Cm::Id(id) => id.attachment().ok_or(Cause::Closed)?,
                _ => return Err(Cause::Closed),
            };
            let caps = config.caps(&port.limits).ok_or(Cause::Unsupported)?;
            let pd = Pd::new(device).map_err(failed("allocate a protection domain"))?;
            // ib_core's own workers preempt all others. At normal priority, one worker can go on
            // from a completion to the RPC that it ends.
            let polling = Some(Workqueue::Completions);
            let cq = Cq::new(device, caps.completions(), polling, self.arc());
            let cq = cq.map_err(failed("create a completion queue"))?;

            let Cm::Id(id) = mem::replace(cm, Cm::Idle) else {
                return Err(Cause::Closed);
            };
            let created = QueuePair::new(id, pd, cq, caps, self.arc());
            let (qp, send_queue, recv_queue) = created.map_err(failed("create a queue pair"))?;
            let handle = qp.handle().clone();
            *cm = Cm::Qp(qp);
            self.handshake.opened.populate(());
            self.record().set(Stat::SendQueueDepth, caps.send_depth);

            let queues = Queues::new(handle, config, send_queue, recv_queue, &self.share());
            self.queues
                .populate(queues.map_err(failed("allocate buffers"))?);
            let qp = self.qp().ok_or(Cause::Closed)?;
            let added = (0..receives).try_for_each(|_| qp.add_receive(AllocMode::Wait));
            added.map_err(failed("allocate buffers"))
        })
    }

    /// Sends the request for an open connection. On siw, this sleeps until TCP has connected.
    pub(crate) fn connect(&self, private_data: &[u8], inbound: InboundDepth) -> Result<(), Cause> {
        self.step(|cm| {
            let Cm::Qp(qp) = cm else {
                return Err(Cause::Closed);
            };
            let params = params(private_data, inbound, OutboundDepth::NONE);
            qp.connect(&params).map_err(|error| match error {
                ECONNREFUSED | ECONNRESET => Cause::Refused,
                ETIMEDOUT | EHOSTUNREACH | ENETUNREACH => Cause::Unreachable,
                _ => Cause::Setup("connect", error),
            })
        })
    }

    /// Accepts an open connection that came from a listener.
    ///
    /// Work may be posted at once; it waits until the connection is established.
    pub(crate) fn accept(&self, private_data: &[u8], outbound: OutboundDepth) -> Result<(), Cause> {
        self.step(|cm| {
            let Cm::Qp(qp) = cm else {
                return Err(Cause::Closed);
            };
            let params = params(private_data, InboundDepth::NONE, outbound);
            qp.accept(&params).map_err(|error| match error {
                // On iWARP, no event says that the client has left.
                ECONNRESET | ENOTCONN | EPIPE => Cause::Withdrawn,
                _ => Cause::Setup("accept", error),
            })
        })
    }
}

impl<H: Handler> Deref for ConnOwner<H> {
    type Target = Connection<H>;

    fn deref(&self) -> &Connection<H> {
        &self.0
    }
}

impl<H: Handler> Drop for ConnOwner<H> {
    fn drop(&mut self) {
        self.tear_down(Cause::Closed);
    }
}

impl<H: Handler> CmHandler for Connection<H> {
    fn cm_event(&self, CmEvent { kind, name, status }: CmEvent<'_>) {
        trace::rpcrdma_cm_event(self.record(), name, status);
        let steps = &self.handshake;
        match kind {
            CmEventKind::AddressResolved(port) => {
                record_port(self.record(), port);
                steps.local.populate(port.local);
                steps.limits.populate(port.limits);
                self.handler().progressed();
            }
            CmEventKind::RouteResolved => {
                steps.routed.populate(());
                self.handler().progressed();
            }
            CmEventKind::Established(private_data) => {
                if let Some(qp) = self.qp_while_draining() {
                    qp.queues().sends.start(self);
                }
                self.wake(TICK);
                let mut copy = List::default();
                // Its length is one byte on the wire, so the list takes it all.
                let _ = private_data.iter().try_for_each(|&byte| copy.push(byte));
                steps.private_data.populate(copy);
                self.handler().progressed();
            }
            CmEventKind::AddressError(error) => self.fail(Cause::NoDevice(error)),
            CmEventKind::RouteError => self.fail(Cause::NoRoute),
            CmEventKind::ConnectError(error) => self.fail(Cause::Setup("connect", error)),
            CmEventKind::Unreachable => self.fail(Cause::Unreachable),
            CmEventKind::Rejected { .. } if steps.is_passive => self.fail(Cause::Withdrawn),
            CmEventKind::Rejected { stale: true } => self.fail(Cause::Stale),
            CmEventKind::Rejected { stale: false } => self.fail(Cause::Refused),
            CmEventKind::Disconnected => self.fail(Cause::PeerClosed),
            CmEventKind::DeviceRemoval => self.fail(Cause::DeviceRemoved),
            CmEventKind::AddressChange => self.fail(Cause::AddressChanged),
            CmEventKind::Other => {}
        }
    }
}
