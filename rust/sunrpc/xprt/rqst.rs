// SPDX-License-Identifier: GPL-2.0

//! A message that sunrpc wants sent.

use super::{inner, Transport};
use crate::{
    bindings::{self, rpc_rqst},
    compat::prelude::*,
    os::memory::{Readable, Writable},
    protocol::xdr::Xid,
    sunrpc::{status, xdr::XdrBuf},
};
use core::marker::PhantomData;
use kernel::sync::atomic::{Atomic, Full, Relaxed};

/// The least payload that is worth preparing: of a Call, which may be copied, and of a Reply, which
/// costs the sender nothing if it comes inline.
const CALL_PAYLOAD: u32 = 2048;
const REPLY_PAYLOAD: u32 = 8192;

/// A Call, or the Reply to a callback.
///
/// # Invariants
///
/// The request is pinned during `'a`, so its task can neither encode it again nor end. It counts as
/// pinned too if it has never been sent, and its task is the caller.
pub(crate) struct Rqst<'a>(*mut rpc_rqst, PhantomData<&'a ()>);

impl Rqst<'_> {
    pub(crate) fn xid(&self) -> Xid {
        // SAFETY: The request is pinned.
        Xid(u32::from_be(unsafe { (*self.0).rq_xid }))
    }

    pub(crate) fn is_callback_reply(&self) -> bool {
        // SAFETY: The request is pinned.
        unsafe { (*self.0).rq_buffer }.is_null()
    }

    /// Whether this Call has been sent on the present connection before.
    pub(crate) fn is_repeated(&self) -> bool {
        // SAFETY: The request is pinned.
        unsafe { is_of_this_connection(self.0) }
    }

    /// Whether it is a Call that has much to map or copy, for itself or for its Reply.
    pub(crate) fn has_payload(&self) -> bool {
        // SAFETY: The request is pinned.
        let (call, reply) =
            unsafe { ((*self.0).rq_snd_buf.page_len, (*self.0).rq_rcv_buf.page_len) };
        (call >= CALL_PAYLOAD || reply >= REPLY_PAYLOAD) && !self.is_callback_reply()
    }

    /// What is to be sent.
    pub(crate) fn message(&self) -> Result<XdrBuf<'_, Readable>> {
        // SAFETY: The request is pinned. Its head and tail lie in an `OwnedPage`, or in a page of
        // GSS.
        unsafe { XdrBuf::new(&(*self.0).rq_snd_buf) }
    }

    /// The room for the Reply to a Call.
    pub(crate) fn reply(&self) -> Result<XdrBuf<'_, Writable>> {
        if self.is_callback_reply() {
            return Err(EINVAL);
        }
        // SAFETY: The request is pinned, and is sent by one thread. Its head and tail lie in a
        // `OwnedPage`, and the caller has given the pages to be overwritten.
        unsafe { XdrBuf::complete(&(*self.0).rq_rcv_buf) }
    }

    /// Whether the pages of the Reply are for file data.
    pub(crate) fn is_read(&self) -> bool {
        // SAFETY: The request is pinned.
        unsafe { (*self.0).rq_rcv_buf.flags & bindings::XDRBUF_READ != 0 }
    }

    /// Whether the pages of the Call, and those of the Reply, may travel in a chunk of their own.
    pub(crate) fn eligible(&self) -> (bool, bool) {
        if self.is_callback_reply() {
            return (false, false);
        }
        // SAFETY: The request is pinned, and a Call holds its credential.
        let (call, reply, auth) = unsafe {
            let auth = (*(*(*self.0).rq_cred).cr_auth).au_flags;
            ((*self.0).rq_snd_buf.flags, (*self.0).rq_rcv_buf.flags, auth)
        };
        // With integrity or privacy, nothing is eligible (RFC 8166 8.2.2.3).
        let clear = auth & (1 << bindings::RPCAUTH_AUTH_DATATOUCH) == 0;
        (
            clear && call & bindings::XDRBUF_WRITE != 0,
            clear && reply & bindings::XDRBUF_READ != 0,
        )
    }

    /// Ends the RPC with `EIO`, once sending has returned success.
    ///
    /// An error from sending would go to whichever task works through the queue.
    pub(crate) fn fail(&self) {
        // SAFETY: The request is pinned.
        unsafe { fail(self.0) };
    }
}

/// Whether `request` was last sent on the connection that its transport has now.
///
/// # Safety
///
/// The request must be live, and must not be the Reply to a callback.
pub(super) unsafe fn is_of_this_connection(request: *mut rpc_rqst) -> bool {
    // SAFETY: A request holds its transport. sunrpc also reads both cookies without a lock.
    unsafe {
        let current = Atomic::<u32>::from_ptr(&raw mut (*(*request).rq_xprt).connect_cookie);
        Atomic::<u32>::from_ptr(&raw mut (*request).rq_connect_cookie).load(Relaxed)
            == current.load(Relaxed)
    }
}

/// Makes the task of `request` exit with `EIO` when it next runs.
///
/// # Safety
///
/// The request must be pinned.
pub(super) unsafe fn fail(request: *mut rpc_rqst) {
    // SAFETY: A pinned request has a task, and sunrpc also changes this field atomically.
    let status = unsafe { Atomic::<i32>::from_ptr(&raw mut (*(*request).rq_task).tk_rpc_status) };
    // An earlier error stands.
    let _ = status.cmpxchg(0, EIO.to_errno(), Full);
}

/// sunrpc calls this after each encoding: first for the Reply's buffer, and then for the Call's.
///
/// # Safety
///
/// Only for the operations of a transport made for a `T`.
pub(super) unsafe extern "C" fn prepare_request<T: Transport>(
    raw: *mut rpc_rqst,
    buffer: *mut bindings::xdr_buf,
) -> c_int {
    // A Call that has been sent is left alone, since its Reply could be delivered at any moment.
    // SAFETY: The caller is the request's task, and has not queued it for sending yet.
    if unsafe { buffer == &raw mut (*raw).rq_snd_buf && (*raw).rq_ntrans == 0 } {
        let request = Rqst(raw, PhantomData);
        if request.has_payload() {
            // SAFETY: A request holds its transport.
            unsafe { inner::<T>((*raw).rq_xprt) }
                .transport
                .prepare(&request);
        }
    }
    0
}

/// # Safety
///
/// Only for the operations of a transport made for a `T`.
pub(super) unsafe extern "C" fn send_request<T: Transport>(raw: *mut rpc_rqst) -> c_int {
    // SAFETY: The caller has pinned the request, and holds its transport and that one's lock.
    let inner = unsafe {
        (*raw).rq_xtime = bindings::ktime_get();
        inner::<T>((*raw).rq_xprt)
    };
    let result = inner.transport.send(&Rqst(raw, PhantomData));
    if result.is_ok() {
        // SAFETY: As above.
        unsafe {
            let len = (*raw).rq_snd_buf.len as usize;
            (*raw).rq_xmit_bytes_sent = (*raw).rq_xmit_bytes_sent.wrapping_add(len);
        }
    }
    status(result)
}
