// SPDX-License-Identifier: GPL-2.0

//! The calling side of sunrpc: `rpc_xprt`, for a client and for a server's callbacks.

mod address;
mod buffers;
mod callback;
mod class;
mod connect;
mod handle;
mod ops;
pub(crate) mod reply;
mod rqst;
mod switch;

pub(super) use self::class::{reverse, Unregistered};
pub(crate) use self::{
    class::Class,
    handle::{Fenced, XprtHandle},
    rqst::Rqst,
};

use crate::{
    bindings,
    compat::prelude::*,
    os::{net::Namespace, work::Timer},
    protocol::{paths::Membership, reconnect::ConnectParams, xdr::Xid},
};
use core::{net::IpAddr, time::Duration};
use kernel::types::Opaque;

/// How many numbers a transport adds to its line in mountstats.
pub(crate) const STATISTICS: usize = 17;

/// Why sunrpc wants a connection ended.
#[derive(Clone, Copy)]
pub(crate) enum DisconnectReason {
    /// An RPC has had no answer in time.
    Timeout,
    /// Fault injection wants a disconnect.
    Injected,
}

/// What carries Calls. Its methods may sleep, unless they say otherwise.
pub(crate) trait Transport: Sized + Send + Sync + 'static {
    /// An RPC waits for a connection. Must not sleep, and never runs beside `send` or `close`.
    ///
    /// If one is ready, this takes it into use and returns how long it took to make. Otherwise
    /// [`XprtHandle::end_wait`] has to follow, unless the transport is closed first.
    fn connect(&self, params: ConnectParams, member: &Membership) -> Result<Option<Duration>>;

    /// Works on a connection after [`XprtHandle::advance_within`]. It never runs twice at once.
    fn advance(&self, _net: &Namespace) {}

    /// A Call that [has a payload](Rqst::has_payload) has been encoded for its first transmission,
    /// perhaps once more. This runs in the thread of its RPC, beside any other method.
    fn prepare(&self, _request: &Rqst<'_>) {}

    /// Sends one message; never two at once.
    ///
    /// `EAGAIN` follows [`XprtHandle::wait_for_room`], `ENOBUFS` is tried again after a pause, and
    /// `ENOTCONN` after reconnecting.
    fn send(&self, request: &Rqst<'_>) -> Result;

    /// An RPC ends without a Reply. On return, no device may touch its memory.
    fn cancel(&self, xid: Xid);

    /// An RPC with many pages has ended with a Reply. This runs in the thread of that RPC.
    fn release_pages(&self) {}

    /// Starts to end the connection. Must not sleep.
    fn disconnect(&self, why: DisconnectReason);

    /// Ends the connection or the attempt at one. On return, no device may touch any RPC's memory.
    fn close(&self);

    /// The local address of the connection in use.
    fn source(&self) -> Option<IpAddr> {
        None
    }

    /// NFS is about to tell the server that it may send callbacks on this transport.
    fn expect_callbacks(&self) {}

    /// The longest callback or callback Reply. Must not sleep.
    fn callback_size(&self) -> u32 {
        0
    }

    /// Must not sleep.
    fn statistics(&self) -> [u64; STATISTICS] {
        [0; STATISTICS]
    }
}

/// A [`Transport`] that makes its own connections.
pub(crate) trait Client: Transport {
    /// The most RPCs at once for a transport that is made now.
    fn slots() -> u32;

    fn new(handle: XprtHandle, slots: u32) -> Result<Self>;
}

/// What every `rpc_xprt` of ours is the start of. C allocates and frees it.
#[repr(C)]
struct Holder<T: Transport> {
    raw: Opaque<bindings::rpc_xprt>,
    inner: Pin<KBox<Inner<T>>>,
}

#[pin_data]
struct Inner<T: Transport> {
    transport: T,
    handle: XprtHandle,
    /// The address that the transport was made for. sysfs can give it another.
    first_address: IpAddr,
    buffers: Pin<KBox<buffers::Pool>>,
    #[pin]
    connector: Timer<Self>,
}

/// # Safety
///
/// `raw` must be a transport made for a `T`, and not be destroyed during `'a`.
unsafe fn inner<'a, T: Transport>(raw: *mut bindings::rpc_xprt) -> &'a Inner<T> {
    // SAFETY: By the contract, it is the start of a holder.
    unsafe { &(*raw.cast::<Holder<T>>()).inner }
}
