// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask vm`: a shell or a script in a guest.

use crate::{
    cache, flags,
    guests::{Fixture, Log},
    lab::Lab,
    machine::{Engine, Machine},
    names::{Device, Pair},
    root::Root,
};
use anyhow::{Context, Result};
use std::{fs, num::NonZeroU32, process::ExitCode, time::Duration};

pub fn run(flags: &flags::Vm) -> Result<ExitCode> {
    let script = flags.script.as_ref().map(cache::read).transpose()?;
    let fixture = Fixture {
        pair: flags.module.unwrap_or(Pair::RUST),
        device: flags.device.unwrap_or(Device::Rxe),
        variables: Vec::new(),
    };
    let default = Machine::default();
    let machine = Machine {
        kernel: flags.kernel.unwrap_or(default.kernel),
        server: flags.server,
        cable: flags.cable || flags.server.is_some() || fixture.pair.is_mixed(),
        engine: Engine::from_flag(flags.kvm),
        cpus: flags.cpus.map_or(default.cpus, NonZeroU32::get),
        mebibytes: flags.memory.map_or(default.mebibytes, NonZeroU32::get),
        append: flags.append.clone(),
        terminal: script.is_none(),
        adapter: fixture.device.is_adapter(),
        iommu: flags.iommu,
    };

    machine.check()?;

    let root = Root::open()?;
    let lab = Lab::for_machine(&root, &machine)?;
    if fixture.pair.has_rust() {
        lab.add_rust()?;
    }
    for package in &flags.program {
        lab.add_program(package)?;
    }
    let (command, seconds) = match script {
        Some(script) => {
            fs::write(lab.path().join("script"), script)?;
            let seconds = flags.timeout.map_or(600, NonZeroU32::get);
            (format!("source {}", lab.inside("script")), seconds)
        }
        None => ("shell".into(), u32::MAX),
    };

    let mut log = Log::create(root.cache.log("vm")?)?;
    let mut guests = lab.boot(&machine, &mut log).with_context(|| log.hint())?;
    log.show_output = true;
    log.show_console = true;
    let timeout = Duration::from_secs(seconds.into());
    let finished = guests.run(&fixture, &command, timeout, &mut log)?;
    Ok(finished.status.into())
}
