// SPDX-License-Identifier: GPL-2.0

//! What the client and the server share: a connection, its queues, its MRs and its open Calls.
//!
//! This layer decides when things happen, and `rdma` makes sure that they are safe. Whatever a
//! device can reach belongs to the [`Connection`]. The roles hold only tokens, so ending a
//! connection takes all memory back from the device, whatever they are doing at the time.
//!
//! `Documentation/architecture.rst` lists the locks and their order.

#![deny(unsafe_code)]

mod chain;
mod completion;
mod config;
mod congestion;
mod connect;
mod connection;
pub(crate) mod directory;
mod fence;
mod free_list;
mod listener;
mod liveness;
mod mr_pool;
pub(crate) mod page_pool;
mod prepared;
mod queues;
pub(crate) mod requester;
mod send;
pub(crate) mod shrinker;
#[cfg(rpcrdma_test)]
mod tests;
mod watchdog;

pub(crate) use self::{
    chain::{FinishedChain, ReadChain, SendChain},
    config::QpConfig,
    connect::{ConnOwner, ConnectState},
    connection::{Activity, ConnRef, Connection, Handler},
    fence::{Invalidated, PostedSend},
    listener::{Acceptor, Listener},
    liveness::PROBE_INTERVAL,
    queues::QpGuard,
};
pub(crate) use crate::rdma::{Client as Devices, ConnectRequest, Limits, OutboundDepth, RecvCtxt};

/// How `rdma resource` names the owner of our ids.
const OWNER: &core::ffi::CStr = c"rpcrdma";
