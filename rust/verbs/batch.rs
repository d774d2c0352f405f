// SPDX-License-Identifier: GPL-2.0

//! Building work for the Send Queue. Dropping it unposted gives everything back.

use super::{
    chain::{Chain, Outcome, GATHER_SGES},
    dma::Direction,
    region::{Prepared, Region},
    Handler, Live, Loan, Received,
};
use crate::{
    observe::{trace, Stat},
    os::{
        alloc::Reclaim,
        memory::{Access, Memory, Outgoing, Writable},
        queue::{Item, Queue},
    },
    protocol::{chunk::Segment, xdr::Xid},
};
use kernel::prelude::*;

/// A chain under construction.
struct Draft<'a, H: Handler> {
    live: &'a Live<'a, H>,
    reclaim: Reclaim,
    /// `None` once it is posted.
    chain: Option<Item<Chain<H::Token>>>,
    /// The regions that the chain will leave valid, and the place that is claimed for them.
    exposed: Queue<Region>,
    place: Option<u32>,
    /// Whether a step has failed, leaving a part of it in the chain.
    spoilt: bool,
    /// Whether the chain is likely to be signalled, whatever it holds.
    signal_due: bool,
}

impl<'a, H: Handler> Draft<'a, H> {
    #[inline(always)]
    fn new(live: &'a Live<'a, H>, tag: Xid, reclaim: Reclaim) -> Result<Self> {
        let (mut chain, signal_due) = live.take_chain(reclaim)?;
        chain.begin(tag);
        Ok(Self {
            live,
            reclaim,
            chain: Some(chain),
            exposed: Queue::default(),
            place: None,
            spoilt: false,
            signal_due,
        })
    }

    /// Adds to the chain. After any failure the draft can only be dropped.
    #[inline(always)]
    fn extend(
        &mut self,
        step: impl FnOnce(&mut Chain<H::Token>, &mut Queue<Region>) -> Result,
    ) -> Result {
        let chain = self.chain.as_mut().filter(|_| !self.spoilt).ok_or(EINVAL)?;
        self.spoilt = true;
        step(chain, &mut self.exposed)?;
        if chain.entries() > self.live.longest_chain() {
            return Err(E2BIG);
        }
        self.spoilt = false;
        Ok(())
    }

    /// Adds the Reads or Writes between `memory`, which need not be registered, and `remote`.
    fn transfer<'m, A: Access>(
        &mut self,
        direction: Direction,
        mut memory: impl Iterator<Item = Memory<'m, A>>,
        remote: Segment,
    ) -> Result {
        let (live, reclaim) = (self.live, self.reclaim);
        let width = match direction {
            Direction::ToDevice => live.hardware.limits.send_sges,
            Direction::FromDevice => live.hardware.limits.read_sges,
        };
        self.extend(|chain, _| {
            memory.try_for_each(|memory| chain.scatter.push(&memory, reclaim))?;
            chain
                .transfer(direction, remote, live.hardware.lkey, width, reclaim)
                .inspect_err(|_| trace::rpcrdma_dma_map_err(live.record(), remote.length))
        })
    }

    /// Returns the serial number of the chain.
    #[inline(always)]
    fn post(&mut self, outcome: Outcome<H::Token>) -> u64 {
        self.chain.take().map_or(0, |mut chain| {
            chain.outcome = outcome;
            self.live.submit(chain)
        })
    }
}

impl<H: Handler> Drop for Draft<'_, H> {
    fn drop(&mut self) {
        if let Some(mut chain) = self.chain.take() {
            // SAFETY: The chain was never posted, so none of these regions has been registered.
            unsafe {
                self.live.withdraw_regions(&mut self.exposed);
                self.live.withdraw_regions(&mut chain.regions);
            }
            chain.scatter.clear();
            self.live.keep_chain(chain);
        }
        if let Some(place) = self.place {
            self.live.regions.lock().vacate(place);
        }
    }
}

/// Registrations and RDMA Writes that go before one Send.
pub(crate) struct Batch<'a, H: Handler>(Draft<'a, H>);

impl<'a, H: Handler> Batch<'a, H> {
    /// Lets the peer read `memory`, or write it if it is writable, and reports its segments.
    #[inline(always)]
    pub(crate) fn expose<'m, A: Access>(
        &mut self,
        memory: impl Iterator<Item = Memory<'m, A>>,
        mut report: impl FnMut(Segment) -> Result,
    ) -> Result {
        let (live, reclaim, mut memory) = (self.0.live, self.0.reclaim, memory.peekable());
        let direction = match A::WRITABLE {
            true => Direction::FromDevice,
            false => Direction::ToDevice,
        };
        while memory.peek().is_some() {
            if self.0.place.is_none() {
                self.0.place = Some(live.regions.lock().claim().ok_or(ENOMEM)?);
            }
            self.0.extend(|chain, exposed| {
                let prepared =
                    live.prepare_region(chain.tag, &mut memory, direction, reclaim, exposed)?;
                chain.urgent |= prepared.needs_signal;
                chain.register(prepared.mr, prepared.segment.handle, direction, reclaim)?;
                report(prepared.segment)
            })?;
        }
        Ok(())
    }

    /// Writes `memory` to `remote`. Its pages are held until that is complete.
    pub(crate) fn write<'m, A: Access>(
        &mut self,
        memory: impl Iterator<Item = Memory<'m, A>>,
        remote: Segment,
    ) -> Result {
        self.0.transfer(Direction::ToDevice, memory, remote)
    }

    /// Ends the batch with a copy of `message`, which may invalidate one of the peer's keys.
    #[inline(always)]
    pub(crate) fn send(
        self,
        message: &impl Outgoing,
        invalidate: Option<u32>,
    ) -> Result<Ready<'a, H>> {
        self.finish(message, false, invalidate)
    }

    /// As [`Batch::send`], but the device may take a long run of `message` from its own page. That
    /// saves a copy and needs a completion, until which the page is held. So it is done only if one
    /// is due anyway, or if the connection is `busy` and it will share its wake-up with others.
    #[inline(always)]
    pub(crate) fn gather(
        self,
        message: &impl Outgoing,
        invalidate: Option<u32>,
        busy: bool,
    ) -> Result<Ready<'a, H>> {
        let wanted = busy || self.0.signal_due;
        let possible = self.0.live.hardware.limits.send_sges >= GATHER_SGES;
        self.finish(message, wanted && possible, invalidate)
    }

    #[inline(always)]
    fn finish(
        mut self,
        message: &impl Outgoing,
        gather: bool,
        invalidate: Option<u32>,
    ) -> Result<Ready<'a, H>> {
        let (live, reclaim) = (self.0.live, self.0.reclaim);
        let (dma, lkey) = (live.hardware.dma, live.hardware.lkey);
        self.0
            .extend(|chain, _| chain.send(message, gather, invalidate, dma, lkey, reclaim))?;
        live.record().add(Stat::BytesSent, message.size());
        Ok(Ready(self.0))
    }
}

/// A finished [`Batch`].
pub(crate) struct Ready<'a, H: Handler>(Draft<'a, H>);

impl<H: Handler> Ready<'_, H> {
    /// The bytes that the device is to write or gather from where they lie.
    pub(crate) fn uncopied(&self) -> u32 {
        let chain = self.0.chain.as_ref();
        chain.map_or(0, |chain| chain.scatter.size() as u32)
    }

    /// Posts the batch, after earlier ones if they wait for room. Does not sleep.
    ///
    /// If the device refuses it, the connection fails.
    #[inline(always)]
    pub(crate) fn post(mut self) -> Loan {
        let (live, place) = (self.0.live, self.0.place.take());
        let tag = self
            .0
            .chain
            .as_ref()
            .map(|chain| chain.tag)
            .unwrap_or_default();
        if let Some(place) = place {
            live.regions.lock().lend(place, &mut self.0.exposed);
        }
        let gathered = self.uncopied() > 0;
        let serial = self.0.post(Outcome::Nothing);
        // The chain and the regions have gone, so there is nothing left to drop.
        core::mem::forget(self);
        let connection = live.record().id();
        Loan {
            connection,
            tag,
            place,
            serial,
            gathered,
        }
    }
}

/// RDMA Reads that complete together.
pub(crate) struct Reads<'a, H: Handler>(Draft<'a, H>);

impl<H: Handler> Reads<'_, H> {
    /// Reads `remote` into `memory`. Its pages are held until that is complete.
    pub(crate) fn read<'m>(
        &mut self,
        memory: impl Iterator<Item = Memory<'m, Writable>>,
        mut remote: Segment,
    ) -> Result {
        let (live, reclaim, direction) = (self.0.live, self.0.reclaim, Direction::FromDevice);
        if !live.hardware.limits.iwarp {
            return self.0.transfer(direction, memory, remote);
        }
        // An iWARP sink is open to the peer's Writes, so the Read itself closes it again.
        let mut memory = memory.peekable();
        while memory.peek().is_some() {
            self.0.extend(|chain, _| {
                let Prepared {
                    mr, segment: sink, ..
                } = live.prepare_region(
                    chain.tag,
                    &mut memory,
                    direction,
                    reclaim,
                    &mut chain.regions,
                )?;
                chain.register(mr, sink.handle, direction, reclaim)?;
                chain.read_into(sink, &mut remote, reclaim)
            })?;
        }
        Ok(())
    }

    /// Posts the Reads. [`Handler::read`] gets `token` when all have completed.
    pub(crate) fn post(mut self, token: H::Token) -> Result<(), H::Token> {
        if self.0.spoilt
            || self
                .0
                .chain
                .as_ref()
                .is_none_or(|chain| chain.entries() == 0)
        {
            return Err(token);
        }
        self.0.post(Outcome::Read(token));
        Ok(())
    }
}

/// Local invalidations that end a loan.
pub(super) struct Invalidation<'a, H: Handler>(Draft<'a, H>);

impl<H: Handler> Invalidation<'_, H> {
    /// Takes the `regions` that this was built for. [`Handler::fenced`] gets `message` back.
    pub(super) fn post(mut self, regions: Queue<Region>, message: Received) {
        let record = self.0.live.record();
        if let Some(chain) = &mut self.0.chain {
            for region in regions.iter() {
                trace::rpcrdma_mr_localinv(record, chain.tag, region.key);
            }
            record.add(Stat::LocalInvalidations, regions.len());
            chain.regions = regions;
        }
        self.0.post(Outcome::Fence(message));
    }
}

impl<H: Handler> Live<'_, H> {
    /// Starts a batch that belongs to the transaction `tag`. Building it may sleep.
    #[inline(always)]
    pub(crate) fn batch(&self, tag: Xid, reclaim: Reclaim) -> Result<Batch<'_, H>> {
        Draft::new(self, tag, reclaim).map(Batch)
    }

    /// Starts a batch of Reads that belongs to the transaction `tag`. Building it may sleep.
    pub(crate) fn reads(&self, tag: Xid, reclaim: Reclaim) -> Result<Reads<'_, H>> {
        Draft::new(self, tag, reclaim).map(Reads)
    }

    /// Makes an iWARP peer look at its socket, unseen by its user. siw overlooks what arrives while
    /// it accepts a connection, until more comes.
    pub(crate) fn prod(&self) -> Result {
        if self.hardware.limits.iwarp {
            let mut draft = Draft::new(self, Xid::default(), Reclaim::Never)?;
            draft.extend(|chain, _| chain.empty_write(Reclaim::Never))?;
            draft.post(Outcome::Nothing);
        }
        Ok(())
    }

    /// Builds the invalidation of `regions`, without sleeping.
    pub(super) fn invalidation(
        &self,
        tag: Xid,
        regions: &Queue<Region>,
    ) -> Result<Invalidation<'_, H>> {
        let mut draft = Draft::new(self, tag, Reclaim::Never)?;
        draft.extend(|chain, _| {
            (regions.iter()).try_for_each(|region| chain.invalidate(region.key, Reclaim::Never))
        })?;
        Ok(Invalidation(draft))
    }
}
