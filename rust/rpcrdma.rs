// SPDX-License-Identifier: GPL-2.0

//! NFS over RDMA: the svcrdma server transport and the xprtrdma client transport.
//!
//! `Documentation/architecture.rst` describes the layers and why they are safe.

// A panic is a kernel crash.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod bindings;
mod observe;
mod os;
pub mod protocol;
mod verbs;

use kernel::prelude::*;

module! {
    type: RpcRdma,
    name: "rpcrdma",
    description: "RPC-over-RDMA transport",
    license: "GPL",
    alias: ["svcrdma", "xprtrdma", "rpcrdma6"],
}
struct RpcRdma;
impl kernel::Module for RpcRdma {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
