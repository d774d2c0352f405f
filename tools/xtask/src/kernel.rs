// SPDX-License-Identifier: GPL-2.0

//! Fetching and building the kernels.

use crate::{
    cache::{self, inside, own, Cache},
    names::Kernel,
    root::{lab_file, lab_list, Root},
};
use anyhow::Result;
use std::process::Command;

/// The series of every kernel but [`Kernel::Previous`].
pub const SERIES: &str = "7.3";
const PREVIOUS_SERIES: &str = "7.2";

pub fn series(kernel: Kernel) -> &'static str {
    match kernel {
        Kernel::Previous => PREVIOUS_SERIES,
        _ => SERIES,
    }
}

/// The version of a series that the cache has downloaded.
pub fn version(cache: &Cache, series: &str) -> Result<String> {
    let version = cache::read(cache.top.join(format!("linux-{series}.version")))?;
    Ok(version.trim().into())
}

/// Fetches a kernel's source and returns the name of the cache directory for its version.
fn fetch(root: &Root, series: &str) -> Result<String> {
    let cache = &root.cache;
    cache.step(
        &format!("download-{series}"),
        series,
        "downloading Debian's kernel (300 MB)",
        root.script("download.sh").arg(series),
    )?;
    let linux = format!("linux-{}", version(cache, series)?);
    cache.step(
        &linux,
        "",
        "unpacking",
        root.script("unpack.sh").arg(inside(&linux)).arg(series),
    )?;
    Ok(linux)
}

/// The kernel's source tree, as a path in the root.
pub fn source(root: &Root) -> Result<String> {
    Ok(inside(&format!("{}/source", fetch(root, SERIES)?)))
}

/// Makes a kernel ready and returns its directory, as a path in the root.
///
/// In it, `build` is what modules are built against and `image` is what guests boot.
pub fn prepare(root: &Root, kernel: Kernel) -> Result<String> {
    let flavor = match kernel {
        Kernel::Previous => Kernel::Stock,
        Kernel::Grafted | Kernel::BuiltIn => return graft(root, kernel),
        _ => kernel,
    };
    let linux = fetch(root, series(kernel))?;
    let (config, what) = match flavor {
        Kernel::Debug => (
            cache::read(lab_file("debug.config"))?,
            "building the debug kernel (half an hour of processor time)",
        ),
        _ => (
            cache::read(lab_file("stock.sh"))?,
            "generating its Rust metadata (3 minutes)",
        ),
    };
    let name = format!("{linux}-{flavor}");
    let mut build = root.script(&format!("{flavor}.sh"));
    root.cache
        .step(&name, &config, what, build.arg(inside(&linux)))?;

    let directory = inside(&format!("{linux}/{flavor}"));
    let mut key = config;
    for input in ["image.sh", "initramfs.sh", "modules.txt"] {
        key += &cache::read(lab_file(input))?;
    }
    root.cache.step(
        &format!("{name}-image"),
        &key,
        "making the boot image",
        &mut image(root, &directory)?,
    )?;
    Ok(directory)
}

fn image(root: &Root, directory: &str) -> Result<Command> {
    let mut image = root.script("image.sh");
    image.arg(directory).args(lab_list("modules.txt")?);
    Ok(image)
}

/// Builds the checkout's code into a copy of the debug kernel.
fn graft(root: &Root, kernel: Kernel) -> Result<String> {
    prepare(root, Kernel::Debug)?;
    let (linux, name) = (inside(&fetch(root, SERIES)?), kernel.to_string());
    let (cache, copy) = (&root.cache, own(&name));
    let _lock = cache.lock(&name)?;
    eprintln!("[{name}] grafting into a copy of the debug kernel (5 minutes)");
    cache.run(&name, root.script("copy.sh").arg(&linux).arg(inside(&copy)))?;

    // Where the original was, the copy needs only what the graft changes to be built again.
    let host_path = cache.top.join(&copy);
    let options = ["--bind", &host_path.to_string_lossy(), &linux];
    let mut build = root.sandbox(&options, "/src/tools/testing/lab/grafted.sh");
    let choice = if kernel == Kernel::BuiltIn { "y" } else { "m" };
    cache.run(&name, build.args([&linux, choice]))?;

    let directory = inside(&format!("{copy}/debug"));
    cache.run(&format!("{name}-image"), &mut image(root, &directory)?)?;
    Ok(directory)
}
