// SPDX-License-Identifier: GPL-2.0

//! Fetching and building the kernels.

use crate::{
    arm64,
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
        Kernel::Arm64 => return cross_build(root, kernel, "arm64-4k.config"),
        Kernel::Arm64With64k => return cross_build(root, kernel, "arm64-64k.config"),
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
    make_image(root, &name, config, &mut image(root, &directory)?)?;
    Ok(directory)
}

/// Runs the command that makes a kernel's image, if that or the kernel's `key` has changed.
fn make_image(root: &Root, name: &str, mut key: String, image: &mut Command) -> Result<()> {
    for input in ["image.sh", "initramfs.sh", "modules.txt"] {
        key += &cache::read(lab_file(input))?;
    }
    let name = format!("{name}-image");
    root.cache.step(&name, &key, "making the boot image", image)
}

fn image(root: &Root, directory: &str) -> Result<Command> {
    let mut image = root.script("image.sh");
    image.arg(directory).args(lab_list("modules.txt")?);
    Ok(image)
}

/// Builds an arm64 kernel with the lab's file `variant`, and unpacks its user space.
fn cross_build(root: &Root, kernel: Kernel, variant: &str) -> Result<String> {
    arm64::unpack(root)?;
    let linux = fetch(root, SERIES)?;
    let name = format!("{linux}-{kernel}");
    let directory = inside(&format!("{linux}/{kernel}"));
    let config = cache::read(lab_file("arm64.config"))? + &cache::read(lab_file(variant))?;
    root.cache.step(
        &name,
        &config,
        "building the kernel (20 minutes of processor time)",
        root.script("arm64.sh")
            .args([&source(root)?, &directory, "arm64.config", variant]),
    )?;

    let mut image = arm64::script_with_busybox(root, "image.sh");
    image.arg(&directory).args(lab_list("modules.txt")?);
    make_image(root, &name, config, &mut image)?;
    Ok(directory)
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
