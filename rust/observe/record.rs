// SPDX-License-Identifier: GPL-2.0

//! The record of one connection. It holds no payload, memory key or kernel address.

use super::{
    history::{Age, Event, Histogram, History},
    log,
    stall::Stall,
    trace, Cause, Waiting,
};
use crate::{
    compat::{prelude::*, SetOnce},
    os::{first::First, net::NamespaceId, time},
    protocol::{header::Fault, negotiate::Negotiated, xdr::Xid},
};
use core::{
    fmt::{self, Write},
    net::SocketAddr,
};
use kernel::sync::atomic::{Atomic, Relaxed};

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
    Mrs "mrs",
    MrsInUse "mrs_in_use",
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
    MrsCreated "mrs_created",
    Registrations "registrations",
    LocalInvalidations "local_invalidations",
    RemoteInvalidations "remote_invalidations",
    CreditWaits "credit_waits",
    SendQueueWaits "sq_waits",
    MemoryWaits "memory_waits",
    Allocations "allocations",
    Probes "probes",
    PullTime "pull_us",
    QueueTime "queue_us",
    ServiceTime "nfsd_us",
    SendTime "send_us",
    SendsTimed "sends_timed",
}

/// The names of those that are totals, and not levels.
pub(super) const TOTALS: &[&str] = STAT_NAMES.split_at(Stat::Calls as usize).1;

/// A connection that ends within this many microseconds of beginning has not lasted.
const BRIEF: u64 = 30_000_000;

/// An RPC whose large packets are lost is sent again first, so it ends the next connection before
/// more than so many others have been answered.
const FEW_REPLIES: u64 = 16;

/// Which end of a connection this is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Client,
    Server,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Server => "server",
        }
    }
}

/// Whose connection it is.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) namespace: NamespaceId,
    pub(crate) peer: SocketAddr,
    /// For a client, the address that its mount names, and sunrpc's number for the transport.
    mount: Option<(SocketAddr, u32)>,
}

impl Origin {
    pub(crate) fn server(namespace: NamespaceId, peer: SocketAddr) -> Self {
        let mount = None;
        Self {
            namespace,
            peer,
            mount,
        }
    }

    pub(crate) fn client(
        namespace: NamespaceId,
        peer: SocketAddr,
        server: SocketAddr,
        xprt: u32,
    ) -> Self {
        let mount = Some((server, xprt));
        Self {
            namespace,
            peer,
            mount,
        }
    }

    pub(super) fn role(&self) -> Role {
        self.mount.map_or(Role::Server, |_| Role::Client)
    }
}

/// The name of an RDMA device, as C keeps it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
pub(crate) struct LocalPort {
    pub(crate) local: SocketAddr,
    pub(crate) device: DeviceName,
    pub(crate) port: u32,
    pub(crate) iwarp: bool,
}

/// What the two ends have agreed.
#[derive(Clone, Copy)]
pub(crate) struct Established {
    pub(crate) negotiated: Negotiated,
    pub(crate) inbound_reads: u8,
    pub(crate) outbound_reads: u8,
}

/// All that is known about one connection, or one attempt at it. Any context may update it.
pub(crate) struct Record {
    id: u64,
    origin: Origin,
    /// Nanoseconds since boot.
    began: u64,
    local_port: SetOnce<LocalPort>,
    established: SetOnce<Established>,
    backchannel: SetOnce<()>,
    /// The first cause, and the age of the connection at that time.
    end: First<(Cause, Age)>,
    /// A failure that was noticed after the end, but happened before any disconnect by the peer.
    late_cause: First<Cause>,
    stats: [Atomic<u64>; STAT_NAMES.len()],
    latency: Histogram,
    history: History,
    stall: Stall,
    /// How often the attempt has been repeated with the same result, and its age at the latest.
    retries: Atomic<u64>,
    retried: Atomic<u64>,
    /// How many connections just before this one were as brief, and had the same cause.
    repeats: Atomic<u64>,
}

pub(super) fn text(name: &CStr) -> &str {
    name.to_str().unwrap_or_default()
}

impl Record {
    pub(super) fn new(origin: Origin) -> Self {
        static NEXT_ID: Atomic<u64> = Atomic::new(1);

        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            origin,
            began: time::nanos(),
            local_port: SetOnce::new(),
            established: SetOnce::new(),
            backchannel: SetOnce::new(),
            end: First::new(),
            late_cause: First::new(),
            stats: core::array::from_fn(|_| Atomic::new(0)),
            latency: Histogram::new(),
            history: History::new(),
            stall: Stall::new(),
            retries: Atomic::new(0),
            retried: Atomic::new(0),
            repeats: Atomic::new(0),
        }
    }

    /// A number that no other connection has had since the module was loaded.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn origin(&self) -> Origin {
        self.origin
    }

    pub(crate) fn local_port(&self) -> Option<&LocalPort> {
        self.local_port.as_ref()
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.end().map(|(cause, _)| cause)
    }

    pub(super) fn was_established(&self) -> bool {
        self.established.as_ref().is_some()
    }

    pub(crate) fn attached(&self, local_port: LocalPort) {
        self.local_port.populate(local_port);
    }

    pub(crate) fn established(&self, established: Established) {
        self.established.populate(established);
        trace::rpcrdma_established(
            self,
            self.local_port()
                .map_or(self.origin.peer, |local_port| local_port.local),
            self.origin.peer,
            established.negotiated.send.get(),
            established.negotiated.receive,
            established.inbound_reads.into(),
            established.outbound_reads.into(),
            established.negotiated.remote_invalidation,
        );
    }

    pub(crate) fn backchannel_ready(&self) {
        self.backchannel.populate(());
    }

    /// Keeps `cause` if it is the first.
    pub(crate) fn ended(&self, cause: Cause) {
        self.end.set((cause, self.age()));
    }

    /// Notes a failure of a connection that has already ended.
    ///
    /// A peer disconnects when it sees a failure, and that event can overtake the completion that
    /// tells this end of the same failure. The completion is then the better explanation.
    pub(crate) fn failed_late(&self, cause: Cause) {
        if cause.precedes_disconnect() {
            self.late_cause.set(cause);
        }
    }

    /// What explains the end best, given that `first` was noticed first.
    pub(crate) fn best_cause(&self, first: Cause) -> Cause {
        let late = self.late_cause.get().filter(|_| first == Cause::PeerClosed);
        late.copied().unwrap_or(first)
    }

    /// Why and when the connection has ended, if it has.
    fn end(&self) -> Option<(Cause, Age)> {
        let &(first, age) = self.end.get()?;
        let cause = match (self.best_cause(first), self.established.as_ref()) {
            // The Receive that overflowed may be larger than the size that was agreed.
            (Cause::Oversized(_), Some(agreed)) => Cause::Oversized(agreed.negotiated.receive),
            (cause, _) => cause,
        };
        Some((cause, age))
    }

    /// Whether `other` is a later attempt of the same transport on the same path.
    pub(super) fn is_repeated_by(&self, other: &Self) -> bool {
        let key = |it: &Self| {
            (
                it.origin.mount,
                it.origin.peer,
                it.cause(),
                it.was_established(),
            )
        };
        key(self) == key(other)
    }

    /// Notes whether this connection replaced `earlier`, and both were brief and ended alike.
    pub(super) fn note_repeat(&self, earlier: &Self) -> bool {
        let key = |it: &Self| (it.origin.mount, it.origin.peer.ip(), it.was_established());
        let (Some((cause, lasted)), Some((former, before))) = (self.end(), earlier.end()) else {
            return false;
        };
        let gap = (self.began.saturating_sub(earlier.began) / 1000).checked_sub(before.0);
        let is_repeat = (key(self), cause) == (key(earlier), former)
            && self.was_established()
            && gap.is_some_and(|gap| gap.max(lasted.0) < BRIEF);
        if is_repeat {
            (self.repeats).store(earlier.repeats.load(Relaxed).saturating_add(1), Relaxed);
        }
        is_repeat
    }

    /// Whether connections keep failing as they do if only small packets get through.
    fn suspects_mtu(&self) -> bool {
        let is_loss = match self.cause() {
            Some(Cause::RetriesExceeded | Cause::RequestRefused | Cause::Device(_)) => true,
            // If it is the server that cannot send, a client sees no more than this.
            Some(Cause::PeerClosed) => {
                self.origin.role() == Role::Client && self.get(Stat::CreditsInUse) > 0
            }
            _ => false,
        };
        is_loss && self.repeats.load(Relaxed) >= 2 && self.get(Stat::Replies) <= FEW_REPLIES
    }

    pub(super) fn totals(&self) -> [u64; TOTALS.len()] {
        let mut totals = self.stats.iter().skip(Stat::Calls as usize);
        core::array::from_fn(|_| totals.next().map_or(0, |total| total.load(Relaxed)))
    }

    pub(super) fn latency_sum_us(&self) -> u64 {
        self.latency.sum()
    }

    pub(super) fn note_retry(&self) {
        self.retries.add(1, Relaxed);
        self.retried.store(self.age().0, Relaxed);
    }

    /// Only for reports and tests.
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
    #[inline]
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

    /// The RPC whose Call was noted at `called` has its Reply. Returns the time.
    pub(crate) fn replied(&self, xid: Xid, called: Age) -> Age {
        let now = self.note(Event::Reply, xid);
        self.latency.add(now.0.saturating_sub(called.0));
        now
    }

    /// Adds the time from `start` to `end` to a total.
    pub(crate) fn add_time(&self, stat: Stat, start: Age, end: Age) {
        self.add(stat, end.0.saturating_sub(start.0));
    }

    /// Adds the time since `start` to a total, and returns the present.
    pub(crate) fn timed(&self, stat: Stat, start: Age) -> Age {
        let now = self.age();
        self.add_time(stat, start, now);
        now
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

    /// The peer has answered an RPC with the `RDMA_ERROR` that is named `reason`.
    pub(crate) fn refused(&self, xid: Xid, reason: &str) {
        self.note(Event::Error, xid);
        if self.get(Stat::Errors) == 1 {
            let (name, xid) = (self.name(), xid.0);
            log!("{name}: RPC {xid:#010x} was refused with {reason}; check the server's log");
        }
    }

    /// Says what open work is waiting for, if there is any, and logs a stall. One thread calls
    /// this every few seconds.
    pub(crate) fn waits_for(&self, waiting: Option<Waiting>, oldest: Option<Age>) {
        self.stall.show(waiting, oldest);
        let ended = self.get(Stat::Replies).wrapping_add(self.get(Stat::Errors));
        let stalled = self.stall.watch(waiting.is_some(), ended);
        let Some((seconds, waiting)) = stalled.zip(waiting) else {
            return;
        };
        trace::rpcrdma_stall(self, waiting.name());
        let (name, open) = (self.name(), self.get(Stat::CreditsInUse));
        // On iWARP a probe completes once it is sent, which says nothing about the peer.
        let answers = self.get(Stat::Probes) > 0 && self.local_port().is_some_and(|it| !it.iwarp);
        let alive = match waiting == Waiting::Reply && answers {
            true => ", since its adapter answers",
            false => "",
        };
        log!(
            "{name}: no progress for {seconds} s with {open} RPCs open: \
             waiting for {waiting}{alive}"
        );
    }

    /// Says why the connection ended, unless that was in good order.
    pub(super) fn log_end(&self, cause: Cause) {
        let idle_server = self.origin.role() == Role::Server && self.get(Stat::CreditsInUse) == 0;
        match (cause, self.was_established()) {
            // A move has a line of its own.
            (Cause::Closed | Cause::Moved, _) => {}
            (Cause::PeerClosed, true) if idle_server => {}
            (_, true) => match self.repeats.load(Relaxed) {
                0 | 1 => log!("{}: disconnected: {cause}", self.name()),
                2 if self.suspects_mtu() => log!(
                    "{}: connects but keeps failing ({}), as when large packets are lost; \
                     give both ends and every switch between the same MTU",
                    self.name(),
                    text(cause.name())
                ),
                2 => log!(
                    "{}: disconnected yet again, and repeats are not logged: {cause}",
                    self.name()
                ),
                _ => {}
            },
            (_, false) => log!("{}: cannot connect: {cause}", self.name()),
        }
    }

    /// Says that the transport has come to this connection from another path. This line is not
    /// limited, since an administrator has to be able to follow every transport.
    pub(crate) fn log_move(&self, from: SocketAddr, cause: Cause) {
        let local = self
            .local_port()
            .map_or(self.origin.peer, |port| port.local);
        let (name, local) = (self.name(), local.ip());
        pr_warn!(
            "{}\n",
            format_args!("{name}: moved here from {from}, with source {local}: {cause}")
        );
    }

    /// How a log line names the connection.
    pub(crate) fn name(&self) -> impl fmt::Display + '_ {
        struct Name<'a>(&'a Record);

        impl fmt::Display for Name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let peer = match self.0.origin.role() {
                    Role::Client => "server",
                    Role::Server => "client",
                };
                write!(
                    f,
                    "{peer} {} (connection {})",
                    self.0.origin.peer, self.0.id
                )
            }
        }

        Name(self)
    }

    pub(crate) fn age(&self) -> Age {
        Age(time::nanos().saturating_sub(self.began) / 1000)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = self.origin.role().name();
        let state = match (self.cause(), self.was_established()) {
            (Some(_), _) => "closed",
            (None, true) => "established",
            (None, false) => "connecting",
        };
        let backchannel = self.backchannel.as_ref().map_or("none", |()| "ready");
        writeln!(f, "id: {}\nrole: {role}\nstate: {state}", self.id)?;
        writeln!(f, "peer: {}", self.origin.peer)?;
        writeln!(f, "netns: {}", self.origin.namespace.inode)?;
        if let Some((server, xprt)) = self.origin.mount {
            writeln!(f, "server: {server}\nxprt: {xprt}")?;
        }
        if let Some(local_port) = self.local_port() {
            writeln!(f, "local: {}", local_port.local)?;
            writeln!(
                f,
                "device: {}\nport: {}",
                local_port.device, local_port.port
            )?;
        }
        writeln!(f, "age_ms: {}", self.age().0 / 1000)?;
        if let Some((cause, age)) = self.end() {
            writeln!(f, "lasted_ms: {}", age.0 / 1000)?;
            writeln!(f, "cause: {}\nreason: {cause}", text(cause.name()))?;
            let latest = self.retried.load(Relaxed).max(age.0);
            writeln!(f, "retries: {}", self.retries.load(Relaxed))?;
            writeln!(f, "repeats: {}", self.repeats.load(Relaxed))?;
            if self.suspects_mtu() {
                writeln!(f, "suspect: mtu")?;
            }
            writeln!(
                f,
                "last_failure_ms: {}",
                self.age().0.saturating_sub(latest) / 1000
            )?;
        }
        if let Some(agreed) = self.established.as_ref() {
            let negotiated = agreed.negotiated;
            writeln!(f, "inline_send: {}", negotiated.send.get())?;
            writeln!(f, "inline_recv: {}", negotiated.receive)?;
            writeln!(f, "read_depth_in: {}", agreed.inbound_reads)?;
            writeln!(f, "read_depth_out: {}", agreed.outbound_reads)?;
            writeln!(f, "remote_invalidation: {}", negotiated.remote_invalidation)?;
        }
        let is_busy = self.cause().is_none() && self.get(Stat::CreditsInUse) > 0;
        let (waiting, oldest) = self.stall.shown().filter(|_| is_busy).unzip();
        let oldest = oldest.map_or(0, |oldest| self.age().0.saturating_sub(oldest.0));
        writeln!(f, "oldest_rpc_ms: {}", oldest / 1000)?;
        writeln!(
            f,
            "waiting_for: {}",
            waiting.map_or("nothing", |it| text(it.name()))
        )?;
        writeln!(f, "backchannel: {backchannel}")?;
        for (name, stat) in STAT_NAMES.iter().zip(&self.stats) {
            writeln!(f, "{name}: {}", stat.load(Relaxed))?;
        }
        write!(f, "{}{}", self.latency, self.history)
    }
}
