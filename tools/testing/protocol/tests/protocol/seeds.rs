// SPDX-License-Identifier: GPL-2.0

//! Running a test once for each seed, so that a failure can be replayed.

use fastrand::Rng;
use std::{env, thread};

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} is no number")),
    )
}

/// Whether only one seed is run, which is too few to draw statistics from.
pub fn is_replay() -> bool {
    setting("RPCRDMA_SEED").is_some()
}

struct Running(u64);

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("replay with RPCRDMA_SEED={}", self.0);
        }
    }
}

pub fn for_seeds(count: u64, mut test: impl FnMut(&mut Rng)) {
    let seeds = match setting("RPCRDMA_SEED") {
        Some(seed) => seed..=seed,
        None => 1..=count * setting("RPCRDMA_SOAK").unwrap_or(1),
    };
    for seed in seeds {
        let _running = Running(seed);
        test(&mut Rng::with_seed(seed));
    }
}

/// A number up to `most`, as likely to be short as long.
pub fn skewed(rng: &mut Rng, most: u32) -> u32 {
    let bits = rng.u32(0..=u32::BITS - most.leading_zeros());
    rng.u32(0..=most.min(((1u64 << bits) - 1) as u32))
}
