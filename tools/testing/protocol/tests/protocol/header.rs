// SPDX-License-Identifier: GPL-2.0

//! The transport header, word by word, and its limits.

use crate::memory::{segment, CALL, REPLY, XID};
use rpcrdma_protocol::{
    chunk::Segment,
    header::{Fault, Incoming, Refusal},
    inline::{ErrorHeader, Header, Inline, PlainHeader},
    message::Remainder,
    wire::{self, terms, words, Wire},
    xdr::Xid,
};

const MSG: u32 = 0;
const NOMSG: u32 = 1;
const MSGP: u32 = 2;
const DONE: u32 = 3;
const ERROR: u32 = 4;

/// What the decoder makes of a message, in a form that can be compared.
#[derive(Debug, PartialEq)]
enum Verdict {
    Call,
    Reply,
    Error(Refusal),
    Invalid(Fault),
    Ignored(Fault),
}
use Verdict::*;

fn judge(bytes: &[u8]) -> Verdict {
    let (xid, verdict) = match Incoming::parse(bytes) {
        Incoming::Call(message) => (message.xid, Call),
        Incoming::Reply(message) => (message.xid, Reply),
        Incoming::Error(xid, refusal) => (xid, Error(refusal)),
        Incoming::Invalid(xid, fault) => (xid, Invalid(fault)),
        Incoming::Ignored(fault) => return Ignored(fault),
    };
    assert_eq!(xid, Xid(XID));
    verdict
}

fn version_one(procedure: u32, rest: &[u32]) -> Verdict {
    judge(&words(&[&[XID, 1, 32, procedure], rest].concat()))
}

fn plain_call() -> Wire {
    Wire {
        xid: XID,
        body: Some(words(&[XID, CALL])),
        ..Default::default()
    }
}

fn encoded(header: impl Header) -> Vec<u8> {
    wire::header_bytes(&Inline::new(header, Remainder::default(), terms(1024).send).unwrap())
}

#[rustfmt::skip]
const EVERY_LIST: [u32; 27] = [
    XID, 1, 32, MSG,
    1, 8, 0xa, 100, 1, 2, 0,
    1, 1, 0xb, 200, 3, 4, 0,
    1, 1, 0xc, 300, 5, 6,
    XID, CALL, 77,
];

/// RFC 8166 4.1.2 and 4.7.
#[test]
fn every_field_is_read_from_its_place() {
    let segment = |handle, length, offset| Segment {
        handle,
        length,
        offset,
    };
    let expected = Wire {
        xid: XID,
        credits: 32,
        reads: vec![(8, segment(0xa, 100, 0x1_0000_0002))],
        writes: vec![vec![segment(0xb, 200, 0x3_0000_0004)]],
        reply: Some(vec![segment(0xc, 300, 0x5_0000_0006)]),
        body: Some(words(&[XID, CALL, 77])),
    };
    assert_eq!(Wire::of(&wire::call(&words(&EVERY_LIST))), expected);
}

/// RFC 8166 4.5 and 4.5.2.
#[test]
fn a_truncated_message_is_dropped_below_28_bytes_and_refused_above() {
    let bytes = words(&EVERY_LIST);
    for len in 0..=bytes.len() {
        let expected = match len {
            ..28 => Ignored(Fault::Short),
            28..96 => Invalid(Fault::ChunkList),
            96..104 => Invalid(Fault::NoMessage),
            104.. => Call,
        };
        assert_eq!(judge(&bytes[..len]), expected, "{len} bytes");
    }
}

/// RFC 8166 4.5.1.
#[test]
fn an_unknown_version_is_named_whatever_follows_it() {
    for version in [0, 2, u32::MAX] {
        let bytes = words(&[XID, version, 32, 99, 9, 9, 9]);
        assert_eq!(judge(&bytes), Invalid(Fault::Version(version)));
    }
}

/// RFC 8166 4.5.2, 4.6.1 and 4.6.2.
#[test]
fn done_is_dropped_and_other_procedures_are_refused() {
    let rest = [0, 0, 0, XID, CALL];
    assert_eq!(version_one(DONE, &rest), Ignored(Fault::Procedure));
    for procedure in [MSGP, 5, u32::MAX] {
        assert_eq!(version_one(procedure, &rest), Invalid(Fault::Procedure));
    }
}

/// RFC 8166 4.2.1 and 4.5.2, RFC 8167 5.1 and 5.2.
#[test]
fn the_rpc_message_gives_the_direction_and_repeats_the_xid() {
    let carrying = |xid, direction| version_one(MSG, &[0, 0, 0, xid, direction]);
    assert_eq!(carrying(XID, CALL), Call);
    assert_eq!(carrying(XID, REPLY), Reply);
    assert_eq!(carrying(XID, 2), Invalid(Fault::NoMessage));
    assert_eq!(carrying(XID + 1, CALL), Invalid(Fault::XidMismatch));
}

/// RFC 8166 4.2.4 and 4.3.1.
#[test]
fn nomsg_needs_a_chunk_that_can_carry_the_message() {
    let nomsg = |lists: &[u32]| version_one(NOMSG, lists);
    assert_eq!(nomsg(&[1, 0, 7, 40, 0, 0, 0, 0, 0]), Call);
    assert_eq!(nomsg(&[0, 0, 1, 1, 7, 40, 0, 0]), Reply);
    assert_eq!(nomsg(&[0, 0, 0]), Invalid(Fault::NoMessage));
    assert_eq!(nomsg(&[0, 1, 0, 0, 0]), Invalid(Fault::NoMessage));
}

/// RFC 8166 3.4.5 and 4.5.2.
#[test]
fn malformed_lists_are_refused() {
    let lists = |lists: &[u32]| version_one(MSG, &[lists, &[XID, CALL]].concat());
    for position in [9, 10, 11] {
        let unaligned = [1, position, 7, 4, 0, 0, 0, 0, 0];
        assert_eq!(lists(&unaligned), Invalid(Fault::Position));
    }
    let top = u32::MAX;
    for malformed in [
        // An XDR boolean is 0 or 1.
        &[2, 0, 0][..],
        &[0, 2, 0],
        &[0, 0, 2],
        // These segments wrap around the address space.
        &[1, 8, 7, 4, top, top, 0, 0, 0],
        &[0, 1, 1, 7, 4, top, top, 0, 0],
        &[0, 0, 1, 1, 7, 4, top, top],
    ] {
        assert_eq!(lists(malformed), Invalid(Fault::ChunkList));
    }
    for count in [1 << 28, u32::MAX] {
        assert_eq!(lists(&[0, 0, 1, count]), Invalid(Fault::TooManySegments));
    }
}

/// RFC 8267 6.4.2 asks for two Read chunks, a Write chunk and a Reply chunk of 16 segments each.
#[test]
fn the_limits_are_64_segments_each_way_and_8_write_chunks() {
    let with = |reads, writes: &[usize], reply| {
        let chunk = |count| vec![segment(1, 4); count];
        let call = Wire {
            reads: vec![(8, segment(1, 4)); reads],
            writes: writes.iter().copied().map(chunk).collect(),
            reply: Some(chunk(reply)),
            ..plain_call()
        };
        judge(&call.encode())
    };
    assert_eq!(with(64, &[6; 8], 16), Call);
    assert_eq!(with(65, &[], 0), Invalid(Fault::TooManySegments));
    assert_eq!(with(0, &[6; 8], 17), Invalid(Fault::TooManySegments));
    assert_eq!(with(0, &[0; 9], 0), Invalid(Fault::TooManyChunks));
}

/// RFC 8166 4.5. `ERR_CHUNK` is shorter than the 28 bytes that other messages need.
#[test]
fn errors_are_decoded_or_dropped_but_never_answered() {
    assert_eq!(version_one(ERROR, &[2]), Error(Refusal::Chunk));
    let range = Refusal::Version(2, 3);
    assert_eq!(version_one(ERROR, &[1, 2, 3]), Error(range));
    assert_eq!(version_one(ERROR, &[]), Ignored(Fault::Short));
    assert_eq!(version_one(ERROR, &[1, 2]), Ignored(Fault::Short));
    assert_eq!(version_one(ERROR, &[3, 0, 0]), Ignored(Fault::Procedure));
}

/// RFC 8166 4.5, 4.5.1 and 4.5.2.
#[test]
fn an_error_repeats_the_xid_and_version_of_its_call() {
    let error = |fault| {
        encoded(ErrorHeader {
            xid: Xid(XID),
            credits: 32,
            fault,
        })
    };
    assert_eq!(error(Fault::Position), words(&[XID, 1, 32, ERROR, 2]));
    let range = words(&[XID, 9, 32, ERROR, 1, 1, 1]);
    assert_eq!(error(Fault::Version(9)), range);
}

/// RFC 8167 5.1 to 5.3.
#[test]
fn a_callback_header_has_three_empty_lists_and_any_chunk_is_noticed() {
    let (xid, credits) = (Xid(XID), 2);
    let expected = words(&[XID, 1, 2, MSG, 0, 0, 0]);
    assert_eq!(encoded(PlainHeader { xid, credits }), expected);

    let mut calls = [(); 4].map(|()| plain_call());
    calls[1].reads.push((8, segment(1, 4)));
    calls[2].writes.push(Vec::new());
    calls[3].reply = Some(Vec::new());
    let empty = calls.map(|call| wire::call(&call.encode()).chunks.is_empty());
    assert_eq!(empty, [true, false, false, false]);
}

/// RFC 8797 4.1. The Linux C client ends a Write chunk with a pad segment that its RPCs share.
#[test]
fn only_the_first_handle_with_memory_is_invalidated() {
    let handle = |call: &Wire| wire::call(&call.encode()).chunks.handle_to_invalidate();
    let mut call = plain_call();
    assert_eq!(handle(&call), None);
    call.reply = Some(vec![segment(1, 4096)]);
    assert_eq!(handle(&call), Some(1));
    call.writes = vec![vec![segment(2, 0), segment(3, 4093), segment(4, 3)]];
    assert_eq!(handle(&call), Some(3));
    call.reads = vec![(8, segment(5, 4096))];
    assert_eq!(handle(&call), Some(5));
}
