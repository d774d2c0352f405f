// SPDX-License-Identifier: GPL-2.0

//! The module's `protocol` folder as a host library, and what its tests and fuzz targets share.

#[path = "../../../../rust/protocol/mod.rs"]
mod protocol;

pub mod fuzz;
pub mod wire;

pub use protocol::*;
