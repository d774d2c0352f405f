// SPDX-License-Identifier: GPL-2.0

//! Running guest tests, as many in a boot as agree on the machine.

use super::{
    bounce,
    declare::Test,
    report::{ktap, Report, Verdict},
};
use crate::{
    adapter, cache,
    guests::{Finished, Guests, Log},
    lab::Lab,
    machine::Engine,
    root::Root,
};
use anyhow::{Error, Result};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    time::Instant,
};

/// Stands for our module among the things that a test needs built.
const MODULE: &str = "rpcrdma.ko";

const INT3: &str = "Oops: int3";
const ATTEMPTS: usize = 3;

fn needs(test: &Test) -> impl Iterator<Item = &str> {
    let module = test.fixture.pair.has_rust().then_some(MODULE);
    let driver = bounce::is_needed(test).then_some(bounce::DRIVER);
    let programs = test.programs.iter().map(String::as_str);
    programs.chain(module).chain(driver)
}

/// Runs tests that share their kernels and are sorted by machine.
pub fn run(root: &Root, tests: &[Test], verbose: bool, report: &mut Report) -> Result<()> {
    let lab = Lab::for_machine(root, &tests[0].machine)?;

    let mut built = BTreeMap::new();
    for need in tests.iter().flat_map(needs).collect::<BTreeSet<_>>() {
        let result = match need {
            MODULE => lab.add_rust(),
            bounce::DRIVER => bounce::add_driver(&lab, tests[0].machine.kernel),
            package => lab.add_program(package),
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
                None => attempts(&lab, &mut guests, test, &mut log, &mut start)
                    .unwrap_or_else(|error| vec![Verdict::failed(format!("{error:#}"))]),
            };
            report.add(&test.name, &verdicts, start.elapsed(), &log.path)?;
        }
    }
    Ok(())
}

/// Runs one test, and runs it again if it was QEMU that brought the kernel down.
fn attempts(
    lab: &Lab,
    kept: &mut Option<Guests>,
    test: &Test,
    log: &mut Log,
    start: &mut Instant,
) -> Result<Vec<Verdict>> {
    for number in 1..ATTEMPTS {
        let result = attempt(lab, kept, test, log, start);
        let is_int3 = |error: &Error| format!("{error:#}").contains(INT3);
        if test.machine.engine != Engine::Parallel
            || !result.as_ref().is_err_and(is_int3)
            || !ran_a_removed_int3(&cache::read(&log.path)?)
        {
            return result;
        }
        let kept_log = log.path.with_extension(format!("int3-{number}.log"));
        fs::rename(&log.path, &kept_log)?;
        eprintln!(
            "[{}] QEMU raced with the kernel's code patching, see {}; trying again",
            test.name,
            kept_log.display()
        );
        let shown = (log.show_output, log.show_console);
        *log = Log::create(log.path.clone())?;
        (log.show_output, log.show_console) = shown;
    }
    attempt(lab, kept, test, log, start)
}

/// Whether the first "Oops: int3" in a log is for an instruction that is not in memory.
///
/// The kernel patches code by way of an `int3`, which another of QEMU's threads can go on running
/// after it has been replaced. A jump into padding or into a freed module gives the same oops, but
/// then the byte before the instruction pointer, which the oops marks with `<>`, is still `cc`.
fn ran_a_removed_int3(log: &str) -> bool {
    let byte = || {
        let code = log.split_once(INT3)?.1.split_once("Code: ")?.1;
        let before = code.lines().next()?.split_once(" <")?.0;
        u8::from_str_radix(before.rsplit(' ').next()?, 16).ok()
    };
    byte().is_some_and(|byte| byte != 0xcc)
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
    let mut fixture = test.fixture.clone();
    // Every test has a seed. One that uses the adapter is given the adapter's.
    if !fixture.device.is_adapter() {
        let seed = adapter::seed()?;
        fixture.variables.push(format!("LAB_SEED={seed}"));
    }
    let Finished { status, output } = guests.run(&fixture, &test.function, test.timeout, log)?;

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

#[cfg(test)]
mod tests {
    use super::ran_a_removed_int3;

    #[test]
    fn only_an_int3_that_is_gone_is_blamed_on_qemu() {
        let oops = |kind: &str, code: &str| {
            ran_a_removed_int3(&format!(
                "[ 9.1] Oops: {kind}: 0000 [#1] SMP\n[ 9.1] Code: {code}\n[ 9.2] Code: 00 <00>"
            ))
        };
        assert!(oops("int3", "cc cc 55 0f <1f> 44 00 00"));
        assert!(!oops("int3", "5d c3 cc <cc> cc cc"));
        assert!(!oops("int3", "Unable to access opcode bytes at 0xffd6."));
        assert!(!oops("invalid opcode", "90 90 <0f> 0b"));
    }
}
