// SPDX-License-Identifier: GPL-2.0

//! What a server can reach of the kernel client's memory, and for how long.

use super::{
    case,
    held::{Held, LEN},
    Body::Mounted,
    Case, POLICY,
};
use crate::{
    export::{pattern, Export},
    link::Link,
    mount::Mount,
    nfs::{next_xid, Version::V3, V3_WRITE},
    outcome::{same_bytes, Result, Stop},
    xdr::{padded, words, Stream},
};

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("invalidate-own-key", "8797 4.1", Mounted(V3, invalidate_own_key)),
    case("invalidate-other-key", "8797 4.1", Mounted(V3, invalidate_other_key)),
    case("invalidate-unknown-key", "8797 4.1", Mounted(V3, invalidate_unknown_key)),
    case("write-after-reply", "8166 4.4.1", Mounted(V3, write_after_reply)),
    case("read-after-reply", "8166 4.4.1", Mounted(V3, read_after_reply)),
    case("call-repeated", POLICY, Mounted(V3, call_repeated)),
    case("write-past-segment", "8166 8.1.2", Mounted(V3, write_past_segment)),
    case("read-of-write-chunk", "8166 8.1.2", Mounted(V3, read_of_write_chunk)),
    case("client-pads-with-zeros", POLICY, Mounted(V3, pads_with_zeros)),
];

/// `access` must be refused, which ends the connection.
fn refused(mount: &mut Mount, access: impl FnOnce(&mut Link) -> Result) -> Result {
    let link = mount.relay.link()?;
    // On iWARP a refused Write completes, and only the disconnect tells.
    match access(link).and_then(|()| link.receive()) {
        Err(Stop::Closed(_)) => mount.relay.hang_up(),
        Err(stop) => fail!("the access was allowed: {stop}"),
        Ok(_) => fail!("the access was allowed"),
    }
    Ok(())
}

/// GARBAGE_ARGS makes sunrpc encode the Call again, with the same XID. On one connection, the
/// client could not tell which of the two exposures of its memory a Reply ends.
fn call_repeated(export: &Export, mount: &mut Mount) -> Result {
    const GARBAGE_ARGS: u32 = 4;

    let held = Held::start(mount, 0)?;
    let mut refusal = held.response.clone();
    refusal.header.writes[0]
        .iter_mut()
        .for_each(|it| it.length = 0);
    refusal.inline = words(&[refusal.header.xid, 1, 0, 0, 0, GARBAGE_ARGS]);
    mount.relay.send_risking_disconnect(&refusal.bytes())?;
    held.recovers(export, mount)
}

fn invalidate_own_key(export: &Export, mount: &mut Mount) -> Result {
    for round in 0..4 {
        let held = Held::start(mount, round)?;
        mount
            .relay
            .deliver(&held.response, Some(held.sink.handle))?;
        held.succeeds(export, mount)?;
    }
    Ok(())
}

fn invalidate_other_key(export: &Export, mount: &mut Mount) -> Result {
    let (first, second) = (Held::start(mount, 0)?, Held::start(mount, LEN)?);
    let sent = mount
        .relay
        .deliver(&first.response, Some(second.sink.handle));
    mount.relay.tolerate(sent)?;
    first.recovers(export, mount)?;
    second.recovers(export, mount)
}

fn invalidate_unknown_key(export: &Export, mount: &mut Mount) -> Result {
    let held = Held::start(mount, 0)?;
    let sent = mount
        .relay
        .deliver(&held.response, Some(held.sink.handle ^ 0x0055_5500));
    mount.relay.tolerate(sent)?;
    held.recovers(export, mount)
}

fn write_after_reply(export: &Export, mount: &mut Mount) -> Result {
    let held = Held::start(mount, 0)?;
    let sink = held.sink;
    mount.relay.deliver(&held.response, None)?;
    let buffer = held.succeeds(export, mount)?;
    refused(mount, |link| link.write(sink.handle, sink.offset, &[0; 64]))?;
    same_bytes("the application's buffer", &buffer, &export.contents[..LEN])?;
    Held::works(export, mount)
}

fn read_after_reply(export: &Export, mount: &mut Mount) -> Result {
    let job = mount.write(pattern(next_xid(), LEN), LEN);
    let request = mount.hold(|request| request.is_v3(V3_WRITE))?;
    let Some(&(_, source)) = request.header.reads.first() else {
        fail!("the client sent no Read chunk");
    };
    mount.relay.answer(&request)?;
    let _buffer = mount.finish(job)??;
    refused(mount, |link| {
        link.read(source.handle, source.offset, 4).map(drop)
    })?;
    Held::works(export, mount)
}

fn write_past_segment(export: &Export, mount: &mut Mount) -> Result {
    let held = Held::start(mount, 0)?;
    let end = held.sink.offset + u64::from(held.sink.length);
    refused(mount, |link| link.write(held.sink.handle, end, &[0; 4]))?;
    held.recovers(export, mount)
}

fn read_of_write_chunk(export: &Export, mount: &mut Mount) -> Result {
    let held = Held::start(mount, 0)?;
    refused(mount, |link| {
        link.read(held.sink.handle, held.sink.offset, 4).map(drop)
    })?;
    held.recovers(export, mount)
}

/// The application's buffer goes on past the bytes written, and none of the rest may be sent.
fn pads_with_zeros(_: &Export, mount: &mut Mount) -> Result {
    for len in [400, 1, 202, 303, LEN + 1, LEN + 2, LEN + 3] {
        let buffer = pattern(next_xid(), padded(len) + 4);
        let mut want = Stream::default();
        want.opaque(&buffer[..len]);
        let job = mount.write(buffer, len);
        let request = mount.hold(|request| request.is_v3(V3_WRITE))?;
        let start = request.call.len().saturating_sub(want.bytes.len());
        want.check("the end of the WRITE Call", &request.call[start..])?;
        mount.relay.answer(&request)?;
        mount.finish(job)??;
    }
    Ok(())
}
