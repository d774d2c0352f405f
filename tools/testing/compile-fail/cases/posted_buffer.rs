// SPDX-License-Identifier: GPL-2.0

//! A buffer cannot be touched once it is posted.

use crate::verbs::{Connection, Handler, Ready, Received};

fn a_receive(connection: &Connection<impl Handler>, message: Received) {
    #[cfg(twin)]
    message.bytes();
    connection.repost(message);
    #[cfg(broken)]
    message.bytes(); // E0382
}

fn a_slice_of_a_receive(connection: &Connection<impl Handler>, message: Received) {
    let bytes = message.bytes();
    #[cfg(twin)]
    bytes.first();
    connection.repost(message); // E0505
    #[cfg(broken)]
    bytes.first();
}

fn a_second_owner(connection: &Connection<impl Handler>, message: Received) {
    #[cfg(twin)]
    connection.repost(message);
    #[cfg(broken)]
    connection.repost(message.clone()); // E0599
}

fn a_send(batch: Ready<'_, impl Handler>) {
    batch.post();
    #[cfg(broken)]
    batch.post(); // E0382
}
