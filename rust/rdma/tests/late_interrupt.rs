// SPDX-License-Identifier: GPL-2.0

//! A completion interrupt that is handled while its queue is being freed.
//!
//! A driver may call a queue's completion handler until its `destroy_cq` returns. The test puts a
//! function of its own in place of that operation, to call the handler at the last moment.

use super::*;
use crate::os::SetOnce;

type DestroyCq = unsafe extern "C" fn(*mut bindings::ib_cq, *mut bindings::ib_udata) -> c_int;

/// The driver's own operation.
static DESTROY_CQ: SetOnce<DestroyCq> = SetOnce::new();
/// The address of the queue that gets the interrupt, until it has had it.
static TARGET: Atomic<u64> = Atomic::new(0);
/// How often ib_core has started to poll that queue after the interrupt.
static POLLS: Atomic<u32> = Atomic::new(0);

extern "C" fn count_poll(_: *mut bindings::work_struct) {
    POLLS.add(1, Relaxed);
}

/// # Safety
///
/// Only for `destroy_cq` of the device whose operation is in [`DESTROY_CQ`].
unsafe extern "C" fn interrupt_and_destroy(
    cq: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    if TARGET.cmpxchg(cq as u64, 0, Relaxed).is_ok() {
        // SAFETY: This is the test's queue, so it is polled by a work item. `ib_free_cq` has
        // cancelled that, and nothing else queues it, because the queue has no queue pair.
        unsafe {
            let work = &raw mut (*cq).__bindgen_anon_1.work;
            (*work).func = Some(count_poll);
            if let Some(interrupt) = (*cq).comp_handler {
                interrupt(cq, (*cq).cq_context);
            }
            bindings::flush_work(work);
        }
    }
    // SAFETY: The driver gets the arguments that were meant for it.
    let destroy = |destroy_cq: &DestroyCq| unsafe { destroy_cq(cq, udata) };
    DESTROY_CQ.as_ref().map_or(EINVAL.to_errno(), destroy)
}

#[kunit_tests(rpcrdma_late_interrupt)]
mod suite {
    use super::*;

    #[test]
    fn it_does_not_poll_a_queue_that_is_being_freed() -> Result {
        // A failed assertion ends the test without dropping anything, so no connection is kept.
        let device = connect()?.0.qp.handle().0.pd.device().clone();
        let cq = Cq::new(&device, 1, None, Events::new()?)?;
        TARGET.store(cq.as_ptr() as u64, Relaxed);
        POLLS.store(0, Relaxed);

        let offset = bindings::RPCRDMA_DESTROY_CQ_OFFSET as usize;
        // SAFETY: The device is held, and has the operation at that offset, since it has made a
        // queue. Whoever else calls it meanwhile reaches the driver's by either value.
        unsafe {
            let operation = device.as_ptr().byte_add(offset).cast::<DestroyCq>();
            let original = operation.read();
            DESTROY_CQ.populate(original);
            // An earlier run may have saved the operation of another driver.
            if DESTROY_CQ.as_ref().map(|&saved| saved as usize) != Some(original as usize) {
                return Err(EBUSY);
            }
            operation.write_volatile(interrupt_and_destroy);
            drop(cq);
            operation.write_volatile(original);
        }
        drop(device);
        assert_eq!(TARGET.load(Relaxed), 0);
        assert_eq!(POLLS.load(Relaxed), 0);
        Ok(())
    }
}
