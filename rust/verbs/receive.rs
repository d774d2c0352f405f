// SPDX-License-Identifier: GPL-2.0

//! The Receive Queue. Each buffer goes round: posted, completed, handed out, posted again.

use super::{
    dma::{Direction, Mapping},
    driver, Connection, Handler, Live,
};
use crate::{
    bindings,
    observe::{trace, Cause, Stat},
    os::{
        alloc::{self, Reclaim},
        queue::{Item, Queue},
    },
    protocol::xdr::Xid,
};
use core::ptr;
use kernel::{error::to_result, prelude::*, sync::atomic::Relaxed};

struct Buffer {
    /// From kmalloc, so it shares no cache line.
    bytes: KVec<u8>,
    /// The connection whose Receive Queue holds the mapping at `address`.
    connection: u64,
    address: u64,
    len: usize,
    invalidated: Option<u32>,
    /// The serial number of the latest chain that had completed when the message arrived.
    retired: u64,
}

/// A message that has arrived, in a buffer that the CPU owns. It may outlive its connection.
pub(crate) struct Received(Item<Buffer>);

impl Received {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.bytes.get(..self.0.len).unwrap_or_default()
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let len = self.0.len;
        self.0.bytes.get_mut(..len).unwrap_or_default()
    }

    /// The id of the connection on which it arrived.
    pub(crate) fn connection(&self) -> u64 {
        self.0.connection
    }

    /// Whether the Send invalidated a key, which no fence has yet accounted for.
    pub(crate) fn has_invalidated(&self) -> bool {
        self.0.invalidated.is_some()
    }

    /// Whether it arrived before the completion of the chain `serial`.
    pub(super) fn has_overtaken(&self, serial: u64) -> bool {
        self.0.retired < serial
    }

    /// The key that the Send invalidated on `connection`. It counts once.
    pub(super) fn take_invalidated(&mut self, connection: u64) -> Option<u32> {
        let key = self.0.invalidated.take();
        key.filter(|_| self.0.connection == connection)
    }
}

/// # Invariants
///
/// Until `stopped`, `posted` holds the buffers that the device has, in the order of completion.
#[derive(Default)]
pub(super) struct ReceiveQueue {
    /// Those of all buffers, posted or not. They are dropped before the posted buffers.
    mappings: KVVec<Mapping>,
    posted: Queue<Buffer>,
    stopped: bool,
    /// Whether a Receive has failed, after which `posted` says nothing about completions.
    broken: bool,
}

impl ReceiveQueue {
    pub(super) fn stop(&mut self) {
        self.stopped = true;
    }

    /// Takes the contents of a stopped queue.
    pub(super) fn take(&mut self) -> impl Sized {
        (
            core::mem::take(&mut self.mappings),
            core::mem::take(&mut self.posted),
        )
    }
}

impl<H: Handler> Connection<H> {
    /// Gives the buffer of `message` back to the device, or frees it if the connection has ended.
    pub(crate) fn repost(&self, message: Received) {
        let Received(buffer) = message;
        let mut queue = self.receives.lock();
        let open = !queue.stopped && buffer.connection == self.record().id();
        let Some(hardware) = self.hardware.as_ref().filter(|_| open) else {
            return;
        };
        let (address, len) = (buffer.address, buffer.bytes.len());
        let mut sge = bindings::ib_sge {
            addr: address,
            length: hardware.shape.receive_size,
            lkey: hardware.lkey,
        };
        let mut request = bindings::ib_recv_wr {
            sg_list: &mut sge,
            num_sge: 1,
            ..Default::default()
        };
        request.__bindgen_anon_1.wr_cqe = ptr::from_ref(&hardware.callbacks.receive).cast_mut();
        queue.posted.push_back(buffer);
        // SAFETY: The queue is locked and not stopped, so the QP and this connection's mappings
        // exist. The buffer stays in `posted`, untouched, until it completes or the QP is gone.
        let status = unsafe {
            hardware
                .dma
                .sync_for_device(address, len, Direction::FromDevice);
            driver::ib_post_recv(hardware.qp, &request, ptr::null_mut())
        };
        trace::rpcrdma_post_recv(self.record(), queue.posted.len());
        if let Err(error) = to_result(status) {
            (queue.stopped, queue.broken) = (true, true);
            self.post_failed(c"receive", error);
        }
    }
}

impl<H: Handler> Live<'_, H> {
    pub(super) fn open_receives(&self, count: u32) -> Result {
        let most = self.hardware.shape.receives as usize;
        let mappings = KVVec::with_capacity(most, GFP_KERNEL)?;
        let empty = core::mem::replace(&mut self.receives.lock().mappings, mappings);
        drop(empty);
        (0..count).try_for_each(|_| self.add_receive(Reclaim::Wait))
    }

    /// Posts one more Receive, within the shape's limit.
    pub(crate) fn add_receive(&self, reclaim: Reclaim) -> Result {
        let (shape, record) = (&self.hardware.shape, self.record());
        let mut bytes = alloc::zeros(shape.receive_size, reclaim)?;
        let mapping = self.hardware.dma.map(&mut bytes, Direction::FromDevice);
        let mapping =
            mapping.inspect_err(|_| trace::rpcrdma_dma_map_err(record, shape.receive_size))?;
        let buffer = Buffer {
            bytes,
            connection: record.id(),
            address: mapping.address(),
            len: 0,
            invalidated: None,
            retired: 0,
        };
        let buffer = Item::new(buffer, reclaim)?;

        let mut queue = self.receives.lock();
        if queue.mappings.len() >= shape.receives as usize {
            return Err(ENOSPC);
        }
        queue.mappings.push_within_capacity(mapping)?;
        drop(queue);
        record.count(Stat::Receives);
        record.count(Stat::Allocations);
        record.add(Stat::Memory, shape.receive_size);
        self.repost(Received(buffer));
        Ok(())
    }
}

/// Handles the completion of the oldest Receive.
///
/// # Safety
///
/// Only for the callback of a CQ whose context is a live `Connection<H>`.
pub(super) unsafe extern "C" fn done<H: Handler>(
    cq: *mut bindings::ib_cq,
    completion: *mut bindings::ib_wc,
) {
    // SAFETY: By the contract.
    let (connection, completion) =
        unsafe { (&*(*cq).cq_context.cast::<Connection<H>>(), &*completion) };
    #[cfg(rpcrdma_test)]
    let completion = &super::adapter::completion(completion);
    let Some(live) = connection.enter() else {
        return;
    };
    let size = live.hardware.shape.receive_size;

    let mut queue = live.receives.lock();
    if queue.broken {
        return;
    }
    if completion.status != bindings::IB_WC_SUCCESS {
        queue.broken = true;
        // soft-RoCE blames the Receive for a Send that is too long.
        let too_long = [bindings::IB_WC_LOC_LEN_ERR, bindings::IB_WC_LOC_QP_OP_ERR];
        let cause = too_long
            .contains(&completion.status)
            .then_some(Cause::Oversized(size));
        return live.completion_failed(c"receive", completion, cause);
    }
    let Some(mut buffer) = queue.posted.pop_front() else {
        return;
    };
    drop(queue);

    let len = completion.byte_len.min(size);
    buffer.len = len as usize;
    // SAFETY: The gate keeps the mapping. The device has returned the buffer, and nothing refers
    // to its bytes.
    unsafe {
        live.hardware
            .dma
            .sync_for_cpu(buffer.address, buffer.len, Direction::FromDevice)
    };
    let invalidated = completion.wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0;
    // SAFETY: Both members of the union are plain integers.
    buffer.invalidated = invalidated.then_some(unsafe { completion.ex.invalidate_rkey });
    buffer.retired = live.retired.load(Relaxed);

    let key = buffer.invalidated.unwrap_or(0);
    let message = Received(buffer);
    let tag = message
        .bytes()
        .first_chunk()
        .copied()
        .map_or(0, u32::from_be_bytes);
    trace::rpcrdma_wc_recv(live.record(), Xid(tag), len, key);
    live.record().add(Stat::BytesReceived, len);
    H::received(&live, message);
}
