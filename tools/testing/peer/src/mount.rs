// SPDX-License-Identifier: GPL-2.0

//! A kernel mount of the relay, and the application threads that use it.

use crate::{
    link::{PATIENCE, QUIET},
    outcome::Result,
    relay::{Relay, Request},
};
use std::{
    env,
    fs::{self, File},
    io,
    net::{IpAddr, SocketAddr},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
    process::{self, Command},
    sync::atomic::{AtomicU16, Ordering},
    thread::{self, JoinHandle},
    time::Instant,
};

const O_DIRECT: i32 = if cfg!(target_arch = "aarch64") {
    0o200_000
} else {
    0o40_000
};

/// Each mount has a port of its own, so that it never shares an earlier one's transport.
static NEXT_PORT: AtomicU16 = AtomicU16::new(20100);

/// A system call in progress.
pub type Job<T> = JoinHandle<io::Result<T>>;

pub struct Mount {
    pub relay: Relay,
    pub path: PathBuf,
    mounted: bool,
}

impl Mount {
    /// Mounts `remote` through a new relay at `server`. Soft, so that a failed case cannot hang.
    pub fn new(server: IpAddr, remote: &str, options: &str) -> Result<Self> {
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let relay = Relay::listen(SocketAddr::new(server, port))?;
        let path = env::temp_dir().join(format!("rpcrdma-peer-{}-{port}", process::id()));
        fs::create_dir(&path)?;
        let (netid, source) = match server {
            IpAddr::V4(host) => ("rdma", format!("{host}:{remote}")),
            IpAddr::V6(host) => ("rdma6", format!("[{host}]:{remote}")),
        };
        let options = format!("{options},proto={netid},port={port},soft,retry=0,nosharecache");
        let mut command = Command::new("mount");
        command
            .args(["-t", "nfs", "-o", &options, &source])
            .arg(&path);
        let mut mount = Self {
            relay,
            path,
            mounted: false,
        };
        mount.run(command)?;
        mount.mounted = true;
        Ok(mount)
    }

    fn run(&mut self, mut command: Command) -> Result {
        let output = self.finish(thread::spawn(move || command.output()))??;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", errors.trim());
        Ok(())
    }

    fn serve(&mut self, request: &Request) -> Result {
        let answered = self.relay.answer(request);
        self.relay.tolerate(answered).map(drop)
    }

    /// Answers every Call correctly until `done`.
    pub fn serve_until(&mut self, what: &str, done: impl Fn(&Relay) -> bool) -> Result {
        let deadline = Instant::now() + PATIENCE;
        while !done(&self.relay) {
            ensure!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
            if let Some(request) = self.relay.next()? {
                self.serve(&request)?;
            }
        }
        Ok(())
    }

    /// Answers every Call correctly until the first that is `wanted`, and returns that one.
    pub fn hold(&mut self, wanted: impl Fn(&Request) -> bool) -> Result<Request> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match self.relay.next()? {
                Some(request) if wanted(&request) => return Ok(request),
                Some(request) => self.serve(&request)?,
                None => {}
            }
        }
        fail!("waited {PATIENCE:?} for the client's Call")
    }

    /// Returns, unanswered, the Calls that come in a short while.
    pub fn watch(&mut self) -> Result<Vec<Request>> {
        let deadline = Instant::now() + QUIET;
        let mut requests = Vec::new();
        while Instant::now() < deadline {
            requests.extend(self.relay.next()?);
        }
        Ok(requests)
    }

    /// Answers every Call correctly until `job` ends, and returns its result.
    pub fn finish<T>(&mut self, job: Job<T>) -> Result<io::Result<T>> {
        self.serve_until("a system call to return", |_| job.is_finished())?;
        match job.join() {
            Ok(result) => Ok(result),
            Err(_) => fail!("an application thread panicked"),
        }
    }

    fn open(&self, name: &str, write: bool) -> impl FnOnce() -> io::Result<File> + use<> {
        let path = self.path.join(name);
        let mut options = File::options();
        options.read(true).write(write).custom_flags(O_DIRECT);
        move || options.open(path)
    }

    /// Starts a direct read of the data file: one READ, into the buffer that is returned.
    pub fn read(&self, offset: usize, len: usize) -> Job<Vec<u8>> {
        let open = self.open("data", false);
        thread::spawn(move || {
            let mut buffer = vec![0; len];
            let count = open()?.read_at(&mut buffer, offset as u64)?;
            buffer.truncate(count);
            Ok(buffer)
        })
    }

    /// Starts a direct write of the first `len` bytes of `buffer` to the scratch file.
    pub fn write(&self, buffer: Vec<u8>, len: usize) -> Job<Vec<u8>> {
        let open = self.open("scratch", true);
        thread::spawn(move || open()?.write_all_at(&buffer[..len], 0).map(|()| buffer))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if self.mounted {
            // A failed case may have left Calls unanswered; forcing ends them.
            let mut command = Command::new("umount");
            command.args(["-i", "-c", "-f", "-l"]).arg(&self.path);
            if let Err(stop) = self.run(command) {
                println!("# unmounting {}: {stop}", self.path.display());
            }
        }
        if let Err(error) = fs::remove_dir(&self.path) {
            println!("# removing {}: {error}", self.path.display());
        }
    }
}
