// SPDX-License-Identifier: GPL-2.0

//! What has passed on this code: comparing a job's tests with the saved results, and adding to them.
//!
//! A job hashes every test's inputs when it starts, and again when that test ends. Guests read the
//! checkout as they run, so a result is saved only if no input was touched in between.

use super::{
    inputs::{Fingerprint, Inputs, Tree},
    packages,
    report::Counts,
    results::{Results, Run},
};
use crate::cache::Cache;
use anyhow::{ensure, Context, Result};
use std::{
    collections::{HashMap, HashSet},
    path::Path,
    time::{Duration, SystemTime},
};

/// How a test stands on the code in the checkout.
#[derive(Debug)]
pub enum State {
    Fresh(Run),
    Failed(Run),
    /// With the reason.
    Stale(String),
}

impl State {
    fn new(runs: &[Run], now: &Fingerprint) -> Self {
        let differences = |run: &Run| run.hashes.differences(&now.hashes);
        match runs.iter().rev().min_by_key(|run| differences(run).len()) {
            None => Self::Stale("never run".into()),
            Some(run) if run.hashes != now.hashes => {
                Self::Stale(format!("changed: {}", differences(run).join(", ")))
            }
            Some(run) if run.cases.failed > 0 => Self::Failed(run.clone()),
            Some(run) if run.cases.passed == 0 => Self::Stale("skipped".into()),
            Some(run) => Self::Fresh(run.clone()),
        }
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::Fresh(_) => "fresh",
            Self::Failed(_) => "failed",
            Self::Stale(_) => "stale",
        }
    }

    pub fn detail(&self) -> String {
        let run = match self {
            Self::Fresh(run) | Self::Failed(run) => run,
            Self::Stale(reason) => return reason.clone(),
        };
        let age = match now().saturating_sub(run.ended) / 60 {
            minutes @ ..120 => format!("{minutes} min"),
            minutes @ ..2880 => format!("{} h", minutes / 60),
            minutes => format!("{} days", minutes / 1440),
        };
        let failures = match run.earlier_failures {
            0 => String::new(),
            1 => ", after 1 failure".into(),
            count => format!(", after {count} failures"),
        };
        format!("{} s, {age} ago{failures}", run.seconds)
    }
}

fn now() -> u64 {
    let time = SystemTime::UNIX_EPOCH.elapsed();
    time.unwrap_or_default().as_secs()
}

struct Entry {
    inputs: Inputs,
    start: Fingerprint,
    state: State,
    /// Whether the kernel had been downloaded at the start, so that its hash was known.
    had_kernel: bool,
}

pub struct History {
    cache: Cache,
    tree: Tree,
    entries: HashMap<String, Entry>,
    /// The tests whose passes this job has saved.
    passed: HashSet<String>,
}

impl History {
    /// Builds nothing and writes nothing.
    pub fn open(
        checkout: &Path,
        cache: Cache,
        tests: impl IntoIterator<Item = (String, Inputs)>,
    ) -> Result<Self> {
        let (results, tree) = (Results::load(&cache)?, Tree::read(checkout)?);
        let entry = |(name, inputs): (String, Inputs)| {
            let had_kernel = inputs.kernel_version(&cache).is_some();
            let start = tree.fingerprint(&inputs, &cache);
            let state = State::new(results.runs(&name), &start);
            let entry = Entry {
                inputs,
                start,
                state,
                had_kernel,
            };
            (name, entry)
        };
        Ok(Self {
            entries: tests.into_iter().map(entry).collect(),
            passed: HashSet::new(),
            cache,
            tree,
        })
    }

    /// The state that one of the job's tests had at the start.
    pub fn state(&self, name: &str) -> &State {
        &self.entries[name].state
    }

    /// Whether a test is fresh, and no test that must run needs what it leaves behind.
    pub fn can_leave_out(&self, name: &str) -> bool {
        let mut others = self.entries.keys();
        matches!(self.state(name), State::Fresh(_))
            && others.all(|other| {
                packages::prerequisite(other) != Some(name) || self.can_leave_out(other)
            })
    }

    /// Saves a result, or says why it cannot be trusted to belong to this code.
    pub fn record(&mut self, name: &str, cases: Counts, time: Duration) -> Result<()> {
        let entry = self.entries.get(name).context("it is not of this job")?;
        self.tree.refresh()?;
        let end = self.tree.fingerprint(&entry.inputs, &self.cache);
        let mut changed = end.hashes.differences(&entry.start.hashes);
        changed.retain(|&hash| entry.had_kernel || hash != "kernel");
        ensure!(
            changed.is_empty() && end.times == entry.start.times,
            "its inputs changed while this job ran"
        );
        if let Some(needed) = packages::prerequisite(name) {
            ensure!(
                self.passed.contains(needed),
                "it uses what {needed} left, which has not passed in this job"
            );
        }
        let run = Run {
            hashes: end.hashes,
            cases,
            ended: now(),
            seconds: time.as_secs(),
            earlier_failures: 0,
        };
        Results::record(&self.cache, name, run)?;
        if cases.failed == 0 && cases.passed > 0 {
            self.passed.insert(name.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::inputs::tests::{guest, Sample},
        *,
    };
    use std::{fs, thread};

    const DEB: &str = "packages/deb/soak";
    const DKMS: &str = "packages/dkms/soak";

    fn job(sample: &Sample) -> History {
        let tests = ["a", "b", DEB, DKMS].map(|name| (name.into(), guest("")));
        History::open(&sample.top(), sample.cache(), tests).unwrap()
    }

    fn record(history: &mut History, name: &str, passed: usize, failed: usize) -> Result<()> {
        let cases = Counts {
            passed,
            failed,
            skipped: 1,
        };
        history.record(name, cases, Duration::from_secs(7))
    }

    fn state(sample: &Sample, name: &str) -> String {
        let history = job(sample);
        let state = history.state(name);
        format!("{} ({})", state.word(), state.detail())
    }

    #[test]
    fn the_next_job_leaves_out_only_what_passed() {
        let sample = Sample::new();
        for (passed, failed, expected) in [
            (0, 0, "stale (skipped)"),
            (1, 0, "fresh (7 s, 0 min ago)"),
            (1, 1, "failed (7 s, 0 min ago)"),
            (1, 0, "fresh (7 s, 0 min ago, after 1 failure)"),
        ] {
            record(&mut job(&sample), "a", passed, failed).unwrap();
            assert_eq!(state(&sample, "a"), expected);
            let fresh = expected.starts_with("fresh");
            assert_eq!(job(&sample).can_leave_out("a"), fresh);
        }
        assert_eq!(state(&sample, "b"), "stale (never run)");
    }

    #[test]
    fn checkouts_share_results_and_keep_their_own() {
        let (first, second) = (Sample::new(), Sample::new());
        let in_second = || {
            let tests = [("a".into(), guest(""))];
            History::open(&second.top(), first.cache(), tests).unwrap()
        };
        record(&mut job(&first), "a", 1, 0).unwrap();
        assert!(in_second().can_leave_out("a"));

        second.append("rust/rpcrdma.rs", "1");
        assert_eq!(in_second().state("a").detail(), "changed: module");
        record(&mut in_second(), "a", 0, 1).unwrap();
        assert!(job(&first).can_leave_out("a"));
    }

    #[test]
    fn an_edit_during_a_job_stops_the_record_even_if_it_is_undone() {
        let sample = Sample::new();
        let mut history = job(&sample);
        sample.append("Documentation/other.rst", "1");
        record(&mut history, "a", 1, 0).unwrap();

        // File times move once in a clock tick.
        thread::sleep(Duration::from_millis(20));
        sample.append("rust/rpcrdma.rs", "1");
        assert!(record(&mut history, "b", 1, 0).is_err());
        fs::write(sample.top().join("rust/rpcrdma.rs"), "").unwrap();
        assert!(record(&mut history, "b", 1, 0).is_err());
        assert_eq!(state(&sample, "b"), "stale (never run)");
    }

    #[test]
    fn a_job_may_download_the_kernel_but_not_see_it_replaced() {
        let sample = Sample::new();
        fs::remove_file(sample.top().join(Sample::version_file())).unwrap();
        let mut history = job(&sample);
        sample.append(&Sample::version_file(), "7.3.1");
        record(&mut history, "a", 1, 0).unwrap();

        let mut history = job(&sample);
        assert!(history.can_leave_out("a"));
        sample.append(&Sample::version_file(), "0");
        assert!(record(&mut history, "b", 1, 0).is_err());
        assert_eq!(state(&sample, "a"), "stale (changed: kernel)");
    }

    #[test]
    fn a_package_is_built_again_for_the_test_that_installs_it() {
        let sample = Sample::new();
        record(&mut job(&sample), DEB, 1, 0).unwrap();
        let mut history = job(&sample);
        assert!(!history.can_leave_out(DEB));
        assert!(record(&mut history, DKMS, 1, 0).is_err());

        record(&mut history, DEB, 1, 0).unwrap();
        record(&mut history, DKMS, 1, 0).unwrap();
        assert!(job(&sample).can_leave_out(DEB));
    }
}
