// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask demo`: a round trip on Debian's kernel.

use crate::{
    flags,
    guests::{Finished, Fixture, Log},
    kernel,
    lab::Lab,
    machine::{Engine, Machine},
    names::{Device, Pair},
    root::Root,
};
use anyhow::{Context, Result};
use std::{process::ExitCode, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(600);

pub fn run(flags: &flags::Demo) -> Result<ExitCode> {
    let pair = flags.module.unwrap_or(Pair::RUST);
    let machine = Machine {
        cable: pair.is_mixed(),
        engine: Engine::from_flag(flags.kvm),
        ..Machine::default()
    };
    let root = Root::open()?;
    let lab = Lab::new(&root, machine.kernel)?;
    if pair.has_rust() {
        lab.add_rust()?;
    }
    let fixture = Fixture {
        pair,
        device: Device::Rxe,
        variables: vec!["LAB_FILE=/src/tools/testing/guest/demo.sh".into()],
    };
    let command = format!("demo {}", kernel::source(&root)?);

    let mut log = Log::create(root.cache.log("demo")?)?;
    eprintln!("[demo] booting Debian's kernel in QEMU");
    let mut guests = lab.boot(&machine, &mut log).with_context(|| log.hint())?;
    log.show_output = true;
    let finished = guests.run(&fixture, &command, TIMEOUT, &mut log);
    finished
        .and_then(Finished::success)
        .with_context(|| log.hint())?;
    println!("Unmounted and removed the module. The kernel logged no warning.");
    Ok(ExitCode::SUCCESS)
}
