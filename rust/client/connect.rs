// SPDX-License-Identifier: GPL-2.0

//! Making a connection, and telling sunrpc why that failed.

use super::{
    session::{Agreed, Session},
    Client,
};
use crate::{
    compat::{ECONNREFUSED, EHOSTUNREACH, ENETUNREACH, ENOBUFS, ENOTCONN, EPROTO},
    observe::{trace, Agreement, Cause, Record, Role, Stat, Tracked},
    os::{alloc::NoIo, memory::PAGE_SIZE, time},
    protocol::{
        backoff::Backoff, call::CHUNK_SEGMENTS, credits::CLIENT_CALLBACKS, negotiate::Advertisement,
    },
    requester::Requester,
    settings::{self, CLIENT_INLINE_READ, CLIENT_INLINE_WRITE},
    sunrpc::xprt::Attempt,
    verbs::{Owner, Shape},
};
use core::time::Duration;
use kernel::prelude::*;

/// The Receives beyond one for each open Call: for callbacks, and for the Reply that is still
/// being delivered when its credit is used again.
pub(super) const EXTRA_RECEIVES: u32 = CLIENT_CALLBACKS + 1;

/// The pages of the largest RPC, which need not be aligned.
const RPC_PAGES: u32 = (1 << 20) / PAGE_SIZE.get() + 1;

/// How long the first Call may go unanswered before the server is prodded.
const FIRST_TICK: Duration = Duration::from_millis(250);

/// What earlier attempts mean for the next.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    pub(super) backoff: Backoff,
    /// Why the last attempt failed, if it did.
    cause: Option<Cause>,
}

impl History {
    /// A connection that was established has ended.
    pub(super) fn ended(&mut self, record: &Record) {
        if record.get(Stat::Replies) > 0 {
            self.backoff.reset();
        }
    }

    /// The error that makes sunrpc do the right thing about `cause`.
    fn error(&self, cause: Cause, impatient: bool) -> Error {
        // sunrpc pauses for three seconds after any error that names a reason.
        if !impatient && self.backoff.is_short_break(time::now()) {
            return EAGAIN;
        }
        match cause {
            Cause::Refused => ECONNREFUSED,
            Cause::NoDevice(_) | Cause::Unsupported => EPROTO,
            // Only a mount that is still being made may fail for this. In a container, sunrpc
            // would take `ENETUNREACH` as fatal to a hard mount's I/O too.
            Cause::NoRoute | Cause::Unreachable if impatient => ENETUNREACH,
            Cause::NoRoute | Cause::Unreachable => EHOSTUNREACH,
            _ => ENOTCONN,
        }
    }
}

/// Tries once to connect.
pub(super) fn attempt(
    client: &Client,
    attempt: &Attempt,
    history: &mut History,
) -> Result<Owner<Session>> {
    let _scope = NoIo::enter();
    let now = time::now();
    let deadline = now.saturating_add(history.backoff.begin(now));
    let connection = Tracked::new(Role::Client, attempt.peer, history.cause)
        .and_then(|record| Owner::new(record, Session::new(client)?))
        .map_err(|_| ENOBUFS)?;

    let result = establish(client, &connection, attempt, deadline);
    history.cause = result.err();
    let result = result.map_err(|cause| {
        connection.fail(cause);
        history.error(cause, attempt.impatient)
    });
    trace::xprtrdma_connect(
        connection.record(),
        attempt.peer,
        result.err().map_or(0, Error::to_errno),
    );
    result.map(|()| connection)
}

fn establish(
    client: &Client,
    connection: &Owner<Session>,
    attempt: &Attempt,
    deadline: Duration,
) -> Result<(), Cause> {
    let record = connection.record();
    let limits = connection.resolve(&attempt.net, deadline)?;
    let ours = Advertisement::new(CLIENT_INLINE_WRITE.get(), CLIENT_INLINE_READ.get());
    let region_pages = settings::region_pages(&limits);
    let regions = RPC_PAGES
        .div_ceil(region_pages.max(1))
        .saturating_add(limits.loose_regions());
    if regions as usize > CHUNK_SEGMENTS {
        return Err(Cause::Unsupported);
    }
    let mut shape = Shape {
        receives: 0,
        receive_size: ours.receive_size(),
        send_size: ours.send_size(),
        transfer_size: 0,
        transfers: CHUNK_SEGMENTS as u32,
        write_budget: usize::MAX,
        loans: 0,
        region_pages,
        reserved_regions: regions.saturating_add(1),
    };
    let allowed = shape.most_receives(&limits).saturating_sub(EXTRA_RECEIVES);
    let ceiling = settings::clamp_credits(record, "rdma_slot_table_entries", client.slots, allowed);
    (shape.receives, shape.loans) = (ceiling.saturating_add(EXTRA_RECEIVES), ceiling);
    let requester = Requester::new(client.link.clone(), ceiling).map_err(|_| Cause::NoMemory)?;
    connection.open(shape, EXTRA_RECEIVES.saturating_add(1))?;

    let theirs = connection.connect(&ours.encode(), limits.inbound, deadline)?;
    let terms = ours.agree(Advertisement::find(theirs));
    connection
        .handler()
        .agreed
        .populate(Agreed { terms, requester });
    record.set(Stat::CreditsMax, ceiling);
    record.set(Stat::Credits, 1u32);
    record.established(Agreement {
        terms,
        inbound_reads: limits.inbound.get(),
        outbound_reads: 0,
    });
    connection.wake(FIRST_TICK);
    Ok(())
}
