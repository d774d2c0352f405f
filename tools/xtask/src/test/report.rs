// SPDX-License-Identifier: GPL-2.0

//! Reading, printing and counting results.

use super::history::{History, State};
use crate::cache;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{fmt, path::Path, process::ExitCode, time::Duration};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed,
    Skipped,
    Failed(String),
}

impl Verdict {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Failed(reason.into())
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

/// The results in TAP or KTAP output. A line that only sums up nested ones is left out.
pub fn ktap(output: &str) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let mut previous_depth = 0;
    for line in output.lines() {
        let text = line.trim_start();
        let verdict = if text.starts_with("not ok ") {
            Verdict::failed(text)
        } else if !text.starts_with("ok ") {
            continue;
        } else if text.to_uppercase().contains("# SKIP") {
            Verdict::Skipped
        } else {
            Verdict::Passed
        };
        let depth = line.len() - text.len();
        let unexplained = verdict.is_failure() && !verdicts.iter().any(Verdict::is_failure);
        if depth >= previous_depth || unexplained {
            verdicts.push(verdict);
        }
        previous_depth = depth;
    }
    verdicts
}

/// The results in the output of `cargo test`.
pub fn libtest(output: &str) -> Vec<Verdict> {
    let verdict = |line: &str| match line.strip_prefix("test ")?.rsplit_once(" ... ")? {
        (_, "ok") => Some(Verdict::Passed),
        (name, "FAILED") => Some(Verdict::failed(name)),
        (_, result) => result.starts_with("ignored").then_some(Verdict::Skipped),
    };
    output.lines().filter_map(verdict).collect()
}

/// Numbers of cases. They are part of the saved results' format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counts {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl Counts {
    fn add(&mut self, verdicts: &[Verdict]) {
        for verdict in verdicts {
            match verdict {
                Verdict::Passed => self.passed += 1,
                Verdict::Failed(_) => self.failed += 1,
                Verdict::Skipped => self.skipped += 1,
            }
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        if self.skipped > 0 {
            write!(f, ", {} skipped", self.skipped)?;
        }
        Ok(())
    }
}

pub struct Report {
    counts: Counts,
    /// The cases that were not run, because they had passed on this code.
    passed_earlier: usize,
    failures: Vec<String>,
    /// Where results are saved, if they are.
    history: Option<History>,
}

impl Report {
    pub fn new(history: Option<History>) -> Self {
        Self {
            counts: Counts::default(),
            passed_earlier: 0,
            failures: Vec::new(),
            history,
        }
    }

    /// Prints and counts a test's earlier pass, if that makes it needless to run it.
    pub fn reuse(&mut self, name: &str) -> bool {
        let history = self.history.as_ref();
        let history = history.filter(|history| history.can_leave_out(name));
        let Some(state @ State::Fresh(run)) = history.map(|history| history.state(name)) else {
            return false;
        };
        println!("past {name} ({})", state.detail());
        self.passed_earlier += run.cases.passed;
        self.counts.skipped += run.cases.skipped;
        true
    }

    /// Prints and counts the results of one test.
    pub fn add(&mut self, name: &str, cases: &[Verdict], time: Duration, log: &Path) -> Result<()> {
        let mut counts = Counts::default();
        counts.add(cases);
        self.counts.add(cases);

        let word = match counts {
            Counts { failed: 1.., .. } => "FAIL",
            Counts { passed: 0, .. } => "skip",
            _ => "ok",
        };
        let detail = match cases.len() {
            1 => String::new(),
            _ => format!(", {} cases", cases.len()),
        };
        println!("{word:4} {name} ({} s{detail})", time.as_secs());
        if let Some(Err(error)) = self.history.as_mut().map(|h| h.record(name, counts, time)) {
            eprintln!("[results] {name} is not recorded: {error:#}");
        }

        for case in cases {
            if let Verdict::Failed(reason) = case {
                println!("     {reason}");
                self.failures.push(format!("{name}: {reason}"));
            }
        }
        if counts.failed > 0 {
            println!("     {} ends:", log.display());
            for line in cache::tail(log, 25)?.lines() {
                println!("     | {line}");
            }
        }
        Ok(())
    }

    pub fn finish(self) -> ExitCode {
        for failure in &self.failures {
            println!("failed: {failure}");
        }
        match self.passed_earlier {
            0 => println!("{}", self.counts),
            count => println!("{}, {count} passed earlier", self.counts),
        }
        u8::from(self.counts.failed > 0).into()
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    #[test]
    fn ktap_counts_cases_and_not_their_suites() {
        let output = "1..2\n    ok 1 a\n    not ok 2 b\n    ok 3 c # SKIP\nnot ok 1 suite\nok 2 d";
        assert_eq!(
            ktap(output),
            [Passed, Verdict::failed("not ok 2 b"), Skipped, Passed]
        );
    }

    #[test]
    fn ktap_keeps_a_suite_that_failed_by_itself() {
        assert_eq!(
            ktap("    ok 1 a\nnot ok 1 s"),
            [Passed, Verdict::failed("not ok 1 s")]
        );
    }

    #[test]
    fn libtest_ignores_its_summary() {
        let output = "test a ... ok\ntest b ... FAILED\ntest c ... ignored\ntest result: ok. 1";
        assert_eq!(libtest(output), [Passed, Verdict::failed("b"), Skipped]);
    }
}
