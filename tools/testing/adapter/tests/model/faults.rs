// SPDX-License-Identifier: GPL-2.0

//! The faults that a test can order.

use crate::driver::{status::*, Done::*, PD as OUR_PD, *};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_command_fails_as_often_as_ordered() {
    let mut driver = Driver::connect();
    driver.order(A, "inject fail-command on=create-qp");
    driver.order(A, "inject fail-command on=create-mr times=2");
    let made = [(); 3].map(|()| driver.create_region(A, OUR_PD).is_some());
    assert_eq!(made, [false, false, true]);
    assert_eq!(
        (driver.count(A, "faults"), driver.verdict()),
        (2, String::new())
    );
}

/// Posts a Write and a Send as a chain. Returns where the Write goes.
fn chain(driver: &mut Driver) -> u64 {
    let ((key, sink), from) = (driver.region(B, REMOTE_WRITE), driver.buffer(b"data"));
    driver.receive(B);
    driver.post(A, Entry::write(from, (START, 4, key)).unsignalled());
    driver.send(A, b"done");
    sink
}

#[test]
fn a_failed_request_does_not_run_and_flushes_the_rest() {
    let mut driver = Driver::connect();
    driver.order(A, "inject fail-request on=write");
    let sink = chain(&mut driver);
    assert_eq!(driver.poll(A), [Sent(GENERAL), Sent(FLUSHED)]);
    assert_eq!((driver.peek(sink), driver.poll(B)), ([0; 4], vec![]));
}

#[test]
fn a_cut_leaves_part_of_a_chain_and_loses_both_directions() {
    let mut driver = Driver::connect();
    driver.order(A, "inject cut on=write offset=2");
    let sink = chain(&mut driver);
    driver.receive(A);
    driver.send(B, b"back");
    driver.wait(3 * SECOND);
    assert_eq!((&driver.peek(sink), driver.poll(A)), (b"da\0\0", vec![]));
    driver.wait(2 * SECOND);
    assert_eq!(
        driver.poll(A),
        [Sent(RETRY_EXCEEDED), Sent(FLUSHED), Received(FLUSHED)]
    );
    assert_eq!(driver.poll(B)[0], Sent(RETRY_EXCEEDED));
    assert_eq!(driver.verdict(), "");
}

#[test]
fn a_cut_send_fails_whether_or_not_it_arrived() {
    let arrived = (0..20).filter(|&seed| {
        let mut driver = Driver::connect_with("roce", seed, 0);
        driver.order(A, "inject cut on=send");
        chain(&mut driver);
        driver.wait(5 * SECOND);
        assert_eq!(driver.poll(A), [Sent(RETRY_EXCEEDED)]);
        driver.poll(B) == [Received(SUCCESS)]
    });
    assert!((1..20).contains(&arrived.count()));
}

#[test]
fn silence_is_survived_until_the_timeout() {
    for (seconds, status) in [(3, SUCCESS), (5, RETRY_EXCEEDED)] {
        let mut driver = Driver::connect();
        driver.receive(B);
        driver.order(B, "silence");
        driver.send(A, b"data");
        driver.wait(seconds * SECOND);
        assert_eq!(driver.poll(B), []);
        driver.order(B, "mend");
        driver.wait(SECOND / 10);
        assert_eq!(driver.poll(A), [Sent(status)]);
    }
}

#[test]
fn a_rate_spaces_transfers_out() {
    let mut driver = Driver::connect();
    driver.order(A, "rate 4");
    chain(&mut driver);
    driver.wait(SECOND * 19 / 10);
    assert_eq!(driver.poll(B), []);
    driver.wait(SECOND / 10);
    assert_eq!(driver.poll(B), [Received(SUCCESS)]);
}

#[test]
fn corruption_changes_one_byte_and_tells_nobody() {
    let mut driver = Driver::connect();
    driver.order(A, "inject corrupt offset=1");
    let sink = chain(&mut driver);
    assert_eq!(driver.peek(sink), [b'd', !b'a', b't', b'a']);
    assert_eq!(driver.poll(A), [Sent(SUCCESS)]);
}

#[test]
fn an_unplugged_function_reads_as_ones_and_touches_no_memory() {
    let mut driver = Driver::connect();
    let inbox = driver.receive(B);
    driver.order(B, "unplug");
    driver.send(A, b"data");
    driver.send(B, b"back");
    driver.wait(5 * SECOND);
    assert_eq!(driver.poll(A), [Sent(RETRY_EXCEEDED)]);
    assert_eq!((driver.peek(inbox), driver.poll(B)), ([0; 4], vec![]));
    let mut version = [0; 4];
    driver.adapter.functions[B].read(0, &mut version);
    assert_eq!(version, [0xff; 4]);
}

#[test]
fn a_bad_order_says_what_is_wrong() {
    let mut driver = Driver::connect();
    for (order, complaint) in [
        ("", "no such order"),
        ("hold 1 2", "no such order"),
        ("rate 0", "more than zero"),
        ("late -1", "not a number"),
        ("count sheep", "no counter"),
        ("expect luck", "not one of: key,"),
        ("inject cut on=register", "cannot strike"),
        ("inject fail-request offset=1", "not an option"),
    ] {
        let error = driver.adapter.obey(A, order).unwrap_err().to_string();
        assert!(error.contains(complaint), "{order}: {error}");
    }
}
