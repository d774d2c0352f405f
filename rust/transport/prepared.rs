// SPDX-License-Identifier: GPL-2.0

//! Calls that have been built before their turn to be sent.
//!
//! sunrpc sends one Call of a transport at a time. Mapping or copying a payload is most of that
//! work, so each RPC's own thread does it first, and leaves the finished chain here. The sender
//! then only has to post it. A Call that is not found here is built when it is sent.
//!
//! The chains belong to the connection, so ending it frees them. None has been posted, and no peer
//! knows their keys. But unmapping can copy a bounce buffer back into an RPC's pages, so that RPC
//! must not end before its chain is undone. Chains are therefore undone under the lock.

use super::{send::Ctxt, ConnRef, FinishedChain, Handler, QpGuard};
use crate::{
    compat::prelude::*,
    observe::Cause,
    os::alloc,
    protocol::{requester::Chunks, xdr::Xid},
};
use core::mem;
use kernel::sync::{
    atomic::{Acquire, Atomic, Relaxed, Release},
    new_spinlock, SpinLock,
};

#[pin_data]
pub(super) struct PreparedCalls<H: Handler> {
    /// Each XID has one place here, which others share. The length is a power of two.
    #[pin]
    table: SpinLock<KVVec<Option<Ctxt<H>>>>,
    /// The chains in the table. It changes only under the lock, and falls only once a chain is
    /// undone. sunrpc orders the preparing of a Call before its sending.
    count: Atomic<u32>,
}

impl<H: Handler> PreparedCalls<H> {
    /// With room for `calls` Calls whose XIDs are consecutive.
    pub(super) fn new(calls: u32) -> Result<impl PinInit<Self>> {
        let size = calls.checked_next_power_of_two().ok_or(EINVAL)?;
        let places = alloc::filled(size as usize, |_| None)?;
        Ok(pin_init!(Self {
            table <- new_spinlock!(places),
            count: Atomic::new(0),
        }))
    }

    /// Empties the table. The caller drops the result without any lock.
    pub(super) fn take_all(&self) -> impl Sized + use<H> {
        mem::take(&mut *self.table.lock())
    }

    /// Runs `change` under the lock, on the place with the number `place`.
    fn change<R>(&self, place: u32, change: impl FnOnce(&mut Option<Ctxt<H>>) -> R) -> Option<R> {
        let mut table = self.table.lock();
        let index = place as usize & table.len().wrapping_sub(1);
        let place = table.get_mut(index)?;
        let others = self
            .count
            .load(Relaxed)
            .wrapping_sub(place.is_some().into());
        let result = change(place);
        let count = others.wrapping_add(place.is_some().into());
        self.count.store(count, Release);
        Some(result)
    }
}

/// sunrpc counts XIDs in the processor's byte order. This gives neighbours different places in
/// either order.
fn place_of(xid: Xid) -> u32 {
    xid.0 ^ xid.0.swap_bytes()
}

fn take_if_of<H: Handler>(place: &mut Option<Ctxt<H>>, xid: Xid) -> Option<Ctxt<H>> {
    place.take_if(|ctxt| ctxt.data.xid == xid)
}

impl<H: Handler> FinishedChain<'_, H> {
    /// Keeps the chain of a Call until [`QpGuard::take_prepared`]. If another Call has its place,
    /// that one is discarded.
    pub(crate) fn keep_prepared(self, chunks: &Chunks) {
        let qp = self.qp();
        if let Some(mut ctxt) = self.detach() {
            ctxt.data.chunks = *chunks;
            let place = place_of(ctxt.data.xid);
            (qp.queues().prepared).change(place, |place| qp.undo(place.replace(ctxt)));
        }
    }
}

impl<H: Handler> QpGuard<'_, H> {
    /// How many Calls are prepared.
    pub(crate) fn prepared_calls(&self) -> u32 {
        self.queues().prepared.count.load(Acquire)
    }

    /// The chain that was prepared for the Call `xid`, and the chunks that it registers.
    pub(crate) fn take_prepared(&self, xid: Xid) -> Option<(FinishedChain<'_, H>, Chunks)> {
        let prepared = &self.queues().prepared;
        let ctxt = prepared.change(place_of(xid), |place| take_if_of(place, xid))??;
        let chunks = ctxt.data.chunks;
        Some((FinishedChain::attach(self, ctxt), chunks))
    }

    /// Undoes the chain that was prepared for the Call `xid`, if there is one.
    pub(crate) fn discard_prepared(&self, xid: Xid) {
        let prepared = &self.queues().prepared;
        prepared.change(place_of(xid), |place| self.undo(take_if_of(place, xid)));
    }

    /// Undoes every prepared chain, for work that lacks memory. They may hold the connection's
    /// reserves, and could wait behind that work for ever. Says whether there were any.
    #[cold]
    pub(crate) fn discard_all_prepared(&self) -> bool {
        if self.prepared_calls() == 0 {
            return false;
        }
        let prepared = &self.queues().prepared;
        let places = prepared.table.lock().len() as u32;
        for place in 0..places {
            prepared.change(place, |place| self.undo(place.take()));
        }
        true
    }

    fn undo(&self, ctxt: Option<Ctxt<H>>) {
        drop(ctxt.map(|ctxt| FinishedChain::attach(self, ctxt)));
    }
}

impl<H: Handler> ConnRef<H> {
    /// The RPC `xid` ends, and may not have been sent. On return, no prepared chain maps its pages.
    pub(crate) fn cancel_prepared(&mut self, xid: Xid) {
        let discarded = self.qp_while_draining().map(|qp| qp.discard_prepared(xid));
        if discarded.is_none() {
            // Teardown has taken the chains, and this waits until it has freed them.
            self.shut_down(Cause::Cancelled);
        }
    }
}
