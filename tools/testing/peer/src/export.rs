// SPDX-License-Identifier: GPL-2.0

//! The files that the cases use, made directly in the exported directory.

use crate::{
    link::{PATIENCE, QUIET},
    nfs::{Op, Rpc, Version},
    outcome::{Context, Result},
    tcp::Tcp,
    xdr::Reader,
};
use std::{
    fs,
    net::IpAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    thread,
    time::Instant,
};

/// The name of the directory that holds the files. It is replaced at every run.
pub const DIRECTORY: &str = "rpcrdma-peer";
/// The size of the file `data`: more than the largest payload, and odd.
pub const DATA_SIZE: usize = (4 << 20) + 4099;
/// There is a symbolic link with a target of each of these lengths.
pub const LINK_LENGTHS: [usize; 6] = [1, 2, 3, 4, 61, 1021];

/// Bytes that depend on `seed`. All are odd, so none looks like pad or poison.
pub fn pattern(seed: u32, len: usize) -> Vec<u8> {
    let mut state = (u64::from(seed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut bytes = Vec::with_capacity(len + 8);
    while bytes.len() < len {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend((state | 0x0101_0101_0101_0101).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

pub fn link_target(len: usize) -> String {
    let letter = |byte: &u8| char::from(b'a' + byte % 26);
    pattern(len as u32, len).iter().map(letter).collect()
}

/// The files and their handles, which nfsd makes alike for every NFS version.
pub struct Export {
    server: IpAddr,
    pub path: PathBuf,
    /// The contents of the file `data`.
    pub contents: Vec<u8>,
    pub directory: Vec<u8>,
    pub data: Vec<u8>,
    pub scratch: Vec<u8>,
    pub links: Vec<(usize, Vec<u8>)>,
}

fn look_up(tcp: &mut Tcp, path: &str) -> Result<Vec<u8>> {
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    let rpc = Rpc::look_up(&names);
    let reply = tcp.call(&rpc.call.bytes)?;
    rpc.reply
        .check("the Reply", &reply)
        .context(format!("looking up {path}"))?;
    Ok(Reader(&reply[rpc.reply.bytes.len()..]).opaque()?.to_vec())
}

impl Export {
    /// `local` is a directory that nfsd at `server` shows to NFSv4 clients as `v4_path`.
    pub fn create(server: IpAddr, local: &Path, v4_path: &str) -> Result<Self> {
        let path = local.join(DIRECTORY);
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        fs::create_dir(&path)?;
        let contents = pattern(0, DATA_SIZE);
        fs::write(path.join("data"), &contents)?;
        fs::File::open(path.join("data"))?.sync_all()?;
        fs::write(path.join("scratch"), [])?;

        let mut tcp = Tcp::connect(server).context("nfsd on TCP")?;
        let mut handle = |name: &str| look_up(&mut tcp, &format!("{v4_path}/{DIRECTORY}/{name}"));
        let mut links = Vec::new();
        for len in LINK_LENGTHS {
            let name = format!("link-{len}");
            symlink(link_target(len), path.join(&name))?;
            links.push((len, handle(&name)?));
        }
        let export = Self {
            server,
            directory: handle("")?,
            data: handle("data")?,
            scratch: handle("scratch")?,
            links,
            contents,
            path,
        };
        export.await_grace()?;
        Ok(export)
    }

    /// Checks the Reply that nfsd gives when RDMA has no part in it.
    pub fn check_over_tcp(&self, rpc: &Rpc) -> Result {
        let reply = Tcp::connect(self.server)?.call(&rpc.call.bytes)?;
        rpc.reply.check("the Reply over TCP", &reply)
    }

    /// NFSv4 refuses the anonymous stateid during the grace period.
    fn await_grace(&self) -> Result {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let read = self.check_over_tcp(&Rpc::new(self, Version::V4, Op::Read(0, 4)));
            if read.is_ok() || Instant::now() > deadline {
                return read;
            }
            thread::sleep(QUIET);
        }
    }
}
