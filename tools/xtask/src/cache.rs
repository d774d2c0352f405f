// SPDX-License-Identifier: GPL-2.0

//! The directory that holds everything the lab makes, and the stamped steps that fill it.

use anyhow::{ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};
use std::{
    env,
    fs::{self, File},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// The top of the source tree.
pub fn checkout() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.ancestors().nth(2).expect("xtask is in tools/")
}

/// Reads a text file, naming it on failure.
pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Where a path relative to the cache appears in the root and in guests.
pub fn inside(path: &str) -> String {
    format!("/cache/{path}")
}

/// The part of the cache that belongs to this checkout, relative to the cache.
pub fn own(path: &str) -> String {
    let name = checkout().to_string_lossy();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("checkouts/{}/{path}", name.trim_start_matches('-'))
}

pub struct Cache {
    pub top: PathBuf,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let var = |name| {
            env::var_os(name)
                .filter(|v| !v.is_empty())
                .map(PathBuf::from)
        };
        let top = var("RPCRDMA_CACHE")
            .or_else(|| Some(var("XDG_CACHE_HOME")?.join("rpcrdma-rs")))
            .or_else(|| Some(var("HOME")?.join(".cache/rpcrdma-rs")))
            .context("set HOME or RPCRDMA_CACHE")?;
        Ok(Self {
            top: path::absolute(top)?,
        })
    }

    /// Returns a directory of the cache, creating it first.
    pub fn directory(&self, path: &str) -> Result<PathBuf> {
        let path = self.top.join(path);
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    /// The path of one of this checkout's logs.
    pub fn log(&self, name: &str) -> Result<PathBuf> {
        let file = format!("{}.log", name.replace('/', "."));
        Ok(self.directory(&own("logs"))?.join(file))
    }

    /// Excludes other processes that take the same lock, until the file is dropped.
    pub fn lock(&self, name: &str) -> Result<File> {
        let file = File::create(self.directory("locks")?.join(name))?;
        if flock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
            eprintln!("[{name}] waiting for another job");
            flock(&file, FlockOperation::LockExclusive)?;
        }
        Ok(file)
    }

    /// Runs a command unless it last finished with the same key.
    ///
    /// The command must cope with the remains of an interrupted run.
    pub fn step(&self, name: &str, key: &str, what: &str, command: &mut Command) -> Result<()> {
        let stamp = self.directory("stamps")?.join(name);
        let done = || fs::read_to_string(&stamp).is_ok_and(|old| old == key);
        if done() {
            return Ok(());
        }
        let _lock = self.lock(name)?;
        if done() {
            return Ok(());
        }
        if stamp.exists() {
            fs::remove_file(&stamp)?;
        }
        eprintln!("[{name}] {what}");
        self.run(name, command)?;
        Ok(fs::write(stamp, key)?)
    }

    /// Runs a command into a log, showing its latest line now and then, and its last on failure.
    pub fn run(&self, name: &str, command: &mut Command) -> Result<()> {
        let log = self.log(name)?;
        let file = File::create(&log)?;
        command.stdin(Stdio::null());
        command.stdout(file.try_clone()?).stderr(file);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.get_program()))?;

        let start = Instant::now();
        let mut next = PROGRESS_INTERVAL;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if start.elapsed() > next {
                eprintln!(
                    "[{name}] {} s: {:.100}",
                    next.as_secs(),
                    tail(&log, 1)?.trim()
                );
                next += PROGRESS_INTERVAL;
            }
            thread::sleep(Duration::from_millis(50));
        };
        ensure!(
            status.success(),
            "{name} failed; {} ends:\n{}",
            log.display(),
            tail(&log, 40)?
        );
        Ok(())
    }
}

/// The last lines of a log.
pub fn tail(log: &Path, count: usize) -> Result<String> {
    let bytes = fs::read(log)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    Ok(lines[lines.len().saturating_sub(count)..].join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_runs_again_only_after_a_failure_or_a_new_key() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache {
            top: directory.path().into(),
        };
        let step = |key, program| cache.step("step", key, "", &mut Command::new(program));

        assert!(step("a", "false").is_err());
        assert!(step("a", "false").is_err());
        assert!(step("a", "true").is_ok());
        assert!(step("a", "false").is_ok());
        assert!(step("b", "false").is_err());
        assert!(step("a", "false").is_err());
    }
}
