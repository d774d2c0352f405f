// SPDX-License-Identifier: GPL-2.0

//! The emulated adapter's process, and the seed that it is given for each test.
//!
//! One process serves every guest of a boot, and ends with them. Guests give it their orders
//! themselves, and it is their harness that fails a test for a violation.

use crate::{
    build,
    lab::Lab,
    machine::{Machine, Role, PORTS},
};
use anyhow::{ensure, Context, Result};
use std::{
    env, fs,
    hash::{BuildHasher, RandomState},
    io::Read,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
};

const PACKAGE: &str = "rpcrdma-adapter";

/// The name of a function's socket in the staged directory.
pub fn socket(role: Role, port: u8) -> String {
    format!("{role}.port{port}")
}

/// Builds the adapter. Returns the command that runs it, and what that will print.
pub fn command(lab: &Lab, machine: &Machine) -> Result<(Command, UnixStream)> {
    build::program(lab.root, PACKAGE)?;
    let program = format!("{}/{PACKAGE}", build::program_directory());
    let mut command = lab.root.command(&program);
    for &role in machine.roles() {
        for port in 0..PORTS {
            let socket = socket(role, port);
            let stale = lab.path().join(&socket);
            if stale.exists() {
                fs::remove_file(stale)?;
            }
            command.arg(format!("{}={}", lab.inside(&socket), role.mac(port)));
        }
    }
    let (output, theirs) = UnixStream::pair()?;
    let theirs = OwnedFd::from(theirs);
    command.stdin(Stdio::null());
    command.stdout(theirs.try_clone()?).stderr(theirs);
    Ok((command, output))
}

/// Waits until QEMU can connect.
pub fn await_ready(mut output: &UnixStream) -> Result<()> {
    const READY: &str = "ready\n";

    let mut text = String::new();
    output.take(READY.len() as u64).read_to_string(&mut text)?;
    if text != READY {
        output.read_to_string(&mut text)?;
    }
    ensure!(text == READY, "the adapter did not start: {}", text.trim());
    Ok(())
}

/// The seed that `RPCRDMA_SEED` gives, or else a new one.
pub fn seed() -> Result<u64> {
    match env::var("RPCRDMA_SEED") {
        Ok(text) => text.parse().context("RPCRDMA_SEED is not a number"),
        Err(_) => Ok(RandomState::new().hash_one(()) % 1_000_000_000),
    }
}
