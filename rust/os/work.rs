// SPDX-License-Identifier: GPL-2.0

//! The module's workqueues, and work that can be brought forward or stopped.

use super::time;
use crate::bindings;
use core::{ptr, time::Duration};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        LockClassKey,
    },
    types::Opaque,
    workqueue,
};

/// Both are null until the [`Workqueues`] exist.
static QUEUE: Atomic<*mut bindings::workqueue_struct> = Atomic::new(ptr::null_mut());
static POLLING: Atomic<*mut bindings::workqueue_struct> = Atomic::new(ptr::null_mut());

/// Two queues that make progress without free memory. Dropping them waits for all their work.
///
/// Other work waits for completions, so polling for those needs a rescuer of its own.
pub(crate) struct Workqueues(());

impl Workqueues {
    /// # Safety
    ///
    /// Only one may exist, and it must outlive every use of [`spawn`], of a [`Timer`] and of
    /// [`polling_queue`], other than by jobs.
    pub(crate) unsafe fn new() -> Result<Self> {
        for (queue, name, flags) in [
            (&QUEUE, c"rpcrdma", 0),
            (&POLLING, c"rpcrdma-cq", bindings::WQ_SYSFS),
        ] {
            // SAFETY: The name is a string.
            let raw = unsafe { bindings::rpcrdma_alloc_workqueue(name.as_char_ptr(), flags) };
            queue.store(raw, Relaxed);
        }
        let queues = Self(());
        let complete = !QUEUE.load(Relaxed).is_null() && !POLLING.load(Relaxed).is_null();
        complete.then_some(queues).ok_or(ENOMEM)
    }
}

impl Drop for Workqueues {
    fn drop(&mut self) {
        for queue in [QUEUE.load(Relaxed), POLLING.load(Relaxed)] {
            if !queue.is_null() {
                // SAFETY: The queue exists. By the contract of `new` only jobs still use either,
                // and those have ended when the first is gone.
                unsafe { bindings::destroy_workqueue(queue) };
            }
        }
    }
}

/// The queue on which ib_core is to poll completion queues.
pub(crate) fn polling_queue() -> *mut bindings::workqueue_struct {
    POLLING.load(Relaxed)
}

/// Runs `job` on the module's queue.
pub(crate) fn spawn(job: impl FnOnce() + Send + 'static) -> Result {
    // SAFETY: The queue exists, by the contract of `Workqueues::new`.
    let queue = unsafe { workqueue::Queue::from_raw(QUEUE.load(Relaxed).cast()) };
    Ok(queue.try_spawn(GFP_NOWAIT, job)?)
}

/// What a [`Timer`] runs.
pub(crate) trait Job: Sync {
    /// Runs in process context, and never twice at once.
    fn run(&self);
}

/// Delayed work that holds no reference to its job; its owner stops it instead.
#[pin_data]
#[repr(C)]
pub(crate) struct Timer<T> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    /// Null until the timer is started.
    job: Atomic<*mut T>,
}

// SAFETY: C's work items have their own locking, and the job is only ever shared.
unsafe impl<T: Sync> Send for Timer<T> {}
// SAFETY: As above.
unsafe impl<T: Sync> Sync for Timer<T> {}

impl<T: Job> Timer<T> {
    /// Takes the lockdep class of this kind of work.
    pub(crate) fn new(class: Pin<&'static LockClassKey>) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `work` is valid for writing and stays pinned, and the class is static.
            work <- Opaque::ffi_init(|work| unsafe {
                bindings::rpcrdma_init_delayed_work(work, Some(Self::fire), class.as_ptr())
            }),
            job: Atomic::new(ptr::null_mut()),
        })
    }

    /// Lets the timer be scheduled.
    ///
    /// # Safety
    ///
    /// `job` and the timer must stay where they are until [`Timer::stop`] has returned.
    pub(crate) unsafe fn start(&self, job: &T) {
        self.job.store(ptr::from_ref(job).cast_mut(), Release);
    }

    /// Runs the job after `delay`, unless it is scheduled already. Any context may call it.
    pub(crate) fn schedule(&self, delay: Duration) {
        if !self.job.load(Acquire).is_null() {
            let (queue, delay) = (QUEUE.load(Relaxed), time::to_jiffies(delay));
            // SAFETY: The queue exists, and the work is stopped before it is freed.
            unsafe { bindings::queue_delayed_work(queue, self.work.get(), delay) };
        }
    }

    /// Runs the job after `delay`, whenever it was to run. Any context may call it.
    pub(crate) fn reschedule(&self, delay: Duration) {
        if !self.job.load(Acquire).is_null() {
            let (queue, delay) = (QUEUE.load(Relaxed), time::to_jiffies(delay));
            // SAFETY: The queue exists, and the work is stopped before it is freed.
            unsafe { bindings::mod_delayed_work(queue, self.work.get(), delay) };
        }
    }

    /// Waits for a running job, and keeps it from ever running again.
    pub(crate) fn stop(&self) {
        // SAFETY: The work is initialised.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }

    /// # Safety
    ///
    /// `work` must be that of a `Timer<T>` that is started and not stopped.
    unsafe extern "C" fn fire(work: *mut bindings::work_struct) {
        const { assert!(core::mem::offset_of!(bindings::delayed_work, work) == 0) };
        // SAFETY: The work lies at the start of the timer, whose job is valid by the contract of
        // `start`.
        unsafe { &*(*work.cast::<Self>()).job.load(Acquire) }.run();
    }
}
