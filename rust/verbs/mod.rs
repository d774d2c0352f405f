// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over ib_core and rdma_cm, for reliable connections.
//!
//! Whatever a device can reach belongs to its [`Connection`]: posted buffers, mappings, memory
//! regions and references to lent pages. Users hold only tokens, so dropping or forgetting one
//! cannot free memory under the device.
//!
//! Lock order: a connection's `resources` mutex, then rdma_cm's handler mutex, then a listener's
//! `pending` mutex. The spinlocks of the queues are leaves, and never taken in interrupt context.

#[cfg(rpcrdma_test)]
mod adapter;
mod batch;
mod chain;
mod cm;
mod congestion;
mod connection;
mod device;
mod dma;
mod hardware;
mod id;
mod listener;
mod receive;
mod region;
mod send;
#[cfg(rpcrdma_test)]
mod tests;
mod watchdog;

// The calls that test builds intercept.
#[cfg(not(rpcrdma_test))]
use crate::bindings as driver;
#[cfg(rpcrdma_test)]
use adapter::driver;

pub(crate) use self::{
    batch::{Batch, Ready},
    cm::{ConnectRequest, Progress},
    connection::{Connection, Handler, Live, Owner, Shared},
    device::{Devices, Limits, OutboundDepth},
    hardware::Shape,
    listener::{Acceptor, Listener},
    receive::Received,
    region::Loan,
};
