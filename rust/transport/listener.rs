// SPDX-License-Identifier: GPL-2.0

//! Listening for connections, and listening again when the address comes back to a device.
//!
//! rdma_cm's handler only makes a connection for each request and queues it. An nfsd thread takes
//! it from there, allocates its queues and accepts it. A request that ends while it waits tears
//! itself down like any connection, and is skipped.
//!
//! If the address leaves its device, the listener's timer destroys the id, and tries to bind a new
//! one until that succeeds.

use super::{connect::record_port, ConnOwner, Handler, OWNER};
use crate::{
    compat::{prelude::*, AtomicFlag},
    observe::{log, Cause, ListenerEntry, OpenRecord, Origin},
    os::{
        alloc::NoIo,
        net::{Namespace, NamespaceId},
        time,
        work::{Job, Started, Timer},
    },
    rdma::{CmListener, ConnectRequest, ListenHandler},
};
use core::{mem, net::SocketAddr, time::Duration};
use kernel::{
    static_lock_class,
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
};

/// The most requests that wait to be taken. Later ones are ignored, or on iWARP rejected.
const BACKLOG: u16 = 4096;

/// From this many on, requests that are of no use are cleared away.
const CROWDED: usize = BACKLOG as usize / 2;

/// An iWARP client may have given up after this long, and nothing tells the server. siw's does
/// after 10 seconds.
const IWARP_PATIENCE: Duration = Duration::from_secs(5);

/// How often a listener whose address has no device looks for one.
const RETRY: Duration = Duration::from_millis(500);

/// Decides about the requests that reach a [`Listener`]. Both methods may sleep briefly.
pub(crate) trait Acceptor: Send + Sync + 'static {
    type Handler: Handler;

    /// Makes the handler for a new connection, or rejects it.
    fn admit(&self, request: &ConnectRequest<'_>) -> Result<Self::Handler, Cause>;

    /// [`Listener::take`] has something to return.
    fn pending(&self);
}

/// A connection that has not been accepted yet.
struct Pending<H: Handler> {
    connection: ConnOwner<H>,
    /// From when its client may have left unnoticed, since boot.
    stale_at: Option<Duration>,
}

impl<H: Handler> Pending<H> {
    fn may_be_stale(&self) -> bool {
        self.stale_at.is_some_and(|at| time::now() > at)
    }
}

/// The part of a listener that rdma_cm's handler uses.
#[pin_data]
struct Backlog<A: Acceptor> {
    acceptor: A,
    namespace: NamespaceId,
    #[pin]
    pending: Mutex<KVVec<Pending<A::Handler>>>,
    /// Whether the id has lost its device.
    lost: AtomicFlag,
    #[pin]
    timer: Timer<Binder<A>>,
}

impl<A: Acceptor> Backlog<A> {
    /// Removes the request whose index `choose` returns. The caller drops it without the lock.
    fn remove(
        &self,
        choose: impl Fn(&[Pending<A::Handler>]) -> Option<usize>,
    ) -> Option<ConnOwner<A::Handler>> {
        let mut pending = self.pending.lock();
        let index = choose(&pending)?;
        Some(pending.remove(index).ok()?.connection)
    }

    /// Frees the requests that have ended while they waited, and stale ones if room is short.
    fn make_room(&self) {
        let useless = |pending: &[Pending<A::Handler>]| {
            let crowded = pending.len() >= CROWDED;
            let mut requests = pending.iter();
            requests.position(|it| it.connection.has_ended() || crowded && it.may_be_stale())
        };
        while self.remove(useless).is_some() {}
    }

    fn admit(&self, request: ConnectRequest<'_>) -> Result<Pending<A::Handler>> {
        let record = OpenRecord::new(Origin::server(self.namespace, request.peer()), None)?;
        record_port(&record, request.port());
        let handler = self.acceptor.admit(&request).map_err(|cause| {
            record.ended(cause);
            ECONNREFUSED
        })?;
        let iwarp = request.port().limits.iwarp;
        Ok(Pending {
            stale_at: iwarp.then(|| time::now().saturating_add(IWARP_PATIENCE)),
            connection: ConnOwner::adopt(request, record, handler)?,
        })
    }
}

impl<A: Acceptor> ListenHandler for Backlog<A> {
    fn requested(&self, request: ConnectRequest<'_>) -> Result {
        let _scope = NoIo::enter();
        let mut pending = self.pending.lock();
        if pending.len() >= CROWDED {
            self.timer.schedule(RETRY);
        }
        if pending.len() >= BACKLOG.into() {
            return Err(ENOMEM);
        }
        pending.reserve(1, GFP_KERNEL)?;
        // There is room, so this cannot drop the connection, which would wait for this handler.
        let _ = pending.push_within_capacity(self.admit(request)?);
        drop(pending);
        self.acceptor.pending();
        Ok(())
    }

    fn lost_device(&self) {
        self.lost.store(true, Relaxed);
        self.timer.schedule(Duration::ZERO);
    }
}

struct Binding {
    id: Option<CmListener>,
    /// Has the port that was bound, once there is one.
    address: SocketAddr,
    entry: Option<ListenerEntry>,
}

/// The part of a listener that owns its id.
#[pin_data]
struct Binder<A: Acceptor> {
    backlog: Arc<Backlog<A>>,
    net: Namespace,
    #[pin]
    binding: Mutex<Binding>,
}

impl<A: Acceptor> Binder<A> {
    fn listen(&self, binding: &mut Binding) -> Result {
        let _scope = NoIo::enter();
        let handler = self.backlog.clone();
        let id = CmListener::new(&self.net, OWNER, binding.address, BACKLOG, handler)?;
        (binding.address, binding.id) = (id.address(), Some(id));
        Ok(())
    }
}

impl<A: Acceptor> Job for Binder<A> {
    fn run(&self) {
        self.backlog.make_room();
        let mut binding = self.binding.lock();
        let lost = self.backlog.lost.xchg(false, Relaxed);
        if lost {
            binding.id = None;
        }
        let bound = binding.id.is_some() || self.listen(&mut binding).is_ok();
        if let Some(entry) = &binding.entry {
            entry.set_bound(bound);
        }
        if !bound {
            self.backlog.timer.schedule(RETRY);
        }
        if lost && !bound {
            let address = binding.address;
            log!(
                "listener {address}: its RDMA device is gone, and it waits for one; \
                 check `rdma link`"
            );
        }
    }
}

/// A listening endpoint. Dropping it rejects the requests that were not taken, and sleeps.
pub(crate) struct Listener<A: Acceptor>(Started<Binder<A>>);

impl<A: Acceptor> Listener<A> {
    /// Listens on `address`, which may be a wildcard, in its own family only.
    pub(crate) fn new(net: Namespace, address: SocketAddr, acceptor: A) -> Result<Self> {
        let namespace = net.id();
        let backlog = pin_init!(Backlog {
            acceptor,
            namespace,
            pending <- new_mutex!(KVVec::new()),
            lost: AtomicFlag::new(false),
            timer <- Timer::new(static_lock_class!()),
        });
        let backlog = Arc::pin_init(backlog, GFP_KERNEL)?;
        let binder = pin_init!(Binder {
            backlog,
            net,
            binding <- new_mutex!(Binding { id: None, address, entry: None }),
        });
        let binder = Arc::pin_init(binder, GFP_KERNEL)?;
        let this = Self(Started::new(binder, |binder| &binder.backlog.timer));
        let mut binding = this.0.binding.lock();
        this.0.listen(&mut binding)?;
        binding.entry = Some(ListenerEntry::new(binding.address)?);
        drop(binding);
        Ok(this)
    }

    /// The address, with the port that was bound.
    pub(crate) fn address(&self) -> SocketAddr {
        self.0.binding.lock().address
    }

    /// Takes the oldest request whose client still waits, and says whether there are more.
    ///
    /// Requests that may be stale come last, the newest first. Otherwise a server that has fallen
    /// behind would only ever reach requests whose clients have left and asked again.
    pub(crate) fn take(&self) -> Option<(ConnOwner<A::Handler>, bool)> {
        let next = |pending: &[Pending<A::Handler>]| {
            let fresh = pending.iter().position(|request| !request.may_be_stale());
            fresh.or(pending.len().checked_sub(1))
        };
        let backlog = &self.0.backlog;
        loop {
            let connection = backlog.remove(next)?;
            if !connection.has_ended() {
                return Some((connection, !backlog.pending.lock().is_empty()));
            }
        }
    }

    /// Stops listening, for good, and rejects the requests that were not taken.
    pub(crate) fn close(&self) {
        self.0.backlog.timer.stop();
        let mut binding = self.0.binding.lock();
        (binding.id, binding.entry) = (None, None);
        drop(binding);
        let pending = mem::take(&mut *self.0.backlog.pending.lock());
        drop(pending);
    }
}

impl<A: Acceptor> Drop for Listener<A> {
    fn drop(&mut self) {
        self.close();
    }
}
