// SPDX-License-Identifier: GPL-2.0

//! A server that sends the kernel's client one bad Reply.

use super::{case, held::Held, Body::Mounted, Case, POLICY};
use crate::{
    export::Export,
    mount::Mount,
    nfs::{next_xid, Version::V3},
    outcome::Result,
    relay::{Response, GRANT},
    wire::{Segment, DONE, ERROR, ERR_CHUNK, ERR_VERS, MSGP, NOMSG},
    xdr::words,
};

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("honest-server", "8166 3.4.6", Mounted(V3, Held::works)),
    case("reply-short", "8166 4.5", Mounted(V3, short)),
    case("reply-truncated-lists", "8166 4.5", Mounted(V3, truncated_lists)),
    case("reply-unknown-version", "8166 4.5", Mounted(V3, unknown_version)),
    case("reply-unknown-procedure", "8166 4.5", Mounted(V3, |e, m| procedures(e, m, &[5, !0]))),
    case("reply-msgp-or-done", "8166 4.6", Mounted(V3, |e, m| procedures(e, m, &[MSGP, DONE]))),
    case("reply-huge-segment-count", "8166 4.5", Mounted(V3, huge_segment_count)),
    case("reply-bad-error", "8166 4.5", Mounted(V3, bad_error)),
    case("reply-unknown-xid", POLICY, Mounted(V3, unknown_xid)),
    case("reply-duplicate", POLICY, Mounted(V3, duplicate)),
    case("reply-err-chunk", "8166 4.5.2", Mounted(V3, |e, m| error(e, m, &[ERR_CHUNK]))),
    case("reply-err-vers", "8166 4.5.1", Mounted(V3, |e, m| error(e, m, &[ERR_VERS, 2, 3]))),
    case("reply-length-beyond-offer", "8166 3.4.6", Mounted(V3, length_beyond_offer)),
    case("reply-lengths-overflow", "8166 3.4.6", Mounted(V3, lengths_overflow)),
    case("reply-chunk-not-offered", "8166 4.3.3", Mounted(V3, chunk_not_offered)),
    case("reply-with-read-list", "8166 4.3.1", Mounted(V3, with_read_list)),
    case("reply-xid-mismatch", "8166 4.2.1", Mounted(V3, xid_mismatch)),
    case("reply-ignores-write-chunk", "8166 6.1", Mounted(V3, ignores_write_chunk)),
];

/// The Reply's bytes after `spoil`.
fn spoiled(response: &Response, spoil: impl FnOnce(&mut Response)) -> Vec<u8> {
    let mut response = response.clone();
    spoil(&mut response);
    response.bytes()
}

/// Sends `messages` before any data is placed. The read must go on waiting for its true Reply.
fn dropped(
    export: &Export,
    mount: &mut Mount,
    messages: impl Fn(&Response) -> Vec<Vec<u8>>,
) -> Result {
    let held = Held::start(mount, 0)?;
    for message in messages(&held.response) {
        mount.relay.link()?.send(&message)?;
        // The wait also lets the client post its Receive again. One Call entitles us to one
        // Receive, and on iWARP a Send that finds none ends the connection.
        ensure!(
            held.still_waits(mount)?,
            "the RPC ended, or the connection did"
        );
    }
    held.complete(export, mount)
}

/// Places the data and sends the spoiled Reply. The read must fail, and the next must work.
fn fails(export: &Export, mount: &mut Mount, spoil: impl FnOnce(&Response) -> Vec<u8>) -> Result {
    let held = Held::start(mount, 0)?;
    mount.relay.place(&held.response)?;
    mount.relay.link()?.send(&spoil(&held.response))?;
    held.fails(mount)?;
    Held::works(export, mount)
}

/// The client may drop the spoiled Reply, fail the RPC or resend it, but must not believe it.
fn disbelieved(export: &Export, mount: &mut Mount, spoil: impl FnOnce(&mut Response)) -> Result {
    let held = Held::start(mount, 0)?;
    let reply = spoiled(&held.response, spoil);
    mount.relay.send_risking_disconnect(&reply)?;
    if held.still_waits(mount)? {
        return held.complete(export, mount);
    }
    held.stays_unfooled(export, mount)?;
    Held::works(export, mount)
}

fn cut(response: &Response, lengths: &[usize]) -> Vec<Vec<u8>> {
    lengths
        .iter()
        .map(|&len| response.bytes()[..len].to_vec())
        .collect()
}

fn short(export: &Export, mount: &mut Mount) -> Result {
    dropped(export, mount, |response| cut(response, &[0, 3, 12, 16, 27]))
}

fn truncated_lists(export: &Export, mount: &mut Mount) -> Result {
    dropped(export, mount, |response| cut(response, &[28, 36, 44, 48]))
}

fn unknown_version(export: &Export, mount: &mut Mount) -> Result {
    dropped(export, mount, |response| {
        [0, 2]
            .map(|version| spoiled(response, |bad| bad.header.version = version))
            .into()
    })
}

fn procedures(export: &Export, mount: &mut Mount, procedures: &[u32]) -> Result {
    dropped(export, mount, |response| {
        let with = |&procedure| spoiled(response, |bad| bad.header.procedure = procedure);
        procedures.iter().map(with).collect()
    })
}

fn huge_segment_count(export: &Export, mount: &mut Mount) -> Result {
    dropped(export, mount, |response| {
        let with = |count| {
            let mut bytes = response.bytes();
            bytes[24..28].copy_from_slice(&words(&[count]));
            bytes
        };
        [(1 << 28) + 1, u32::MAX].map(with).into()
    })
}

fn error_message(response: &Response, body: &[u32]) -> Vec<u8> {
    words(&[&[response.header.xid, 1, GRANT, ERROR], body].concat())
}

fn bad_error(export: &Export, mount: &mut Mount) -> Result {
    let bodies: [&[u32]; 3] = [&[], &[99, 0, 0], &[ERR_VERS, 1]];
    dropped(export, mount, |response| {
        bodies.map(|body| error_message(response, body)).into()
    })
}

fn unknown_xid(export: &Export, mount: &mut Mount) -> Result {
    dropped(export, mount, |response| {
        let mut stray = response.clone();
        stray.header.xid ^= 1 << 31;
        stray.inline[..4].copy_from_slice(&words(&[stray.header.xid]));
        vec![stray.bytes(), error_message(&stray, &[ERR_CHUNK])]
    })
}

/// One copy races with the first Reply, and another comes while the next RPC waits.
fn duplicate(export: &Export, mount: &mut Mount) -> Result {
    let held = Held::start(mount, 4096)?;
    let reply = held.response.bytes();
    mount.relay.place(&held.response)?;
    mount
        .relay
        .link()?
        .send_burst(&[reply.clone(), reply.clone()])?;
    held.succeeds(export, mount)?;
    dropped(export, mount, |_| vec![reply.clone()])
}

fn error(export: &Export, mount: &mut Mount, body: &[u32]) -> Result {
    fails(export, mount, |response| error_message(response, body))
}

fn length_beyond_offer(export: &Export, mount: &mut Mount) -> Result {
    for excess in [4, 1 << 20] {
        fails(export, mount, |response| {
            spoiled(response, |bad| bad.header.writes[0][0].length += excess)
        })?;
    }
    Ok(())
}

/// Two more segments whose lengths leave the 32-bit sum as it was.
fn lengths_overflow(export: &Export, mount: &mut Mount) -> Result {
    disbelieved(export, mount, |bad| {
        let chunk = &mut bad.header.writes[0];
        chunk.extend(
            [Segment {
                length: 1 << 31,
                ..chunk[0]
            }; 2],
        );
    })
}

fn chunk_not_offered(export: &Export, mount: &mut Mount) -> Result {
    disbelieved(export, mount, |bad| {
        bad.header.procedure = NOMSG;
        bad.header.reply = bad.header.writes.pop();
        bad.inline.clear();
    })
}

fn with_read_list(export: &Export, mount: &mut Mount) -> Result {
    disbelieved(export, mount, |bad| {
        bad.header.reads.push((4, bad.header.writes[0][0]))
    })
}

fn xid_mismatch(export: &Export, mount: &mut Mount) -> Result {
    disbelieved(export, mount, |bad| {
        bad.inline[..4].copy_from_slice(&words(&[next_xid()]))
    })
}

/// A short result comes inline, and the offered Write chunk is not even echoed.
fn ignores_write_chunk(export: &Export, mount: &mut Mount) -> Result {
    const SHORT: u32 = 64;
    disbelieved(export, mount, |bad| {
        bad.header.writes.clear();
        // The count, the end-of-file flag and the length of the data.
        bad.inline.truncate(bad.inline.len() - 12);
        bad.inline.extend(words(&[SHORT, 1, SHORT]));
        bad.inline.extend(&export.contents[..SHORT as usize]);
    })
}
