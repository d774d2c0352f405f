// SPDX-License-Identifier: GPL-2.0

//! Fetching and building the kernels.

use crate::{
    cache::{self, inside},
    names::Kernel,
    root::{lab_file, lab_list, Root},
};
use anyhow::Result;

const SERIES: &str = "7.3";

/// Fetches the kernel's source and returns the name of the cache directory for its version.
fn fetch(root: &Root) -> Result<String> {
    let cache = &root.cache;
    cache.step(
        "download",
        SERIES,
        "downloading Debian's kernel (300 MB)",
        root.script("download.sh").arg(SERIES),
    )?;
    let version = cache::read(cache.top.join(format!("linux-{SERIES}.version")))?;
    let linux = format!("linux-{}", version.trim());
    cache.step(
        &linux,
        "",
        "unpacking",
        root.script("unpack.sh").arg(inside(&linux)),
    )?;
    Ok(linux)
}

/// The kernel's source tree, as a path in the root.
pub fn source(root: &Root) -> Result<String> {
    Ok(inside(&format!("{}/source", fetch(root)?)))
}

/// Makes a kernel ready and returns its directory, as a path in the root.
///
/// In it, `build` is what modules are built against and `image` is what guests boot.
pub fn prepare(root: &Root, kernel: Kernel) -> Result<String> {
    let linux = fetch(root)?;
    let (config, what) = match kernel {
        Kernel::Stock => (String::new(), "generating its Rust metadata (3 minutes)"),
        Kernel::Debug => (
            cache::read(lab_file("debug.config"))?,
            "building the debug kernel (an hour of processor time)",
        ),
    };
    let name = format!("{linux}-{kernel}");
    let mut build = root.script(&format!("{kernel}.sh"));
    root.cache
        .step(&name, &config, what, build.arg(inside(&linux)))?;

    let directory = inside(&format!("{linux}/{kernel}"));
    let mut key = config;
    for input in ["image.sh", "initramfs.sh", "modules.txt"] {
        key += &cache::read(lab_file(input))?;
    }
    root.cache.step(
        &format!("{name}-image"),
        &key,
        "making the boot image",
        root.script("image.sh")
            .arg(&directory)
            .args(lab_list("modules.txt")?),
    )?;
    Ok(directory)
}
