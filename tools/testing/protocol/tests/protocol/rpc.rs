// SPDX-License-Identifier: GPL-2.0

//! Where a Call may be cut into a head and pages.

use rpcrdma_protocol::rpc::{is_sequenced, precedes_plain_arguments};

fn header(flavor: u32, credential: &[u32]) -> Vec<u8> {
    let start = [1, 0, 2, 100_003, 3, 7, flavor, 4 * credential.len() as u32];
    let words = [&start, credential, &[flavor, 5, 0, 0]].concat();
    words.into_iter().flat_map(u32::to_be_bytes).collect()
}

#[test]
fn never_within_the_header() {
    for header in [
        header(0, &[]),
        header(1, &[0; 5]),
        header(6, &[1, 0, 9, 1, 0]),
    ] {
        assert!(precedes_plain_arguments(&header));
        assert!((0..header.len()).all(|cut| !precedes_plain_arguments(&header[..cut])));
    }
}

#[test]
fn never_before_a_token_or_wrapped_arguments() {
    for (procedure, service) in [(1, 1), (2, 1), (3, 1), (0, 2), (0, 3)] {
        assert!(!precedes_plain_arguments(&header(
            6,
            &[1, procedure, 9, service, 0]
        )));
    }
    assert!(!precedes_plain_arguments(&header(6, &[1, 0])));
}

#[test]
fn only_gss_calls_are_sequenced() {
    assert!(is_sequenced(&header(6, &[1, 0, 9, 1, 0])));
    assert!(!is_sequenced(&header(1, &[0; 5])) && !is_sequenced(&[]));
}
