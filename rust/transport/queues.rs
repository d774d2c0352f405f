// SPDX-License-Identifier: GPL-2.0

//! The part of a connection that exists only while it has a queue pair.
//!
//! The roles post all their work through a [`QpGuard`]. Teardown waits for every guard, and then
//! takes the [`Queues`] away.

use super::{
    chain::{self, ReadChain},
    completion,
    fence::{self, RegisteredCalls},
    liveness::Liveness,
    mr_pool::MrPool,
    prepared::PreparedCalls,
    send::{ChainData, Sender},
    ConnRef, Connection, Handler, PostedSend, QpConfig, SendChain,
};
use crate::{
    compat::prelude::*,
    observe::{trace, Stat},
    os::{alloc::AllocMode, gated::GatedRef, work},
    protocol::xdr::Xid,
    rdma::{Mr, QpHandle, RecvBuffer, RecvCtxt, RecvQueue, SendQueue},
};
use core::ops::Deref;
use kernel::sync::{new_spinlock, SpinLock};

/// The two queues of a connection, and its MRs.
#[pin_data]
pub(super) struct Queues<H: Handler> {
    /// Teardown takes the queues from the connection, which breaks this cycle.
    connection: ConnRef<H>,
    pub(super) qp: QpHandle,
    pub(super) config: QpConfig,
    pub(super) liveness: Liveness,
    #[pin]
    pub(super) sends: Sender<H>,
    #[pin]
    pub(super) receives: SpinLock<RecvQueue<ChainData<H>>>,
    #[pin]
    pub(super) mrs: MrPool,
    #[pin]
    pub(super) registered: RegisteredCalls,
    #[pin]
    pub(super) prepared: PreparedCalls<H>,
}

impl<H: Handler> Queues<H> {
    /// Also makes the reserves of Send buffers and MRs.
    pub(super) fn new(
        qp: QpHandle,
        config: QpConfig,
        send_queue: SendQueue<ChainData<H>>,
        mut recv_queue: RecvQueue<ChainData<H>>,
        connection: &ConnRef<H>,
    ) -> Result<Pin<KBox<Self>>> {
        let (record, connection) = (connection.record(), connection.clone());
        recv_queue.reserve()?;
        let registered = RegisteredCalls::new(config.registered_calls)?;
        let prepared = PreparedCalls::new(config.registered_calls)?;
        let queues = pin_init!(Self {
            sends <- Sender::new(qp.clone(), &config, send_queue),
            receives <- new_spinlock!(recv_queue),
            mrs <- MrPool::new(qp.clone(), &config),
            registered <- registered,
            prepared <- prepared,
            connection,
            qp,
            config,
            liveness: Liveness::new(),
        });
        let queues = KBox::pin_init(queues, GFP_KERNEL)?;
        queues.sends.fill_reserve(record)?;
        queues.mrs.fill_reserve(record)?;
        Ok(queues)
    }

    /// Posts nothing from now on.
    pub(super) fn stop(&self) {
        self.sends.stop();
        self.receives.lock().stop();
    }

    /// Takes every MR that is not in a posted chain. Dropping the result destroys them, and sleeps.
    pub(super) fn take_mrs(&self) -> impl Sized + use<H> {
        (
            self.mrs.take_all(),
            self.registered.take_all(),
            self.sends.take_completed(),
            self.prepared.take_all(),
        )
    }
}

/// A connection whose queue pair cannot go away. Holding one delays its end, so it must be brief.
pub(crate) struct QpGuard<'a, H: Handler> {
    connection: &'a Connection<H>,
    queues: GatedRef<'a, Queues<H>>,
}

impl<H: Handler> Deref for QpGuard<'_, H> {
    type Target = Connection<H>;

    fn deref(&self) -> &Connection<H> {
        self.connection
    }
}

impl<'a, H: Handler> QpGuard<'a, H> {
    pub(super) fn new(connection: &'a Connection<H>, queues: GatedRef<'a, Queues<H>>) -> Self {
        Self { connection, queues }
    }

    pub(super) fn queues(&self) -> &Queues<H> {
        &self.queues
    }

    /// Has another processor run `job`, unless the connection ends first. Without the memory to
    /// ask for that, it runs at once.
    ///
    /// Completions are handled one at a time, so long work in a handler would limit the connection.
    pub(crate) fn in_parallel(&self, job: fn(&QpGuard<'_, H>)) {
        let connection = self.queues.connection.clone();
        if work::spawn(move || connection.qp().iter().for_each(job)).is_err() {
            job(self);
        }
    }

    /// An RPC whose Call had memory registered has ended. This finishes with that memory.
    pub(crate) fn release_pages(&self) {
        self.queues.mrs.release_pages();
    }

    /// Starts a chain that ends in a Send, for the transaction `xid`. Building it may sleep.
    pub(crate) fn send_chain(&self, xid: Xid, mode: AllocMode) -> Result<SendChain<'_, H>> {
        SendChain::new(self, xid, mode)
    }

    /// Starts a chain of RDMA Reads, for the transaction `xid`. Building it may sleep.
    pub(crate) fn read_chain(&self, xid: Xid, mode: AllocMode) -> Result<ReadChain<'_, H>> {
        ReadChain::new(self, xid, mode)
    }

    /// On iWARP, posts an RDMA Write of no bytes, which the peer's user does not notice.
    ///
    /// siw overlooks what arrives while it accepts a connection, until more comes.
    pub(crate) fn post_empty_write(&self) -> Result {
        match self.queues.qp.limits().iwarp {
            true => chain::post_empty_write(self, false),
            false => Ok(()),
        }
    }

    /// Takes back the memory that `call` has exposed, now that `reply` answers it.
    ///
    /// [`Handler::fenced`] follows, at once or when the invalidation has completed. The Receive of
    /// `reply` is posted again after that.
    pub(crate) fn fence(&self, call: PostedSend, reply: RecvCtxt) {
        fence::start(self, call, reply);
    }

    /// Gives the buffer of `message` back to the device.
    pub(crate) fn repost(&self, message: RecvCtxt) {
        let posted = self.queues.receives.lock().post(message);
        match posted {
            Ok(Some(count)) => trace::rpcrdma_post_recv(self.record(), count),
            Ok(None) => {}
            Err(error) => completion::post_failed(self, c"receive", error),
        }
    }

    /// Posts one more Receive, within [`QpConfig::receives`].
    pub(crate) fn add_receive(&self, mode: AllocMode) -> Result {
        let empty = self.add_buffer(mode, RecvQueue::add)?;
        self.repost(empty);
        Ok(())
    }

    /// Posts Receives in batches from now on, as far as there is memory for the extra buffers that
    /// this takes. That is worth it once Calls overlap. Does not sleep.
    #[cold]
    pub(crate) fn batch_receives(&self) {
        let missing = self.queues.receives.lock().missing_extra();
        let add = |_| self.add_buffer(AllocMode::NoWait, RecvQueue::add_extra);
        let _ = (0..missing).try_for_each(add);
    }

    /// Makes a Receive buffer, and counts it if `add` gives it to the queue.
    fn add_buffer<R>(
        &self,
        mode: AllocMode,
        add: impl FnOnce(&mut RecvQueue<ChainData<H>>, RecvBuffer) -> Result<R>,
    ) -> Result<R> {
        let (size, record) = (self.queues.config.receive_size, self.record());
        let map_failed = || trace::rpcrdma_dma_map_err(record, size);
        let buffer = RecvBuffer::new(&self.queues.qp, size, mode, map_failed)?;
        let added = add(&mut self.queues.receives.lock(), buffer)?;
        record.count(Stat::Receives);
        record.count(Stat::Allocations);
        record.add(Stat::Memory, size);
        Ok(added)
    }

    /// The chains that wait for room in the Send Queue.
    pub(crate) fn backlog(&self) -> u32 {
        self.queues.sends.backlog()
    }

    /// The memory that one RDMA Read holds besides its sink: on iWARP, an MR.
    pub(crate) fn read_overhead(&self) -> usize {
        match self.queues.qp.limits().iwarp {
            true => Mr::footprint(self.queues.config.mr_pages) as usize,
            false => 0,
        }
    }
}
