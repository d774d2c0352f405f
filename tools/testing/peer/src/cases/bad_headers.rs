// SPDX-License-Identifier: GPL-2.0

//! A client whose transport headers do not parse.

use super::{case, Body::Broken, Case, POLICY};
use crate::{
    client::{shape, Client},
    export::Export,
    link::QUIET,
    nfs::{next_xid, Op::Read, Rpc, Version::V3},
    outcome::{Context, Result, Stop},
    wire::{check_error, Header, DONE, ERROR, ERR_CHUNK, ERR_VERS, MIN_HEADER, MSG, MSGP, NOMSG},
    xdr::words,
};

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("short-message", "8166 4.5", Broken(short_message)),
    case("rdma-done", "8166 4.6.2", Broken(rdma_done)),
    case("rdma-error", "8166 4.2.4", Broken(rdma_error)),
    case("stray-reply", "8167 5.2", Broken(stray_reply)),
    case("drops-keep-receives", "8166 3.3.1", Broken(drops_keep_receives)),
    case("unknown-version", "8166 4.5.1", Broken(unknown_version)),
    case("unknown-procedure", "8166 4.5.2", Broken(|_, c| procedures(c, &[5, 1 << 24, u32::MAX]))),
    case("rdma-msgp", "8166 4.6.1", Broken(|_, c| procedures(c, &[MSGP]))),
    case("nomsg-without-chunks", "8166 4.5.2", Broken(|_, c| procedures(c, &[NOMSG]))),
    case("msg-without-call", "8166 4.5.2", Broken(msg_without_call)),
    case("xid-mismatch", "8166 4.5.2", Broken(xid_mismatch)),
    case("xid-mismatch-long-call", "8166 4.5.2", Broken(xid_mismatch_long_call)),
    case("truncated-lists", "8166 4.5.2", Broken(truncated_lists)),
    case("huge-segment-count", "8166 4.5.2", Broken(huge_segment_count)),
    case("endless-lists", "8166 4.5.2", Broken(endless_lists)),
    case("errors-keep-receives", "8166 3.3.1", Broken(errors_keep_receives)),
    case("garbage-arguments", "8166 4.5.2", Broken(garbage_arguments)),
    case("oversized-send", POLICY, Broken(oversized_send)),
];

/// The four fixed words of a header, then `rest`.
fn header(procedure: u32, rest: &[u32]) -> Vec<u8> {
    words(&[&[next_xid(), 1, 1, procedure], rest].concat())
}

/// A NULL Call after a header that `spoil` has changed.
fn null(spoil: impl FnOnce(&mut Header)) -> Vec<u8> {
    let rpc = Rpc::null();
    let mut header = Header::new(rpc.xid, 1);
    spoil(&mut header);
    header.encode(&rpc.call.bytes)
}

/// Each message must draw nothing, and leave the connection usable.
fn dropped(client: &mut Client, messages: &[Vec<u8>]) -> Result {
    for message in messages {
        client.link.send(message)?;
        client.ping().context(format!("after {message:02x?}"))?;
    }
    match client.link.receive_within(QUIET)? {
        Some(answer) => fail!("got the answer {:02x?}", answer.bytes),
        None => Ok(()),
    }
}

fn short_message(_: &Export, client: &mut Client) -> Result {
    let (good, other_version) = (null(|_| {}), null(|header| header.version = 2));
    let mut messages = [0, 1, 4, 15, 16, 20, 24, 27]
        .map(|len| good[..len].to_vec())
        .to_vec();
    messages.push(other_version[..MIN_HEADER - 1].to_vec());
    dropped(client, &messages)
}

fn rdma_done(_: &Export, client: &mut Client) -> Result {
    dropped(
        client,
        &[header(DONE, &[]), null(|header| header.procedure = DONE)],
    )
}

fn rdma_error(_: &Export, client: &mut Client) -> Result {
    let bodies: [&[u32]; 3] = [&[ERR_CHUNK], &[ERR_VERS, 1, 1], &[99, 0, 0, 0]];
    dropped(client, &bodies.map(|body| header(ERROR, body)))
}

/// An RPC Reply, though the server has made no callback.
fn stray_reply(_: &Export, client: &mut Client) -> Result {
    let rpc = Rpc::null();
    dropped(client, &[Header::new(rpc.xid, 1).encode(&rpc.reply.bytes)])
}

/// More messages than the server has Receives.
fn more_than_posted(client: &Client) -> usize {
    client.grant as usize * 2 + 16
}

fn drops_keep_receives(_: &Export, client: &mut Client) -> Result {
    dropped(
        client,
        &vec![header(DONE, &[0; 3]); more_than_posted(client)],
    )
}

fn errors_keep_receives(_: &Export, client: &mut Client) -> Result {
    procedures(client, &vec![5; more_than_posted(client)])
}

fn unknown_version(_: &Export, client: &mut Client) -> Result {
    for version in [0, 2, 1 << 24, u32::MAX] {
        // Nothing after the version has a meaning, the procedure included.
        for procedure in [MSG, 77] {
            let xid = next_xid();
            client
                .link
                .send(&words(&[xid, version, 1, procedure, 9, 9, 9]))?;
            check_error(
                &client.link.receive()?.bytes,
                xid,
                version,
                &[ERR_VERS, 1, 1],
            )?;
        }
    }
    client.ping()
}

fn procedures(client: &mut Client, procedures: &[u32]) -> Result {
    for &procedure in procedures {
        let message = null(|header| header.procedure = procedure);
        client
            .expect_err_chunk(&message)
            .context(format!("procedure {procedure}"))?;
    }
    Ok(())
}

fn msg_without_call(_: &Export, client: &mut Client) -> Result {
    client.expect_err_chunk(&header(MSG, &[0; 3]))
}

fn xid_mismatch(_: &Export, client: &mut Client) -> Result {
    client.expect_err_chunk(&null(|header| header.xid = next_xid()))
}

fn xid_mismatch_long_call(_: &Export, client: &mut Client) -> Result {
    let mut call = client.prepare(Rpc::null(), &shape().long_call(1))?;
    call.header.xid = next_xid();
    client.expect_err_chunk(&call.bytes())
}

/// Cuts a header that has all three lists at every word, and within its last word.
fn truncated_lists(_: &Export, client: &mut Client) -> Result {
    let shape = shape()
        .long_call(2)
        .write_chunk(&[64, 64])
        .reply_chunk(&[512]);
    let call = client.prepare(Rpc::null(), &shape)?;
    let whole = call.bytes();
    for len in (MIN_HEADER..whole.len())
        .step_by(4)
        .chain([whole.len() - 1])
    {
        client
            .expect_err_chunk(&whole[..len])
            .context(format!("cut at {len}"))?;
    }
    client.exchange(&call).map(drop)
}

/// Some of these counts wrap to a small size when multiplied by 4 or 16.
fn huge_segment_count(_: &Export, client: &mut Client) -> Result {
    for count in [1000, 1 << 28, (1 << 28) + 1, 1 << 30, 1 << 31, u32::MAX] {
        let write_chunk = header(MSG, &[0, 1, count, 0, 0, 0, 0, 0, 0, 0]);
        let reply_chunk = header(MSG, &[0, 0, 1, count, 0, 0, 0, 0, 0, 0]);
        for message in [write_chunk, reply_chunk] {
            client
                .expect_err_chunk(&message)
                .context(format!("{count} segments"))?;
        }
    }
    Ok(())
}

/// Lists that run on to the end of the Receive buffer.
fn endless_lists(_: &Export, client: &mut Client) -> Result {
    let size = client.call_limit();
    let reads = header(MSG, &[1, 4, 1, 4, 0, 0].repeat(size));
    let writes = header(MSG, &[&[0], &[1, 0].repeat(size)[..]].concat());
    client
        .expect_err_chunk(&reads[..size])
        .context("Read list")?;
    client
        .expect_err_chunk(&writes[..size])
        .context("Write list")
}

fn garbage_arguments(export: &Export, client: &mut Client) -> Result {
    let mut rpc = Rpc::garbage(export, V3, Read(0, 512));
    rpc.call.bytes.truncate(rpc.call.bytes.len() - 8);
    client.call(rpc, &shape().write_chunk(&[512])).map(drop)
}

fn oversized_send(_: &Export, client: &mut Client) -> Result {
    let mut message = null(|_| {});
    message.resize(client.server.receive_size + (64 << 10), 0);
    match client
        .link
        .send(&message)
        .and_then(|()| client.link.receive())
    {
        Err(Stop::Closed(_)) => Ok(()),
        Err(stop) => Err(stop),
        Ok(_) => fail!("a Send of {} bytes was answered", message.len()),
    }
}
