// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask test`: lint, host tests and guest tests, with one count for all.

mod declare;
mod guest;
mod host;
mod packages;
mod report;

use crate::{flags, machine::Engine, root::Root};
use anyhow::{ensure, Result};
use report::Report;
use std::process::ExitCode;

/// Whether every part of a pattern is a part of a name.
fn matches(pattern: &str, name: &str) -> bool {
    let found = |wanted: &str| {
        name.split('/')
            .any(|part| part.eq_ignore_ascii_case(wanted))
    };
    pattern.split('/').all(found)
}

pub fn run(flags: &flags::Test) -> Result<ExitCode> {
    let mut checks: Vec<_> = host::CHECKS.iter().collect();
    if flags.soak {
        checks.extend(host::SOAK.iter().chain(&packages::CHECKS));
    }
    let mut tests = declare::discover(flags.module)?;
    tests.retain(|test| flags.soak || !test.soak);

    for pattern in &flags.name {
        let guest_names = tests.iter().map(|test| test.name.as_str());
        let mut names = checks.iter().map(|check| check.name).chain(guest_names);
        ensure!(
            names.any(|name| matches(pattern, name)),
            "no test is named `{pattern}`; see `cargo xtask test --list`, and add `--soak` for \
             the long ones"
        );
    }
    let wanted = |name: &str| flags.name.is_empty() || flags.name.iter().any(|p| matches(p, name));
    checks.retain(|check| wanted(check.name));
    tests.retain(|test| wanted(&test.name));
    for test in &mut tests {
        if test.machine.engine == Engine::Tcg {
            test.machine.engine = Engine::from_flag(flags.kvm);
        }
    }
    tests.sort_by(|a, b| a.machine.cmp(&b.machine));

    if flags.list {
        checks.iter().for_each(|check| println!("{}", check.name));
        tests.iter().for_each(|test| println!("{}", test.name));
        return Ok(ExitCode::SUCCESS);
    }

    let root = Root::open()?;
    let mut report = Report::default();
    for check in checks {
        check.run(&root, &mut report)?;
    }
    for tests in tests.chunk_by(|a, b| a.machine.kernel == b.machine.kernel) {
        guest::run(&root, tests, flags.verbose, &mut report)?;
    }
    Ok(report.finish())
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_whole_parts_in_any_order_and_case() {
        let name = "data/round_trip/stock/rust-c/rxe/4.2";
        assert!(matches("round_trip", name));
        assert!(matches("4.2/Data", name));
        assert!(!matches("round", name));
        assert!(!matches("data/debug", name));
    }
}
