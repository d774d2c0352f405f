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

/// When the attempts begin during a break, if each is refused at once or else runs out of time.
fn attempts(length: Duration, refused: bool) -> Vec<Duration> {
    let (mut backoff, mut now, mut starts) = (after_an_answer(), START, Vec::new());
    while now <= START + length {
        now += backoff.delay(now);
        starts.push(now - START);
        let patience = backoff.begin(now);
        now += if refused { Duration::ZERO } else { patience };
        assert!(starts.len() < 10_000, "the attempts never pause");
    }
    starts
}

fn gaps(starts: &[Duration]) -> Vec<Duration> {
    starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn during_a_short_break_attempts_begin_at_once_and_at_most_two_seconds_apart() {
    for refused in [true, false] {
        let starts = attempts(15 * SECOND, refused);
        assert_eq!(starts[0], Duration::ZERO);
        let allowed = SECOND / 10..=2 * SECOND;
        assert!(gaps(&starts).iter().all(|gap| allowed.contains(gap)));
    }
}

#[test]
fn during_a_long_break_attempts_slow_down_to_a_limit() {
    for (refused, limit) in [(true, 15 * SECOND), (false, 60 * SECOND)] {
        let gaps = gaps(&attempts(3600 * SECOND, refused));
        assert!(gaps.is_sorted());
        assert_eq!(gaps.last(), Some(&limit));
    }
}

#[test]
fn a_server_that_never_answered_gets_patience_and_no_short_break() {
    let mut backoff = Backoff::default();
    assert_eq!(backoff.delay(START), Duration::ZERO);
    assert_eq!(backoff.begin(START), 60 * SECOND);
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
    assert_eq!(backoff.delay(later), 15 * SECOND);
    backoff.reset();
    assert_eq!(backoff.delay(later), Duration::ZERO);
    assert!(backoff.is_short_break(later));
}
