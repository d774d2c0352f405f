// SPDX-License-Identifier: GPL-2.0

//! Makes a software device as strict as an adapter, and makes it fail. Only test builds have this.
//!
//! Everything is off until it is set, by a KUnit test or in `/sys/kernel/debug/rpcrdma_test`.
//! `Documentation/robustness.rst` describes the files.

mod bounce;
pub(super) mod driver;

use crate::bindings;
use kernel::{
    debugfs::Scope,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Something that goes wrong at every so many calls.
pub(super) struct Fault {
    /// Zero for never.
    interval: Atomic<u32>,
    calls: Atomic<u32>,
    hits: Atomic<u32>,
}

impl Fault {
    const fn new() -> Self {
        Self {
            interval: Atomic::new(0),
            calls: Atomic::new(0),
            hits: Atomic::new(0),
        }
    }

    fn strikes(&self) -> bool {
        let interval = self.interval.load(Relaxed);
        let strikes = interval > 0
            && self.calls.fetch_add(1, Relaxed).checked_rem(interval) == interval.checked_sub(1);
        self.hits.add(u32::from(strikes), Relaxed);
        strikes
    }
}

/// A device attribute that is lower than the real one. Zero leaves it alone.
pub(super) struct Limit(pub(super) Atomic<u32>);

impl Limit {
    fn get(&self) -> u32 {
        match self.0.load(Relaxed) {
            0 => u32::MAX,
            limit => limit,
        }
    }

    /// Fails as a driver would, if `wanted` is too much.
    fn check(&self, wanted: impl TryInto<u32>) -> Result {
        let allowed = wanted.try_into().is_ok_and(|wanted| wanted <= self.get());
        REFUSALS.add(u32::from(!allowed), Relaxed);
        allowed.then_some(()).ok_or(EINVAL)
    }
}

/// Whether new mappings give the device a copy of the memory.
pub(super) static BOUNCE: Atomic<u32> = Atomic::new(0);

/// Whether `ib_map_mr_sg` stops at a tiny entry, as after a device without cache coherence has had
/// that bounced.
pub(super) static GAP_AT_TINY_ENTRY: Atomic<u32> = Atomic::new(0);

/// Whether the device lacks the memory management extensions, as mthca does.
pub(super) static NO_EXTENSIONS: Atomic<u32> = Atomic::new(0);

/// The address that the driver chose for the latest region.
pub(super) static LATEST_IOVA: Atomic<u64> = Atomic::new(0);

pub(super) static FAIL_MAP: Fault = Fault::new();
/// Posts only the first half of a chain of work requests.
pub(super) static FAIL_POST: Fault = Fault::new();
pub(super) static FAIL_COMPLETION: Fault = Fault::new();
/// `ib_map_mr_sg` returns zero, as on hns without memory.
pub(super) static FAIL_MAP_MR: Fault = Fault::new();
/// These two act as if the call had been left out, to show that bouncing notices.
pub(super) static SKIP_SYNC_FOR_CPU: Fault = Fault::new();
pub(super) static SKIP_SYNC_FOR_DEVICE: Fault = Fault::new();

pub(super) static MAX_QP_WR: Limit = Limit(Atomic::new(0));
pub(super) static MAX_CQE: Limit = Limit(Atomic::new(0));
pub(super) static MAX_SEND_SGE: Limit = Limit(Atomic::new(0));
pub(super) static MAX_SGE_RD: Limit = Limit(Atomic::new(0));
pub(super) static MAX_MR_PAGES: Limit = Limit(Atomic::new(0));
pub(super) static MAX_QP_RD_ATOM: Limit = Limit(Atomic::new(0));
pub(super) static MAX_QP_INIT_RD_ATOM: Limit = Limit(Atomic::new(0));

/// The mappings that exist.
pub(super) static MAPPINGS: Atomic<u32> = Atomic::new(0);
/// The copies that bouncing has made for the device.
static BOUNCED: Atomic<u32> = Atomic::new(0);
/// The requests that went beyond a [`Limit`].
pub(super) static REFUSALS: Atomic<u32> = Atomic::new(0);

static FAULTS: [(&CStr, &Fault); 6] = [
    (c"fail_map_mr", &FAIL_MAP_MR),
    (c"fail_map", &FAIL_MAP),
    (c"fail_post", &FAIL_POST),
    (c"fail_completion", &FAIL_COMPLETION),
    (c"skip_sync_for_cpu", &SKIP_SYNC_FOR_CPU),
    (c"skip_sync_for_device", &SKIP_SYNC_FOR_DEVICE),
];

static SETTINGS: [(&CStr, &Atomic<u32>); 10] = [
    (c"bounce", &BOUNCE),
    (c"gap_at_tiny_entry", &GAP_AT_TINY_ENTRY),
    (c"no_extensions", &NO_EXTENSIONS),
    (c"max_qp_wr", &MAX_QP_WR.0),
    (c"max_cqe", &MAX_CQE.0),
    (c"max_send_sge", &MAX_SEND_SGE.0),
    (c"max_sge_rd", &MAX_SGE_RD.0),
    (c"max_fast_reg_page_list_len", &MAX_MR_PAGES.0),
    (c"max_qp_rd_atom", &MAX_QP_RD_ATOM.0),
    (c"max_qp_init_rd_atom", &MAX_QP_INIT_RD_ATOM.0),
];

/// The directory in debugfs.
pub(super) struct Controls {
    _files: Pin<KBox<Scope<()>>>,
}

impl Controls {
    pub(super) fn new() -> Result<Self> {
        bounce::init()?;
        let files = Scope::dir((), c"rpcrdma_test", |(), dir| {
            for (name, setting) in SETTINGS {
                dir.read_write_file(name, setting);
            }
            for (name, fault) in FAULTS {
                let dir = dir.dir(name);
                dir.read_write_file(c"interval", &fault.interval);
                dir.read_only_file(c"hits", &fault.hits);
            }
            dir.read_only_file(c"mappings", &MAPPINGS);
            dir.read_only_file(c"bounced", &BOUNCED);
            dir.read_only_file(c"refusals", &REFUSALS);
        });
        let _files = KBox::pin_init(files, GFP_KERNEL)?;
        Ok(Self { _files })
    }
}

#[cfg(CONFIG_KUNIT = "y")]
impl Fault {
    /// Strikes at every `interval`th call from now on.
    pub(super) fn set(&self, interval: u32) {
        self.calls.store(0, Relaxed);
        self.interval.store(interval, Relaxed);
    }
}

/// Turns everything off.
#[cfg(CONFIG_KUNIT = "y")]
pub(super) fn reset() {
    SETTINGS.iter().for_each(|(_, it)| it.store(0, Relaxed));
    FAULTS.iter().for_each(|(_, fault)| fault.set(0));
}

/// The attributes that the device is to report.
pub(super) fn attributes(real: &bindings::ib_device_attr) -> bindings::ib_device_attr {
    let missing = match NO_EXTENSIONS.load(Relaxed) {
        0 => 0,
        _ => bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64,
    };
    bindings::ib_device_attr {
        device_cap_flags: real.device_cap_flags & !missing,
        max_qp_wr: real.max_qp_wr.min(MAX_QP_WR.get()),
        max_cqe: real.max_cqe.min(MAX_CQE.get()),
        max_send_sge: real.max_send_sge.min(MAX_SEND_SGE.get()),
        max_sge_rd: real.max_sge_rd.min(MAX_SGE_RD.get()),
        max_fast_reg_page_list_len: real.max_fast_reg_page_list_len.min(MAX_MR_PAGES.get()),
        max_qp_rd_atom: real.max_qp_rd_atom.min(MAX_QP_RD_ATOM.get()),
        max_qp_init_rd_atom: real.max_qp_init_rd_atom.min(MAX_QP_INIT_RD_ATOM.get()),
        ..*real
    }
}

/// The completion that the device is to report. A failed one says nothing but its status.
///
/// The real queue pair runs on, so whatever is freed too early is still in use.
pub(super) fn completion(real: &bindings::ib_wc) -> bindings::ib_wc {
    if real.status != bindings::IB_WC_SUCCESS || !FAIL_COMPLETION.strikes() {
        return *real;
    }
    bindings::ib_wc {
        status: bindings::IB_WC_GENERAL_ERR,
        byte_len: u32::MAX,
        wc_flags: -1,
        ..Default::default()
    }
}
