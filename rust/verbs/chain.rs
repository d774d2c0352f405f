// SPDX-License-Identifier: GPL-2.0

//! Work requests that are posted with one doorbell, and all that they need until they complete.

use super::{
    dma::{Direction, Dma, Mapping, Scatter},
    region::Region,
    Received,
};
use crate::{
    bindings::{self, ib_send_wr, ib_sge},
    os::{
        alloc::{self, Reclaim},
        memory::Outgoing,
        queue::Queue,
    },
    protocol::{chunk::Segment, xdr::Xid},
};
use core::{ops::Range, ptr};
use kernel::prelude::*;

/// The work requests that a chain takes without allocating.
const REQUESTS: usize = 8;

/// The most SGEs of a Send that gathers.
pub(super) const GATHER_SGES: u32 = 3;

/// Every member starts with an `ib_send_wr`.
#[repr(C)]
union RawRequest {
    send: ib_send_wr,
    rdma: bindings::ib_rdma_wr,
    register: bindings::ib_reg_wr,
}

struct Request {
    raw: RawRequest,
    /// The index of its first SGE. That becomes a pointer once no more are added. Without SGEs the
    /// pointer stays null, since irdma reads the first one whatever their count.
    first_sge: Option<usize>,
}

/// What is handed back when a chain completes.
pub(super) enum Outcome<T> {
    Nothing,
    Read(T),
    Fence(Received),
}

/// # Invariants
///
/// The requests name only `buffer`, memory in `scatter`, and regions that their connection keeps.
pub(super) struct Chain<T> {
    pub(super) tag: Xid,
    /// Counts the chains of a connection in the order of posting, from 1.
    pub(super) serial: u64,
    requests: KVec<Request>,
    sges: KVec<ib_sge>,
    mapping: Mapping,
    /// The bytes of the Send. They are from kmalloc and not a page of their own, since siw may give
    /// such a page to TCP, which reads it after the Send has completed.
    buffer: KVec<u8>,
    /// The regions that the chain leaves invalid. They are dropped before `scatter`.
    pub(super) regions: Queue<Region>,
    pub(super) scatter: Scatter,
    pub(super) outcome: Outcome<T>,
    /// Whether it has to be signalled for the sake of a registration.
    pub(super) urgent: bool,
    pub(super) signalled: bool,
}

// SAFETY: The pointers in the requests refer to the chain itself and to its connection's objects.
unsafe impl<T: Send> Send for Chain<T> {}

impl<T> Chain<T> {
    pub(super) fn new(dma: Dma, send_size: u32, reclaim: Reclaim) -> Result<Self> {
        let mut buffer = alloc::zeros(send_size, reclaim)?;
        Ok(Self {
            tag: Xid::default(),
            serial: 0,
            requests: KVec::with_capacity(REQUESTS, reclaim.flags())?,
            sges: KVec::with_capacity(GATHER_SGES as usize, reclaim.flags())?,
            mapping: dma.map(&mut buffer, Direction::ToDevice)?,
            buffer,
            regions: Queue::default(),
            scatter: Scatter::new(dma, 1, reclaim)?,
            outcome: Outcome::Nothing,
            urgent: false,
            signalled: false,
        })
    }

    /// Forgets the requests of an earlier use.
    pub(super) fn begin(&mut self, tag: Xid) {
        (self.tag, self.urgent) = (tag, false);
        self.requests.clear();
        self.sges.clear();
    }

    /// The Send Queue entries that the chain takes.
    pub(super) fn entries(&self) -> u32 {
        self.requests.len() as u32
    }

    /// Whether the chain holds anything that should not wait for a later completion.
    pub(super) fn needs_signal(&self) -> bool {
        self.urgent || self.scatter.size() > 0 || !matches!(self.outcome, Outcome::Nothing)
    }

    #[inline(always)]
    fn push(&mut self, mut raw: RawRequest, sges: Range<usize>, reclaim: Reclaim) -> Result {
        raw.send.num_sge = sges.len().try_into()?;
        let first_sge = (!sges.is_empty()).then_some(sges.start);
        alloc::push(&mut self.requests, Request { raw, first_sge }, reclaim)
    }

    fn request(opcode: bindings::ib_wr_opcode, invalidate: Option<u32>) -> ib_send_wr {
        let mut wr = ib_send_wr {
            opcode,
            ..Default::default()
        };
        wr.ex.invalidate_rkey = invalidate.unwrap_or(0);
        wr
    }

    /// Adds the registration of a region that has been described with `key`.
    pub(super) fn register(
        &mut self,
        mr: *mut bindings::ib_mr,
        key: u32,
        direction: Direction,
        reclaim: Reclaim,
    ) -> Result {
        let access = match direction {
            Direction::ToDevice => bindings::IB_ACCESS_REMOTE_READ,
            Direction::FromDevice => {
                bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE
            }
        } as c_int;
        let wr = Self::request(bindings::IB_WR_REG_MR, None);
        let register = bindings::ib_reg_wr {
            wr,
            mr,
            key,
            access,
        };
        self.push(RawRequest { register }, 0..0, reclaim)
    }

    /// Adds the invalidation of a local region.
    pub(super) fn invalidate(&mut self, key: u32, reclaim: Reclaim) -> Result {
        let send = Self::request(bindings::IB_WR_LOCAL_INV, Some(key));
        self.push(RawRequest { send }, 0..0, reclaim)
    }

    fn rdma(
        &mut self,
        wr: ib_send_wr,
        remote: &mut Segment,
        sges: Range<usize>,
        reclaim: Reclaim,
    ) -> Result {
        let (remote_addr, rkey) = (remote.offset, remote.handle);
        for sge in self.sges.get(sges.clone()).ok_or(EINVAL)? {
            remote.length = remote.length.checked_sub(sge.length).ok_or(EINVAL)?;
            remote.offset = remote.offset.wrapping_add(sge.length.into());
        }
        let rdma = bindings::ib_rdma_wr {
            wr,
            remote_addr,
            rkey,
        };
        self.push(RawRequest { rdma }, sges, reclaim)
    }

    /// Maps what was last pushed to `scatter`, and adds the Reads or Writes between it and
    /// `remote`, each with at most `width` SGEs.
    pub(super) fn transfer(
        &mut self,
        direction: Direction,
        mut remote: Segment,
        lkey: u32,
        width: u32,
        reclaim: Reclaim,
    ) -> Result {
        let opcode = match direction {
            Direction::ToDevice => bindings::IB_WR_RDMA_WRITE,
            Direction::FromDevice => bindings::IB_WR_RDMA_READ,
        };
        let (first, entries) = (self.sges.len(), self.scatter.map(direction, reclaim)?);
        self.sges.reserve(entries.len(), reclaim.flags())?;
        for entry in entries {
            self.sges
                .push_within_capacity(super::dma::sge(entry, lkey))?;
        }
        let (end, width) = (self.sges.len(), width.max(1) as usize);
        for start in (first..end).step_by(width) {
            let sges = start..start.saturating_add(width).min(end);
            self.rdma(Self::request(opcode, None), &mut remote, sges, reclaim)?;
        }
        Ok(())
    }

    /// Adds a Write of no bytes. The peer does not check its key (RFC 5041 5.2), though some
    /// adapters refuse zero.
    pub(super) fn empty_write(&mut self, reclaim: Reclaim) -> Result {
        let mut nowhere = Segment {
            handle: 1,
            ..Default::default()
        };
        let wr = Self::request(bindings::IB_WR_RDMA_WRITE, None);
        self.rdma(wr, &mut nowhere, 0..0, reclaim)
    }

    /// Adds a Read of the start of `remote` into the registered `sink`, which it invalidates.
    pub(super) fn read_into(
        &mut self,
        sink: Segment,
        remote: &mut Segment,
        reclaim: Reclaim,
    ) -> Result {
        let sges = self.add_sge(sink.offset, sink.length, sink.handle, reclaim)?;
        let wr = Self::request(bindings::IB_WR_RDMA_READ_WITH_INV, Some(sink.handle));
        self.rdma(wr, remote, sges, reclaim)
    }

    /// Copies `message` to the buffer, or with `gather` all but a long run, and adds its Send.
    pub(super) fn send(
        &mut self,
        message: &impl Outgoing,
        gather: bool,
        invalidate: Option<u32>,
        dma: Dma,
        lkey: u32,
        reclaim: Reclaim,
    ) -> Result {
        let (address, size) = (self.mapping.address(), message.size());
        if size as usize > self.buffer.len() {
            return Err(EMSGSIZE);
        }
        // SAFETY: The chain has the buffer and its mapping, and is not posted.
        unsafe { dma.sync_for_cpu(address, size as usize, Direction::ToDevice) };
        let written = self
            .buffer
            .get_mut(..size as usize)
            .and_then(|out| match gather {
                true => message.write_around(out),
                false => message.write_to(out).map(|()| None),
            });
        // SAFETY: As above.
        unsafe { dma.sync_for_device(address, size as usize, Direction::ToDevice) };
        let (first, mut start) = (self.sges.len(), 0);
        if let Some((offset, memory)) = written.ok_or(EINVAL)? {
            let Ok(run) = self.scatter.lend_run(&memory, lkey, reclaim) else {
                // A copy needs no new mapping, and writeback may depend on it.
                return self.send(message, false, invalidate, dma, lkey, reclaim);
            };
            self.add_sge(address, offset.try_into()?, lkey, reclaim)?;
            alloc::push(&mut self.sges, run, reclaim)?;
            start = offset.saturating_add(memory.size()).try_into()?;
        }
        // Some devices take an empty SGE for 2 GiB.
        if let rest @ 1.. = size.checked_sub(start).ok_or(EINVAL)? {
            self.add_sge(address.wrapping_add(start.into()), rest, lkey, reclaim)?;
        }

        let opcode = invalidate.map_or(bindings::IB_WR_SEND, |_| bindings::IB_WR_SEND_WITH_INV);
        let send = Self::request(opcode, invalidate);
        self.push(RawRequest { send }, first..self.sges.len(), reclaim)
    }

    #[inline(always)]
    fn add_sge(
        &mut self,
        addr: u64,
        length: u32,
        lkey: u32,
        reclaim: Reclaim,
    ) -> Result<Range<usize>> {
        let first = self.sges.len();
        alloc::push(&mut self.sges, ib_sge { addr, length, lkey }, reclaim)?;
        Ok(first..self.sges.len())
    }

    /// Links the requests and returns the first. All of them complete to `callback` on failure,
    /// and the last one on success if the chain is `signalled`.
    pub(super) fn link(&mut self, callback: &bindings::ib_cqe) -> *const ib_send_wr {
        let mut next = ptr::null_mut();
        let mut flags = if self.signalled {
            bindings::IB_SEND_SIGNALED
        } else {
            0
        };
        for request in self.requests.iter_mut().rev() {
            request.raw.send.next = next;
            if let Some(first) = request.first_sge {
                request.raw.send.sg_list = self.sges.as_mut_ptr().wrapping_add(first);
            }
            request.raw.send.send_flags = core::mem::take(&mut flags) as c_int;
            request.raw.send.__bindgen_anon_1.wr_cqe = ptr::from_ref(callback).cast_mut();
            next = (&raw mut request.raw).cast();
        }
        next
    }
}
