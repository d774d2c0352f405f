// SPDX-License-Identifier: GPL-2.0

//! The totals of connections that have ended, by role, device and peer address.
//!
//! Nothing is ever removed, so that with those of the open connections they never go backwards.

use super::{
    record::{text, Role, TOTALS},
    DeviceName, Record,
};
use crate::compat::prelude::*;
use core::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};
use kernel::rbtree::RBTree;

/// The most peers that have a total of their own. Later ones share that of 0.0.0.0.
const MAX_PEERS: usize = 16384;

type Key = (Role, DeviceName, IpAddr);

/// What one connection or several have done.
#[derive(Clone, Copy)]
pub(super) struct Total {
    key: Key,
    open: u64,
    connects: u64,
    counts: [u64; TOTALS.len()],
    latency_sum_us: u64,
}

impl Total {
    pub(super) fn of(record: &Record) -> Self {
        let device = record
            .local_port()
            .map_or(DeviceName([0; 64]), |port| port.device);
        Self {
            key: (record.origin().role(), device, record.origin().peer.ip()),
            open: record.was_established().into(),
            connects: record.was_established().into(),
            counts: record.totals(),
            latency_sum_us: record.latency_sum_us(),
        }
    }

    fn write_key((role, device, peer): &Key, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "role: {}\ndevice: {device}\npeer: {peer}", role.name())
    }
}

impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::write_key(&self.key, f)?;
        writeln!(f, "open: {}\nconnects: {}", self.open, self.connects)?;
        for (name, count) in TOTALS.iter().zip(self.counts) {
            writeln!(f, "{name}: {count}")?;
        }
        writeln!(f, "latency_sum_us: {}", self.latency_sum_us)
    }
}

/// How often connections, or attempts at them, have ended for one cause.
#[derive(Clone, Copy)]
pub(super) struct Endings {
    key: Key,
    cause: &'static CStr,
    was_established: bool,
    count: u64,
}

impl fmt::Display for Endings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.was_established {
            "disconnects"
        } else {
            "failed_connects"
        };
        Total::write_key(&self.key, f)?;
        writeln!(f, "cause: {}\n{name}: {}", text(self.cause), self.count)
    }
}

#[derive(Default)]
pub(super) struct Totals {
    peers: RBTree<Key, (Total, KVec<Endings>)>,
    len: usize,
}

impl Totals {
    /// Returns the entry that a connection with this `total` counts under, now and from now on.
    fn entry(&mut self, mut total: Total) -> Result<&mut (Total, KVec<Endings>)> {
        if self.len >= MAX_PEERS && self.peers.get(&total.key).is_none() {
            total.key.2 = Ipv4Addr::UNSPECIFIED.into();
        }
        if self.peers.get(&total.key).is_none() {
            (total.open, total.connects, total.latency_sum_us) = (0, 0, 0);
            total.counts.fill(0);
            (self.peers).try_create_and_insert(total.key, (total, KVec::new()), GFP_KERNEL)?;
            self.len = self.len.saturating_add(1);
        }
        self.peers.get_mut(&total.key).ok_or(ENOENT)
    }

    /// Labels the `total` of an open connection with the peer that it will count under once ended.
    pub(super) fn label(&mut self, mut total: Total) -> Result<Total> {
        if total.open > 0 {
            total.key = self.entry(total)?.0.key;
        }
        Ok(total)
    }

    /// Takes over the counts of a connection that has ended for the cause with this name.
    pub(super) fn add(&mut self, record: &Record, cause: &'static CStr) -> Result {
        let (new, was_established) = (Total::of(record), record.was_established());
        let (total, endings) = self.entry(new)?;
        total.connects = total.connects.wrapping_add(new.connects);
        total.latency_sum_us = total.latency_sum_us.wrapping_add(new.latency_sum_us);
        for (sum, count) in total.counts.iter_mut().zip(new.counts) {
            *sum = sum.wrapping_add(count);
        }
        let same = |it: &&mut Endings| (it.cause, it.was_established) == (cause, was_established);
        if let Some(ending) = endings.iter_mut().find(same) {
            ending.count = ending.count.wrapping_add(1);
            return Ok(());
        }
        let (key, count) = (total.key, 1);
        Ok(endings.push(
            Endings {
                key,
                cause,
                was_established,
                count,
            },
            GFP_KERNEL,
        )?)
    }

    /// Adds a copy of everything to the two lists.
    pub(super) fn copy_to(
        &self,
        totals: &mut KVVec<Total>,
        endings: &mut KVVec<Endings>,
    ) -> Result {
        for (total, its_endings) in self.peers.values() {
            totals.push(*total, GFP_KERNEL)?;
            endings.extend_from_slice(its_endings, GFP_KERNEL)?;
        }
        Ok(())
    }
}

#[cfg(rpcrdma_test)]
#[kunit_tests(rpcrdma_totals)]
mod suite {
    use super::*;

    fn open_connection(number: usize) -> Total {
        let peer = Ipv4Addr::from_bits(number as u32).into();
        Total {
            key: (Role::Server, DeviceName([0; 64]), peer),
            open: 1,
            connects: 1,
            counts: [1; TOTALS.len()],
            latency_sum_us: 1,
        }
    }

    #[test]
    fn a_connection_keeps_its_label_while_the_table_fills() -> Result {
        let (mut totals, early) = (Totals::default(), open_connection(1));
        assert!(totals.label(early)?.key == early.key);
        for number in 2..=MAX_PEERS.wrapping_add(1) {
            totals.entry(open_connection(number))?;
        }
        assert!(totals.entry(early)?.0.key == early.key);

        let late = open_connection(usize::MAX);
        assert!(totals.label(late)?.key.2.is_unspecified());
        assert!(totals.entry(late)?.0.key.2.is_unspecified());
        Ok(())
    }
}
