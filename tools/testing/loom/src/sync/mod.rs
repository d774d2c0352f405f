// SPDX-License-Identifier: GPL-2.0

//! `kernel::sync`.

pub mod atomic;

use self::atomic::{Acquire, Atomic, Relaxed, Release};
use loom::{
    cell::UnsafeCell,
    sync::{Condvar, Mutex},
};
use pinned_init::PinInit;

/// `struct completion`, of which only `complete_all` is used.
#[derive(Default)]
pub struct Completion {
    done: Mutex<bool>,
    changed: Condvar,
}

impl Completion {
    pub fn new() -> impl PinInit<Self> {
        Self::default()
    }

    pub fn complete_all(&self) {
        *self.done.lock().unwrap() = true;
        self.changed.notify_all();
    }

    pub fn wait_for_completion(&self) {
        let mut done = self.done.lock().unwrap();
        while !*done {
            done = self.changed.wait(done).unwrap();
        }
    }
}

/// It has the kernel's three states and orderings, so a value can be claimed but not yet there.
pub struct SetOnce<T> {
    state: Atomic<u32>,
    value: UnsafeCell<Option<T>>,
}

const EMPTY: u32 = 0;
const CLAIMED: u32 = 1;
const READY: u32 = 2;

// SAFETY: The value is written by the one thread that claims it, and is shared only afterwards.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T> Default for SetOnce<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> SetOnce<T> {
    pub fn new() -> Self {
        Self {
            state: Atomic::new(EMPTY),
            value: UnsafeCell::new(None),
        }
    }

    pub fn as_ref(&self) -> Option<&T> {
        // SAFETY: A value that is ready never changes again.
        let read = || self.value.with(|value| unsafe { (*value).as_ref() });
        (self.state.load(Acquire) == READY).then(read)?
    }

    pub fn populate(&self, value: T) -> bool {
        let claimed = self.state.cmpxchg(EMPTY, CLAIMED, Relaxed).is_ok();
        if claimed {
            // SAFETY: Nobody else touches a value that is claimed.
            self.value.with_mut(|slot| unsafe { *slot = Some(value) });
            self.state.store(READY, Release);
        }
        claimed
    }
}
