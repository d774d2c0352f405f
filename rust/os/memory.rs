// SPDX-License-Identifier: GPL-2.0

//! Bytes that Rust shares with C and with devices.
//!
//! The page cache, user space or a device may change such bytes at any moment, which a Rust slice
//! does not allow. So [`Memory`] is only an address and a length, with the right to read or to
//! write, and all copying is done by C.

use crate::{bindings, compat::prelude::*};
use core::{marker::PhantomData, num::NonZeroU32};
use kernel::page;

#[cfg(CONFIG_HIGHMEM)]
compile_error!("rpcrdma needs a kernel without CONFIG_HIGHMEM");

/// The size of a page.
pub(crate) const PAGE_SIZE: NonZeroU32 = NonZeroU32::MIN.saturating_add(page::PAGE_SIZE as u32 - 1);

/// What may be done with [`Memory`].
pub(crate) trait Access: sealed::Sealed {
    const WRITABLE: bool;
}

mod sealed {
    pub(crate) trait Sealed {}

    impl Sealed for super::Readable {}
    impl Sealed for super::Writable {}
}

/// Memory that may only be read. It may belong to the page cache.
pub(crate) enum Readable {}

/// Memory that may be overwritten.
pub(crate) enum Writable {}

impl Access for Readable {
    const WRITABLE: bool = false;
}

impl Access for Writable {
    const WRITABLE: bool = true;
}

/// A run of bytes that others may use at the same time, so it never becomes a slice.
///
/// # Invariants
///
/// The bytes lie in the linear mapping, in reference-counted pages that are held during `'a`. The
/// access `A` breaks no invariant for as long as a reference to those pages is held.
///
/// The exception is memory from kmalloc, which a loop device can pass to NFS. No reference can be
/// taken to it, so its owner has to keep it until no device can reach it. sunrpc's callers do,
/// since an RPC is fenced before it ends.
pub(crate) struct Memory<'a, A> {
    start: *mut u8,
    len: usize,
    _access: PhantomData<(&'a (), A)>,
}

impl<A> Memory<'_, A> {
    /// # Safety
    ///
    /// The `len` bytes at `start` must meet the invariants of the type.
    pub(crate) unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self {
            start,
            len,
            _access: PhantomData,
        }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    pub(crate) fn size(&self) -> usize {
        self.len
    }

    /// One address in each page that the bytes touch.
    fn pages(&self) -> impl Iterator<Item = *mut c_void> + use<A> {
        let offset = self.start.addr() % page::PAGE_SIZE;
        let first = self.start.wrapping_sub(offset);
        // The bytes exist, so nothing here overflows.
        let end = offset.wrapping_add(self.len);
        let count = end.wrapping_add(page::PAGE_SIZE - 1) / page::PAGE_SIZE;
        (0..count).map(move |n| first.wrapping_add(n.wrapping_mul(page::PAGE_SIZE)).cast())
    }

    /// Copies the bytes to the front of `out` and returns the rest of it, if it is long enough.
    pub(crate) fn read<'o>(&self, out: &'o mut [u8]) -> Option<&'o mut [u8]> {
        let (out, rest) = out.split_at_mut_checked(self.len)?;
        // SAFETY: Both are `len` bytes long, and `out` is exclusive. C's `memcpy` tolerates a
        // source that changes meanwhile.
        unsafe { kernel::bindings::memcpy(out.as_mut_ptr().cast(), self.start.cast(), self.len) };
        Some(rest)
    }

    /// Copies the bytes to `memory`, which must not be longer.
    pub(crate) fn copy_to<'m>(&self, memory: impl Iterator<Item = Memory<'m, Writable>>) -> Result {
        let (mut from, mut left) = (self.start, self.len);
        for to in memory {
            left = left.checked_sub(to.len).ok_or(EINVAL)?;
            // SAFETY: Both have `to.len` bytes. C's `memmove` tolerates overlap and other users.
            unsafe { kernel::bindings::memmove(to.start.cast(), from.cast(), to.len) };
            to.flush();
            from = from.wrapping_add(to.len);
        }
        Ok(())
    }
}

impl Memory<'_, Writable> {
    /// Fills the memory from the front of `data` and returns the rest of it, if it is long enough.
    pub(crate) fn write<'d>(&self, data: &'d [u8]) -> Option<&'d [u8]> {
        let (data, rest) = data.split_at_checked(self.len)?;
        // SAFETY: Both are `len` bytes long, and no slice refers to writable `Memory`.
        unsafe { kernel::bindings::memcpy(self.start.cast(), data.as_ptr().cast(), self.len) };
        self.flush();
        Some(rest)
    }

    /// Lets user space see what the kernel has written, where caches need to be told.
    fn flush(&self) {
        for page in self.pages() {
            // SAFETY: By the invariants, the address lies in a page that is held.
            unsafe { bindings::rpcrdma_flush_page_at(page) };
        }
    }
}

/// Copies `data` to `memory`, which must be exactly as long.
pub(crate) fn scatter<'a>(
    data: &[u8],
    mut memory: impl Iterator<Item = Memory<'a, Writable>>,
) -> Result {
    match memory.try_fold(data, |data, memory| memory.write(data)) {
        Some([]) => Ok(()),
        _ => Err(EINVAL),
    }
}

/// A message that a device may be asked to Send.
///
/// # Safety
///
/// When [`Outgoing::write_to`] succeeds it must have set every byte, because the buffer still holds
/// an earlier message and all of it goes to the peer. [`Outgoing::write_around`] must have set
/// every byte but those of the [`Gap`] that it returns.
pub(crate) unsafe trait Outgoing {
    fn size(&self) -> u32;

    /// Writes the message to `out`, which is [`Outgoing::size`] bytes long.
    fn write_to(&self, out: &mut [u8]) -> Option<()>;

    /// As [`Outgoing::write_to`], but may leave one long run where it is.
    fn write_around(&self, out: &mut [u8]) -> Option<Option<Gap<'_>>> {
        self.write_to(out).map(|()| None)
    }
}

/// The offset of a run that was not copied, and its bytes.
pub(crate) type Gap<'a> = (usize, Memory<'a, Readable>);
