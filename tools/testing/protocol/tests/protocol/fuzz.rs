// SPDX-License-Identifier: GPL-2.0

//! The fuzz targets, on plausible messages with a few words damaged.

use crate::{
    memory::{scatter_payloads, segment, CALL, REPLY, XID},
    seeds::{for_seeds, is_replay, skewed},
};
use fastrand::Rng;
use rpcrdma_protocol::{
    fuzz::{self, KNOBS},
    wire::{words, Wire},
};

fn input(rng: &mut Rng) -> Vec<u8> {
    let chunk = |rng: &mut Rng| -> Vec<_> {
        let keys = 0..skewed(rng, 8);
        keys.map(|key| segment(key, skewed(rng, 1 << 16))).collect()
    };
    let direction = [CALL, CALL, REPLY][rng.usize(..3)];
    let mut body = words(&[XID, direction]);
    body.resize(8 + 4 * rng.usize(..64), 0);
    let mut message = Wire {
        xid: XID,
        writes: (0..skewed(rng, 4)).map(|_| chunk(rng)).collect(),
        reply: rng.bool().then(|| chunk(rng)),
        body: Some(body).filter(|_| rng.u8(..4) > 0),
        ..Default::default()
    };
    for _ in 0..skewed(rng, 3) {
        let position = 4 * skewed(rng, 100);
        let reads = chunk(rng).into_iter().map(|s| (position, s));
        message.reads.extend(reads);
    }

    let (payloads, len) = scatter_payloads(rng, 3);
    let head = skewed(rng, len);
    let mut knobs = vec![skewed(rng, u32::MAX), head, rng.u32(..), len - head, 0, 0];
    knobs.extend(payloads.iter().flat_map(|p| [p.span().start, p.span().len]));
    assert_eq!(knobs.len(), KNOBS);

    let mut input = [words(&knobs), message.encode()].concat();
    for _ in 0..skewed(rng, 3) {
        let near = skewed(rng, u32::MAX);
        let word = if rng.bool() { near } else { !near };
        let at = 4 * rng.usize(..input.len() / 4);
        input[at..][..4].copy_from_slice(&word.to_be_bytes());
    }
    if rng.u8(..10) == 0 {
        input.truncate(rng.usize(..input.len()));
    }
    input
}

fn run(target: fn(&[u8]) -> Option<()>) {
    let (mut all, mut deep) = (0, 0);
    for_seeds(3000, |rng| {
        all += 1;
        deep += target(&input(rng)).map_or(0, |()| 1);
    });
    let enough = deep > all / 50 || is_replay();
    assert!(enough, "only {deep} of {all} inputs reached the last check");
}

#[test]
fn header() {
    run(fuzz::header);
}

#[test]
fn reassembly() {
    run(fuzz::reassembly);
}

#[test]
fn planner() {
    run(fuzz::planner);
}
