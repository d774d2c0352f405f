// SPDX-License-Identifier: GPL-2.0

//! xprtrdma: the transport under an NFS mount.
//!
//! A [`Client`] lasts as long as its `rpc_xprt`. Each connection is a new session, so nothing from
//! an old connection can meet the state of the next.

#![forbid(unsafe_code)]

mod attempt;
mod call;
mod callback;
mod connect;
mod failure;
mod session;
mod statistics;

use self::{attempt::Attempt, connect::Connector, session::Session, statistics::Statistics};
use crate::{
    compat::ENOTCONN,
    observe::Cause,
    os::net::Namespace,
    protocol::{header::MIN_SIZE, xdr::Xid},
    settings::CLIENT_SLOTS,
    sunrpc::xprt::{self, Demand, Doubt, Link, Request, STATISTICS},
    verbs::{Owner, Shared},
};
use core::time::Duration;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, new_spinlock, Arc, Mutex, SpinLock,
    },
};

#[derive(Default)]
struct State {
    /// It is taken only once it has been shut down.
    connection: Option<Owner<Session>>,
    connector: Connector,
}

pub(crate) struct Client {
    link: Link,
    slots: u32,
    state: Pin<KBox<SpinLock<State>>>,
    /// Only the connector takes this lock.
    attempt: Pin<KBox<Mutex<Option<Attempt>>>>,
    statistics: Arc<Statistics>,
    /// The lesser inline threshold of the latest connection.
    threshold: Atomic<u32>,
}

impl Client {
    fn connection(&self) -> Option<Shared<Session>> {
        self.state.lock().connection.as_ref().map(Owner::share)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.attempt
            .lock()
            .take()
            .into_iter()
            .for_each(Attempt::give_up);
    }
}

impl xprt::Client for Client {
    fn slots() -> u32 {
        CLIENT_SLOTS.get()
    }

    fn new(link: Link, slots: u32) -> Result<Self> {
        Ok(Self {
            link,
            slots,
            state: KBox::pin_init(new_spinlock!(State::default()), GFP_KERNEL)?,
            attempt: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            statistics: Arc::new(Statistics::new(), GFP_KERNEL)?,
            threshold: Atomic::new(1024),
        })
    }
}

impl xprt::Transport for Client {
    fn connect(&self, demand: Demand) -> Result<Option<Duration>> {
        let mut state = self.state.lock();
        if state.connection.is_some() {
            // It cannot happen, since sunrpc closes a transport before it connects it again.
            drop(state);
            self.link.disconnect();
            return Ok(None);
        }
        let Some((connection, took)) = state.connector.demand(demand) else {
            self.link.advance_within(Duration::ZERO);
            return Ok(None);
        };
        let connection = state.connection.insert(connection);
        if let Some(agreed) = connection.handler().agreed.as_ref() {
            self.threshold
                .store(agreed.terms.send.get().min(agreed.terms.receive), Relaxed);
        }
        connection.handler().report_failure(connection);
        Ok(Some(took))
    }

    fn advance(&self, net: &Namespace) {
        connect::advance(self, net);
    }

    fn send(&self, request: &Request<'_>) -> Result {
        let connection = self.connection();
        let live = connection.as_ref().and_then(|connection| connection.live());
        let Some((live, agreed)) = live
            .as_ref()
            .and_then(|live| Some((live, live.handler().agreed.as_ref()?)))
        else {
            self.link.disconnect();
            return Err(ENOTCONN);
        };
        let sent = match request.is_callback_reply() {
            true => callback::reply(live, agreed, request),
            false => call::send(live, agreed, request),
        };
        match sent {
            Ok(()) | Err(EAGAIN | ENOTCONN) => sent,
            Err(error) => call::failed(live, request, error),
        }
    }

    fn abandon(&self, xid: Xid) {
        let Some(connection) = self.connection() else {
            return;
        };
        if let Some(agreed) = connection.handler().agreed.as_ref() {
            agreed.requester.abandon(&connection, xid);
        }
    }

    fn doubt(&self, why: Doubt) {
        if let Some(connection) = self.connection() {
            connection.fail(match why {
                Doubt::Timeout => Cause::Timeout,
                Doubt::Injected => Cause::Injected,
            });
        }
    }

    fn close(&self) {
        let unused = self.state.lock().connector.cancel();
        self.link.advance_within(Duration::ZERO);
        drop(unused);

        let Some(mut connection) = self.connection() else {
            return;
        };
        connection.handler().keep_quiet();
        connection.shut_down(Cause::Closed);

        let mut state = self.state.lock();
        let owner = state.connection.take();
        state.connector.ended(connection.record());
        self.statistics.absorb(connection.record());
        drop(state);
        drop(owner);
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
