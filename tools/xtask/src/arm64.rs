// SPDX-License-Identifier: GPL-2.0

//! The user space of arm64 guests, and building programs for it.
//!
//! It is a second Debian root in the cache, which is unpacked when an arm64 kernel is first needed.
//! Only guests run its programs. The first root's clang and rustc link against its libraries, so
//! no cross compiler is installed. If unpacking fails, the next job starts it afresh.

use crate::{
    cache::{self, inside},
    root::{lab_file, lab_list, Root},
};
use anyhow::Result;
use std::process::Command;

/// The root's directory in the cache.
pub const ROOT: &str = "root-arm64";

/// Rust's name for the guests' user space.
pub const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Makes the root, unless it is up to date.
pub fn unpack(root: &Root) -> Result<()> {
    let (script, packages) = (lab_file("arm64-root.sh"), lab_list("arm64-packages.txt")?);
    let key = cache::read(&script)? + &packages.join(" ");
    let mut unpack = Command::new(script);
    unpack.arg(root.cache.top.join(ROOT)).args(packages);
    let what = "unpacking Debian 13 for arm64 (1 minute)";
    root.cache.step(ROOT, &key, what, &mut unpack)
}

/// Like [`Root::script`], for a script that copies busybox into a guest's initramfs.
pub fn script_with_busybox(root: &Root, name: &str) -> Command {
    let busybox = root.cache.top.join(ROOT).join("usr/bin/busybox");
    let options = ["--ro-bind", &busybox.to_string_lossy(), "/usr/bin/busybox"];
    root.sandbox(&options, &format!("/src/tools/testing/lab/{name}"))
}

/// The arguments that make `cargo build` build for the guests.
pub fn cargo_arguments() -> [String; 3] {
    let (table, sysroot) = (format!("--config=target.{TARGET}"), inside(ROOT));
    [
        format!("--target={TARGET}"),
        format!("{table}.linker='/src/tools/testing/lab/arm64-cc.sh'"),
        format!("{table}.rustflags=['--sysroot={sysroot}/usr']"),
    ]
}
