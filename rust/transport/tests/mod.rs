// SPDX-License-Identifier: GPL-2.0

//! KUnit suites. They need a software device, RoCE or iWARP, that has the address 192.0.2.1.

#![cfg(CONFIG_KUNIT = "y")]
#![allow(clippy::arithmetic_side_effects, unsafe_code)]

mod connecting;
mod data;
mod faults;
mod prepared;
mod registration;
mod rig;
mod sending;
