// SPDX-License-Identifier: GPL-2.0

//! The record of one connection. It holds no payload, memory key or kernel address.

use super::{
    history::{Age, Event, Histogram, History},
    log, trace, Cause, Waiting,
};
use crate::{
    os::{first::First, time},
    protocol::{header::Fault, negotiate::Terms, xdr::Xid},
};
use core::{
    fmt::{self, Write},
    net::SocketAddr,
    time::Duration,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        SetOnce,
    },
};

macro_rules! stats {
    ($($stat:ident $name:literal,)*) => {
        /// A number in a record. `Documentation/records.rst` says what each one means.
        #[derive(Clone, Copy)]
        pub(crate) enum Stat {
            $($stat,)*
        }

        const STAT_NAMES: &[&str] = &[$($name,)*];
    };
}

stats! {
    // Levels.
    Credits "credits",
    CreditsInUse "credits_in_use",
    CreditsMax "credits_max",
    Receives "receives",
    SendQueueDepth "sq_depth",
    SendQueueInUse "sq_in_use",
    SendQueueBacklog "sq_backlog",
    Regions "mrs",
    RegionsInUse "mrs_in_use",
    Memory "memory_bytes",
    ReadMemory "read_memory_bytes",
    CallbacksOpen "callbacks_open",
    // Totals.
    Calls "calls",
    Replies "replies",
    Errors "errors",
    Dropped "dropped",
    Callbacks "callbacks",
    BytesSent "inline_bytes_sent",
    BytesReceived "inline_bytes_received",
    BytesRead "read_chunk_bytes",
    BytesWritten "write_chunk_bytes",
    RegionsCreated "mrs_created",
    Registrations "registrations",
    LocalInvalidations "local_invalidations",
    RemoteInvalidations "remote_invalidations",
    CreditWaits "credit_waits",
    SendQueueWaits "sq_waits",
    MemoryWaits "memory_waits",
    Allocations "allocations",
}

/// Which end of a connection this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Server,
}

/// The name of an RDMA device, as C keeps it.
#[derive(Clone, Copy)]
pub(crate) struct DeviceName(pub(crate) [u8; 64]);

/// An administrator may name a device anything, so all but plain characters are replaced.
impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |&byte: &u8| if byte.is_ascii_graphic() { byte } else { b'?' };
        let mut name = self.0.iter().take_while(|&&byte| byte != 0).map(plain);
        name.try_for_each(|byte| f.write_char(byte.into()))
    }
}

/// Where a connection is attached on this machine.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) local: SocketAddr,
    pub(crate) device: DeviceName,
    pub(crate) port: u32,
}

/// What the two ends have agreed.
#[derive(Clone, Copy)]
pub(crate) struct Agreement {
    pub(crate) terms: Terms,
    pub(crate) inbound_reads: u8,
    pub(crate) outbound_reads: u8,
}

/// All that is known about one connection, or one attempt at it. Any context may update it.
pub(crate) struct Record {
    id: u64,
    role: Role,
    peer: SocketAddr,
    /// Nanoseconds since boot.
    began: u64,
    place: SetOnce<Place>,
    agreement: SetOnce<Agreement>,
    backchannel: SetOnce<()>,
    /// The first cause, and the age of the connection at that time.
    end: First<(Cause, Age)>,
    stats: [Atomic<u64>; STAT_NAMES.len()],
    latency: Histogram,
    history: History,
}

pub(super) fn text(name: &CStr) -> &str {
    name.to_str().unwrap_or_default()
}

impl Record {
    pub(super) fn new(role: Role, peer: SocketAddr) -> Self {
        static NEXT_ID: Atomic<u64> = Atomic::new(1);

        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            role,
            peer,
            began: time::nanos(),
            place: SetOnce::new(),
            agreement: SetOnce::new(),
            backchannel: SetOnce::new(),
            end: First::new(),
            stats: core::array::from_fn(|_| Atomic::new(0)),
            latency: Histogram::new(),
            history: History::new(),
        }
    }

    /// A number that no other connection has had since the module was loaded.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub(crate) fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    pub(crate) fn cause(&self) -> Option<Cause> {
        self.end.get().map(|&(cause, _)| cause)
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn was_established(&self) -> bool {
        self.agreement.as_ref().is_some()
    }

    pub(crate) fn attached(&self, place: Place) {
        self.place.populate(place);
    }

    pub(crate) fn established(&self, agreement: Agreement) {
        self.agreement.populate(agreement);
        trace::rpcrdma_established(
            self,
            self.place().map_or(self.peer, |place| place.local),
            self.peer,
            agreement.terms.send.get(),
            agreement.terms.receive,
            agreement.inbound_reads.into(),
            agreement.outbound_reads.into(),
            agreement.terms.remote_invalidation,
        );
    }

    pub(crate) fn backchannel_ready(&self) {
        self.backchannel.populate(());
    }

    /// Keeps `cause` if it is the first, and says whether it was.
    pub(crate) fn ended(&self, cause: Cause) -> bool {
        let cause = match (cause, self.agreement.as_ref()) {
            // The Receive that overflowed may be larger than the size that was agreed.
            (Cause::Oversized(_), Some(agreed)) => Cause::Oversized(agreed.terms.receive),
            _ => cause,
        };
        self.end.set((cause, self.age()))
    }

    pub(crate) fn get(&self, stat: Stat) -> u64 {
        self.stats.get(stat as usize).map_or(0, |n| n.load(Relaxed))
    }

    pub(crate) fn set(&self, stat: Stat, value: impl Into<u64>) {
        if let Some(stat) = self.stats.get(stat as usize) {
            stat.store(value.into(), Relaxed);
        }
    }

    pub(crate) fn add(&self, stat: Stat, amount: impl Into<u64>) {
        if let Some(stat) = self.stats.get(stat as usize) {
            stat.add(amount.into(), Relaxed);
        }
    }

    pub(crate) fn count(&self, stat: Stat) {
        self.add(stat, 1u64);
    }

    pub(crate) fn subtract(&self, stat: Stat, amount: impl Into<u64>) {
        self.add(stat, amount.into().wrapping_neg());
    }

    /// Counts `event` and puts it in the history. Returns the time.
    #[inline(always)]
    pub(crate) fn note(&self, event: Event, xid: Xid) -> Age {
        match event {
            Event::Call => self.count(Stat::Calls),
            Event::Reply => self.count(Stat::Replies),
            Event::Error => self.count(Stat::Errors),
            Event::Dropped => self.count(Stat::Dropped),
            Event::Callback => self.count(Stat::Callbacks),
            Event::CallbackReply => {}
            Event::CreditWait => self.count(Stat::CreditWaits),
            Event::QueueWait => self.count(Stat::SendQueueWaits),
            Event::MemoryWait => self.count(Stat::MemoryWaits),
        }
        let now = self.age();
        self.history.push(now, event, xid);
        now
    }

    /// The RPC whose Call was noted at `called` has its Reply.
    pub(crate) fn replied(&self, xid: Xid, called: Age) {
        let now = self.note(Event::Reply, xid);
        self.latency.add(now.0.saturating_sub(called.0));
    }

    /// A message is dropped without an answer.
    pub(crate) fn dropped(&self, xid: Xid, fault: Fault) {
        trace::rpcrdma_bad_message(self, xid, fault.name());
        self.note(Event::Dropped, xid);
    }

    /// An RPC ends in an error of the transport.
    pub(crate) fn faulted(&self, xid: Xid, fault: Fault) {
        trace::rpcrdma_bad_message(self, xid, fault.name());
        self.note(Event::Error, xid);
        if self.get(Stat::Errors) == 1 {
            let (name, fault) = (self.name(), text(fault.name()));
            log!(
                "{name}: RPC {:#010x} is invalid ({fault}); \
                 trace rpcrdma:rpcrdma_bad_message for more",
                xid.0
            );
        }
    }

    pub(crate) fn stalled(&self, seconds: u64, waiting: Waiting) {
        trace::rpcrdma_stall(self, waiting.name());
        let (name, open) = (self.name(), self.get(Stat::CreditsInUse));
        log!("{name}: no progress for {seconds} s with {open} RPCs open: waiting for {waiting}");
    }

    /// Says why the connection ended, unless that was in good order.
    pub(super) fn log_end(&self, cause: Cause) {
        let idle_server = self.role == Role::Server && self.get(Stat::CreditsInUse) == 0;
        match (cause, self.was_established()) {
            (Cause::Closed, _) => {}
            (Cause::PeerClosed, true) if idle_server => {}
            (_, true) => log!("{}: disconnected: {cause}", self.name()),
            (_, false) => log!("{}: cannot connect: {cause}", self.name()),
        }
    }

    /// How a log line names the connection.
    pub(crate) fn name(&self) -> impl fmt::Display + '_ {
        struct Name<'a>(&'a Record);

        impl fmt::Display for Name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let peer = match self.0.role {
                    Role::Client => "server",
                    Role::Server => "client",
                };
                write!(f, "{peer} {} (connection {})", self.0.peer, self.0.id)
            }
        }

        Name(self)
    }

    /// The time since the attempt began.
    pub(crate) fn elapsed(&self) -> Duration {
        Duration::from_micros(self.age().0)
    }

    fn age(&self) -> Age {
        Age(time::nanos().saturating_sub(self.began) / 1000)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Client => "client",
            Role::Server => "server",
        };
        let state = match (self.cause(), self.was_established()) {
            (Some(_), _) => "closed",
            (None, true) => "established",
            (None, false) => "connecting",
        };
        let backchannel = self.backchannel.as_ref().map_or("none", |()| "ready");
        writeln!(f, "id: {}\nrole: {role}\nstate: {state}", self.id)?;
        writeln!(f, "peer: {}", self.peer)?;
        if let Some(place) = self.place() {
            writeln!(f, "local: {}", place.local)?;
            writeln!(f, "device: {}\nport: {}", place.device, place.port)?;
        }
        writeln!(f, "age_ms: {}", self.age().0 / 1000)?;
        if let Some(&(cause, age)) = self.end.get() {
            writeln!(f, "lasted_ms: {}", age.0 / 1000)?;
            writeln!(f, "cause: {}\nreason: {cause}", text(cause.name()))?;
        }
        if let Some(agreed) = self.agreement.as_ref() {
            let terms = agreed.terms;
            writeln!(f, "inline_send: {}", terms.send.get())?;
            writeln!(f, "inline_recv: {}", terms.receive)?;
            writeln!(f, "read_depth_in: {}", agreed.inbound_reads)?;
            writeln!(f, "read_depth_out: {}", agreed.outbound_reads)?;
            writeln!(f, "remote_invalidation: {}", terms.remote_invalidation)?;
        }
        writeln!(f, "backchannel: {backchannel}")?;
        for (name, stat) in STAT_NAMES.iter().zip(&self.stats) {
            writeln!(f, "{name}: {}", stat.load(Relaxed))?;
        }
        write!(f, "{}{}", self.latency, self.history)
    }
}
