// SPDX-License-Identifier: GPL-2.0

//! A model of a PCI RDMA adapter that the kernel's erdma driver can run.
//!
//! It follows `drivers/infiniband/hw/erdma`. It is as strict and as late as an adapter may be,
//! and fails when a test tells it to. See `Documentation/adapter.rst`.

mod adapter;
mod behaviour;
mod command;
mod completion;
mod control;
mod dma;
mod event;
mod execute;
mod fields;
mod function;
mod names;
mod network;
mod pages;
mod pci;
mod queue_pair;
mod region;
mod request;
pub mod server;
mod violation;

pub use adapter::Adapter;
pub use dma::Extent;
pub use function::Function;
