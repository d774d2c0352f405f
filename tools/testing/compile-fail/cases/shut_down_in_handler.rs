// SPDX-License-Identifier: GPL-2.0

//! Shutting a connection down waits for all who borrow its hardware, so they cannot ask for it.

use crate::{
    observe::Cause,
    verbs::{Handler, Live, Shared},
};

fn in_a_handler(live: &Live<'_, impl Handler>) {
    #[cfg(twin)]
    live.fail(Cause::Closed);
    #[cfg(broken)]
    live.shut_down(Cause::Closed); // E0599
}

fn while_borrowing(mut connection: Shared<impl Handler>) {
    let live = connection.live();
    #[cfg(twin)]
    drop(live);
    connection.shut_down(Cause::Closed); // E0502
}
