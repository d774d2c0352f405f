// SPDX-License-Identifier: GPL-2.0

//! Read-only files in debugfs that hold the module while they are open.
//!
//! Those of `kernel::debugfs` do not, so closing one after an unload would read freed text.
//!
//! A file is a list of items. The list is made once for each pass through the file, and a read
//! prints only a page of it. So a long file takes time in proportion, and no large buffer.

use crate::{
    bindings,
    compat::{prelude::*, this_module},
};
use core::{fmt, ptr};
#[cfg(rpcrdma_test)]
use kernel::sync::atomic::Atomic;
use kernel::{bindings as c, seq_file::SeqFile};

/// The items of a file. Each is printed with a newline after it.
pub(crate) trait Listing: Send {
    fn item(&self, index: usize) -> Option<&dyn fmt::Display>;
}

/// Makes the listing of a file. It may sleep.
pub(crate) type List = fn() -> Result<KBox<dyn Listing>>;

/// A directory. As usual in debugfs, failing to make it or a file is no error.
///
/// # Invariants
///
/// Owns what `debugfs_create_dir` returned.
pub(crate) struct Directory(*mut bindings::dentry);

// SAFETY: Any thread may remove the directory.
unsafe impl Send for Directory {}
// SAFETY: A shared directory offers nothing.
unsafe impl Sync for Directory {}

impl Directory {
    pub(crate) fn new(name: &CStr, files: &'static [(&CStr, List)]) -> Self {
        // SAFETY: The name is copied.
        let directory =
            unsafe { bindings::debugfs_create_dir(name.as_char_ptr(), ptr::null_mut()) };
        for (name, list) in files {
            let (name, list) = (name.as_char_ptr(), ptr::from_ref(list).cast_mut().cast());
            // SAFETY: The name is copied, and the parent may be an error. The operations are
            // static, and take the data for the static `List` that it is.
            unsafe { bindings::rpcrdma_debugfs_create_file(name, directory, list, OPERATIONS) };
        }
        Self(directory)
    }

    /// Adds files through which root can read and set `numbers`, in a new `folder` if one is named.
    #[cfg(rpcrdma_test)]
    pub(crate) fn add_numbers(
        &self,
        folder: Option<&CStr>,
        numbers: impl IntoIterator<Item = (&'static CStr, &'static Atomic<u32>)>,
    ) {
        let parent = folder.map_or(self.0, |name| {
            // SAFETY: The name is copied, and the parent may be an error.
            unsafe { bindings::debugfs_create_dir(name.as_char_ptr(), self.0) }
        });
        for (name, number) in numbers {
            // SAFETY: As above. The number outlives the directory, and is accessed as one word.
            unsafe {
                bindings::debugfs_create_u32(name.as_char_ptr(), 0o600, parent, number.as_ptr())
            };
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // SAFETY: The directory is owned, or an error, which is ignored.
        unsafe { bindings::debugfs_remove(self.0) };
    }
}

const OPERATIONS: &c::file_operations = &c::file_operations {
    owner: this_module(),
    open: Some(open),
    read: Some(c::seq_read),
    llseek: Some(c::seq_lseek),
    release: Some(release),
    ..pin_init::zeroed()
};

const SEQUENCE: &c::seq_operations = &c::seq_operations {
    start: Some(start),
    next: Some(next),
    show: Some(show),
    stop: Some(stop),
};

/// The private data of an open file's `seq_file`, whose lock guards it.
struct Reading {
    list: List,
    listing: Option<KBox<dyn Listing>>,
    index: usize,
}

impl Reading {
    /// # Safety
    ///
    /// `file` must come from [`open`], and the caller must hold its lock during `'a`.
    unsafe fn of<'a>(file: *mut c::seq_file) -> &'a mut Self {
        // SAFETY: `open` has stored a `Reading` there, and the lock keeps other threads out.
        unsafe { &mut *(*file).private.cast() }
    }

    /// Moves to a position. Returns what `seq_file` takes for an item, or null past the last one.
    fn seek(&mut self, position: c::loff_t) -> *mut c_void {
        self.index = usize::try_from(position).unwrap_or(usize::MAX);
        self.item().map_or(ptr::null_mut(), |_| ptr::dangling_mut())
    }

    fn item(&self) -> Option<&dyn fmt::Display> {
        self.listing.as_ref()?.item(self.index)
    }
}

/// # Safety
///
/// Only for the operations of a file whose data is a static [`List`].
unsafe extern "C" fn open(inode: *mut c::inode, file: *mut c::file) -> c_int {
    // SAFETY: The caller holds the inode, and its data is a static `List`.
    let list = unsafe { *(*inode).i_private.cast::<List>() };
    let reading = Reading {
        list,
        listing: None,
        index: 0,
    };
    let Ok(reading) = KBox::new(reading, GFP_KERNEL) else {
        return ENOMEM.to_errno();
    };
    // SAFETY: The caller is opening the file, and the operations are static.
    let status = unsafe { c::seq_open(file, SEQUENCE) };
    if status == 0 {
        // SAFETY: `seq_open` has made the file's data a `seq_file`, which nobody else has yet.
        unsafe {
            (*(*file).private_data.cast::<c::seq_file>()).private = KBox::into_raw(reading).cast()
        };
    }
    status
}

/// # Safety
///
/// Only for the last use of a file that [`open`] has opened.
unsafe extern "C" fn release(inode: *mut c::inode, file: *mut c::file) -> c_int {
    // SAFETY: `open` has made the `seq_file` and leaked a box into it. Neither is used again.
    unsafe {
        let reading = (*(*file).private_data.cast::<c::seq_file>()).private;
        drop(KBox::<Reading>::from_raw(reading.cast()));
        c::seq_release(inode, file)
    }
}

/// Each read starts here. One from the beginning of the file makes a new listing.
///
/// # Safety
///
/// Only for [`SEQUENCE`].
unsafe extern "C" fn start(file: *mut c::seq_file, position: *mut c::loff_t) -> *mut c_void {
    // SAFETY: `seq_file` passes a file from `open` with its lock held, and a valid position.
    let (reading, position) = unsafe { (Reading::of(file), *position) };
    if position == 0 {
        reading.listing = None;
        match (reading.list)() {
            Ok(listing) => reading.listing = Some(listing),
            Err(error) => return error.to_ptr(),
        }
    }
    reading.seek(position)
}

/// # Safety
///
/// Only for [`SEQUENCE`].
unsafe extern "C" fn next(
    file: *mut c::seq_file,
    _: *mut c_void,
    position: *mut c::loff_t,
) -> *mut c_void {
    // SAFETY: `seq_file` passes a file from `open` with its lock held, and a position that is ours
    // to change.
    let (reading, position) = unsafe { (Reading::of(file), &mut *position) };
    *position = position.saturating_add(1);
    reading.seek(*position)
}

/// # Safety
///
/// Only for [`SEQUENCE`].
unsafe extern "C" fn show(file: *mut c::seq_file, _: *mut c_void) -> c_int {
    // SAFETY: `seq_file` passes a file from `open` with its lock held.
    let (reading, file) = unsafe { (Reading::of(file), SeqFile::from_raw(file)) };
    if let Some(item) = reading.item() {
        file.call_printf(format_args!("{item}\n"));
    }
    0
}

extern "C" fn stop(_: *mut c::seq_file, _: *mut c_void) {}
