// SPDX-License-Identifier: GPL-2.0

//! Connecting in the background, on behalf of the RPC that holds the transport's lock.

use super::{inner, Inner, Transport};
use crate::{
    bindings::{self, rpc_xprt},
    os::{
        alloc::Reserves,
        net::{Namespace, RawAddress},
        time,
        work::Job,
    },
};
use core::{net::SocketAddr, ptr};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Where to connect. The address may differ from one attempt to the next.
pub(crate) struct Attempt {
    pub(crate) net: Namespace,
    pub(crate) peer: SocketAddr,
    /// Whether the RPC that waits gives up at the first error, as a mount does.
    pub(crate) impatient: bool,
}

/// # Safety
///
/// Only for the operations of a transport made for a `T`.
pub(super) unsafe extern "C" fn connect<T: Transport>(
    raw: *mut rpc_xprt,
    task: *mut bindings::rpc_task,
) {
    // SAFETY: The task is running, and holds the transport and its lock.
    let (inner, flags) = unsafe { (inner::<T>(raw), u32::from((*task).tk_flags)) };
    inner
        .impatient
        .store(flags & bindings::RPC_TASK_SOFTCONN != 0, Relaxed);
    // SAFETY: As above. The cookie is only compared.
    unsafe { bindings::xprt_lock_connect(raw, task, inner.cookie()) };
    inner.connector.schedule(inner.transport.delay());
}

impl<T: Transport> Inner<T> {
    /// What stands for the connector as the holder of the transport's lock.
    fn cookie(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    ///
    /// `raw` must be this transport, and the connector must hold its lock.
    unsafe fn attempt(&self, raw: *mut rpc_xprt) -> Result {
        // SAFETY: The transport holds its namespace, and the lock keeps its address as it is.
        let (net, peer, swapping) = unsafe {
            let swapper = Atomic::<i32>::from_ptr(&raw mut (*raw).swapper.counter);
            let peer = RawAddress::read((&raw const (*raw).addr).cast());
            (
                Namespace::from_raw((*raw).xprt_net),
                peer,
                swapper.load(Relaxed) != 0,
            )
        };
        let _reserves = swapping.then(Reserves::enter);
        let (peer, impatient) = (peer?, self.impatient.load(Relaxed));
        self.transport.connect(Attempt {
            net,
            peer,
            impatient,
        })
    }
}

impl<T: Transport> Job for Inner<T> {
    fn run(&self) {
        // SAFETY: The transport is live. Only `connect` schedules this job, having passed the lock
        // to it, and the lock guards the cookie and these statistics.
        self.link.0.with(|raw| unsafe {
            let result = self.attempt(raw);
            if result.is_ok() {
                let (stat, now) = (&raw mut (*raw).stat, time::jiffies());
                let took = now.wrapping_sub((*stat).connect_start);
                (*stat).connect_count = (*stat).connect_count.wrapping_add(1);
                (*stat).connect_time = (*stat).connect_time.wrapping_add(took);
                (*raw).connect_cookie = (*raw).connect_cookie.wrapping_add(1);
                bindings::xprt_set_connected(raw);
            }
            bindings::xprt_clear_connecting(raw);
            // While the lock is held, no RPC can have been sent and be woken by mistake.
            bindings::xprt_wake_pending_tasks(raw, result.err().unwrap_or(EAGAIN).to_errno());
            bindings::xprt_unlock_connect(raw, self.cookie());
        });
    }
}
