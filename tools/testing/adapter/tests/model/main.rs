// SPDX-License-Identifier: GPL-2.0

//! Drives the model through its registers and queues, as the erdma driver would.

mod driver;
mod faults;
mod lateness;
mod strictness;
