// SPDX-License-Identifier: GPL-2.0

//! NFS Calls (RFC 1813, RFC 7530), each with the Reply and the effect that it must have.

use crate::{
    export::{link_target, pattern, Export},
    outcome::{same_bytes, Result},
    xdr::Stream,
};
use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::PathBuf,
    process,
    sync::atomic::{AtomicU32, Ordering},
};

pub const PROGRAM: u32 = 100_003;
pub const CALL: u32 = 0;
pub const REPLY: u32 = 1;
pub const V3_READ: u32 = 6;
pub const V3_WRITE: u32 = 7;
/// The size of `fattr3`.
pub const V3_ATTRIBUTES: usize = 84;
/// The size of an accepted Reply's header, which ends with `accept_stat`.
pub const REPLY_HEADER: usize = 24;

const V3_READLINK: u32 = 5;
const V3_SYMLINK: u32 = 10;
const V4_COMPOUND: u32 = 1;
const OP_CREATE: u32 = 6;
const OP_GETFH: u32 = 10;
const OP_LOOKUP: u32 = 15;
const OP_PUTFH: u32 = 22;
const OP_PUTROOTFH: u32 = 24;
const OP_READ: u32 = 25;
const OP_READLINK: u32 = 27;
const OP_WRITE: u32 = 38;
const ANONYMOUS_STATEID: [u32; 4] = [0; 4];
const UNSTABLE: u32 = 0;
const NF4LNK: u32 = 5;
const ERR_ISDIR: u32 = 21;
const ERR_BADXDR: u32 = 10036;
const GARBAGE_ARGS: u32 = 4;

/// A new XID. The process id keeps runs apart in nfsd's reply cache.
pub fn next_xid() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    (process::id() << 18).wrapping_add(COUNT.fetch_add(1, Ordering::Relaxed))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V3 = 3,
    V4 = 4,
}

pub const VERSIONS: [Version; 2] = [Version::V3, Version::V4];

#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// Reads the data file: offset and count.
    Read(usize, usize),
    /// Writes new bytes to the scratch file: offset and count.
    Write(usize, usize),
    /// Reads the symbolic link whose target has this length.
    ReadLink(usize),
    /// Makes a symbolic link with a target of this length.
    Symlink(usize),
    /// Reads the directory as a file, which fails.
    FailedRead,
    /// Asks for the current handle, to put a result after the others. NFSv4 only.
    GetHandle,
}

enum Effect {
    Written(PathBuf, usize, Vec<u8>),
    Linked(PathBuf, String),
}

pub struct Rpc {
    pub xid: u32,
    pub call: Stream,
    pub reply: Stream,
    effects: Vec<Effect>,
}

fn handle(export: &Export, op: Op) -> Option<&[u8]> {
    match op {
        Op::Read(..) => Some(&export.data),
        Op::Write(..) => Some(&export.scratch),
        Op::ReadLink(len) => {
            let link = export.links.iter().find(|link| link.0 == len);
            Some(&link.expect("a length from LINK_LENGTHS").1)
        }
        Op::Symlink(_) | Op::FailedRead => Some(&export.directory),
        Op::GetHandle => None,
    }
}

/// What a READ returns, and its end-of-file flag.
fn read(export: &Export, offset: usize, count: usize) -> (&[u8], u32) {
    let size = export.contents.len();
    let data = &export.contents[offset.min(size)..(offset + count).min(size)];
    (data, (offset + count >= size).into())
}

impl Rpc {
    fn start(version: Version, procedure: u32) -> Self {
        let xid = next_xid();
        let (mut call, mut reply) = (Stream::default(), Stream::default());
        call.words(&[xid, CALL, 2, PROGRAM, version as u32, procedure]);
        // AUTH_SYS as root, with no machine name or groups; then an AUTH_NONE verifier.
        call.words(&[1, 20, 0, 0, 0, 0, 0]).words(&[0, 0]);
        reply.words(&[xid, REPLY, 0, 0, 0, 0]);
        let effects = Vec::new();
        Self {
            xid,
            call,
            reply,
            effects,
        }
    }

    pub fn null() -> Self {
        Self::start(Version::V3, 0)
    }

    pub fn new(export: &Export, version: Version, op: Op) -> Self {
        match version {
            Version::V3 => Self::v3(export, op),
            Version::V4 => Self::compound(export, &[op]),
        }
    }

    /// A Call whose arguments will be spoiled, so that nfsd must say it cannot decode them.
    pub fn garbage(export: &Export, version: Version, op: Op) -> Self {
        let mut rpc = Self::new(export, version, op);
        rpc.reply = Stream::default();
        rpc.reply.words(&[rpc.xid, REPLY, 0, 0, 0]);
        match version {
            Version::V3 => rpc.reply.words(&[GARBAGE_ARGS]),
            Version::V4 => rpc.reply.words(&[0, ERR_BADXDR]).unknown_rest(),
        };
        rpc.effects.clear();
        rpc
    }

    fn new_data(&mut self, export: &Export, offset: usize, count: usize) -> Vec<u8> {
        let data = pattern(next_xid(), count);
        let path = export.path.join("scratch");
        self.effects
            .push(Effect::Written(path, offset, data.clone()));
        data
    }

    /// Returns a new link's name and target.
    fn new_link(&mut self, export: &Export, len: usize) -> (String, String) {
        let (name, target) = (format!("made-{:x}", next_xid()), link_target(len));
        self.effects
            .push(Effect::Linked(export.path.join(&name), target.clone()));
        (name, target)
    }

    fn v3(export: &Export, op: Op) -> Self {
        let procedure = match op {
            Op::Read(..) | Op::FailedRead => V3_READ,
            Op::Write(..) => V3_WRITE,
            Op::ReadLink(_) => V3_READLINK,
            Op::Symlink(_) => V3_SYMLINK,
            Op::GetHandle => panic!("NFSv3 has no GETFH"),
        };
        let mut rpc = Self::start(Version::V3, procedure);
        rpc.call.opaque(handle(export, op).unwrap_or_default());
        match op {
            Op::Read(offset, count) => {
                let (data, eof) = read(export, offset, count);
                rpc.call.hyper(offset as u64).words(&[count as u32]);
                rpc.reply.words(&[0, 1]).unknown(V3_ATTRIBUTES);
                rpc.reply.words(&[data.len() as u32, eof]).item(data);
            }
            Op::Write(offset, count) => {
                let data = rpc.new_data(export, offset, count);
                rpc.call.hyper(offset as u64);
                rpc.call.words(&[count as u32, UNSTABLE]).item(&data);
                // nfsd gives no attributes from before a WRITE.
                rpc.reply.words(&[0, 0, 1]).unknown(V3_ATTRIBUTES);
                rpc.reply.words(&[count as u32]).unknown(12);
            }
            Op::ReadLink(len) => {
                rpc.reply.words(&[0, 1]).unknown(V3_ATTRIBUTES);
                rpc.reply.item(link_target(len).as_bytes());
            }
            Op::Symlink(len) => {
                let (name, target) = rpc.new_link(export, len);
                rpc.call.opaque(name.as_bytes());
                rpc.call.words(&[0; 6]).item(target.as_bytes());
                rpc.reply.words(&[0]).unknown_rest();
            }
            Op::FailedRead => {
                rpc.call.hyper(0).words(&[4096]);
                rpc.reply.words(&[ERR_ISDIR, 1]).unknown(V3_ATTRIBUTES);
            }
            Op::GetHandle => {}
        }
        rpc
    }

    /// An NFSv4.0 COMPOUND, with a PUTFH wherever the file changes. Only the last op may fail.
    pub fn compound(export: &Export, ops: &[Op]) -> Self {
        let mut rpc = Self::start(Version::V4, V4_COMPOUND);
        let count_at = rpc.call.bytes.len() + 8;
        rpc.call.words(&[0, 0, 0]);
        rpc.reply.words(&[0, 0, 0]);
        let mut count = ops.len() as u32;
        let mut current: &[u8] = &[];
        for &op in ops {
            if let Some(file) = handle(export, op).filter(|&file| file != current) {
                rpc.call.words(&[OP_PUTFH]).opaque(file);
                rpc.reply.words(&[OP_PUTFH, 0]);
                current = file;
                count += 1;
            }
            rpc.v4_op(export, op, current);
        }
        rpc.call.set_word(count_at, count);
        rpc.reply.set_word(REPLY_HEADER + 8, count);
        rpc
    }

    fn v4_op(&mut self, export: &Export, op: Op, current: &[u8]) {
        match op {
            Op::Read(offset, count) => {
                let (data, eof) = read(export, offset, count);
                self.call.words(&[OP_READ]).words(&ANONYMOUS_STATEID);
                self.call.hyper(offset as u64).words(&[count as u32]);
                self.reply.words(&[OP_READ, 0, eof]).item(data);
            }
            Op::Write(offset, count) => {
                let data = self.new_data(export, offset, count);
                self.call.words(&[OP_WRITE]).words(&ANONYMOUS_STATEID);
                self.call
                    .hyper(offset as u64)
                    .words(&[UNSTABLE])
                    .item(&data);
                self.reply.words(&[OP_WRITE, 0, count as u32]).unknown(12);
            }
            Op::ReadLink(len) => {
                self.call.words(&[OP_READLINK]);
                self.reply
                    .words(&[OP_READLINK, 0])
                    .item(link_target(len).as_bytes());
            }
            Op::Symlink(len) => {
                let (name, target) = self.new_link(export, len);
                self.call
                    .words(&[OP_CREATE, NF4LNK])
                    .item(target.as_bytes());
                self.call.opaque(name.as_bytes()).words(&[0, 0]);
                self.reply.words(&[OP_CREATE, 0]).unknown_rest();
            }
            Op::FailedRead => {
                self.call.words(&[OP_READ]).words(&ANONYMOUS_STATEID);
                self.call.hyper(0).words(&[4096]);
                self.reply.words(&[OP_READ, ERR_ISDIR]);
                self.reply.set_word(REPLY_HEADER, ERR_ISDIR);
            }
            Op::GetHandle => {
                self.call.words(&[OP_GETFH]);
                self.reply.words(&[OP_GETFH, 0]).opaque(current);
            }
        }
    }

    /// Walks down from the NFSv4 root. The handle follows the predicted part of the Reply.
    pub fn look_up(names: &[&str]) -> Self {
        let mut rpc = Self::start(Version::V4, V4_COMPOUND);
        let count = names.len() as u32 + 2;
        rpc.call.words(&[0, 0, count, OP_PUTROOTFH]);
        rpc.reply.words(&[0, 0, count, OP_PUTROOTFH, 0]);
        for name in names {
            rpc.call.words(&[OP_LOOKUP]).opaque(name.as_bytes());
            rpc.reply.words(&[OP_LOOKUP, 0]);
        }
        rpc.call.words(&[OP_GETFH]);
        rpc.reply.words(&[OP_GETFH, 0]).unknown_rest();
        rpc
    }

    /// Looks in the exported directory for what the Call should have done.
    pub fn check_effects(&self) -> Result {
        self.effects.iter().try_for_each(|effect| match effect {
            Effect::Written(path, offset, data) => {
                let mut found = vec![0; data.len()];
                fs::File::open(path)?.read_exact_at(&mut found, *offset as u64)?;
                same_bytes("the written file", &found, data)
            }
            Effect::Linked(path, target) => {
                let found = fs::read_link(path)?;
                same_bytes(
                    "the new link",
                    found.as_os_str().as_bytes(),
                    target.as_bytes(),
                )
            }
        })
    }
}
