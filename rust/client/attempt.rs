// SPDX-License-Identifier: GPL-2.0

//! One attempt to connect: sizing the connection for its device, and agreeing terms.

use super::{
    session::{Agreed, Session},
    Client,
};
use crate::{
    observe::{Agreement, Cause, Record, Role, Stat, Tracked},
    os::{memory::PAGE_SIZE, net::Namespace, time},
    protocol::{call::CHUNK_SEGMENTS, credits::CLIENT_CALLBACKS, negotiate::Advertisement},
    requester::Requester,
    settings::{self, CLIENT_INLINE_READ, CLIENT_INLINE_WRITE},
    verbs::{Limits, Owner, Progress, Shape},
};
use core::{net::SocketAddr, time::Duration};
use kernel::{prelude::*, sync::Arc};

/// The Receives beyond one for each open Call: for callbacks, and for the Reply that is still
/// being delivered when its credit is used again.
pub(super) const EXTRA_RECEIVES: u32 = CLIENT_CALLBACKS + 1;

/// The pages of the largest RPC, which need not be aligned.
const RPC_PAGES: u32 = (1 << 20) / PAGE_SIZE.get() + 1;

/// How long the first Call may go unanswered before the server is prodded.
const FIRST_TICK: Duration = Duration::from_millis(250);

/// An attempt that is given up after this long is put down to the server.
const SILENCE: Duration = Duration::from_secs(5);

/// A connection that is being made. Dropping it sleeps.
pub(super) struct Attempt {
    connection: Owner<Session>,
    began: Duration,
    ours: Advertisement,
    /// The requester and the depth of inbound Reads, once the request has gone to the server.
    requested: Option<(Pin<KBox<Requester>>, u8)>,
}

impl Attempt {
    /// Fails only for lack of memory. `previous` is why the attempt before this one failed.
    pub(super) fn start(
        client: &Client,
        net: &Namespace,
        peer: SocketAddr,
        previous: Option<Cause>,
    ) -> Result<Self> {
        let record = Tracked::new(Role::Client, peer, previous)?;
        let connection = Owner::new(record, Session::new(client)?)?;
        // A failure ends the connection, which `advance` reports.
        let _ = connection.resolve(net);
        Ok(Self {
            connection,
            began: time::now(),
            ours: Advertisement::new(CLIENT_INLINE_WRITE.get(), CLIENT_INLINE_READ.get()),
            requested: None,
        })
    }

    /// Does what can be done without waiting, and says whether the connection is established.
    pub(super) fn advance(&mut self, client: &Client) -> Result<bool, Cause> {
        let theirs = match self.connection.progress()? {
            Progress::Waiting => return Ok(false),
            Progress::Routed(limits) => return self.request(client, limits).map(|()| false),
            Progress::Established(private_data) => Advertisement::find(private_data),
        };
        let (requester, inbound_reads) = self.requested.take().ok_or(Cause::Closed)?;
        let (record, terms) = (self.connection.record(), self.ours.agree(theirs));
        record.set(Stat::CreditsMax, requester.ceiling());
        record.set(Stat::Credits, 1u32);
        let session = self.connection.handler();
        session.agreed.populate(Agreed { terms, requester });
        record.established(Agreement {
            terms,
            inbound_reads,
            outbound_reads: 0,
        });
        self.connection.wake(FIRST_TICK);
        Ok(true)
    }

    /// Creates the queues, and asks the server for a connection.
    fn request(&mut self, client: &Client, limits: Limits) -> Result<(), Cause> {
        let region_pages = settings::region_pages(&limits);
        let regions = RPC_PAGES
            .div_ceil(region_pages.max(1))
            .saturating_add(limits.loose_regions());
        if regions as usize > CHUNK_SEGMENTS {
            return Err(Cause::Unsupported);
        }
        let mut shape = Shape {
            receives: 0,
            receive_size: self.ours.receive_size(),
            send_size: self.ours.send_size(),
            transfer_size: 0,
            transfers: CHUNK_SEGMENTS as u32,
            write_budget: usize::MAX,
            loans: 0,
            region_pages,
            reserved_regions: regions.saturating_add(1),
        };
        let (connection, setting) = (&self.connection, "rdma_slot_table_entries");
        let allowed = shape.most_receives(&limits).saturating_sub(EXTRA_RECEIVES);
        let ceiling = settings::clamp_credits(connection.record(), setting, client.slots, allowed);
        (shape.receives, shape.loans) = (ceiling.saturating_add(EXTRA_RECEIVES), ceiling);
        let requester =
            Requester::new(client.link.clone(), ceiling).map_err(|_| Cause::NoMemory)?;
        self.requested = Some((requester, limits.inbound.get()));
        connection.open(shape, EXTRA_RECEIVES.saturating_add(1))?;
        connection.connect(&self.ours.encode(), limits.inbound)
    }

    /// Returns the established connection, and how long it took to make.
    pub(super) fn finish(self) -> (Owner<Session>, Duration) {
        (self.connection, time::now().saturating_sub(self.began))
    }

    /// Frees all that a failed attempt holds, and returns its record.
    pub(super) fn end(self, cause: Cause) -> Arc<Record> {
        self.connection.fail(cause);
        self.connection.share_record()
    }

    /// Nobody wants the connection any more. If that is because a mount has timed out, the log
    /// has to say why.
    pub(super) fn give_up(self) {
        if time::now().saturating_sub(self.began) >= SILENCE {
            self.connection.fail(Cause::Unreachable);
        }
    }
}
