// SPDX-License-Identifier: GPL-2.0

//! The life of a connection: who owns it, who may use it, and how it ends.

use super::{
    cm::Handshake,
    congestion::Congestion,
    device::Limits,
    hardware::{Hardware, Resources, Shape},
    id::DeviceReference,
    receive::{ReceiveQueue, Received},
    region::Regions,
    send::SendQueue,
    watchdog::Watchdog,
};
use crate::{
    bindings,
    compat::ENOTCONN,
    observe::{trace, Cause, Record, Stat, Tracked, Waiting},
    os::{
        alloc::NoIo,
        gate::{Gate, Pass},
        memory::Reclaimed,
        work::Timer,
    },
};
use core::{ops::Deref, time::Duration};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{atomic::Atomic, new_mutex, new_spinlock, Arc, Mutex, SetOnce, SpinLock},
};

/// What a connection tells its user.
///
/// All of these run in process context. None may wait for the connection, shut it down or drop its
/// [`Owner`]. Completions arrive one at a time, on any CPU.
pub(crate) trait Handler: Sized + Send + Sync + 'static {
    /// What a batch of Reads carries to its completion.
    type Token: Send;

    /// [`Owner::progress`] has news. A failure is reported by [`Handler::failed`] instead.
    fn progressed(&self) {}

    /// A message has arrived.
    fn received(live: &Live<'_, Self>, message: Received);

    /// A batch of Reads is complete, and its memory is unmapped.
    fn read(_live: &Live<'_, Self>, _token: Self::Token) {}

    /// The loan that was fenced with `message` has ended. The connection may have ended too.
    fn fenced(connection: &Connection<Self>, proof: Reclaimed, message: Received);

    /// A batch has to wait for room in the Send Queue. Runs under a spinlock.
    fn queue_full(&self) {}

    /// The connection is no longer congested. May run under the lock of whoever posts.
    fn relieved(&self) {}

    /// Runs every few seconds, and when [`Connection::wake`] asks. Says what open work waits for.
    fn tick(live: &Live<'_, Self>) -> Option<Waiting>;

    /// The connection has failed, and the device has let go of all its memory.
    fn failed(&self);
}

/// A reliable connection, shared by all who use it.
///
/// # Invariants
///
/// It lives in an [`Arc`], which an [`Owner`] holds until it has been shut down. The objects in
/// `hardware` are live while the gate has a pass out, and while a queue is locked and not stopped.
#[pin_data]
pub(crate) struct Connection<H: Handler> {
    handler: H,
    record: Tracked,
    #[pin]
    pub(super) resources: Mutex<Resources>,
    pub(super) limits: SetOnce<Limits>,
    pub(super) hardware: SetOnce<Hardware>,
    #[pin]
    gate: Gate,
    pub(super) device: DeviceReference,
    pub(super) handshake: Handshake,
    #[pin]
    pub(super) sends: SpinLock<SendQueue<H::Token>>,
    pub(super) congestion: Congestion,
    /// The serial number of the latest chain that has completed, other than one of Reads.
    pub(super) retired: Atomic<u64>,
    #[pin]
    pub(super) receives: SpinLock<ReceiveQueue>,
    #[pin]
    pub(super) regions: SpinLock<Regions>,
    pub(super) watchdog: Watchdog,
    #[pin]
    pub(super) timer: Timer<Self>,
}

impl<H: Handler> Connection<H> {
    pub(crate) fn handler(&self) -> &H {
        &self.handler
    }

    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    /// The record, for what may outlast the connection.
    pub(crate) fn share_record(&self) -> Arc<Record> {
        self.record.share()
    }

    /// Borrows the hardware, unless the connection has ended.
    #[inline(always)]
    pub(crate) fn live(&self) -> Option<Live<'_, H>> {
        self.record.cause().is_none().then(|| self.enter())?
    }

    /// As [`Self::live`], but also while the queues drain.
    #[inline(always)]
    pub(super) fn enter(&self) -> Option<Live<'_, H>> {
        Some(Live {
            _pass: self.gate.enter()?,
            hardware: self.hardware.as_ref()?,
            connection: self,
        })
    }

    /// Ends the connection soon. Only the first cause is kept. Any context may call it.
    pub(crate) fn fail(&self, cause: Cause) {
        if self.record.ended(cause) {
            self.timer.schedule(Duration::ZERO);
        }
    }

    /// Makes a tick come within `delay`.
    pub(crate) fn wake(&self, delay: Duration) {
        self.timer.schedule(delay);
    }

    /// Whether the peer takes data more slowly than it is posted. Any context may call it.
    ///
    /// If so, [`Handler::relieved`] will follow, and see what the caller has written before.
    pub(crate) fn is_congested(&self) -> bool {
        self.congestion.is_set()
    }

    /// See [`Shared::shut_down`]. This waits for every [`Live`], so handlers must not reach it.
    pub(super) fn tear_down(&self, cause: Cause) {
        self.record.ended(cause);
        let _scope = NoIo::enter();
        let mut resources = self.resources.lock();
        if core::mem::replace(&mut resources.closed, true) {
            return;
        }

        // Messages that have already arrived are still handled while the queues drain.
        self.sends.lock().stop();
        self.receives.lock().stop();
        resources.drain();
        self.gate.close();
        // SAFETY: The gate is closed and both queues are stopped.
        unsafe { resources.destroy_queue_pair() };

        // The locks are not held while these are dropped, which sleeps.
        let regions = self.regions.lock().take();
        drop(regions);
        let receives = self.receives.lock().take();
        drop(receives);
        let chains = self.sends.lock().take();
        // SAFETY: The queue pair is gone.
        unsafe { self.abandon(chains) };
        // SAFETY: Outside a `Live`, only the three collections above held regions and mappings.
        unsafe { resources.destroy(&self.device) };

        self.record.retire();
        if self.record.cause() != Some(Cause::Closed) {
            self.handler.failed();
        }
    }

    /// Notes the first failed completion of `queue`. A flush is only ever a consequence.
    pub(super) fn completion_failed(
        &self,
        queue: &CStr,
        completion: &bindings::ib_wc,
        cause: Option<Cause>,
    ) {
        // SAFETY: ib_core's names for statuses are static.
        let status = unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(completion.status)) };
        trace::rpcrdma_wc_err(self.record(), queue, status, completion.vendor_err);
        match completion.status {
            bindings::IB_WC_WR_FLUSH_ERR => self.flushed(),
            _ => self.fail(cause.unwrap_or(Cause::Device(status))),
        }
    }

    /// Notes that the device has refused to take work for `queue`.
    pub(super) fn post_failed(&self, queue: &CStr, error: Error) {
        trace::rpcrdma_post_err(self.record(), queue, error.to_errno());
        match error {
            // iWARP providers say so when the peer has just gone.
            ENOTCONN => self.flushed(),
            _ => self.fail(Cause::Post(error)),
        }
    }
}

/// A connection whose hardware cannot go away. Holding one delays its end, so it must be brief.
pub(crate) struct Live<'a, H: Handler> {
    connection: &'a Connection<H>,
    pub(super) hardware: &'a Hardware,
    _pass: Pass<'a>,
}

impl<H: Handler> Deref for Live<'_, H> {
    type Target = Connection<H>;

    fn deref(&self) -> &Connection<H> {
        self.connection
    }
}

/// A reference to a connection that may outlast its [`Owner`].
pub(crate) struct Shared<H: Handler>(Arc<Connection<H>>);

impl<H: Handler> Shared<H> {
    /// Ends the connection now, and sleeps until the device has let go of all memory.
    ///
    /// That includes waiting for every [`Live`]. The exclusive borrow rules out holding one that
    /// came from this reference.
    pub(crate) fn shut_down(&mut self, cause: Cause) {
        self.0.tear_down(cause);
    }
}

impl<H: Handler> Clone for Shared<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Handler> Deref for Shared<H> {
    type Target = Connection<H>;

    fn deref(&self) -> &Connection<H> {
        &self.0
    }
}

/// The one owner of a connection. Dropping it shuts the connection down, and sleeps.
pub(crate) struct Owner<H: Handler>(Arc<Connection<H>>);

impl<H: Handler> Owner<H> {
    /// A connection that is yet to be resolved.
    pub(crate) fn new(record: Tracked, handler: H) -> Result<Self> {
        Self::with(record, handler, Resources::default())
    }

    /// On failure, `resources` are left alone.
    pub(super) fn with(record: Tracked, handler: H, resources: Resources) -> Result<Self> {
        let _scope = NoIo::enter();
        let connection = pin_init!(Connection {
            handler,
            record,
            resources <- new_mutex!(resources),
            limits: SetOnce::new(),
            hardware: SetOnce::new(),
            gate <- Gate::new(),
            device: DeviceReference::new(),
            handshake: Handshake::default(),
            sends <- new_spinlock!(SendQueue::default()),
            congestion: Congestion::new(),
            retired: Atomic::new(0),
            receives <- new_spinlock!(ReceiveQueue::default()),
            regions <- new_spinlock!(Regions::default()),
            watchdog: Watchdog::new(),
            timer <- Timer::new(static_lock_class!()),
        });
        let connection = Arc::pin_init(connection, GFP_KERNEL)?;
        // SAFETY: The owner keeps the connection in place until it has stopped the timer.
        unsafe { connection.timer.start(&connection) };
        Ok(Self(connection))
    }

    pub(crate) fn share(&self) -> Shared<H> {
        Shared(self.0.clone())
    }

    /// Creates the queues and the reserves, and posts `receives` Receives.
    pub(crate) fn open(&self, shape: Shape, receives: u32) -> Result<(), Cause> {
        self.step(|resources| {
            let hardware = resources.create(self, shape)?;
            self.record.set(Stat::SendQueueDepth, hardware.send_depth);
            self.hardware.populate(hardware);
            let live = self.live().ok_or(Cause::Closed)?;
            live.reserve_chains()
                .and_then(|()| live.reserve_regions())
                .and_then(|()| live.open_receives(receives))
                .map_err(|error| Cause::Setup("allocate buffers", error))
        })
    }

    /// Runs one step of the set-up. Its failure ends the connection, whose first cause is returned.
    pub(super) fn step(
        &self,
        run: impl FnOnce(&mut Resources) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let _scope = NoIo::enter();
        let mut resources = self.resources.lock();
        if self.record.cause().is_none() {
            run(&mut resources).unwrap_or_else(|cause| self.fail(cause));
        }
        self.record.cause().map_or(Ok(()), Err)
    }
}

impl<H: Handler> Deref for Owner<H> {
    type Target = Connection<H>;

    fn deref(&self) -> &Connection<H> {
        &self.0
    }
}

impl<H: Handler> Drop for Owner<H> {
    fn drop(&mut self) {
        self.tear_down(Cause::Closed);
        self.timer.stop();
    }
}
