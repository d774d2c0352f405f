// SPDX-License-Identifier: GPL-2.0

//! Which arguments may come in a Read chunk (RFC 8166 6.1, RFC 8267 4 and 6.1).

use rpcrdma_protocol::{
    binding::is_eligible,
    message::Payload,
    xdr::{Position, Unpadded},
};

const HANDLE: [u32; 3] = [8, 0xaaaa, 0xbbbb];

/// Judges a chunk of `len` bytes that comes after `arguments`, with `rest` bytes behind it.
fn judge(procedure: [u32; 3], arguments: &[&[u32]], len: u32, rest: u32) -> bool {
    let words = [&[1, 0, 2][..], &procedure, &[0; 4], &arguments.concat()].concat();
    let position = Position::new(4 * words.len() as u32).unwrap();
    let payload = Payload::new(position, Unpadded::new(len).unwrap());
    let word = |at: u32| words.get(at as usize / 4).copied();
    is_eligible(payload, payload.end().unwrap() + rest, word)
}

#[test]
fn write_data_is_eligible_with_or_without_its_pad() {
    for len in [5, 8] {
        assert!(judge([100_003, 2, 8], &[&[0; 11], &[5]], len, 0));
        assert!(judge([100_003, 3, 7], &[&HANDLE, &[0, 0, 5, 0, 5]], len, 0));
        assert!(judge(
            [100_003, 4, 1],
            &[&[0, 0, 2, 38], &[0; 7], &[5]],
            len,
            4
        ));
    }
}

#[test]
fn a_new_symlinks_target_is_eligible() {
    assert!(judge([100_003, 2, 13], &[&[0; 10], &[5]], 5, 32));
    assert!(judge([100_003, 3, 10], &[&HANDLE, &[0; 8], &[5]], 5, 0));
    assert!(judge([100_003, 4, 1], &[&[0, 0, 1, 6, 5, 5]], 5, 16));
}

#[test]
fn nothing_else_is() {
    // A WRITE's handle, a WRITE's data with its count, and a name to look up.
    assert!(!judge([100_003, 3, 7], &[&[8]], 8, 28));
    assert!(!judge([100_003, 3, 7], &[&HANDLE, &[0, 0, 5, 0]], 9, 0));
    assert!(!judge([100_003, 3, 3], &[&HANDLE, &[5]], 5, 0));
    // The handle in PUTFH, and anything in another program.
    assert!(!judge([100_003, 4, 1], &[&[0, 0, 1, 22, 8]], 8, 0));
    assert!(!judge([100_227, 3, 7], &[&HANDLE, &[5]], 5, 0));
}
