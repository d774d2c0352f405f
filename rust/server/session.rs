// SPDX-License-Identifier: GPL-2.0

//! The server's state for one connection, and what it does with each message that arrives.

use super::{
    backchannel,
    call::{Call, Context, Form},
    pull::{self, Pages},
};
use crate::{
    observe::{trace, Cause, Event, Record, Stat, Waiting},
    os::{
        alloc::Reclaim,
        memory::Reclaimed,
        queue::{Item, Queue},
    },
    protocol::{
        credits::Grants,
        header::{Fault, Incoming},
        negotiate::{Advertisement, Terms},
        xdr::Xid,
    },
    requester::Requester,
    settings::{Counters, SERVER_INLINE},
    sunrpc::svc,
    verbs::{self, ConnectRequest, Handler, Limits, OutboundDepth, Received},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        new_spinlock, Arc, SetOnce, SpinLock,
    },
};

pub(super) type Connection = verbs::Connection<Session>;
pub(super) type Live<'a> = verbs::Live<'a, Session>;

pub(super) struct State {
    pub(super) grants: Grants,
    /// One for each Receive that holds no Call.
    spare: Queue<svc::Context<Call>>,
    /// Complete and faulty Calls, for nfsd's threads.
    pub(super) ready: Queue<svc::Context<Call>>,
    pub(super) pages: Pages,
}

impl State {
    pub(super) fn new(grants: Grants) -> Self {
        Self {
            grants,
            spare: Queue::default(),
            ready: Queue::default(),
            pages: Pages::default(),
        }
    }
}

pub(crate) struct Session {
    pub(super) link: svc::Link,
    pub(super) counters: Arc<Counters>,
    pub(super) ours: Advertisement,
    pub(super) terms: Terms,
    pub(super) limits: Limits,
    pub(super) outbound: OutboundDepth,
    /// The longest Call.
    pub(super) limit: Atomic<u32>,
    /// A copy of [`Grants::grant`], so that a Reply needs no lock to read it.
    grant: Atomic<u32>,
    pub(super) state: Pin<KBox<SpinLock<State>>>,
    pub(super) callbacks: SetOnce<Pin<KBox<Requester>>>,
}

impl Session {
    pub(super) fn new(request: &ConnectRequest<'_>, counters: Arc<Counters>) -> Result<Self> {
        let size = SERVER_INLINE.get();
        let mut ours = Advertisement::new(size, size);
        if !request.limits.remote_invalidation {
            ours = ours.without_remote_invalidation();
        }
        Ok(Self {
            link: svc::Link::new()?,
            counters,
            ours,
            terms: ours.agree(Advertisement::find(request.private_data)),
            limits: request.limits,
            outbound: request.outbound,
            limit: Atomic::new(0),
            grant: Atomic::new(1),
            state: KBox::pin_init(new_spinlock!(State::new(Grants::new(1))), GFP_KERNEL)?,
            callbacks: SetOnce::new(),
        })
    }

    /// The credits to announce.
    pub(super) fn grant(&self) -> u32 {
        self.grant.load(Acquire)
    }

    /// Lets Replies announce the credits of `grants`.
    pub(super) fn announce(&self, record: &Record, grants: &Grants) {
        self.grant.store(grants.grant(), Release);
        record.set(Stat::Credits, grants.grant());
    }

    /// Queues `call` for nfsd.
    pub(super) fn dispatch(&self, call: Context) {
        self.state.lock().ready.push_back(call);
        self.link.call_waits();
    }
}

/// Posts one more Receive, with a context for the Call that it will hold.
pub(super) fn add_receive(live: &Live<'_>, reclaim: Reclaim) -> Result {
    let context = Item::new(svc::Context::default(), reclaim)?;
    let state = &live.handler().state;
    state.lock().spare.push_back(context);
    live.add_receive(reclaim)
        .inspect_err(|_| drop(state.lock().spare.pop_front()))
}

/// Adds up to `wanted` Receives, and only then the credits that they stand for.
fn grow(live: &Live<'_>, wanted: u32) {
    let added = (0..wanted)
        .take_while(|_| add_receive(live, Reclaim::Never).is_ok())
        .count();
    let mut state = live.handler().state.lock();
    state.grants.added(added as u32);
    live.handler().announce(live.record(), &state.grants);
    trace::svcrdma_grant(live.record(), state.grants.grant(), state.grants.receives());
}

/// Takes on a Call. It keeps its Receive until [`retire`].
#[inline(always)]
fn arrive(live: &Live<'_>, request: Call) {
    let session = live.handler();
    let mut state = session.state.lock();
    let Some(mut call) = state.spare.pop_front() else {
        return live.fail(Cause::NoMemory);
    };
    let wanted = state.grants.arrive();
    live.record().set(Stat::CreditsInUse, state.grants.held());
    let pulled = request.form.pages().1 > 0 || state.pages.has_waiting() && request.is_sequenced();
    call.request = request;
    if wanted == 0 && !pulled {
        state.ready.push_back(call);
        drop(state);
        return session.link.call_waits();
    }
    drop(state);

    if wanted > 0 {
        grow(live, wanted);
    }
    match pulled {
        true => pull::start(live, call),
        false => session.dispatch(call),
    }
}

/// Gives back all that `call` holds. Its Receive is posted again, so its Reply may follow.
pub(super) fn retire(connection: &Connection, mut call: Context) {
    let Call {
        message,
        pages,
        charged,
        ..
    } = core::mem::take(&mut call.request);
    let mut state = connection.handler().state.lock();
    state.spare.push_front(call);
    state.grants.release();
    connection
        .record()
        .set(Stat::CreditsInUse, state.grants.held());
    drop(state);
    if let Some(message) = message {
        connection.repost(message);
    }
    if charged > 0 {
        pull::give_back(connection, pages, charged);
    }
}

impl Handler for Session {
    type Token = Context;

    fn received(live: &Live<'_>, message: Received) {
        let (record, limit) = (live.record(), live.handler().limit.load(Relaxed));
        let (xid, form, chunks) = match Incoming::parse(message.bytes()) {
            Incoming::Call(call) => {
                let (form, size) =
                    Form::of(&call, limit).unwrap_or_else(|fault| (Form::Faulty(fault), 0));
                let inline = call.body.map_or(0, <[u8]>::len) as u32;
                trace::svcrdma_decode_rqst(record, call.xid, call.credits, inline, size);
                (call.xid, form, Some(call.chunks).filter(|c| !c.is_empty()))
            }
            // A Reply to a callback has no chunks, so this is a Long Call that lacks its chunk.
            Incoming::Reply(reply) if reply.body.is_none() => {
                (reply.xid, Form::Faulty(Fault::NoMessage), None)
            }
            Incoming::Reply(reply) => return backchannel::answered(live, reply.xid, message),
            Incoming::Error(xid, _) => return backchannel::answered(live, xid, message),
            Incoming::Invalid(xid, fault) => (xid, Form::Faulty(fault), None),
            Incoming::Ignored(fault) => {
                record.dropped(Xid::default(), fault);
                return live.repost(message);
            }
        };
        let reads = chunks.map_or(0, |chunks| chunks.reads.entries().count());
        let call = Call {
            xid,
            arrived: record.note(Event::Call, xid),
            form,
            has_chunks: chunks.is_some(),
            message: Some(message),
            pages: None,
            charged: 0,
            overhead: reads.saturating_mul(live.read_overhead()),
        };
        arrive(live, call);
    }

    fn read(live: &Live<'_>, call: Context) {
        pull::finish(live, call);
    }

    fn fenced(connection: &Connection, proof: Reclaimed, message: Received) {
        backchannel::finish(connection, proof, message);
    }

    fn queue_full(&self) {
        self.counters.queue_waits.add(1);
    }

    fn relieved(&self) {
        self.link.room_available();
    }

    fn tick(live: &Live<'_>) -> Option<Waiting> {
        let session = live.handler();
        if let Some(callbacks) = session.callbacks.as_ref() {
            callbacks.tick(live);
        }
        let short = pull::tick(live);
        let held = session.state.lock().grants.held() > 0;
        short
            .then_some(Waiting::Memory)
            .or(held.then_some(Waiting::Service))
    }

    fn failed(&self) {
        self.link.close();
    }
}
