// SPDX-License-Identifier: GPL-2.0

//! What a transport tells sunrpc: Replies, room, and the end of a connection.

use super::{connect, request, Transport};
use crate::{
    bindings::{self, rpc_rqst, rpc_xprt},
    os::{
        memory::{Reclaimed, Writable},
        pages::PageArray,
    },
    protocol::call::Delivery,
    sunrpc::{xdr::Buffer, Tether},
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{Arc, SpinLock},
};

/// The way to an `rpc_xprt`. It does nothing once that is destroyed. Only for process context.
#[derive(Clone)]
pub(crate) struct Link {
    pub(super) tether: Arc<Tether<rpc_xprt>>,
    /// Suits the type of the transport that is tied.
    pub(super) run_connector: unsafe fn(*mut rpc_xprt, Duration),
}

impl Link {
    /// A link that may be tied to a transport made for a `T`.
    pub(super) fn new<T: Transport>() -> Result<Self> {
        Ok(Self {
            tether: Tether::new()?,
            run_connector: connect::run_connector::<T>,
        })
    }

    /// Asks sunrpc to close the transport, and to send its RPCs again after reconnecting.
    pub(crate) fn disconnect(&self) {
        self.tether.with(|raw| {
            // SAFETY: The transport is live.
            unsafe { bindings::xprt_force_disconnect(raw) };
        });
    }

    /// Holds back all sending until [`Link::room_available`] or a disconnect. Takes no lock.
    pub(crate) fn wait_for_room(&self) {
        self.tether.with(|raw| {
            // SAFETY: The transport is live.
            unsafe { bindings::xprt_wait_for_buffer_space(raw) };
        });
    }

    pub(crate) fn room_available(&self) {
        self.tether.with(|raw| {
            // SAFETY: The transport is live.
            unsafe { bindings::xprt_write_space(raw) };
        });
    }

    /// Ends the RPC whose XID is the tag of `proof`, if it still waits; without a Reply, in `EIO`.
    ///
    /// A Long Reply lies in `pages` if there are any, and otherwise in the RPC's own buffer.
    pub(crate) fn complete(
        &self,
        proof: Reclaimed,
        reply: Option<Delivery<'_>>,
        pages: Option<&PageArray>,
    ) {
        // SAFETY: The transport is live, and its lock is held for the calls that need it. The pin
        // keeps the request and its task while the lock is not held.
        self.tether.with(|raw| unsafe {
            let lock = SpinLock::<()>::from_raw((&raw mut (*raw).queue_lock).cast());
            let guard = lock.lock();
            let request = bindings::xprt_lookup_rqst(raw, proof.tag().to_be());
            if request.is_null() {
                return;
            }
            bindings::xprt_pin_rqst(request);
            drop(guard);

            let len = reply.and_then(|reply| deliver(request, reply, pages).ok());
            if len.is_none() {
                request::fail(request);
            }
            let _guard = lock.lock();
            bindings::xprt_complete_rqst((*request).rq_task, len.unwrap_or(0));
            bindings::xprt_unpin_rqst(request);
        });
    }
}

/// Makes the reply buffer of `request` hold `reply`, and returns its length.
///
/// # Safety
///
/// The request must be pinned and wait for its Reply.
unsafe fn deliver(
    request: *mut rpc_rqst,
    reply: Delivery<'_>,
    pages: Option<&PageArray>,
) -> Result<c_int> {
    // SAFETY: By the contract, the task leaves the buffer alone.
    let mut raw = unsafe { (*request).rq_rcv_buf };
    if let Delivery::Placed(body, _) = reply {
        // The head's length is a guess, and the decoder would move the pages to correct it.
        let ([head], [tail]) = (&mut raw.head, &mut raw.tail);
        if head.iov_base.wrapping_byte_add(head.iov_len) != tail.iov_base {
            return Err(EINVAL);
        }
        let both = head.iov_len.saturating_add(tail.iov_len);
        tail.iov_len = both.checked_sub(body.len()).ok_or(EMSGSIZE)?;
        tail.iov_base = head.iov_base.wrapping_byte_add(body.len());
        head.iov_len = body.len();
        // SAFETY: As above. sunrpc checks that the two copies stay equal.
        unsafe {
            for buffer in [
                &raw mut (*request).rq_rcv_buf,
                &raw mut (*request).rq_private_buf,
            ] {
                ((*buffer).head, (*buffer).tail) = (raw.head, raw.tail);
            }
        }
    }
    // SAFETY: The head and tail lie in a `Block`, and the caller has given the pages to be
    // overwritten.
    let buffer = unsafe { Buffer::<Writable>::new(&raw) }?;
    let (len, fits) = match reply {
        // As over TCP, it is for the decoder to notice a Reply that is cut short.
        Delivery::Inline(body) => (buffer.fill(body)?, true),
        Delivery::Placed(body, payload) => {
            let len = buffer.fill(body)?.saturating_add(payload.padded().get());
            (len, payload.get() <= raw.page_len)
        }
        Delivery::Long(len) => match pages {
            Some(pages) => (buffer.fill_from(pages, len)?, true),
            None => (len, true),
        },
    };
    if !fits || len == 0 || len > buffer.layout().whole().len {
        return Err(EMSGSIZE);
    }
    Ok(len.try_into()?)
}
