// SPDX-License-Identifier: GPL-2.0

//! Giving spare memory back when the kernel is short of it.
//!
//! Spare pages are freed at once. Objects that belong to a driver cannot be destroyed during
//! reclaim, which may have been entered with that driver's locks held. For those the shrinker only
//! leaves word, and their owners act on it from their own timers.

use super::{page_pool, queue::Queue, time};
use crate::bindings;
use core::{ptr::NonNull, time::Duration};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Tells the kernel that nothing more can be freed now.
const SHRINK_STOP: c_ulong = !0;

/// How long memory counts as short after the kernel has asked for some.
const SHORTAGE: Duration = Duration::from_secs(5);

/// The bytes of all [`Reclaimable`]s.
static RECLAIMABLE: Atomic<usize> = Atomic::new(0);

/// Until when memory counts as short, in nanoseconds since boot.
static SHORT_UNTIL: Atomic<u64> = Atomic::new(0);

/// While this lives, the shrinker counts memory that its owner may free if [`memory_is_short`].
pub(crate) struct Reclaimable(usize);

impl Reclaimable {
    pub(crate) fn new(bytes: usize) -> Self {
        RECLAIMABLE.add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Reclaimable {
    fn drop(&mut self) {
        RECLAIMABLE.add(self.0.wrapping_neg(), Relaxed);
    }
}

/// Whether the kernel has asked for memory in the last few seconds.
pub(crate) fn memory_is_short() -> bool {
    time::nanos() < SHORT_UNTIL.load(Relaxed)
}

/// The registration. Dropping it waits for the calls that are under way.
pub(crate) struct Shrinker(NonNull<bindings::shrinker>);

// SAFETY: Any thread may free a shrinker.
unsafe impl Send for Shrinker {}
// SAFETY: A shared registration offers nothing.
unsafe impl Sync for Shrinker {}

impl Shrinker {
    pub(crate) fn register() -> Result<Self> {
        // SAFETY: The name is a format with no arguments.
        let raw = unsafe { bindings::shrinker_alloc(0, c"rpcrdma".as_char_ptr()) };
        let shrinker = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: Nobody else has the shrinker until it is registered.
        unsafe {
            (*raw).count_objects = Some(count);
            (*raw).scan_objects = Some(scan);
            bindings::shrinker_register(raw);
        }
        Ok(Self(shrinker))
    }
}

impl Drop for Shrinker {
    fn drop(&mut self) {
        // SAFETY: The shrinker is from `shrinker_alloc`, and is not used again.
        unsafe { bindings::shrinker_free(self.0.as_ptr()) };
    }
}

/// An object is a page.
extern "C" fn count(_: *mut bindings::shrinker, _: *mut bindings::shrink_control) -> c_ulong {
    page_pool::size().saturating_add(RECLAIMABLE.load(Relaxed)) / PAGE_SIZE
}

/// # Safety
///
/// Only for the shrinker's table.
unsafe extern "C" fn scan(
    _: *mut bindings::shrinker,
    control: *mut bindings::shrink_control,
) -> c_ulong {
    SHORT_UNTIL.store(
        time::nanos().saturating_add(SHORTAGE.as_nanos() as u64),
        Relaxed,
    );
    // SAFETY: The caller lends the control block.
    let wanted = unsafe { (*control).nr_to_scan }.saturating_mul(PAGE_SIZE);
    match page_pool::evict(wanted, &mut Queue::default()) / PAGE_SIZE {
        0 => SHRINK_STOP,
        freed => freed,
    }
}
