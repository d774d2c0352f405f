// SPDX-License-Identifier: GPL-2.0

//! Finding out whether a silent peer is still there.
//!
//! A connection on which nothing has completed for a while posts an RDMA Write of no bytes. The
//! peer's adapter acknowledges that by itself, so it takes no credit or Receive, and a peer that is
//! merely slow answers at once. If nothing does, our adapter runs out of retries, which ends the
//! connection like any failed work request. There is no time limit of ours: only the adapter can
//! tell a dead link from one that is slowly moving data.

use super::{chain, Handler, QpGuard};
use crate::{
    compat::AtomicFlag,
    observe::{trace, Stat},
    os::sysctl::Tunable,
};
use core::time::Duration;
use kernel::sync::atomic::{Atomic, Relaxed};

/// The seconds of silence before a probe, if something waits for the peer. Zero sends none.
pub(crate) static PROBE_INTERVAL: Tunable = Tunable::new(2, 0, 3600);

/// If nothing waits, the silence may be so many times as long.
const IDLE_FACTOR: u64 = 5;

/// The time that an adapter waits for an acknowledgment is 4.096 µs times two to this power. With
/// its retries that makes four seconds. It is RoCE's default, and less than InfiniBand's.
const ACK_TIMEOUT: u8 = 17;

/// The acknowledgment timeout for a new connection, unless it is to have the fabric's.
pub(super) fn ack_timeout() -> Option<u8> {
    (PROBE_INTERVAL.get() > 0).then_some(ACK_TIMEOUT)
}

/// What a connection has heard from its peer.
pub(super) struct Liveness {
    /// Whether anything has completed since the last tick.
    heard: AtomicFlag,
    /// When the silence began, in milliseconds since boot.
    since: Atomic<u64>,
}

impl Liveness {
    pub(super) fn new() -> Self {
        Self {
            heard: AtomicFlag::new(true),
            since: Atomic::new(0),
        }
    }

    #[inline]
    pub(super) fn heard(&self) {
        self.heard.store(true, Relaxed);
    }
}

/// Posts a probe if one is due. `awaited` says whether anything waits for the peer.
pub(super) fn tick<H: Handler>(qp: &QpGuard<'_, H>, now: Duration, awaited: bool) {
    let (liveness, now) = (&qp.queues().liveness, now.as_millis() as u64);
    if liveness.heard.xchg(false, Relaxed) {
        return liveness.since.store(now, Relaxed);
    }
    let factor = if awaited { 1 } else { IDLE_FACTOR };
    let seconds = u64::from(PROBE_INTERVAL.get()).saturating_mul(factor);
    // A tick can come a little early.
    let silence = now.saturating_sub(liveness.since.load(Relaxed));
    let is_due = seconds > 0 && silence.saturating_add(500) / 1000 >= seconds;
    // Without memory, the next tick tries again.
    if is_due && !qp.queues().sends.awaits_completion() && chain::post_empty_write(qp, true).is_ok()
    {
        trace::rpcrdma_probe(qp.record(), silence);
        qp.record().count(Stat::Probes);
    }
}
