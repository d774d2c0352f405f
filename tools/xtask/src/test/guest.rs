// SPDX-License-Identifier: GPL-2.0

//! Running guest tests, as many in a boot as agree on the machine.

use super::{
    declare::Test,
    report::{ktap, Report, Verdict},
};
use crate::{
    build,
    guests::{Finished, Guests, Log},
    lab::Lab,
    root::Root,
};
use anyhow::Result;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

/// Stands for our module among the things that a test needs built.
const MODULE: &str = "rpcrdma.ko";

fn needs(test: &Test) -> impl Iterator<Item = &str> {
    let module = test.fixture.pair.has_rust().then_some(MODULE);
    test.programs.iter().map(String::as_str).chain(module)
}

/// Runs tests that share a kernel and are sorted by machine.
pub fn run(root: &Root, tests: &[Test], verbose: bool, report: &mut Report) -> Result<()> {
    let lab = Lab::new(root, tests[0].machine.kernel)?;

    let mut built = BTreeMap::new();
    for need in tests.iter().flat_map(needs).collect::<BTreeSet<_>>() {
        let result = match need {
            MODULE => lab.add_rust(),
            package => build::program(root, package),
        };
        built.insert(
            need,
            result.inspect_err(|error| eprintln!("{error:#}")).is_ok(),
        );
    }

    for tests in tests.chunk_by(|a, b| a.machine == b.machine) {
        let mut guests = None;
        for test in tests {
            let mut log = Log::create(root.cache.log(&test.name)?)?;
            log.show_output = verbose;
            log.show_console = verbose;
            let mut start = Instant::now();
            let verdicts = match needs(test).find(|need| !built[need]) {
                Some(need) => vec![Verdict::failed(format!("{need} did not build"))],
                None => attempt(&lab, &mut guests, test, &mut log, &mut start)
                    .unwrap_or_else(|error| vec![Verdict::failed(format!("{error:#}"))]),
            };
            report.add(&test.name, &verdicts, start.elapsed(), &log.path)?;
        }
    }
    Ok(())
}

/// Runs one test, booting first if need be. The guests are kept only if they were left clean.
fn attempt(
    lab: &Lab,
    kept: &mut Option<Guests>,
    test: &Test,
    log: &mut Log,
    start: &mut Instant,
) -> Result<Vec<Verdict>> {
    let mut guests = match kept.take() {
        Some(guests) => guests,
        None => lab.boot(&test.machine, log)?,
    };
    *start = Instant::now();
    let Finished { status, output } =
        guests.run(&test.fixture, &test.function, test.timeout, log)?;

    let mut verdicts = if test.ktap { ktap(&output) } else { Vec::new() };
    match status {
        0 if !test.ktap => verdicts.push(Verdict::Passed),
        0 if verdicts.is_empty() => verdicts.push(Verdict::failed("it printed no result")),
        0 => (),
        Finished::SKIPPED => verdicts.push(Verdict::Skipped),
        _ => {
            verdicts.push(Verdict::failed(format!("exit status {status}")));
            return Ok(verdicts);
        }
    }
    *kept = Some(guests);
    Ok(verdicts)
}
