// SPDX-License-Identifier: GPL-2.0

//! One Call's way through a service thread.
//!
//! `recvfrom` takes a complete Call from the transport, and points the thread's `rq_arg` at its
//! bytes. The thread then owns the Call, as a pointer in `rq_xprt_ctxt`, and reports the results
//! that may be placed while it encodes the Reply. It gives the Call back exactly once: to `sendto`
//! with the Reply, or to `release_ctxt` if it drops the Call.

use super::{class, ListenXprt, Transport};
use crate::{
    bindings::{self, svc_rqst},
    compat::{prelude::*, sunrpc::start_reply_pages},
    os::{
        memory::PAGE_SIZE,
        pages::ArrayPage,
        queue::{Item, Node},
    },
    protocol::{
        message::{Payload, Results},
        xdr::{Position, Unpadded},
    },
    sunrpc::{
        status,
        xdr::{self, XdrBuf},
    },
};
use core::{marker::PhantomData, mem, ptr};
use kernel::page;

/// A complete Call, as the service is to see it. GSS decrypts it in place.
pub(crate) enum Arguments<'a> {
    /// A head, then so many bytes of some pages.
    Parts(&'a mut [u8], &'a [ArrayPage], u32),
    /// So many bytes of some pages.
    Paged(&'a [ArrayPage], u32),
}

/// What holds a Call while the service works on it.
pub(crate) trait Call: Send {
    fn arguments(&mut self) -> Option<Arguments<'_>>;
}

/// A [`Call`], and what the service says about its Reply while encoding it.
pub(crate) struct Context<C> {
    results: Results,
    pub(crate) call: C,
}

impl<C> Context<C> {
    pub(crate) fn new(call: C) -> Self {
        let results = Results::default();
        Self { results, call }
    }
}

type Raw<L> = Node<Context<<<L as ListenXprt>::Transport as Transport>::Call>>;

/// A thread's sole right to take a Call from a transport.
///
/// # Invariants
///
/// The transport is live during `'a`, and is busy on behalf of this value.
pub(crate) struct BusyGuard<'a>(*mut bindings::svc_xprt, PhantomData<&'a ()>);

impl BusyGuard<'_> {
    /// No more Calls wait. The lock under which Calls are queued must be held.
    pub(crate) fn drained(&self) {
        // SAFETY: The transport is live, and its flags are only changed atomically.
        unsafe { bindings::rpcrdma_clear_bit(bindings::XPT_DATA, &raw mut (*self.0).xpt_flags) };
    }
}

impl Drop for BusyGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: The transport is live and busy.
        unsafe { bindings::svc_xprt_received(self.0) };
    }
}

impl Arguments<'_> {
    /// Points `raw` at the Call, and returns its length.
    fn describe(self, raw: &mut bindings::xdr_buf) -> Option<c_int> {
        let vector = |start: *mut u8, iov_len| bindings::kvec {
            iov_base: start.cast(),
            iov_len,
        };
        let (head, pages, page_len) = match self {
            Self::Parts(head, pages, len) => (vector(head.as_mut_ptr(), head.len()), pages, len),
            Self::Paged(pages, len) => {
                let (first, rest) = pages.split_first()?;
                let head = vector(first.start(), len.min(PAGE_SIZE.get()) as usize);
                (head, rest, len.saturating_sub(PAGE_SIZE.get()))
            }
        };
        let aligned = head.iov_base.addr() & 3 == 0;
        if !aligned || page_len as usize > pages.len().saturating_mul(page::PAGE_SIZE) {
            return None;
        }
        let len = c_int::try_from(head.iov_len.checked_add(page_len as usize)?).ok()?;
        let tail = vector(ptr::null_mut(), 0);

        // nfsd looks at the first page even if it is unused, so the thread's own stay in that case.
        if page_len > 0 {
            raw.pages = pages.as_ptr().cast_mut().cast();
        }
        (raw.head, raw.page_base, raw.page_len, raw.tail) = ([head], 0, page_len, [tail]);
        (raw.len, raw.buflen) = (len.unsigned_abs(), len.unsigned_abs());
        Some(len)
    }
}

/// # Safety
///
/// Only for the operations of `Class<L>`, like the functions below.
pub(super) unsafe extern "C" fn recvfrom<L: ListenXprt>(thread: *mut svc_rqst) -> c_int {
    // SAFETY: This is the start of that operation.
    unsafe { start_reply_pages(thread) };
    // SAFETY: The thread holds its transport, which is busy on its behalf.
    let (raw, transport) = unsafe { ((*thread).rq_xprt, class::transport::<L>((*thread).rq_xprt)) };
    let busy = BusyGuard(raw, PhantomData);
    let Some(call) = transport.and_then(|transport| transport.receive(busy)) else {
        return 0;
    };
    let node = call.into_raw();
    // SAFETY: These fields belong to the calling thread. The Call stays in its box, unused,
    // until `sendto` or `release_ctxt`, after which the service no longer reads the arguments.
    unsafe {
        (*thread).rq_xprt_ctxt = node.cast();
        (*thread).rq_prot = bindings::IPPROTO_MAX;
        // Only a privileged user can connect in the kernel's name, whatever the port.
        bindings::rpcrdma_set_bit(bindings::RQ_SECURE, &raw mut (*thread).rq_flags);
        bindings::svc_xprt_copy_addrs(thread, raw);
        let arguments = (*Node::value(node)).call.arguments();
        arguments
            .and_then(|arguments| arguments.describe(&mut (*thread).rq_arg))
            .unwrap_or(0)
    }
}

/// # Safety
///
/// See [`recvfrom`].
pub(super) unsafe extern "C" fn result_payload<L: ListenXprt>(
    thread: *mut svc_rqst,
    offset: c_uint,
    len: c_uint,
) -> c_int {
    // SAFETY: These fields belong to the calling thread, whose Call has been authenticated.
    let (node, encoded, flavor) = unsafe {
        let node = (*thread).rq_xprt_ctxt.cast::<Raw<L>>();
        (
            node,
            (*thread).rq_res.len,
            bindings::svc_auth_flavor(thread),
        )
    };
    if node.is_null() {
        return 0;
    }
    // SAFETY: The thread has the context from `recvfrom`, and nothing refers to this field.
    let results = unsafe { &mut (*Node::value(node)).results };
    if matches!(
        flavor,
        bindings::RPC_AUTH_GSS_KRB5I | bindings::RPC_AUTH_GSS_KRB5P
    ) {
        *results = Results::Wrapped;
    }

    // NFSv4 READLINK reports the offset of the length word, with a whole page reserved after that.
    // Every other result ends within its own pad of the end of the stream. See "Beyond the
    // interfaces" in architecture.rst.
    let reserved = encoded.checked_sub(offset) == Some(PAGE_SIZE.get().saturating_add(4));
    let early = if reserved && len <= PAGE_SIZE.get() {
        4
    } else {
        0
    };
    let payload = Position::new(offset.saturating_add(early)).zip(Unpadded::new(len));
    results.record(
        payload
            .map(|(at, len)| Payload::new(at, len))
            .unwrap_or_default(),
    );
    0
}

/// # Safety
///
/// See [`recvfrom`].
pub(super) unsafe extern "C" fn sendto<L: ListenXprt>(thread: *mut svc_rqst) -> c_int {
    // SAFETY: The thread holds its transport, and these fields belong to it.
    let (transport, node, raw) = unsafe {
        let node = mem::replace(&mut (*thread).rq_xprt_ctxt, ptr::null_mut()).cast::<Raw<L>>();
        (
            class::transport::<L>((*thread).rq_xprt),
            node,
            &(*thread).rq_res,
        )
    };
    let Some(transport) = transport.filter(|_| !node.is_null()) else {
        return ENOTCONN.to_errno();
    };

    // The thread replaces only the pages before `rq_next_page`, and would overwrite later ones
    // while the device reads them. After a direct read, the Reply reaches beyond it. See "Beyond
    // the interfaces" in architecture.rst.
    let end = raw.pages.wrapping_add(xdr::page_slots(raw).end);
    // SAFETY: The fields belong to the thread, and the context came from `recvfrom`. All of the
    // Reply lies in the thread's pages, which it does not write to again while they are shared.
    let (call, reply) = unsafe {
        if (*thread).rq_next_page < end && end <= (*thread).rq_page_end {
            (*thread).rq_next_page = end;
        }
        (Item::from_raw(node), XdrBuf::new(raw))
    };
    let results = call.results;
    let sent = transport.reply(call, reply, &results);
    // SAFETY: The transport has copied what it needs, or taken references to its pages.
    unsafe { keep_reply_page(thread) };
    status(sent)
}

/// Lets the thread use the page of a Reply's head again, if that was copied. Otherwise it would
/// free the page and allocate another, in case a device still reads it. See "Beyond the interfaces"
/// in architecture.rst.
///
/// # Safety
///
/// The thread must be the caller, and must have no further use for the bytes of its Reply.
unsafe fn keep_reply_page(thread: *mut svc_rqst) {
    // SAFETY: The slots belong to the thread, which replaces the pages before `rq_next_page`. The
    // first holds a page of its own, never one of the page cache. Whoever was lent that page would
    // have a reference.
    unsafe {
        let (first, next) = ((*thread).rq_respages, (*thread).rq_next_page);
        if next > first && bindings::page_count(*first) == 1 {
            bindings::rpcrdma_renew_page(*first);
            ptr::swap(first, next.sub(1));
            (*thread).rq_next_page = next.sub(1);
        }
    }
}

/// # Safety
///
/// See [`recvfrom`].
pub(super) unsafe extern "C" fn release_ctxt<L: ListenXprt>(
    raw: *mut bindings::svc_xprt,
    node: *mut c_void,
) {
    // SAFETY: The caller holds the transport.
    if let Some(transport) = unsafe { class::transport::<L>(raw) }.filter(|_| !node.is_null()) {
        // SAFETY: The context came from `recvfrom`, and the caller forgets it.
        transport.release(unsafe { Item::from_raw(node.cast::<Raw<L>>()) });
    }
}
