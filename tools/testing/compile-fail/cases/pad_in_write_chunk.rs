// SPDX-License-Identifier: GPL-2.0

//! A pad cannot enter a Write chunk.

use crate::protocol::{
    chunk::WriteChunk,
    message::{Layout, Payload},
    xdr::{Position, Unpadded},
};

fn a_padded_length(chunk: WriteChunk<'_>, position: Position, len: Unpadded) {
    #[cfg(twin)]
    chunk.place(Payload::new(position, len));
    #[cfg(broken)]
    chunk.place(Payload::new(position, len.padded())); // E0308
}

fn the_page_list(chunk: WriteChunk<'_>, payload: Payload, reply: Layout) {
    #[cfg(twin)]
    chunk.place(payload);
    #[cfg(broken)]
    chunk.place(reply.pages()); // E0308
    #[cfg(broken)]
    chunk.transfers(reply.pages(), 0); // E0624
}
