// SPDX-License-Identifier: GPL-2.0

//! A connection as nfsd sees it.

use super::{
    backchannel::Backchannel,
    call::{Call, Context, Form},
    reply,
    session::{self, Session, State},
};
use crate::{
    compat::ECONNABORTED,
    observe::{Agreement, Cause, Stat},
    os::{alloc::Reclaim, memory::Readable},
    protocol::{
        chunk::{MAX_CHUNKS, MAX_SEGMENTS},
        credits::Grants,
        message::Results,
    },
    settings::{self, SERVER_CREDITS},
    sunrpc::{svc, xdr::Buffer, xprt},
    verbs::{Owner, Shape},
};
use core::{mem, net::SocketAddr};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// The bytes of Replies that a client may leave unread before its Calls are held back.
const WRITE_BUDGET: usize = 32 << 20;

pub(crate) struct Transport(Owner<Session>);

impl Transport {
    pub(super) fn new(connection: Owner<Session>) -> Self {
        Self(connection)
    }

    fn accept(&self, limit: u32) -> Result<(), Cause> {
        let (session, record) = (self.0.handler(), self.0.record());
        let mut shape = Shape {
            receives: 0,
            receive_size: session.ours.receive_size(),
            send_size: session.terms.send.get(),
            transfer_size: limit,
            // A chunk's ends can each cut one more segment in two.
            transfers: (MAX_SEGMENTS + 2 * MAX_CHUNKS) as u32,
            write_budget: WRITE_BUDGET,
            loans: 0,
            region_pages: settings::region_pages(&session.limits),
            reserved_regions: 0,
        };
        let allowed = shape
            .most_receives(&session.limits)
            .saturating_sub(Grants::HEADROOM);
        let ceiling =
            settings::clamp_credits(record, "max_requests", SERVER_CREDITS.get(), allowed);
        shape.receives = ceiling.saturating_add(Grants::HEADROOM);
        let grants = Grants::new(ceiling);
        session.state.lock().grants = grants;
        session.limit.store(limit, Relaxed);
        record.set(Stat::CreditsMax, ceiling);
        session.announce(record, &grants);

        self.0.open(shape, 0)?;
        let live = self.0.live().ok_or(Cause::Closed)?;
        (0..grants.receives())
            .try_for_each(|_| session::add_receive(&live, Reclaim::Wait))
            .map_err(|error| Cause::Setup("allocate buffers", error))?;
        drop(live);
        self.0.accept(&session.ours.encode(), session.outbound)?;
        record.established(Agreement {
            terms: session.terms,
            inbound_reads: 0,
            outbound_reads: session.outbound.get(),
        });
        Ok(())
    }
}

impl svc::Transport for Transport {
    type Request = Call;
    type Backchannel = Backchannel;

    fn link(&self) -> &svc::Link {
        &self.0.handler().link
    }

    fn addresses(&self) -> (SocketAddr, SocketAddr) {
        let (record, peer) = (self.0.record(), self.0.record().peer());
        (record.place().map_or(peer, |place| place.local), peer)
    }

    fn start(&self, limit: u32) -> Result {
        self.accept(limit).map_err(|cause| {
            self.0.fail(cause);
            ECONNABORTED
        })
    }

    fn has_room(&self) -> bool {
        !self.0.is_congested()
    }

    fn receive(&self, turn: svc::Turn<'_>) -> Option<Context> {
        let session = self.0.handler();
        let mut state = session.state.lock();
        let call = state.ready.pop_front();
        if state.ready.is_empty() {
            turn.drained();
        }
        drop(state);
        drop(turn);

        let call = call?;
        session.counters.calls.add(1);
        if let Form::Faulty(fault) = call.request.form {
            // If that fails, the connection has ended.
            let _ = reply::refuse(&self.0, call, fault);
            return None;
        }
        Some(call)
    }

    fn reply(
        &self,
        call: Context,
        reply: Result<Buffer<'_, Readable>>,
        results: &Results,
    ) -> Result {
        reply::answer(&self.0, call, reply, results)
    }

    fn release(&self, call: Context) {
        reply::discard(&self.0, call);
    }

    fn backchannel(&self, link: xprt::Link) -> Result<Backchannel> {
        Backchannel::new(self.0.share(), link)
    }

    fn close(&self) {
        self.0.share().shut_down(Cause::Closed);
        // nfsd may keep the transport for a whole lease, so its memory goes now.
        let mut state = self.0.handler().state.lock();
        let empty = State::new(state.grants);
        let old = mem::replace(&mut *state, empty);
        drop(state);
        drop(old);
    }
}
