// SPDX-License-Identifier: GPL-2.0

//! Why a connection ended or stands still, and what to check.

use crate::compat::prelude::*;
use core::fmt;

/// The reason for which a connection ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// This end has no more use for it.
    Closed,
    /// The peer has disconnected.
    PeerClosed,
    /// The address does not resolve to an RDMA device.
    NoDevice(Error),
    NoRoute,
    /// The peer has rejected the connection.
    Refused,
    /// The client has given up before the connection was established.
    Withdrawn,
    /// The peer remembers an earlier connection with this queue pair.
    Stale,
    /// The peer does not answer the connection request.
    Unreachable,
    /// A step of the set-up, named here, has failed locally.
    Setup(&'static str, Error),
    /// The device has no fast registration, or its queues are too small.
    Unsupported,
    /// The client accepts no RDMA Reads.
    NoReads,
    DeviceRemoved,
    AddressChanged,
    /// The peer has sent more than a Receive of this size holds.
    Oversized(u32),
    /// The peer has refused one of our requests as invalid.
    RequestRefused,
    RetriesExceeded,
    /// The peer had no Receive posted.
    PeerNotReady,
    /// The peer has refused access to memory that it had offered.
    AccessRefused,
    /// The peer has reached for memory that it was not offered.
    AccessViolation,
    /// The device reports this failure.
    Device(&'static CStr),
    /// Work cannot be built or posted.
    Post(Error),
    NoMemory,
    /// The peer has invalidated a key that is not this RPC's.
    WrongKey,
    /// The server sends more callbacks than it has credits for.
    CallbackOverrun,
    /// An RPC has had no answer in time.
    Timeout,
    /// An RPC has been given up while the server could reach its memory.
    Cancelled,
    /// RPCs that were given up hold all the credits.
    CreditsLost,
    /// The kernel's fault injection has asked for it.
    Injected,
    /// An administrator has asked for it.
    Administrator,
    /// The transport goes to another path.
    Moved,
}

impl Cause {
    /// The cause for `error`, met while building or posting work.
    pub(crate) fn of_post(error: Error) -> Self {
        match error {
            ENOMEM => Self::NoMemory,
            _ => Self::Post(error),
        }
    }

    /// Whether this comes from a packet that the peer sent while it was connected. Such a failure
    /// cannot be an effect of the peer's disconnect, as a timeout or an error of the device can.
    pub(super) fn precedes_disconnect(self) -> bool {
        matches!(
            self,
            Self::Oversized(_)
                | Self::RequestRefused
                | Self::PeerNotReady
                | Self::AccessRefused
                | Self::AccessViolation
                | Self::WrongKey
                | Self::CallbackOverrun
        )
    }

    /// One word for traces and records.
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Closed => c"closed",
            Self::PeerClosed => c"peer_closed",
            Self::NoDevice(_) => c"no_device",
            Self::NoRoute => c"no_route",
            Self::Refused => c"refused",
            Self::Withdrawn => c"withdrawn",
            Self::Stale => c"stale",
            Self::Unreachable => c"unreachable",
            Self::Setup(..) => c"setup_failed",
            Self::Unsupported => c"unsupported_device",
            Self::NoReads => c"no_reads",
            Self::DeviceRemoved => c"device_removed",
            Self::AddressChanged => c"address_changed",
            Self::Oversized(_) => c"oversized",
            Self::RequestRefused => c"request_refused",
            Self::RetriesExceeded => c"retries_exceeded",
            Self::PeerNotReady => c"peer_not_ready",
            Self::AccessRefused => c"access_refused",
            Self::AccessViolation => c"access_violation",
            Self::Device(_) => c"device_error",
            Self::Post(_) => c"post_failed",
            Self::NoMemory => c"no_memory",
            Self::WrongKey => c"wrong_key",
            Self::CallbackOverrun => c"callback_overrun",
            Self::Timeout => c"timeout",
            Self::Cancelled => c"cancelled",
            Self::CreditsLost => c"credits_lost",
            Self::Injected => c"injected",
            Self::Administrator => c"administrator",
            Self::Moved => c"moved",
        }
    }
}

/// The cause in plain words, then what to check.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PEER_BUG: &str = "report it to the maker of the peer's NFS";
        const PEER_LOG: &str = "check the peer's log";
        const DRIVER: &str = "check the device driver's log";

        let (what, check) = match *self {
            Self::Closed => return f.write_str("closed by this end"),
            Self::Moved => return f.write_str("another path is preferred"),
            Self::Administrator => return f.write_str("ended by `rpcrdmactl disconnect`"),
            Self::NoDevice(error) => {
                write!(f, "no RDMA device serves that address ({error:?})")?;
                ("", "check `rdma link`, the route and that the peer is up")
            }
            Self::Setup(step, error) => {
                write!(f, "cannot {step} ({error:?})")?;
                ("", DRIVER)
            }
            Self::Oversized(size) => {
                write!(f, "the peer sent more than the negotiated {size} bytes")?;
                ("", "make the inline sizes of the two ends equal")
            }
            Self::Device(what) => {
                write!(f, "the device reports \"{}\"", super::record::text(what))?;
                ("", DRIVER)
            }
            Self::Post(error) => {
                write!(f, "cannot give work to the device ({error:?})")?;
                ("", DRIVER)
            }
            Self::PeerClosed => ("the peer closed the connection", PEER_LOG),
            Self::NoRoute => (
                "the fabric has no route there",
                "check the port's state and the subnet manager",
            ),
            Self::Refused => (
                "nothing listens on that port, or the server refused",
                "check /proc/fs/nfsd/portlist and the log on the server",
            ),
            Self::Withdrawn => (
                "the client gave up before it was accepted",
                "check whether nfsd's threads are all busy, and the client's log",
            ),
            Self::Stale => (
                "the peer still holds an earlier connection",
                "the next attempt should succeed",
            ),
            Self::Unreachable => (
                "the peer does not answer",
                "check that it is up, has an RDMA device and is not behind a firewall",
            ),
            Self::Unsupported => (
                "the device lacks fast registration or has too small queues",
                "use another device",
            ),
            Self::NoReads => (
                "the client allows no RDMA Reads",
                "check its device's max_qp_rd_atom",
            ),
            Self::DeviceRemoved => ("the RDMA device was removed", "check `rdma link`"),
            Self::AddressChanged => (
                "the address moved to another port",
                "check the bond's links",
            ),
            Self::RequestRefused => (
                "the peer refused a request as invalid or too long",
                "check the peer's log and inline sizes",
            ),
            Self::RetriesExceeded => (
                "retries ran out",
                "check that the peer is up, then look at packet loss and flow control",
            ),
            Self::PeerNotReady => ("the peer had no Receive posted", PEER_BUG),
            Self::AccessRefused => (
                "the peer refused access to memory that it had offered",
                "check whether it cancelled an RPC",
            ),
            Self::AccessViolation => ("the peer reached for memory that is not its own", PEER_BUG),
            Self::NoMemory => ("out of memory", "check free memory"),
            Self::WrongKey => ("the peer invalidated another RPC's key", PEER_BUG),
            Self::CallbackOverrun => ("the server exceeded its callback credits", PEER_BUG),
            Self::Timeout => (
                "an RPC got no answer in time",
                "check the peer's load and log",
            ),
            Self::Cancelled => (
                "an RPC was cancelled while the server could reach its memory",
                "check why the server is slow",
            ),
            Self::CreditsLost => (
                "cancelled RPCs that got no answer hold every credit",
                PEER_LOG,
            ),
            Self::Injected => (
                "a disconnect was injected",
                "check /sys/kernel/debug/fail_sunrpc",
            ),
        };
        write!(f, "{what}; {check}")
    }
}

/// What a connection that has work is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    /// The peer or the device, to finish posted work.
    Completion = 1,
    /// The server, to answer Calls.
    Reply,
    /// The service, to answer Calls.
    Service,
    /// Memory to read a Call into.
    Memory,
}

impl Waiting {
    pub(super) const ALL: [Self; 4] = [Self::Completion, Self::Reply, Self::Service, Self::Memory];

    /// One word for traces and records.
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Completion => c"completion",
            Self::Reply => c"reply",
            Self::Service => c"nfsd",
            Self::Memory => c"memory",
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Completion => "the peer to take data; check whether it or the link is frozen",
            Self::Reply => "the server to reply; check its nfsd threads and storage",
            Self::Service => "nfsd to reply; check its threads and the exported file system",
            Self::Memory => "memory to read a request into; check free memory",
        })
    }
}
