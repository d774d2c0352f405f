// SPDX-License-Identifier: GPL-2.0

//! The table of operations, and those that only pass a call on.
//!
//! Credits are the transport's own business, so sunrpc's congestion window is not used: it would
//! take back the credit of a cancelled RPC that the server still holds.

use super::{address, buffers, callback, class, connect, inner, rqst, DisconnectReason, Transport};
use crate::{
    bindings::{self, rpc_task, rpc_xprt},
    compat::{prelude::*, sunrpc::BC_DESTROY},
    os::time,
    protocol::credits::CLIENT_CALLBACKS,
};
use core::marker::PhantomData;
use kernel::seq_file::SeqFile;

pub(super) struct Table<T>(PhantomData<T>);

impl<T: Transport> Table<T> {
    pub(super) const OPS: &'static bindings::rpc_xprt_ops = &bindings::rpc_xprt_ops {
        reserve_xprt: Some(bindings::xprt_reserve_xprt),
        release_xprt: Some(bindings::xprt_release_xprt),
        alloc_slot: Some(bindings::xprt_alloc_slot),
        free_slot: Some(bindings::xprt_free_slot),
        rpcbind: Some(bindings::rpcb_getport_async),
        set_port: Some(address::set_port),
        connect: Some(connect::connect::<T>),
        set_connect_timeout: Some(connect::set_connect_timeout),
        get_srcaddr: Some(address::get_srcaddr::<T>),
        buf_alloc: Some(buffers::buf_alloc::<T>),
        buf_free: Some(buffers::buf_free::<T>),
        prepare_request: Some(rqst::prepare_request::<T>),
        send_request: Some(rqst::send_request::<T>),
        wait_for_reply_request: Some(bindings::xprt_wait_for_reply_request_def),
        timer: Some(timer::<T>),
        close: Some(close::<T>),
        destroy: Some(class::destroy::<T>),
        print_stats: Some(print_stats::<T>),
        enable_swap: Some(enable_swap),
        disable_swap: Some(disable_swap),
        inject_disconnect: Some(inject_disconnect::<T>),
        bc_setup: Some(bc_setup::<T>),
        bc_destroy: BC_DESTROY,
        bc_maxpayload: Some(bc_maxpayload::<T>),
        bc_num_slots: Some(bc_num_slots),
        bc_free_rqst: Some(callback::bc_free_rqst),
        // SAFETY: All other operations are optional, and null is `None`.
        ..unsafe { core::mem::zeroed() }
    };
}

/// # Safety
///
/// Only for the operations of a transport made for a `T`, like the functions below.
unsafe extern "C" fn timer<T: Transport>(raw: *mut rpc_xprt, task: *mut rpc_task) {
    // An RPC that was sent on an earlier connection says nothing against this one.
    // SAFETY: The task is running, and has a request that has been sent.
    if unsafe { rqst::is_of_this_connection((*task).tk_rqstp) } {
        // SAFETY: The caller holds the transport.
        unsafe { inner::<T>(raw) }
            .transport
            .disconnect(DisconnectReason::Timeout);
    }
}

/// # Safety
///
/// See [`timer`].
unsafe extern "C" fn inject_disconnect<T: Transport>(raw: *mut rpc_xprt) {
    // SAFETY: The caller holds the transport.
    unsafe { inner::<T>(raw) }
        .transport
        .disconnect(DisconnectReason::Injected);
}

/// # Safety
///
/// See [`timer`].
unsafe extern "C" fn close<T: Transport>(raw: *mut rpc_xprt) {
    // SAFETY: The caller holds the transport or its lock, for which destruction waits.
    unsafe {
        inner::<T>(raw).transport.close();
        bindings::xprt_disconnect_done(raw);
    }
}

/// # Safety
///
/// See [`timer`].
unsafe extern "C" fn bc_maxpayload<T: Transport>(raw: *mut rpc_xprt) -> usize {
    // SAFETY: The caller's client holds the transport.
    unsafe { inner::<T>(raw) }.transport.callback_size() as usize
}

/// # Safety
///
/// See [`timer`].
unsafe extern "C" fn bc_setup<T: Transport>(raw: *mut rpc_xprt, _: c_uint) -> c_int {
    // SAFETY: The caller's client holds the transport.
    unsafe { inner::<T>(raw) }.transport.expect_callbacks();
    0
}

extern "C" fn bc_num_slots(_: *mut rpc_xprt) -> c_uint {
    CLIENT_CALLBACKS
}

/// There is nothing to prepare: sunrpc and the connector already use the reserves when swapping.
extern "C" fn enable_swap(_: *mut rpc_xprt) -> c_int {
    0
}

extern "C" fn disable_swap(_: *mut rpc_xprt) {}

/// # Safety
///
/// See [`timer`].
unsafe extern "C" fn print_stats<T: Transport>(
    raw: *mut rpc_xprt,
    file: *mut kernel::bindings::seq_file,
) {
    // SAFETY: The caller holds the transport and the file. The numbers may be a moment old.
    let (inner, file, stat, last_used, connected) = unsafe {
        let stat = (&raw const (*raw).stat).read_volatile();
        let last_used = (&raw const (*raw).last_used).read_volatile();
        (
            inner::<T>(raw),
            SeqFile::from_raw(file),
            stat,
            last_used,
            bindings::xprt_connected(raw) != 0,
        )
    };
    let seconds = |jiffies: c_ulong| {
        jiffies
            .checked_div(bindings::RPCRDMA_HZ as c_ulong)
            .unwrap_or(0)
    };
    let idle = if connected {
        time::jiffies().wrapping_sub(last_used)
    } else {
        0
    };
    let counts = [
        stat.bind_count,
        stat.connect_count,
        seconds(stat.connect_time),
        seconds(idle),
        stat.sends,
        stat.recvs,
        stat.bad_xids,
    ];
    let (counts, sums) = (counts.map(|count| count as u64), [stat.req_u, stat.bklog_u]);

    // The first number is the local port, which tools expect to be zero for RDMA.
    file.call_printf(format_args!("\txprt:\trdma 0"));
    for number in [&counts[..], &sums, &inner.transport.statistics()]
        .into_iter()
        .flatten()
    {
        file.call_printf(format_args!(" {number}"));
    }
    file.call_printf(format_args!("\n"));
}
