// SPDX-License-Identifier: GPL-2.0

//! The checks that need no guest. They run in the root, so that the toolchain is the kernel's.

use super::{
    inputs::Inputs,
    report::{ktap, libtest, Report, Verdict},
};
use crate::{build, cache, kernel, names::Kernel, root::Root};
use anyhow::Result;
use std::{process::Command, time::Instant};

/// Finds the results of single cases in a command's output.
type Parser = fn(&str) -> Vec<Verdict>;

pub struct Check {
    pub name: &'static str,
    command: fn(&Root) -> Result<Command>,
    cases: Option<Parser>,
    pub inputs: fn() -> Inputs,
}

pub static CHECKS: [Check; 11] = [
    Check::plain("lint/rustfmt", |root| lint(root, "rust_format")),
    Check::plain("lint/clippy", |root| lint(root, "rust_tools")),
    Check::plain("lint/clippy-module", |root| {
        make(root, Kernel::Debug, "clippy")
    }),
    Check::plain("lint/clippy-oldest", |root| {
        let headers = kernel::prepare_oldest_headers(root)?;
        let mut make = build::make_in(root, Kernel::Linux6_18, &headers, "clippy-oldest")?;
        make.arg("clippy");
        Ok(make)
    }),
    Check::plain("lint/layers", |root| lint(root, "layers")),
    Check::plain("lint/shellcheck", |root| lint(root, "shell")),
    Check::plain("lint/checkpatch", |root| lint(root, "kernel_style")),
    Check::plain("lint/alerts", |root| lint(root, "alerts")),
    Check::plain("lint/docs", |root| lint(root, "docs")),
    Check {
        name: "host/cargo",
        command: |root| {
            let mut cargo = root.command("cargo");
            cargo.args(["test", "--locked", "--workspace", "--no-fail-fast"]);
            Ok(cargo)
        },
        cases: Some(libtest),
        inputs: Inputs::everything,
    },
    Check {
        name: "host/compile-fail",
        command: |root| make(root, Kernel::Stock, "compile-fail"),
        cases: Some(ktap),
        inputs: Inputs::everything,
    },
];

pub static SOAK: [Check; 4] = [
    Check {
        name: "host/seeds",
        command: |root| {
            let mut cargo = root.sandbox(&["--setenv", "RPCRDMA_SOAK", "100"], "cargo");
            cargo.args(["test", "--locked", "--profile=guest", "-prpcrdma-protocol"]);
            Ok(cargo)
        },
        cases: Some(libtest),
        inputs: Inputs::protocol,
    },
    Check::protocol("host/fuzz/header", |root| fuzz(root, "header")),
    Check::protocol("host/fuzz/reassembly", |root| fuzz(root, "reassembly")),
    Check::protocol("host/fuzz/planner", |root| fuzz(root, "planner")),
];

/// Fuzzes for ten minutes. The code has no `unsafe`, so a sanitizer would only slow it down.
fn fuzz(root: &Root, target: &str) -> Result<Command> {
    build::program(root, "cargo-fuzz@0.12.0")?;
    let mut fuzz = root.command("/cache/tools/bin/cargo-fuzz");
    fuzz.args(["run", "--fuzz-dir=tools/testing/protocol/fuzz"]);
    fuzz.args(["--sanitizer=none", "--debug-assertions", target]);
    fuzz.args(["--", "-max_total_time=600", "-timeout=10", "-len_control=0"]);
    Ok(fuzz)
}

fn lint(root: &Root, function: &str) -> Result<Command> {
    let mut lint = root.script("lint.sh");
    lint.arg(function).arg(kernel::source(root)?);
    Ok(lint)
}

fn make(root: &Root, kernel: Kernel, target: &str) -> Result<Command> {
    let mut make = build::make(root, kernel, target)?;
    make.arg(target);
    Ok(make)
}

impl Check {
    /// A check whose only result is its command's status.
    pub const fn plain(name: &'static str, command: fn(&Root) -> Result<Command>) -> Self {
        Self {
            name,
            command,
            cases: None,
            inputs: Inputs::everything,
        }
    }

    /// The same, for a command that runs only the protocol core.
    const fn protocol(name: &'static str, command: fn(&Root) -> Result<Command>) -> Self {
        Self {
            inputs: Inputs::protocol,
            ..Self::plain(name, command)
        }
    }

    pub fn run(&self, root: &Root, report: &mut Report) -> Result<()> {
        let mut command = (self.command)(root)?;
        let start = Instant::now();
        let succeeded = root.cache.run(self.name, &mut command).is_ok();
        let log = root.cache.log(self.name)?;

        let mut verdicts = match self.cases {
            Some(parse) => parse(&cache::read(&log)?),
            None if succeeded => vec![Verdict::Passed],
            None => Vec::new(),
        };
        if !succeeded && !verdicts.iter().any(Verdict::is_failure) {
            verdicts.push(Verdict::failed("the command failed"));
        } else if verdicts.is_empty() {
            verdicts.push(Verdict::failed("it printed no result"));
        }
        report.add(self.name, &verdicts, start.elapsed(), &log)
    }
}
