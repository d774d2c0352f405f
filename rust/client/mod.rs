// SPDX-License-Identifier: GPL-2.0

//! xprtrdma: the transport under an NFS mount.
//!
//! A [`Client`] lasts as long as its `rpc_xprt`. Each connection has a new `ClientConn`, so
//! nothing from an old connection can meet the state of the next.

#![forbid(unsafe_code)]

mod attempt;
mod call;
mod callback;
mod conn;
mod connect;
mod failback;
mod failure;
pub(crate) mod path_table;
mod rails;
mod statistics;

use self::{conn::ClientConn, connect::Dialler, statistics::Statistics};
use crate::{
    compat::prelude::*,
    observe::Cause,
    os::{alloc::AllocMode, net::Namespace},
    protocol::{
        credits::CLIENT_CALLBACKS,
        header::MIN_SIZE,
        paths::Membership,
        reconnect::{ConnectParams, Connector},
        xdr::Xid,
    },
    settings::CLIENT_SLOTS,
    sunrpc::xprt::{self, DisconnectReason, Rqst, XprtHandle, STATISTICS},
    transport::{ConnOwner, ConnRef, Connection},
};
use core::{net::IpAddr, time::Duration};
use kernel::{
    page::PAGE_SIZE,
    sync::{
        atomic::{Atomic, Relaxed},
        new_spinlock, Arc, Mutex, SpinLock,
    },
};

#[derive(Default)]
struct State {
    /// It is taken only once it has been shut down.
    connection: Option<ConnOwner<ClientConn>>,
    /// A connection that is ready comes with the time that it took to make.
    connector: Connector<(ConnOwner<ClientConn>, Duration)>,
    /// What the latest RPC that asked for a connection has found in its switch.
    member: Membership,
    /// Why the connection ended, until the connector has heard.
    ended: Option<Cause>,
}

pub(crate) struct Client {
    xprt: XprtHandle,
    slots: u32,
    state: Pin<KBox<SpinLock<State>>>,
    /// Only the connector takes this lock.
    dialler: Pin<KBox<Mutex<Dialler>>>,
    statistics: Arc<Statistics>,
    /// The lesser inline threshold of the latest connection.
    threshold: Atomic<u32>,
    /// The callbacks that each connection needs Receives for. Most transports never get any.
    callback_credits: Atomic<u32>,
}

impl Client {
    fn connection(&self) -> Option<ConnRef<ClientConn>> {
        self.state.lock().connection.as_ref().map(ConnOwner::share)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.dialler.lock().give_up();
    }
}

impl xprt::Client for Client {
    fn slots() -> u32 {
        CLIENT_SLOTS.get()
    }

    fn new(xprt: XprtHandle, slots: u32) -> Result<Self> {
        Ok(Self {
            xprt,
            slots,
            state: KBox::pin_init(new_spinlock!(State::default()), GFP_KERNEL)?,
            dialler: Dialler::new()?,
            statistics: Arc::new(Statistics::new(), GFP_KERNEL)?,
            threshold: Atomic::new(1024),
            callback_credits: Atomic::new(0),
        })
    }
}

impl xprt::Transport for Client {
    fn connect(&self, params: ConnectParams, member: &Membership) -> Result<Option<Duration>> {
        let mut state = self.state.lock();
        if state.connection.is_some() {
            // It cannot happen, since sunrpc closes a transport before it connects it again.
            drop(state);
            self.xprt.disconnect();
            return Ok(None);
        }
        state.member = *member;
        let Some((connection, took)) = state.connector.ask(params) else {
            self.xprt.advance_within(Duration::ZERO);
            return Ok(None);
        };
        let connection = state.connection.insert(connection);
        if let Some(established) = connection.handler().established.as_ref() {
            self.threshold.store(
                established
                    .negotiated
                    .send
                    .get()
                    .min(established.negotiated.receive),
                Relaxed,
            );
        }
        connection.handler().report_failure(connection);
        // It may be on another path than its own.
        self.xprt.advance_within(Duration::from_millis(100));
        Ok(Some(took))
    }

    fn advance(&self, net: &Namespace) {
        connect::advance(self, net);
    }

    fn prepare(&self, request: &Rqst<'_>) {
        if let Some(qp) = self.connection().as_deref().and_then(Connection::qp) {
            if let Some(established) = qp.handler().established.as_ref() {
                call::prepare(&qp, established, request);
            }
        }
    }

    fn send(&self, request: &Rqst<'_>) -> Result {
        let connection = self.connection();
        let qp = connection.as_ref().and_then(|connection| connection.qp());
        let Some((qp, established)) = qp
            .as_ref()
            .and_then(|qp| Some((qp, qp.handler().established.as_ref()?)))
        else {
            self.xprt.disconnect();
            return Err(ENOTCONN);
        };
        let send = || match request.is_callback_reply() {
            true => callback::reply(qp, established, request),
            false => callback::add_receives(self, qp, AllocMode::NoWait)
                .and_then(|()| call::send(qp, established, request)),
        };
        loop {
            match send() {
                sent @ (Ok(()) | Err(EAGAIN | ENOTCONN)) => return sent,
                // The RPCs behind this one are prepared once and then wait, so this ends.
                Err(ENOMEM) if qp.discard_all_prepared() => {}
                Err(error) => return call::failed(qp, request, error),
            }
        }
    }

    fn cancel(&self, xid: Xid) {
        let Some(mut connection) = self.connection() else {
            return;
        };
        connection.cancel_prepared(xid);
        if let Some(established) = connection.handler().established.as_ref() {
            established.requester.cancel(&connection, xid);
        }
    }

    fn release_pages(&self) {
        if let Some(qp) = self.connection().as_deref().and_then(Connection::qp) {
            qp.release_pages();
        }
    }

    fn disconnect(&self, why: DisconnectReason) {
        if let Some(connection) = self.connection() {
            connection.fail(match why {
                DisconnectReason::Timeout => Cause::Timeout,
                DisconnectReason::Injected => Cause::Injected,
            });
        }
    }

    fn close(&self) {
        let unused = self.state.lock().connector.cancel();
        self.xprt.advance_within(Duration::ZERO);
        drop(unused);

        let Some(mut connection) = self.connection() else {
            return;
        };
        connection.handler().keep_quiet();
        connection.shut_down(Cause::Closed);

        let established = connection.handler().established.as_ref();
        let had_a_reply = established.is_some_and(|it| it.requester.has_had_a_reply());
        let mut state = self.state.lock();
        let owner = state.connection.take();
        state.connector.ended(had_a_reply);
        state.ended = connection.cause();
        self.statistics.absorb(connection.record());
        drop(state);
        self.xprt.advance_within(Duration::ZERO);
        drop(owner);
    }

    fn source(&self) -> Option<IpAddr> {
        Some(self.connection()?.local_address()?.ip())
    }

    fn expect_callbacks(&self) {
        self.callback_credits.store(CLIENT_CALLBACKS, Relaxed);
    }

    fn callback_size(&self) -> u32 {
        self.threshold
            .load(Relaxed)
            .min(PAGE_SIZE as u32)
            .saturating_sub(MIN_SIZE)
    }

    fn statistics(&self) -> [u64; STATISTICS] {
        let state = self.state.lock();
        self.statistics.fields(
            state
                .connection
                .as_ref()
                .map(|connection| connection.record()),
        )
    }
}
