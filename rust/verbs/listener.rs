// SPDX-License-Identifier: GPL-2.0

//! Listening for connections, and listening again when the address comes back to a device.

use super::{
    cm::ConnectRequest,
    id::{self, DeviceReference},
    Handler, Owner,
};
use crate::{
    bindings,
    observe::{log, Cause, Listing},
    os::{
        alloc::NoIo,
        net::{Namespace, RawAddress},
        work::{Job, Timer},
    },
};
use core::{net::SocketAddr, ptr::NonNull, time::Duration};
use kernel::{
    error::to_result,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        new_mutex, Mutex,
    },
};

/// The most requests that wait to be taken. Later ones are rejected.
const BACKLOG: usize = 4096;

/// An iWARP client may have given up after this long, and nothing tells the server. siw's does
/// after 10 seconds.
const IWARP_PATIENCE: Duration = Duration::from_secs(5);

/// Whether the client of `request` may have left unnoticed.
fn is_doubtful<H: Handler>(request: &Owner<H>) -> bool {
    let iwarp = request.limits.as_ref().is_some_and(|limits| limits.iwarp);
    iwarp && request.record().elapsed() > IWARP_PATIENCE
}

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

/// An id that listens. Dropping it waits for its handler.
struct Id(NonNull<bindings::rdma_cm_id>);

// SAFETY: Any thread may destroy an id.
unsafe impl Send for Id {}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: The id is live and has no queue pair, and its handler never drops it.
        unsafe { DeviceReference::new().destroy(self.0) };
    }
}

struct Binding {
    id: Option<Id>,
    /// Has the port that was bound, once there is one.
    address: SocketAddr,
    listing: Option<Listing>,
}

#[pin_data]
struct Shared<A: Acceptor> {
    acceptor: A,
    net: Namespace,
    #[pin]
    binding: Mutex<Binding>,
    /// Whether the id has lost its device.
    lost: AtomicFlag,
    #[pin]
    pending: Mutex<KVVec<Owner<A::Handler>>>,
    #[pin]
    timer: Timer<Self>,
}

impl<A: Acceptor> Shared<A> {
    fn listen(&self, binding: &mut Binding) -> Result {
        let _scope = NoIo::enter();
        // SAFETY: The `Listener` keeps `self` in place until the id has been destroyed.
        let id = Id(unsafe { id::create(&self.net, Some(Self::event), self) }?);
        let (raw, address) = (id.0.as_ptr(), RawAddress::from(binding.address));
        // SAFETY: The id is live. The address is only copied, and the bound one is a
        // `sockaddr_storage` that does not change any more.
        unsafe {
            to_result(bindings::rdma_set_afonly(raw, 1))?;
            to_result(bindings::rdma_bind_addr(raw, address.as_ptr().cast_mut()))?;
            binding.address = RawAddress::read((&raw const (*raw).route.addr.src_addr).cast())?;
            to_result(bindings::rdma_listen(raw, BACKLOG as c_int))?;
        }
        binding.id = Some(id);
        Ok(())
    }

    /// Removes the request at the index that `choose` returns. The caller drops it without the lock.
    fn remove(
        &self,
        choose: impl Fn(&[Owner<A::Handler>]) -> Option<usize>,
    ) -> Option<Owner<A::Handler>> {
        let mut pending = self.pending.lock();
        let index = choose(&pending)?;
        pending.remove(index).ok()
    }

    /// Frees the requests that have ended while they waited, and doubtful ones if room is short.
    fn make_room(&self) {
        let useless = |pending: &[Owner<A::Handler>]| {
            let crowded = pending.len() >= BACKLOG / 2;
            let mut requests = pending.iter();
            requests.position(|it| it.record().cause().is_some() || crowded && is_doubtful(it))
        };
        while self.remove(useless).is_some() {}
    }

    /// # Safety
    ///
    /// Only for the handler of an id whose context is a live `Self`.
    unsafe extern "C" fn event(
        id: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: By the contract. The id of a request inherits the listener's context.
        let (this, event) = unsafe { (&*(*id).context.cast::<Self>(), &*event) };
        match event.event {
            bindings::RDMA_CM_EVENT_CONNECT_REQUEST => {
                let _scope = NoIo::enter();
                let mut pending = this.pending.lock();
                if pending.len() >= BACKLOG / 2 {
                    // Requests that clients have withdrawn must not fill the backlog.
                    this.timer.schedule(RETRY);
                }
                if pending.len() >= BACKLOG || pending.reserve(1, GFP_KERNEL).is_err() {
                    return ENOMEM.to_errno();
                }
                // SAFETY: This is the request's handler, and it returns what `adopt` requires.
                match unsafe { Owner::adopt(id, event, |request| this.acceptor.admit(request)) } {
                    // There is room, so this cannot drop the owner.
                    Ok(owner) => drop(pending.push_within_capacity(owner)),
                    Err(error) => return error.to_errno(),
                }
                drop(pending);
                this.acceptor.pending();
            }
            bindings::RDMA_CM_EVENT_DEVICE_REMOVAL | bindings::RDMA_CM_EVENT_ADDR_CHANGE => {
                this.lost.store(true, Relaxed);
                this.timer.schedule(Duration::ZERO);
            }
            _ => {}
        }
        0
    }
}

impl<A: Acceptor> Job for Shared<A> {
    fn run(&self) {
        self.make_room();
        let mut binding = self.binding.lock();
        let lost = self.lost.xchg(false, Relaxed);
        if lost {
            binding.id = None;
        }
        let bound = binding.id.is_some() || self.listen(&mut binding).is_ok();
        if let Some(listing) = &binding.listing {
            listing.set_bound(bound);
        }
        if !bound {
            self.timer.schedule(RETRY);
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
pub(crate) struct Listener<A: Acceptor>(Pin<KBox<Shared<A>>>);

impl<A: Acceptor> Listener<A> {
    /// Listens on `address`, which may be a wildcard, in its own family only.
    pub(crate) fn new(net: Namespace, address: SocketAddr, acceptor: A) -> Result<Self> {
        let shared = pin_init!(Shared {
            acceptor,
            net,
            binding <- new_mutex!(Binding { id: None, address, listing: None }),
            lost: AtomicFlag::new(false),
            pending <- new_mutex!(KVVec::new()),
            timer <- Timer::new(static_lock_class!()),
        });
        let this = Self(KBox::pin_init(shared, GFP_KERNEL)?);
        // SAFETY: The box is pinned, and `drop` stops the timer.
        unsafe { this.0.timer.start(&this.0) };
        let mut binding = this.0.binding.lock();
        this.0.listen(&mut binding)?;
        binding.listing = Some(Listing::new(binding.address)?);
        drop(binding);
        Ok(this)
    }

    /// The address, with the port that was bound.
    pub(crate) fn address(&self) -> SocketAddr {
        self.0.binding.lock().address
    }

    /// Takes the oldest request whose client still waits, and says whether there are more.
    ///
    /// Doubtful requests come last, the newest first. Otherwise a server that has fallen behind
    /// would only ever reach requests whose clients have left and asked again.
    pub(crate) fn take(&self) -> Option<(Owner<A::Handler>, bool)> {
        let next = |pending: &[Owner<A::Handler>]| {
            let sure = pending.iter().position(|request| !is_doubtful(request));
            sure.or(pending.len().checked_sub(1))
        };
        loop {
            let request = self.0.remove(next)?;
            if request.record().cause().is_none() {
                return Some((request, !self.0.pending.lock().is_empty()));
            }
        }
    }

    /// Stops listening, for good, and rejects the requests that were not taken.
    pub(crate) fn close(&self) {
        self.0.timer.stop();
        let mut binding = self.0.binding.lock();
        (binding.id, binding.listing) = (None, None);
        drop(binding);
        let pending = core::mem::take(&mut *self.0.pending.lock());
        drop(pending);
    }
}

impl<A: Acceptor> Drop for Listener<A> {
    fn drop(&mut self) {
        self.close();
    }
}
