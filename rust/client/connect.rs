// SPDX-License-Identifier: GPL-2.0

//! Deciding when to connect, and telling sunrpc how that went.
//!
//! RPCs ask for a connection through [`Connector::demand`]. [`advance`] runs on the connecting
//! workqueue, and makes one [`Attempt`] at a time for as long as they keep asking. The attempt is
//! its own, and nobody else waits for it: a close only leaves word that it is to be given up.

use super::{attempt::Attempt, session::Session, Client};
use crate::{
    compat::{ECONNREFUSED, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENOBUFS, ENOTCONN, EPROTO},
    observe::{trace, Cause, Record, Stat},
    os::{alloc::NoIo, net::Namespace, time},
    protocol::backoff::{Backoff, MIN_INTERVAL},
    sunrpc::xprt::Demand,
    verbs::Owner,
};
use core::time::Duration;
use kernel::prelude::*;

/// What RPCs have asked for, and what earlier attempts mean for the next.
#[derive(Default)]
pub(super) struct Connector {
    /// The demands of all the RPCs that wait, if any do.
    demand: Option<Demand>,
    /// Whether the transport has been closed since the attempt under way began.
    cancelled: bool,
    /// A connection that no RPC has taken into use yet, and how long it took to make.
    ready: Option<(Owner<Session>, Duration)>,
    backoff: Backoff,
    /// Why the last attempt failed, if it did.
    cause: Option<Cause>,
}

impl Connector {
    /// Returns the connection that is ready, or else notes that one is wanted.
    pub(super) fn demand(&mut self, mut demand: Demand) -> Option<(Owner<Session>, Duration)> {
        if let Some(others) = self.demand {
            demand.soft_connect |= others.soft_connect;
            demand.fatal_neterrors |= others.fatal_neterrors;
        }
        self.demand = self.ready.is_none().then_some(demand);
        self.ready.take()
    }

    /// Forgets all demands. Returns the connection that was ready, for the caller to drop.
    pub(super) fn cancel(&mut self) -> Option<Owner<Session>> {
        (self.demand, self.cancelled) = (None, true);
        self.ready.take().map(|(connection, _)| connection)
    }

    /// A connection that was in use has ended.
    pub(super) fn ended(&mut self, record: &Record) {
        if record.get(Stat::Replies) > 0 {
            self.backoff.reset();
        }
    }

    /// How long to wait before an attempt. An RPC that gets only one is not kept waiting for it.
    fn delay(&self, demand: Demand, now: Duration) -> Duration {
        let limit = match demand.soft_connect {
            true => MIN_INTERVAL,
            false => demand.interval,
        };
        self.backoff.delay(now, limit)
    }

    /// An attempt has failed. Returns the error that makes the waiting RPCs do the right thing.
    fn failed(&mut self, cause: Cause) -> Error {
        self.cause = Some(cause);
        let (soft_connect, fatal_neterrors) = match self.demand.take() {
            Some(demand) => (demand.soft_connect, demand.fatal_neterrors),
            None => (false, false),
        };
        let error = match cause {
            Cause::NoMemory => return ENOBUFS,
            Cause::Refused => ECONNREFUSED,
            Cause::NoDevice(error @ (ENETDOWN | ENETUNREACH)) => error,
            Cause::NoDevice(_) | Cause::Unsupported => EPROTO,
            // As over TCP, a silent server is no fault of the local network, and must not end a
            // hard mount's I/O in a container.
            Cause::NoRoute | Cause::Unreachable => EHOSTUNREACH,
            _ => ENOTCONN,
        };
        let ends_an_rpc =
            soft_connect || fatal_neterrors && matches!(error, ENETDOWN | ENETUNREACH);
        // sunrpc pauses for three seconds after any error that names a reason.
        match !ends_an_rpc && self.backoff.is_short_break(time::now()) {
            true => EAGAIN,
            false => error,
        }
    }
}

/// Starts an attempt if one is wanted and due, or takes the one under way a step further.
pub(super) fn advance(client: &Client, net: &Namespace) {
    let _scope = NoIo::enter();
    let mut current = client.attempt.lock();
    let mut state = client.state.lock();
    if core::mem::take(&mut state.connector.cancelled) && current.is_some() {
        drop(state);
        current.take().into_iter().for_each(Attempt::give_up);
        return client.link.advance_within(Duration::ZERO);
    }
    let Some(demand) = state.connector.demand else {
        return;
    };

    let mut attempt = match current.take() {
        Some(attempt) => {
            drop(state);
            attempt
        }
        None => {
            let (connector, now) = (&mut state.connector, time::now());
            let delay = connector.delay(demand, now);
            if !delay.is_zero() {
                return client.link.advance_within(delay);
            }
            connector.backoff.begin(now);
            let previous = connector.cause;
            drop(state);
            match Attempt::start(client, net, demand.peer, previous) {
                Ok(attempt) => attempt,
                Err(_) => return fail(client, Cause::NoMemory).map_or((), drop),
            }
        }
    };
    match attempt.advance(client) {
        Ok(false) => *current = Some(attempt),
        Ok(true) => succeed(client, attempt),
        Err(cause) => {
            // Whoever is woken may look for the record, so the attempt ends first.
            let record = attempt.end(cause);
            if let Some(error) = fail(client, cause) {
                trace::xprtrdma_connect(&record, record.peer(), error.to_errno());
            }
        }
    }
}

/// Wakes the RPCs to take the connection, unless the transport has been closed meanwhile.
fn succeed(client: &Client, attempt: Attempt) {
    let (connection, took) = attempt.finish();
    trace::xprtrdma_connect(connection.record(), connection.record().peer(), 0);
    let mut state = client.state.lock();
    let connector = &mut state.connector;
    let unwanted = match connector.cancelled {
        true => Some((connection, took)),
        false => {
            (connector.demand, connector.cause) = (None, None);
            client.link.end_wait(EAGAIN);
            connector.ready.replace((connection, took))
        }
    };
    drop(state);
    drop(unwanted);
}

/// Wakes the RPCs with an error and returns it, unless the transport has been closed meanwhile.
fn fail(client: &Client, cause: Cause) -> Option<Error> {
    // Under the lock, an RPC is either woken here or has its demand noted afterwards.
    let connector = &mut client.state.lock().connector;
    let error = (!connector.cancelled).then(|| connector.failed(cause))?;
    client.link.end_wait(error);
    Some(error)
}
