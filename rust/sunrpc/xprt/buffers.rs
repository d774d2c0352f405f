// SPDX-License-Identifier: GPL-2.0

//! The buffer in which an RPC's Call is encoded and its Reply decoded.
//!
//! It is made of pages, so that a device that was lent a part of it can hold a reference.

use super::{inner, Transport};
use crate::{
    bindings,
    os::{alloc::Reclaim, pages::Block},
    protocol::xdr::Xid,
};
use kernel::{page::PAGE_SIZE, prelude::*};

/// The Call and the Reply share no cache line, on any architecture.
const CACHE_LINE: usize = 256;

/// The most unused blocks of each order.
const DEPTH: usize = 128;

/// Unused blocks of the orders that NFS commonly needs.
pub(super) struct Pool([KVec<Block>; 3]);

impl Pool {
    /// Starts with enough for writeback to go on without free memory.
    pub(super) fn new() -> Result<Self> {
        let mut pool = Self(Default::default());
        for (order, blocks) in (0..).zip(&mut pool.0) {
            blocks.reserve(DEPTH, GFP_KERNEL)?;
            for _ in order..2 {
                blocks.push_within_capacity(Block::new(Reclaim::Wait.gfp(), order)?)?;
            }
        }
        Ok(pool)
    }

    fn take(&mut self, order: u32) -> Option<Block> {
        self.0.get_mut(order as usize)?.pop()
    }

    fn keep(&mut self, order: u32, block: Block) {
        if let Some(blocks) = self
            .0
            .get_mut(order as usize)
            .filter(|_| !block.is_shared())
        {
            // A block for which there is no room is freed.
            let _ = blocks.push_within_capacity(block);
        }
    }
}

/// The order of the block for these sizes, and the offset of the Reply in it.
fn shape(call: usize, reply: usize) -> Option<(u32, usize)> {
    let offset = call.checked_next_multiple_of(CACHE_LINE)?;
    let pages = offset.checked_add(reply)?.div_ceil(PAGE_SIZE);
    Some((pages.checked_next_power_of_two()?.trailing_zeros(), offset))
}

/// # Safety
///
/// Only for the operations of a transport made for a `T`.
pub(super) unsafe extern "C" fn buf_alloc<T: Transport>(task: *mut bindings::rpc_task) -> c_int {
    // SAFETY: The task is running. It holds its transport, and has a request that is not queued.
    let (request, inner) = unsafe {
        (
            &mut *(*task).tk_rqstp,
            inner::<T>((*(*task).tk_rqstp).rq_xprt),
        )
    };
    let Some((order, offset)) = shape(request.rq_callsize, request.rq_rcvsize) else {
        return EINVAL.to_errno();
    };
    let pooled = inner.buffers.lock().take(order);
    // SAFETY: Only reads the flags of the current task.
    let allocate = || Block::new(unsafe { bindings::rpc_task_gfp_mask() }, order);
    let Ok(block) = pooled.map_or_else(allocate, Ok) else {
        return ENOMEM.to_errno();
    };
    request.rq_buffer = block.start().cast();
    request.rq_rbuffer = request.rq_buffer.wrapping_byte_add(offset);
    block.into_raw();
    0
}

/// # Safety
///
/// See [`buf_alloc`].
pub(super) unsafe extern "C" fn buf_free<T: Transport>(task: *mut bindings::rpc_task) {
    // SAFETY: The task holds its transport, and its request is no longer queued or pinned.
    let (request, inner) = unsafe { (&*(*task).tk_rqstp, inner::<T>((*(*task).tk_rqstp).rq_xprt)) };
    if request.rq_reply_bytes_recvd == 0 {
        inner.transport.abandon(Xid(u32::from_be(request.rq_xid)));
    }
    // SAFETY: `buf_alloc` has left its reference to this block with the request.
    let block = unsafe { Block::from_start(request.rq_buffer.cast()) };
    if let (Some(block), Some((order, _))) = (block, shape(request.rq_callsize, request.rq_rcvsize))
    {
        inner.buffers.lock().keep(order, block);
    }
}
