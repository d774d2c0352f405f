// SPDX-License-Identifier: GPL-2.0

//! A message cannot be Sent unless it was checked against the negotiated threshold.

use crate::{
    os::{alloc::Reclaim, memory::Readable},
    protocol::{
        inline::{Inline, PlainHeader},
        message::Remainder,
        negotiate::{SendThreshold, Terms},
        xdr::Xid,
    },
    sunrpc::xdr::{Buffer, Framed},
    verbs::{Handler, Live},
};
use kernel::error::Result;

fn a_bare_buffer(
    live: &Live<'_, impl Handler>,
    checked: &Inline<PlainHeader>,
    buffer: &Buffer<'_, Readable>,
) -> Result {
    let batch = live.batch(Xid(1), Reclaim::Wait)?;
    #[cfg(twin)]
    batch.send(&Framed(checked, buffer), None);
    #[cfg(broken)]
    batch.send(buffer, None); // E0277
    #[cfg(broken)]
    batch.send(&Framed(checked.header(), buffer), None); // E0308
    Ok(())
}

fn a_threshold_of_our_own(header: PlainHeader, body: Remainder, terms: Terms) {
    #[cfg(twin)]
    Inline::new(header, body, terms.send);
    #[cfg(broken)]
    Inline::new(header, body, terms.receive); // E0308
    #[cfg(broken)]
    Inline::new(header, body, SendThreshold(4096)); // E0423
}

fn a_change_after_the_check(mut checked: Inline<PlainHeader>, longer: Remainder) {
    #[cfg(twin)]
    let _ = checked.body();
    #[cfg(broken)]
    let _ = core::mem::replace(&mut checked.body, longer); // E0616
}
