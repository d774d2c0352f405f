// SPDX-License-Identifier: GPL-2.0

//! Building the module and the programs that run in guests.

use crate::{
    cache::{inside, own},
    kernel,
    names::Kernel,
    root::Root,
};
use anyhow::{Context, Result};
use std::{env, fs, path::Path, process::Command, thread};

/// The `make` command for a kernel. It writes to this checkout's directory `output`.
pub fn make(root: &Root, kernel: Kernel, output: &str) -> Result<Command> {
    root.cache.directory(&own(output))?;
    let mut make = root.command("make");
    make.arg(format!("-j{}", thread::available_parallelism()?));
    make.arg(format!("KDIR={}/build", kernel::prepare(root, kernel)?));
    make.arg(format!("O={}", inside(&own(output))));
    if kernel == Kernel::Debug {
        make.args(["LLVM=1", "RPCRDMA_TEST=y"]);
    }
    Ok(make)
}

/// Builds our module, or takes the one that `RPCRDMA_KO` names, and copies it to `to`.
pub fn module(root: &Root, kernel: Kernel, to: &Path) -> Result<()> {
    if let Some(from) = env::var_os("RPCRDMA_KO") {
        fs::copy(&from, to).with_context(|| format!("cannot read RPCRDMA_KO, {from:?}"))?;
        return Ok(());
    }
    let name = format!("module-{kernel}");
    let mut make = make(root, kernel, &name)?;
    let _lock = root.cache.lock(&name)?;
    eprintln!("[{name}] building rpcrdma.ko");
    root.cache.run(&name, &mut make)?;
    fs::copy(root.cache.top.join(own(&name)).join("rpcrdma.ko"), to)?;
    Ok(())
}

/// The directory in which guests find the workspace's programs.
pub fn program_directory() -> String {
    inside(&own("target/guest"))
}

/// Builds a package of the workspace, or a published crate given as `NAME@VERSION`.
pub fn program(root: &Root, package: &str) -> Result<()> {
    let package = package.to_lowercase();
    let name = format!("program-{package}");
    let mut cargo = root.command("cargo");
    if package.contains('@') {
        cargo.args(["install", "--locked", "--root=/cache/tools", &package]);
        cargo.args([
            "--config=profile.release.opt-level=1",
            "--config=profile.release.lto=false",
        ]);
        root.cache.step(&name, "", "building", &mut cargo)
    } else {
        cargo.args([
            "build",
            "--locked",
            "--profile=guest",
            "--package",
            &package,
        ]);
        root.cache.run(&name, &mut cargo)
    }
}
