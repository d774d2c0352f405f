// SPDX-License-Identifier: GPL-2.0

//! The adapter takes its time, in a way that a seed decides.

use crate::driver::{status::SUCCESS, Done::*, *};
use std::time::Duration;

const STEP: Duration = Duration::from_micros(100);

/// One Call and its Reply. Returns what the caller sees, and after how many steps.
fn call(seed: u64) -> (Driver, Vec<(u32, Done)>) {
    let mut driver = Driver::connect_with("roce", seed, 8);
    let mut seen = Vec::new();
    driver.receive(A);
    driver.receive(B);
    driver.send(A, b"call");
    for step in 0..200 {
        driver.wait(STEP);
        if driver.poll(B).contains(&Received(SUCCESS)) {
            driver.send(B, b"reply");
        }
        seen.extend(driver.poll(A).into_iter().map(|done| (step, done)));
    }
    assert_eq!(seen.len(), 2, "seed {seed}");
    (driver, seen)
}

#[test]
fn a_reply_sometimes_overtakes_the_completion_of_its_call() {
    let mut overtaken = 0;
    for seed in 0..40 {
        let (mut driver, seen) = call(seed);
        let reply_first = u64::from(seen[0].1 == Received(SUCCESS));
        assert_eq!(driver.count(A, "overtaken"), reply_first, "seed {seed}");
        overtaken += reply_first;
    }
    assert!((1..40).contains(&overtaken), "{overtaken}");
}

#[test]
fn a_seed_replays() {
    let run = || (0..20).map(|seed| call(seed).1).collect::<Vec<_>>();
    assert_eq!(run(), run());
}

#[test]
fn a_buffer_is_read_when_its_request_runs() {
    let arrivals: Vec<[u8; 3]> = (0..40)
        .map(|seed| {
            let mut driver = Driver::connect_with("roce", seed, 8);
            let (inbox, buffer) = (driver.receive(B), driver.buffer(b"old"));
            driver.post(A, Entry::send(buffer));
            driver.poke(buffer.0, b"new");
            driver.wait(100 * STEP);
            driver.peek(inbox)
        })
        .collect();
    assert!(arrivals.contains(b"old") && arrivals.contains(b"new"));
}

#[test]
fn a_hold_keeps_back_only_the_send_queue() {
    for order in ["hold", &format!("hold {QPN}")] {
        let mut driver = Driver::connect();
        driver.order(A, order);
        driver.receive(A);
        driver.receive(B);
        driver.send(A, b"call");
        driver.send(B, b"reply");
        driver.wait(Duration::from_secs(100));
        assert_eq!(driver.poll(A), [Received(SUCCESS)]);
        assert_eq!(driver.poll(B), [Received(SUCCESS), Sent(SUCCESS)]);
        driver.order(A, "release");
        assert_eq!(driver.poll(A), [Sent(SUCCESS)]);
    }
}
