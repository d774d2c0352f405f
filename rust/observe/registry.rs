// SPDX-License-Identifier: GPL-2.0

//! The records of all connections and listeners, and the files in debugfs that show them.
//!
//! A connection's record is listed as open from its first step until its teardown, and then joins
//! the last few closed ones. One mutex covers the lists. It is never taken for an RPC, and a
//! reader holds it only to copy a list, so reading the files does not hold up I/O.

use super::{
    totals::{Endings, Total, Totals},
    trace, Cause, Origin, Record,
};
use crate::{
    compat::{prelude::*, AtomicFlag},
    os::{
        alloc,
        debugfs::{Directory, List, Listing},
    },
};
use core::{fmt, net::SocketAddr, ops::Deref};
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{atomic::Relaxed, Arc};

/// How many ended connections keep their record.
const CLOSED: usize = 32;

struct ListenerRecord {
    address: SocketAddr,
    bound: AtomicFlag,
}

impl fmt::Display for ListenerRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.bound.load(Relaxed) {
            true => "listening",
            false => "no_device",
        };
        writeln!(f, "address: {}\nstate: {state}", self.address)
    }
}

struct Records {
    listeners: KVec<Arc<ListenerRecord>>,
    /// By their ids. Neither this nor the totals can be made at compile time.
    open: Option<RBTree<u64, Arc<Record>>>,
    totals: Option<Totals>,
    /// Oldest first.
    closed: [Option<Arc<Record>>; CLOSED],
}

kernel::sync::global_lock! {
    // SAFETY: `Registry::new` initialises it before the module can make a listener or connection.
    unsafe(uninit) static RECORDS: Mutex<Records> = Records {
        listeners: KVec::new(),
        open: None,
        totals: None,
        closed: [const { None }; CLOSED],
    };
}

/// The lists of records, and the directory `/sys/kernel/debug/rpcrdma` that shows them.
pub(crate) struct Registry {
    files: Option<Directory>,
}

const FILES: &[(&CStr, List)] = &[
    (c"listeners", || {
        list(|records| share(records.listeners.iter()))
    }),
    (c"connections", || {
        list(|records| share(records.open.iter().flat_map(RBTree::values)))
    }),
    (c"closed", || {
        list(|records| share(records.closed.iter().flatten()))
    }),
    (c"totals", || list(totals)),
];

impl Registry {
    /// Sets the registry up.
    ///
    /// # Safety
    ///
    /// Must be called once, before any [`OpenRecord`] or [`ListenerEntry`] is made.
    pub(crate) unsafe fn new() -> Self {
        // SAFETY: By the contract above, this is the only call and nobody has taken the lock.
        unsafe { RECORDS.init() };
        Self { files: None }
    }

    /// Makes the files. Loading must not fail after this, for that would free the module even if
    /// one of them is open.
    pub(crate) fn publish(&mut self) {
        self.files = Some(Directory::new(c"rpcrdma", FILES));
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.files = None;
        let mut records = RECORDS.lock();
        records.listeners = KVec::new();
        (records.open, records.totals) = (None, None);
        records.closed.fill(None);
    }
}

/// Runs `copy` under the lock. Printing what it returns takes far longer, and is done without.
fn list<T: Listing + 'static>(
    copy: impl FnOnce(&mut Records) -> Result<T>,
) -> Result<KBox<dyn Listing>> {
    let _scope = alloc::NoIo::enter();
    let listing = copy(&mut RECORDS.lock())?;
    Ok(KBox::new(listing, GFP_KERNEL)?)
}

/// Records that stay up to date while they wait to be printed.
struct Shared<T>(KVVec<Arc<T>>);

impl<T: fmt::Display + Send + Sync> Listing for Shared<T> {
    fn item(&self, index: usize) -> Option<&dyn fmt::Display> {
        Some(&**self.0.get(index)?)
    }
}

fn share<'a, T: 'a>(records: impl Iterator<Item = &'a Arc<T>>) -> Result<Shared<T>> {
    let mut shared = KVVec::new();
    for record in records {
        shared.push(record.clone(), GFP_KERNEL)?;
    }
    Ok(Shared(shared))
}

/// The totals of each open connection and those of the ended ones, at one moment.
fn totals(records: &mut Records) -> Result<(KVVec<Total>, KVVec<Endings>)> {
    let (mut totals, mut endings) = (KVVec::new(), KVVec::new());
    let ended = records.totals.get_or_insert_default();
    for record in records.open.iter().flat_map(RBTree::values) {
        totals.push(ended.label(Total::of(record))?, GFP_KERNEL)?;
    }
    ended.copy_to(&mut totals, &mut endings)?;
    Ok((totals, endings))
}

impl Listing for (KVVec<Total>, KVVec<Endings>) {
    fn item(&self, index: usize) -> Option<&dyn fmt::Display> {
        match index.checked_sub(self.0.len()) {
            None => Some(self.0.get(index)?),
            Some(index) => Some(self.1.get(index)?),
        }
    }
}

/// A [`Record`] that is listed as open until it is retired.
pub(crate) struct OpenRecord {
    record: Arc<Record>,
    /// The cause with which the attempt before this one failed.
    previous: Option<Cause>,
    retired: AtomicFlag,
}

impl OpenRecord {
    /// Starts the record of a connection.
    ///
    /// An attempt that fails for the `previous` one's cause is only counted in that one's record,
    /// so that the retries of one outage do not push out the connection that it ended.
    pub(crate) fn new(origin: Origin, previous: Option<Cause>) -> Result<Self> {
        let _scope = alloc::NoIo::enter();
        let record = Arc::new(Record::new(origin), GFP_KERNEL)?;
        let node = RBTreeNode::new(record.id(), record.clone(), GFP_KERNEL)?;
        RECORDS.lock().open.get_or_insert_default().insert(node);
        Ok(Self {
            record,
            previous,
            retired: AtomicFlag::new(false),
        })
    }

    pub(crate) fn share(&self) -> Arc<Record> {
        self.record.clone()
    }

    /// Moves the record among the closed ones and logs its cause. May sleep.
    pub(crate) fn retire(&self) {
        if self.retired.xchg(true, Relaxed) {
            return;
        }
        self.ended(Cause::Closed);
        let cause = self.cause().unwrap_or(Cause::Closed);
        trace::rpcrdma_closed(self, cause.name());

        let _scope = alloc::NoIo::enter();
        let mut records = RECORDS.lock();
        records.open.as_mut().map(|open| open.remove(&self.id()));
        // Without memory, a total goes back, which monitoring takes for a restart.
        let _ = records
            .totals
            .get_or_insert_default()
            .add(self, cause.name());
        records
            .closed
            .iter()
            .rev()
            .flatten()
            .any(|earlier| self.note_repeat(earlier));
        let is_retry = !self.was_established() && self.previous == Some(cause);
        let mut closed = records.closed.iter().rev().flatten();
        match closed.find(|first| is_retry && first.is_repeated_by(self)) {
            Some(first) => first.note_retry(),
            None => {
                records.closed.rotate_left(1);
                let [.., newest] = &mut records.closed;
                *newest = Some(self.share());
            }
        }
        if !is_retry {
            self.log_end(cause);
        }
    }
}

impl Deref for OpenRecord {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Drop for OpenRecord {
    fn drop(&mut self) {
        self.retire();
    }
}

/// The entry of a listener in debugfs.
pub(crate) struct ListenerEntry(Arc<ListenerRecord>);

impl ListenerEntry {
    pub(crate) fn new(address: SocketAddr) -> Result<Self> {
        let _scope = alloc::NoIo::enter();
        let bound = AtomicFlag::new(true);
        let listener = Arc::new(ListenerRecord { address, bound }, GFP_KERNEL)?;
        let listeners = &mut RECORDS.lock().listeners;
        listeners.push(listener.clone(), GFP_KERNEL)?;
        Ok(Self(listener))
    }

    /// Says whether a device has the listener's address.
    pub(crate) fn set_bound(&self, bound: bool) {
        self.0.bound.store(bound, Relaxed);
    }
}

impl Drop for ListenerEntry {
    fn drop(&mut self) {
        let listeners = &mut RECORDS.lock().listeners;
        listeners.retain(|listener| !Arc::ptr_eq(listener, &self.0));
    }
}
