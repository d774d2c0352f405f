// SPDX-License-Identifier: GPL-2.0

//! The server's side of sunrpc: `svc_xprt` and its class.

mod class;
mod dispatch;
mod handle;

pub(crate) use self::{
    class::Class,
    dispatch::{Arguments, BusyGuard, Call, Context},
    handle::XprtHandle,
};

use super::{xdr::XdrBuf, xprt};
use crate::{
    compat::prelude::*,
    os::{memory::Readable, net::Namespace, queue::Item},
    protocol::message::Results,
};
use core::net::SocketAddr;

/// A transport that accepts connections. All its methods may sleep.
pub(crate) trait ListenXprt: Sized + Send + Sync + 'static {
    /// What all listeners of the class have in common.
    type Shared: Send + Sync;
    type Transport: Transport;

    fn new(
        shared: &Self::Shared,
        handle: XprtHandle,
        net: Namespace,
        address: SocketAddr,
    ) -> Result<Self>;

    /// The address, with the port that was bound.
    fn address(&self) -> SocketAddr;

    /// Takes a connection after [`XprtHandle::connection_waits`], which it repeats if more wait.
    fn accept(&self) -> Option<Self::Transport>;

    fn close(&self);
}

/// A connection to a client. Its methods may sleep, unless they say otherwise.
pub(crate) trait Transport: Sized + Send + Sync + 'static {
    type Call: Call;
    /// What sends callbacks over this connection.
    type Backchannel: xprt::Transport;

    /// The handle, which has no effect before [`Transport::start`].
    fn handle(&self) -> &XprtHandle;

    /// The local address and the client's.
    fn addresses(&self) -> (SocketAddr, SocketAddr);

    /// Starts to take Calls of up to `limit` bytes. After a failure the transport is closed.
    fn start(&self, limit: u32) -> Result;

    /// Whether Calls should be dispatched. Any context may ask.
    ///
    /// The caller has just set a flag. After a no, [`XprtHandle::room_available`] has to see
    /// that flag.
    fn has_room(&self) -> bool;

    /// Takes a Call after [`XprtHandle::call_waits`]. Another thread may come once `busy` is
    /// dropped.
    fn receive(&self, busy: BusyGuard<'_>) -> Option<Item<Context<Self::Call>>>;

    /// Answers a Call. Pages of `reply` to which references are taken are not reused.
    fn reply(
        &self,
        call: Item<Context<Self::Call>>,
        reply: Result<XdrBuf<'_, Readable>>,
        results: &Results,
    ) -> Result;

    /// The service drops a Call without an answer.
    fn release(&self, call: Item<Context<Self::Call>>);

    /// Called at most once, when the service first wants to call back.
    fn backchannel(&self, handle: xprt::XprtHandle) -> Result<Self::Backchannel>;

    /// The service is done with the connection. Other threads may still be answering Calls.
    fn close(&self);
}
