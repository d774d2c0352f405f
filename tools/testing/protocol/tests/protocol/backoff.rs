// SPDX-License-Identifier: GPL-2.0

//! The pace of reconnecting.

use rpcrdma_protocol::backoff::Backoff;
use std::time::Duration;

const START: Duration = Duration::from_secs(1000);
const SECOND: Duration = Duration::from_secs(1);

fn after_an_answer() -> Backoff {
    let mut backoff = Backoff::default();
    backoff.reset();
    backoff
}

/// When the attempts begin during a break, if each is refused at once.
fn attempts(length: Duration, limit: Duration) -> Vec<Duration> {
    let (mut backoff, mut now, mut starts) = (after_an_answer(), START, Vec::new());
    while now <= START + length {
        now += backoff.delay(now, limit);
        assert_eq!(backoff.delay(now, limit), Duration::ZERO);
        starts.push(now - START);
        backoff.begin(now);
        assert!(starts.len() < 100_000, "the attempts never pause");
    }
    starts
}

fn gaps(starts: &[Duration]) -> Vec<Duration> {
    starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn during_a_short_break_attempts_begin_at_once_and_at_most_two_seconds_apart() {
    let starts = attempts(15 * SECOND, Duration::MAX);
    assert_eq!(starts[0], Duration::ZERO);
    let allowed = SECOND / 10..=2 * SECOND;
    assert!(gaps(&starts).iter().all(|gap| allowed.contains(gap)));
}

#[test]
fn during_a_long_break_attempts_slow_down_to_a_limit() {
    for (limit, expected) in [
        (Duration::MAX, 3 * SECOND),
        (SECOND, SECOND),
        (Duration::ZERO, SECOND / 10),
    ] {
        let gaps = gaps(&attempts(3600 * SECOND, limit));
        assert!(gaps.is_sorted());
        assert_eq!(gaps.last(), Some(&expected));
    }
}

#[test]
fn a_server_that_never_answered_gets_no_short_break() {
    let mut backoff = Backoff::default();
    assert_eq!(backoff.delay(START, Duration::MAX), Duration::ZERO);
    backoff.begin(START);
    assert!(!backoff.is_short_break(START));
}

#[test]
fn a_break_is_short_for_15_seconds_and_ends_with_an_answer() {
    let mut backoff = after_an_answer();
    backoff.begin(START);
    assert!(backoff.is_short_break(START + 14 * SECOND));
    assert!(!backoff.is_short_break(START + 15 * SECOND));

    let later = START + 600 * SECOND;
    backoff.begin(later);
    assert_eq!(backoff.delay(later, Duration::MAX), 3 * SECOND);
    backoff.reset();
    assert_eq!(backoff.delay(later, Duration::MAX), Duration::ZERO);
    assert!(backoff.is_short_break(later));
}
