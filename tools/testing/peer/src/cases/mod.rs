// SPDX-License-Identifier: GPL-2.0

//! The table of cases, and what each kind of case is given.

mod arguments;
mod bad_chunks;
mod bad_headers;
mod bad_replies;
mod callbacks;
mod connection;
mod fencing;
mod grants;
mod held;
mod overload;
mod results;

use crate::{
    client::{shape, Client, Options, Shape},
    export::{Export, DIRECTORY},
    mount::Mount,
    nfs::{Op, Rpc, Version, VERSIONS},
    outcome::{Context, Result, Stop},
};
use std::{fs, net::SocketAddr, path::Path};

pub struct Group {
    pub name: &'static str,
    pub cases: &'static [Case],
}

pub const GROUPS: &[Group] = &[
    Group {
        name: "results",
        cases: results::CASES,
    },
    Group {
        name: "arguments",
        cases: arguments::CASES,
    },
    Group {
        name: "connection",
        cases: connection::CASES,
    },
    Group {
        name: "bad-headers",
        cases: bad_headers::CASES,
    },
    Group {
        name: "bad-chunks",
        cases: bad_chunks::CASES,
    },
    Group {
        name: "overload",
        cases: overload::CASES,
    },
    Group {
        name: "bad-replies",
        cases: bad_replies::CASES,
    },
    Group {
        name: "grants",
        cases: grants::CASES,
    },
    Group {
        name: "fencing",
        cases: fencing::CASES,
    },
    Group {
        name: "callbacks",
        cases: callbacks::CASES,
    },
];

pub struct Case {
    pub name: &'static str,
    /// The RFC and section, or [`POLICY`].
    pub rule: &'static str,
    body: Body,
}

/// Marks behaviour that the RFCs leave open and the module's manual promises.
const POLICY: &str = "policy";

enum Body {
    /// A client that makes its own connections.
    Connects(fn(&Bench) -> Result),
    /// A legal client on a new connection.
    Legal(fn(&Export, &mut Client) -> Result),
    /// A broken client on a new connection. An older connection must still work afterwards.
    Broken(fn(&Export, &mut Client) -> Result),
    /// A server under a kernel mount: NFSv3, or NFSv4.1 for its backchannel.
    Mounted(Version, fn(&Export, &mut Mount) -> Result),
}

const fn case(name: &'static str, rule: &'static str, body: Body) -> Case {
    Case { name, rule, body }
}

/// The server under test.
struct Bench {
    address: SocketAddr,
    export: Export,
}

impl Bench {
    fn connect(&self, options: &Options) -> Result<Client> {
        Client::connect(self.address, options)
    }

    /// A connection that has had its first grant.
    fn ready(&self, options: &Options) -> Result<Client> {
        let mut client = self.connect(options)?;
        client.ping()?;
        Ok(client)
    }
}

/// Runs one operation and checks its Reply.
fn one(export: &Export, client: &mut Client, version: Version, op: Op, shape: &Shape) -> Result {
    let answer = client.call(Rpc::new(export, version, op), shape);
    answer.map(drop).context(format!("{version:?} {op:?}"))
}

/// Runs one operation in each NFS version.
fn both(export: &Export, client: &mut Client, op: Op, shape: &Shape) -> Result {
    VERSIONS
        .iter()
        .try_for_each(|&version| one(export, client, version, op, shape))
}

/// Runs several operations in one NFSv4 COMPOUND. A failure says whether nfsd is to blame.
fn compound(export: &Export, client: &mut Client, ops: &[Op], shape: &Shape) -> Result {
    let Err(stop) = client.call(Rpc::compound(export, ops), shape) else {
        return Ok(());
    };
    let over_tcp = export.check_over_tcp(&Rpc::compound(export, ops));
    let verdict = if over_tcp.is_ok() {
        "right"
    } else {
        "also wrong"
    };
    Err(stop).context(format!("{ops:?}, which is {verdict} over TCP"))
}

/// Shows that a connection works, by moving data both ways in chunks.
fn works(export: &Export, client: &mut Client) -> Result {
    let write = Rpc::new(export, Version::V3, Op::Write(0, 5001));
    client.call(write, &shape().read_chunk(1))?;
    let read = Rpc::new(export, Version::V3, Op::Read(0, 5001));
    client.call(read, &shape().write_chunk(&[5001])).map(drop)
}

/// Skips the case unless nfsd moves `len` bytes in one operation.
fn needs_payload(len: usize) -> Result {
    let limit = fs::read_to_string("/proc/fs/nfsd/max_block_size")?;
    if limit.trim().parse().is_ok_and(|limit: usize| limit >= len) {
        return Ok(());
    }
    Err(Stop::Skipped(format!(
        "nfsd's max_block_size is below {len}"
    )))
}

/// Runs cases, keeping what is slow to set up for as long as they pass.
pub struct Runner {
    bench: Bench,
    v3_path: String,
    v4_path: String,
    bystander: Option<Client>,
    mount: Option<(Version, Mount)>,
}

impl Runner {
    pub fn new(address: SocketAddr, directory: &str, v4_path: &str) -> Result<Self> {
        let export = Export::create(address.ip(), Path::new(directory), v4_path)?;
        Ok(Self {
            bench: Bench { address, export },
            v3_path: format!("{directory}/{DIRECTORY}"),
            v4_path: format!("{v4_path}/{DIRECTORY}"),
            bystander: None,
            mount: None,
        })
    }

    fn mount(&mut self, version: Version) -> Result<Mount> {
        if let Some((_, mount)) = self.mount.take().filter(|kept| kept.0 == version) {
            return Ok(mount);
        }
        let (path, options) = match version {
            Version::V3 => (&self.v3_path, "vers=3,mountproto=tcp,nolock,noacl,nocto"),
            Version::V4 => (&self.v4_path, "vers=4.1"),
        };
        Mount::new(self.bench.address.ip(), path, options).context("mounting")
    }

    pub fn run(&mut self, case: &Case) -> Result {
        let (bench, options) = (&self.bench, Options::default());
        match case.body {
            Body::Connects(body) => body(bench),
            Body::Legal(body) => body(&bench.export, &mut bench.connect(&options)?),
            Body::Broken(body) => {
                let kept = self.bystander.take();
                let mut bystander = kept.map_or_else(|| bench.ready(&options), Ok)?;
                let result = body(&bench.export, &mut bench.ready(&options)?);
                works(&bench.export, &mut bystander).context("another connection")?;
                self.bystander = Some(bystander);
                result
            }
            Body::Mounted(version, body) => {
                let mut mount = self.mount(version)?;
                body(&self.bench.export, &mut mount)?;
                self.mount = Some((version, mount));
                Ok(())
            }
        }
    }
}
