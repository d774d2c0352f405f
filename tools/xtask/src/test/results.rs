// SPDX-License-Identifier: GPL-2.0

//! The file of results, `results.json`, which all the checkouts of a cache share.
//!
//! It holds the latest result of each test on each of the last few versions of its inputs. A writer
//! takes a lock, reads the file again and renames a complete new one over it, so a reader needs no
//! lock and no job loses another's result. A file that is damaged or from a newer version of this
//! program is an error, and is never written to.

use super::{inputs::Hashes, report::Counts};
use crate::cache::Cache;
use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{ErrorKind, Write},
};

const FILE: &str = "results.json";

/// Any change to the fields needs a new version, and code that still reads the older ones.
const VERSION: u64 = 1;

/// How many versions of a test's inputs are remembered.
const KEPT: usize = 12;

/// One run of a test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub hashes: Hashes,
    pub cases: Counts,
    /// When it ended, in seconds since 1970.
    pub ended: u64,
    pub seconds: u64,
    /// How many runs before this one failed on the same hashes.
    pub earlier_failures: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Results {
    version: u64,
    /// Each test's runs, oldest first.
    tests: BTreeMap<String, Vec<Run>>,
}

impl Results {
    pub fn load(cache: &Cache) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }

        let path = cache.top.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self {
                    version: VERSION,
                    tests: BTreeMap::new(),
                })
            }
            result => result.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let path = path.display();
        let damaged = || format!("{path} is damaged; repair it, or move it away to start afresh");
        let Header { version } = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(
            version <= VERSION,
            "{path} has version {version}, and this checkout knows only {VERSION}; update the \
             checkout, or set RPCRDMA_CACHE to another directory"
        );
        ensure!(version == VERSION, "{}: version {version}", damaged());
        serde_json::from_slice(&bytes).with_context(damaged)
    }

    /// A test's runs, oldest first. No two have the same hashes.
    pub fn runs(&self, name: &str) -> &[Run] {
        self.tests.get(name).map_or(&[], Vec::as_slice)
    }

    /// Saves a run in place of any earlier one on the same hashes.
    pub fn record(cache: &Cache, name: &str, mut run: Run) -> Result<()> {
        let _lock = cache.lock("results")?;
        let mut results = Self::load(cache)?;
        let runs = results.tests.entry(name.into()).or_default();
        if let Some(index) = runs.iter().position(|old| old.hashes == run.hashes) {
            let old = runs.remove(index);
            let failed = u64::from(old.cases.failed > 0);
            run.earlier_failures = old.earlier_failures.saturating_add(failed);
        }
        runs.push(run);
        runs.drain(..runs.len().saturating_sub(KEPT));

        let (path, new) = (cache.top.join(FILE), cache.top.join(format!("{FILE}.new")));
        let write = || -> Result<()> {
            let mut file = File::create(&new)?;
            file.write_all(&serde_json::to_vec(&results)?)?;
            file.sync_all()?;
            Ok(fs::rename(&new, &path)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;
    use tempfile::TempDir;

    /// As version 1 was released. Never edit it.
    const VERSION_1: &str = r#"{"version":1,"tests":{"kunit/suites/debug/rust-rust/rxe":[
        {"hashes":{"module":"0123456789abcdef","kernel":"1111111111111111","test":"2222222222222222"},
         "cases":{"passed":30,"failed":1,"skipped":2},"ended":1798516800,"seconds":95,
         "earlier_failures":3}]}}"#;

    fn cache_with(text: Option<&str>) -> (TempDir, Cache) {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().to_owned();
        if let Some(text) = text {
            fs::write(top.join(FILE), text).unwrap();
        }
        (directory, Cache { top })
    }

    fn run(module: usize, failed: usize) -> Run {
        Run {
            hashes: Hashes {
                module: module.to_string(),
                kernel: "k".into(),
                test: "t".into(),
            },
            cases: Counts {
                passed: 1,
                failed,
                skipped: 0,
            },
            ended: 0,
            seconds: 0,
            earlier_failures: 0,
        }
    }

    #[test]
    fn version_1_is_read_and_survives_a_write() {
        let (_directory, cache) = cache_with(Some(VERSION_1));
        Results::record(&cache, "other", run(0, 0)).unwrap();
        let expected = Run {
            hashes: Hashes {
                module: "0123456789abcdef".into(),
                kernel: "1111111111111111".into(),
                test: "2222222222222222".into(),
            },
            cases: Counts {
                passed: 30,
                failed: 1,
                skipped: 2,
            },
            ended: 1798516800,
            seconds: 95,
            earlier_failures: 3,
        };
        let results = Results::load(&cache).unwrap();
        assert_eq!(results.runs("kunit/suites/debug/rust-rust/rxe"), [expected]);
    }

    #[test]
    fn a_newer_or_damaged_file_is_explained_and_kept() {
        for (text, explanation) in [
            (r#"{"version":2,"other":[]}"#, "has version 2"),
            (r#"{"version":0,"tests":{}}"#, "is damaged"),
            (r#"{"version":1,"tests":{},"other":1}"#, "is damaged"),
            (r#"{"version":1,"tests":{"a":[{}]}}"#, "is damaged"),
            (&VERSION_1[..100], "is damaged"),
            ("", "is damaged"),
        ] {
            let (_directory, cache) = cache_with(Some(text));
            let error = Results::record(&cache, "a", run(0, 0)).unwrap_err();
            let error = error.to_string();
            assert!(error.contains(explanation), "{error}");
            assert!(error.contains(FILE), "{error}");
            assert_eq!(fs::read_to_string(cache.top.join(FILE)).unwrap(), text);
        }
    }

    #[test]
    fn the_latest_run_counts_and_failures_are_remembered() {
        let (_directory, cache) = cache_with(None);
        for failed in [1, 0, 1, 0] {
            Results::record(&cache, "a", run(0, failed)).unwrap();
        }
        let expected = Run {
            earlier_failures: 2,
            ..run(0, 0)
        };
        assert_eq!(Results::load(&cache).unwrap().runs("a"), [expected]);
    }

    #[test]
    fn the_oldest_versions_are_forgotten() {
        let (_directory, cache) = cache_with(None);
        let runs: Vec<_> = (0..=KEPT).map(|module| run(module, 0)).collect();
        for run in &runs {
            Results::record(&cache, "a", run.clone()).unwrap();
        }
        assert_eq!(Results::load(&cache).unwrap().runs("a"), &runs[1..]);
    }

    #[test]
    fn jobs_at_once_lose_nothing_and_read_no_partial_file() {
        let (_directory, cache) = cache_with(None);
        thread::scope(|scope| {
            for job in 0..4 {
                let cache = &cache;
                scope.spawn(move || {
                    for test in 0..10 {
                        Results::record(cache, &format!("{job}/{test}"), run(0, 0)).unwrap();
                        Results::load(cache).unwrap();
                    }
                });
            }
        });
        assert_eq!(Results::load(&cache).unwrap().tests.len(), 40);
    }
}
