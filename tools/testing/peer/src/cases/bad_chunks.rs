// SPDX-License-Identifier: GPL-2.0

//! A client whose headers parse, but whose chunks cannot be used.

use super::{
    case, works, Bench,
    Body::{Broken, Connects},
    Case, POLICY,
};
use crate::{
    client::{shape, Call, Client, Options, Shape},
    export::Export,
    nfs::{
        Op::{self, Read, Write},
        Rpc,
        Version::{V3, V4},
        VERSIONS,
    },
    outcome::{Context, Result, Stop},
    wire::{check_error, Segment, ERR_CHUNK, MSG, NOMSG},
};

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("unaligned-position", "8166 3.4.5", Broken(unaligned_position)),
    case("position-past-end", "8166 3.4.5", Broken(position_past_end)),
    case("overlapping-positions", "8166 3.4.5", Broken(overlapping_positions)),
    case("position-zero-in-msg", "8166 3.5.3", Broken(position_zero_in_msg)),
    case("nomsg-without-position-zero", "8166 4.2.4", Broken(nomsg_without_position_zero)),
    case("ineligible-argument", "8166 6.1", Broken(ineligible_argument)),
    case("empty-long-call", "8166 4.2.4", Broken(empty_long_call)),
    case("read-lengths-overflow", "8166 8.1.4", Broken(read_lengths_overflow)),
    case("write-lengths-overflow", "8166 3.4.6", Broken(write_lengths_overflow)),
    case("read-chunk-too-short", "8166 4.5.2", Broken(read_chunk_too_short)),
    case("write-chunk-too-small", "8166 4.5.3", Broken(write_chunk_too_small)),
    case("reply-chunk-too-small", "8166 4.5.3", Broken(reply_chunk_too_small)),
    case("reply-chunk-missing", "8166 4.5.3", Broken(reply_chunk_missing)),
    case("too-many-segments", POLICY, Broken(too_many_segments)),
    case("too-many-chunks", POLICY, Broken(too_many_chunks)),
    case("bad-read-key", "8166 4.5.3", Broken(bad_read_key)),
    case("bad-write-key", "8166 4.5.3", Broken(bad_write_key)),
    case("bad-reply-key", "8166 4.5.3", Broken(bad_reply_key)),
    case("read-past-region", "8166 4.5.3", Broken(read_past_region)),
    case("offset-wraps", "8166 4.5.3", Broken(offset_wraps)),
    case("no-read-depth", "8166 4.5.4", Connects(no_read_depth)),
];

fn prepare(export: &Export, client: &mut Client, op: Op, shape: &Shape) -> Result<Call> {
    client.prepare(Rpc::new(export, V4, op), shape)
}

/// The Call must draw ERR_CHUNK, and must not have run.
fn rejected(client: &mut Client, call: &Call) -> Result {
    client.expect_err_chunk(&call.bytes())?;
    ensure!(
        call.rpc.check_effects().is_err(),
        "the WRITE was done all the same"
    );
    Ok(())
}

/// The Call must draw ERR_CHUNK or a disconnect.
fn refused(client: &mut Client, call: &Call) -> Result {
    match client
        .link
        .send(&call.bytes())
        .and_then(|()| client.link.receive())
    {
        Ok(answer) => check_error(&answer.bytes, call.header.xid, 1, &[ERR_CHUNK]),
        Err(Stop::Closed(_)) => Ok(()),
        Err(stop) => Err(stop),
    }
}

fn moved_position(export: &Export, client: &mut Client, moves: &[fn(u32) -> u32]) -> Result {
    for moved in moves {
        let mut call = prepare(export, client, Write(0, 5000), &shape().read_chunk(1))?;
        let position = moved(call.header.reads[0].0);
        call.header.reads[0].0 = position;
        rejected(client, &call).context(format!("position {position}"))?;
    }
    Ok(())
}

fn unaligned_position(export: &Export, client: &mut Client) -> Result {
    moved_position(
        export,
        client,
        &[|at| at - 1, |at| at - 2, |at| at - 3, |_| 1],
    )
}

fn position_past_end(export: &Export, client: &mut Client) -> Result {
    moved_position(
        export,
        client,
        &[|at| at + 4, |_| 1 << 20, |_| 1 << 31, |_| u32::MAX - 3],
    )
}

fn overlapping_positions(export: &Export, client: &mut Client) -> Result {
    for into_first in [4, 4996] {
        let rpc = Rpc::compound(export, &[Write(0, 5000), Write(8192, 5000)]);
        let mut call = client.prepare(rpc, &shape().read_chunk(1).read_chunk(1))?;
        call.header.reads[1].0 = call.header.reads[0].0 + into_first;
        rejected(client, &call)?;
    }
    Ok(())
}

/// Both the Send and the chunk claim to hold the start of the Call.
fn position_zero_in_msg(export: &Export, client: &mut Client) -> Result {
    let mut call = prepare(export, client, Write(0, 100), &shape().long_call(1))?;
    call.header.procedure = MSG;
    call.inline = call.rpc.call.bytes.clone();
    rejected(client, &call)
}

fn nomsg_without_position_zero(export: &Export, client: &mut Client) -> Result {
    for shape in [
        shape().read_chunk(1),
        shape().write_chunk(&[512]),
        shape().reply_chunk(&[512]),
    ] {
        let mut call = prepare(export, client, Write(0, 100), &shape)?;
        call.header.procedure = NOMSG;
        call.inline.clear();
        rejected(client, &call).context(format!("{shape:?}"))?;
    }
    Ok(())
}

/// The file handle of a WRITE goes in a Read chunk.
fn ineligible_argument(export: &Export, client: &mut Client) -> Result {
    for version in VERSIONS {
        for shape in [shape(), shape().long_call(1)] {
            let mut rpc = Rpc::new(export, version, Write(0, 100));
            let (handle, len) = (&export.scratch[..], export.scratch.len());
            let at = rpc.call.bytes.windows(len).position(|part| part == handle);
            rpc.call.items = Vec::from_iter(at.map(|at| at..at + len));
            let call = client.prepare(rpc, &shape.read_chunk(1))?;
            rejected(client, &call).context(format!("{version:?}"))?;
        }
    }
    Ok(())
}

fn empty_long_call(export: &Export, client: &mut Client) -> Result {
    for length in [0, 3] {
        let mut call = prepare(export, client, Write(0, 100), &shape().long_call(1))?;
        call.header.reads[0].1.length = length;
        rejected(client, &call).context(format!("{length} bytes"))?;
    }
    Ok(())
}

/// Sums that are huge, or that wrap in 32 bits either as they are or when padded.
fn read_lengths_overflow(export: &Export, client: &mut Client) -> Result {
    let lies = [
        [64 << 20, 4],
        [u32::MAX - 1, 0],
        [1 << 31, 1 << 31],
        [u32::MAX, 5001],
    ];
    for shape in [shape().read_chunk(2), shape().long_call(2)] {
        for lengths in lies {
            let mut call = prepare(export, client, Write(0, 5000), &shape)?;
            call.header.reads[0].1.length = lengths[0];
            call.header.reads[1].1.length = lengths[1];
            rejected(client, &call).context(format!("lengths {lengths:?}"))?;
        }
    }
    Ok(())
}

/// The first segment has room for the result, but the sum wraps to 0. The server may serve the
/// Call or refuse it.
fn write_lengths_overflow(export: &Export, client: &mut Client) -> Result {
    let mut call = prepare(
        export,
        client,
        Read(0, 4096),
        &shape().write_chunk(&[4096, 4]),
    )?;
    call.header.writes[0][1].length = 4096_u32.wrapping_neg();
    client.link.send(&call.bytes())?;
    let answer = client.link.receive()?;
    if check_error(&answer.bytes, call.header.xid, 1, &[ERR_CHUNK]).is_err() {
        client.check(&call, &answer)?;
    }
    client.ping()
}

/// Were the count believed, stale server memory would be written to the file.
fn read_chunk_too_short(export: &Export, client: &mut Client) -> Result {
    for version in VERSIONS {
        let rpc = Rpc::garbage(export, version, Write(0, 8192));
        let mut call = client.prepare(rpc, &shape().read_chunk(1))?;
        call.header.reads[0].1.length = 100;
        client.exchange(&call).context(format!("{version:?}"))?;
    }
    Ok(())
}

fn too_small(export: &Export, client: &mut Client, shapes: &[Shape]) -> Result {
    for (version, shape) in shapes
        .iter()
        .flat_map(|shape| VERSIONS.map(|version| (version, shape)))
    {
        let rpc = Rpc::new(export, version, Read(0, 9001));
        client
            .call_fails(rpc, shape)
            .context(format!("{version:?} {shape:?}"))?;
    }
    Ok(())
}

fn write_chunk_too_small(export: &Export, client: &mut Client) -> Result {
    too_small(
        export,
        client,
        &[shape().write_chunk(&[9000]), shape().write_chunk(&[1, 2])],
    )
}

fn reply_chunk_too_small(export: &Export, client: &mut Client) -> Result {
    too_small(
        export,
        client,
        &[shape().reply_chunk(&[9004]), shape().reply_chunk(&[])],
    )
}

fn reply_chunk_missing(export: &Export, client: &mut Client) -> Result {
    too_small(export, client, &[shape()])
}

fn too_many_segments(export: &Export, client: &mut Client) -> Result {
    let call = prepare(export, client, Write(0, 5000), &shape().read_chunk(65))?;
    rejected(client, &call).context("Read list")?;
    let shape = shape().write_chunk(&[8; 33]).reply_chunk(&[8; 32]);
    client.call_fails(Rpc::new(export, V3, Read(0, 64)), &shape)
}

fn too_many_chunks(export: &Export, client: &mut Client) -> Result {
    let ops: Vec<_> = (0..9).map(|index| Write(index * 4096, 100)).collect();
    let reads = ops.iter().fold(shape(), |shape, _| shape.read_chunk(1));
    let call = client.prepare(Rpc::compound(export, &ops), &reads)?;
    rejected(client, &call).context("Read list")?;
    let writes = ops
        .iter()
        .fold(shape(), |shape, _| shape.write_chunk(&[64]));
    client.call_fails(Rpc::new(export, V3, Read(0, 64)), &writes)
}

fn spoil_key(segment: &mut Segment) {
    segment.handle ^= 0x0055_5500;
}

/// The last of three Reads fails, so that the first two have to be unwound.
fn failing_read(export: &Export, client: &mut Client, spoil: fn(&mut Segment)) -> Result {
    let mut call = prepare(export, client, Write(0, 20000), &shape().read_chunk(3))?;
    spoil(&mut call.header.reads[2].1);
    refused(client, &call)?;
    ensure!(
        call.rpc.check_effects().is_err(),
        "the WRITE was done all the same"
    );
    Ok(())
}

fn bad_read_key(export: &Export, client: &mut Client) -> Result {
    failing_read(export, client, spoil_key)
}

fn read_past_region(export: &Export, client: &mut Client) -> Result {
    failing_read(export, client, |segment| segment.offset += 4096)
}

fn offset_wraps(export: &Export, client: &mut Client) -> Result {
    failing_read(export, client, |segment| segment.offset = u64::MAX - 7)
}

fn bad_write_key(export: &Export, client: &mut Client) -> Result {
    let mut call = prepare(
        export,
        client,
        Read(0, 20000),
        &shape().write_chunk(&[10000; 2]),
    )?;
    spoil_key(&mut call.header.writes[0][1]);
    refused(client, &call)
}

fn bad_reply_key(export: &Export, client: &mut Client) -> Result {
    let mut call = prepare(
        export,
        client,
        Read(0, 20000),
        &shape().reply_chunk(&[32768]),
    )?;
    call.header.reply.iter_mut().flatten().for_each(spoil_key);
    refused(client, &call)
}

/// A client that accepts no RDMA Reads is turned away, or is served, but never left waiting.
fn no_read_depth(bench: &Bench) -> Result {
    let mut options = Options::default();
    options.params.inbound_reads = 0;
    let attempt = bench.connect(&options).and_then(|mut client| {
        let call = prepare(
            &bench.export,
            &mut client,
            Write(0, 5000),
            &shape().read_chunk(1),
        )?;
        client.link.send(&call.bytes())?;
        let answer = client.link.receive()?;
        check_error(&answer.bytes, call.header.xid, 1, &[ERR_CHUNK])
            .or_else(|_| client.check(&call, &answer).map(drop))
    });
    match attempt {
        Ok(()) | Err(Stop::Closed(_)) => {
            works(&bench.export, &mut bench.connect(&Options::default())?)
        }
        Err(stop) => Err(stop),
    }
}
