// SPDX-License-Identifier: GPL-2.0

//! Building the work requests of one message, which are then posted with one doorbell.
//!
//! A Call is its registrations and its Send. A Reply is its RDMA Writes and its Send. Both are a
//! [`SendChain`]. The Read chunks of a Call are pulled by a [`ReadChain`].
//!
//! A chain takes its Send context and its MRs from the connection. If it is dropped unposted, as
//! after any failed step, it unmaps what it has mapped and gives them all back.

use super::{
    fence::Slot,
    mr_pool::MappedMr,
    send::{Ctxt, Doorbell, OnCompletion},
    Handler, PostedSend, QpGuard,
};
use crate::{
    compat::prelude::*,
    observe::{trace, Cause, Stat},
    os::{
        alloc::AllocMode,
        memory::{Access, Outgoing, Readable, Writable},
        queue::Queue,
        scattered::Scattered,
    },
    protocol::{chunk::Segment, reply::RdmaWrite, xdr::Xid},
    rdma::{Mr, RecvCtxt, RemoteBuffer},
    sunrpc::xdr::XdrBuf,
};

fn remote_buffer(segment: Segment) -> RemoteBuffer {
    RemoteBuffer {
        key: segment.handle,
        length: segment.length,
        address: segment.offset,
    }
}

fn segment(buffer: RemoteBuffer) -> Segment {
    Segment {
        handle: buffer.key,
        length: buffer.length,
        offset: buffer.address,
    }
}

/// What all kinds of chain have in common.
struct Builder<'a, H: Handler> {
    qp: &'a QpGuard<'a, H>,
    xid: Xid,
    mode: AllocMode,
    /// `None` once it is posted.
    ctxt: Option<Ctxt<H>>,
    /// The slot for the MRs that the chain will leave valid.
    slot: Option<Slot>,
    /// Whether the chain is likely to be signalled, whatever it holds.
    signal_is_due: bool,
}

impl<'a, H: Handler> Builder<'a, H> {
    #[inline(always)]
    fn new(qp: &'a QpGuard<'a, H>, xid: Xid, mode: AllocMode) -> Result<Self> {
        let (mut ctxt, signal_is_due) = qp.queues().sends.get_ctxt(qp, mode)?;
        ctxt.data.xid = xid;
        Ok(Self {
            qp,
            xid,
            mode,
            ctxt: Some(ctxt),
            slot: None,
            signal_is_due,
        })
    }

    /// Runs one step of building. After any failure the chain can only be dropped.
    #[inline]
    fn step(&mut self, step: impl FnOnce(&mut Ctxt<H>) -> Result) -> Result {
        let ctxt = self.ctxt.as_mut().ok_or(EINVAL)?;
        step(ctxt).inspect_err(|_| ctxt.spoil())
    }

    /// As [`Self::step`], for one that maps `length` bytes.
    fn map(&mut self, length: u32, step: impl FnOnce(&mut Ctxt<H>) -> Result) -> Result {
        let result = self.step(step);
        if result == Err(ENOMEM) {
            trace::rpcrdma_dma_map_err(self.qp.record(), length);
        }
        result
    }

    /// Posts the chain and returns its serial number. Its valid MRs go to its slot.
    fn post(&mut self, doorbell: Doorbell) -> u64 {
        let Some(ctxt) = self.ctxt.take() else {
            return 0;
        };
        let (queues, mut registered) = (self.qp.queues(), Queue::default());
        let posted = queues
            .sends
            .submit(self.qp, ctxt, &mut registered, doorbell);
        if let Some(slot) = &self.slot {
            queues.registered.store(slot, &mut registered);
        }
        posted.unwrap_or_else(|ctxt| self.refused(ctxt))
    }

    /// As [`Self::post`], for a chain whose completion the handler is to hear of.
    fn post_with(&mut self, on_completion: OnCompletion<H>) {
        if let Some(ctxt) = &mut self.ctxt {
            ctxt.data.on_completion = Some(on_completion);
        }
        self.post(Doorbell::Now);
    }

    /// The Send Queue refuses only a chain whose building has failed.
    #[cold]
    fn refused(&mut self, ctxt: Ctxt<H>) -> u64 {
        self.ctxt = Some(ctxt);
        self.qp.fail(Cause::Post(EINVAL));
        0
    }

    #[cold]
    fn undo(&mut self) {
        let (queues, record) = (self.qp.queues(), self.qp.record());
        if let Some(mut ctxt) = self.ctxt.take() {
            ctxt.reset(|mr| queues.mrs.put(record, mr));
            ctxt.data.on_completion = None;
            queues.sends.put_ctxt(ctxt);
        }
        if let Some(slot) = self.slot.take() {
            queues.registered.vacate(slot);
        }
    }
}

impl<H: Handler> Drop for Builder<'_, H> {
    fn drop(&mut self) {
        if self.ctxt.is_some() {
            self.undo();
        }
    }
}

/// Registrations or RDMA Writes, which will end in one Send.
pub(crate) struct SendChain<'a, H: Handler>(Builder<'a, H>);

impl<'a, H: Handler> SendChain<'a, H> {
    #[inline]
    pub(super) fn new(qp: &'a QpGuard<'a, H>, xid: Xid, mode: AllocMode) -> Result<Self> {
        Builder::new(qp, xid, mode).map(Self)
    }

    /// Lets the peer read `memory`, or write it if it is writable, and reports its segments.
    pub(crate) fn register<'m, A: Access>(
        &mut self,
        memory: impl IntoIterator<Item = impl Into<Scattered<'m, A>>>,
        mut report: impl FnMut(Segment) -> Result,
    ) -> Result {
        let Builder { qp, xid, mode, .. } = self.0;
        let (queues, mut memory) = (qp.queues(), memory.into_iter().map(Into::into).peekable());
        while memory.peek().is_some() {
            if self.0.slot.is_none() {
                self.0.slot = Some(queues.registered.claim().ok_or(ENOMEM)?);
            }
            self.0.step(|ctxt| {
                let MappedMr { mr, needs_signal } =
                    queues.mrs.map(qp.record(), xid, &mut memory, mode)?;
                if needs_signal {
                    ctxt.signal();
                }
                let buffer = mr.buffer();
                ctxt.register(mr, mode)?;
                report(segment(buffer))
            })?;
        }
        Ok(())
    }

    /// Adds an RDMA Write that the planner has made. It names its own buffer, whose pages are held
    /// until it has completed.
    pub(crate) fn write(&mut self, write: RdmaWrite<&XdrBuf<'_, Readable>>) -> Result {
        let transfer = write.transfer();
        self.write_memory(write.buffer().scattered(transfer.from)?, transfer.to)
    }

    pub(super) fn write_memory<'m, A: Access>(
        &mut self,
        memory: impl IntoIterator<Item = impl Into<Scattered<'m, A>>>,
        to: Segment,
    ) -> Result {
        let mode = self.0.mode;
        (self.0).map(to.length, |ctxt| {
            ctxt.write(memory.into_iter(), remote_buffer(to), mode)
        })
    }

    /// Ends the chain with a copy of `message`, which may invalidate one of the peer's keys.
    pub(crate) fn send(
        self,
        message: &impl Outgoing,
        invalidate: Option<u32>,
    ) -> Result<FinishedChain<'a, H>> {
        self.finish(message, false, invalidate)
    }

    /// As [`Self::send`], but the device may take a long run of `message` from its own page. That
    /// saves a copy and needs a completion, until which the page is held. So it is done only if one
    /// is due anyway, or if the connection is `busy` and it will share its wake-up with others.
    pub(crate) fn gather(
        self,
        message: &impl Outgoing,
        invalidate: Option<u32>,
        busy: bool,
    ) -> Result<FinishedChain<'a, H>> {
        let gather = busy || self.0.signal_is_due;
        self.finish(message, gather, invalidate)
    }

    #[inline(always)]
    fn finish(
        mut self,
        message: &impl Outgoing,
        gather: bool,
        invalidate: Option<u32>,
    ) -> Result<FinishedChain<'a, H>> {
        let mode = self.0.mode;
        (self.0).step(|ctxt| ctxt.send(message, gather, invalidate, mode))?;
        self.0.qp.record().add(Stat::BytesSent, message.size());
        Ok(FinishedChain(self.0))
    }
}

/// A [`SendChain`] that has its Send.
pub(crate) struct FinishedChain<'a, H: Handler>(Builder<'a, H>);

impl<'a, H: Handler> FinishedChain<'a, H> {
    pub(super) fn qp(&self) -> &'a QpGuard<'a, H> {
        self.0.qp
    }

    /// Turns the chain into a value that borrows nothing, for [`Self::attach`].
    pub(super) fn detach(mut self) -> Option<Ctxt<H>> {
        let mut ctxt = self.0.ctxt.take()?;
        ctxt.data.slot = self.0.slot.take();
        Some(ctxt)
    }

    pub(super) fn attach(qp: &'a QpGuard<'a, H>, mut ctxt: Ctxt<H>) -> Self {
        Self(Builder {
            qp,
            xid: ctxt.data.xid,
            mode: AllocMode::NoWait,
            slot: ctxt.data.slot.take(),
            ctxt: Some(ctxt),
            signal_is_due: false,
        })
    }

    /// The bytes that the device is to write or gather in place.
    pub(crate) fn uncopied(&self) -> u32 {
        let ctxt = self.0.ctxt.as_ref();
        ctxt.map_or(0, |ctxt| ctxt.mapped_bytes() as u32)
    }

    /// Posts the chain, after earlier ones if they wait for room. Does not sleep.
    ///
    /// If the device refuses it, the connection fails.
    #[inline]
    pub(crate) fn post(self) -> PostedSend {
        self.submit(Doorbell::Now)
    }

    #[inline]
    pub(super) fn submit(mut self, doorbell: Doorbell) -> PostedSend {
        let gathered = self.uncopied() > 0;
        PostedSend {
            serial: self.0.post(doorbell),
            connection: self.0.qp.number(),
            xid: self.0.xid,
            slot: self.0.slot.take(),
            gathered,
        }
    }
}

/// RDMA Reads that complete together.
pub(crate) struct ReadChain<'a, H: Handler>(Builder<'a, H>);

impl<'a, H: Handler> ReadChain<'a, H> {
    pub(super) fn new(qp: &'a QpGuard<'a, H>, xid: Xid, mode: AllocMode) -> Result<Self> {
        Builder::new(qp, xid, mode).map(Self)
    }

    /// Reads `from` into `memory`. Its pages are held until that is complete.
    pub(crate) fn read<'m>(
        &mut self,
        memory: impl IntoIterator<Item = impl Into<Scattered<'m, Writable>>>,
        from: Segment,
    ) -> Result {
        let Builder { qp, xid, mode, .. } = self.0;
        let (queues, mut remote) = (qp.queues(), remote_buffer(from));
        if !queues.qp.limits().iwarp {
            return (self.0).map(from.length, |ctxt| {
                ctxt.read(memory.into_iter(), remote, mode)
            });
        }
        let mut memory = memory.into_iter().map(Into::into).peekable();
        while memory.peek().is_some() {
            self.0.step(|ctxt| {
                let sink = queues.mrs.map(qp.record(), xid, &mut memory, mode)?.mr;
                ctxt.read_into(sink, &mut remote, mode)
            })?;
        }
        Ok(())
    }

    /// Posts the Reads. [`Handler::read_done`] gets `reading` when all have completed.
    ///
    /// If there are none, `reading` is handed back.
    pub(crate) fn post(mut self, reading: H::Reading) -> Result<(), H::Reading> {
        if !(self.0.ctxt.as_ref()).is_some_and(|ctxt| ctxt.can_be_posted()) {
            return Err(reading);
        }
        self.0.post_with(OnCompletion::ReadDone(reading));
        Ok(())
    }
}

/// The local invalidation of a Call's MRs.
pub(super) struct Invalidation<'a, H: Handler>(Builder<'a, H>);

impl<'a, H: Handler> Invalidation<'a, H> {
    /// Takes `mrs` if it succeeds. Does not sleep.
    pub(super) fn new(qp: &'a QpGuard<'a, H>, xid: Xid, mrs: &mut Queue<Mr>) -> Result<Self> {
        let (mut builder, count) = (Builder::new(qp, xid, AllocMode::NoWait)?, mrs.len());
        for mr in mrs.iter() {
            trace::rpcrdma_mr_localinv(qp.record(), xid, mr.buffer().key);
        }
        builder.step(|ctxt| ctxt.invalidate(mrs, AllocMode::NoWait))?;
        qp.record().add(Stat::LocalInvalidations, count);
        Ok(Self(builder))
    }

    /// Its completion reports that the Call which `reply` answers is fenced.
    pub(super) fn post(mut self, reply: RecvCtxt) {
        self.0.post_with(OnCompletion::Fenced(reply));
    }
}

pub(super) fn post_empty_write<H: Handler>(qp: &QpGuard<'_, H>, signalled: bool) -> Result {
    let mut builder = Builder::new(qp, Xid::default(), AllocMode::NoWait)?;
    builder.step(|ctxt| {
        if signalled {
            ctxt.signal();
        }
        ctxt.empty_write(AllocMode::NoWait)
    })?;
    builder.post(Doorbell::Now);
    Ok(())
}
