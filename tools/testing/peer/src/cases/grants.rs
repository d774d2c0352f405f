// SPDX-License-Identifier: GPL-2.0

//! How the kernel's client follows a server's credit grants, sane or not.

use super::{
    case,
    held::{reads_right, Held, LEN},
    Body::Mounted,
    Case, POLICY,
};
use crate::{
    export::Export,
    mount::Mount,
    nfs::{Version::V3, V3_READ},
    outcome::{Context, Result},
    relay::GRANT,
};

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("grant-obeyed", "8166 3.3.1", Mounted(V3, |e, m| granted(e, m, 2, 2))),
    case("grant-zero", POLICY, Mounted(V3, |e, m| granted(e, m, 0, 1))),
    case("grant-enormous", POLICY, Mounted(V3, enormous)),
    case("one-credit-after-reconnect", "8166 3.3.3", Mounted(V3, after_reconnect)),
];

const READERS: usize = 5;

/// Starts the readers and shows that exactly `expected` Calls are open at once.
fn window_is(export: &Export, mount: &mut Mount, expected: usize) -> Result {
    let jobs: Vec<_> = (0..READERS)
        .map(|index| mount.read(index * LEN, LEN))
        .collect();
    let mut open = Vec::new();
    while open.len() < expected {
        open.push(mount.hold(|request| request.is_v3(V3_READ))?);
    }
    let extra = mount.watch()?.len();
    ensure!(
        extra == 0,
        "{} Calls were open at once, not {expected}",
        expected + extra
    );
    mount.relay.grant = GRANT;
    open.iter()
        .try_for_each(|request| mount.relay.answer(request))?;
    for (index, job) in jobs.into_iter().enumerate() {
        reads_right(export, mount, job, index * LEN)?;
    }
    Ok(())
}

fn granted(export: &Export, mount: &mut Mount, grant: u32, expected: usize) -> Result {
    mount.relay.grant = grant;
    Held::works(export, mount)?;
    window_is(export, mount, expected).context(format!("granted {grant}"))
}

/// The first of these is 0 once sunrpc has scaled it in 32 bits.
fn enormous(export: &Export, mount: &mut Mount) -> Result {
    [1 << 24, u32::MAX]
        .into_iter()
        .try_for_each(|grant| granted(export, mount, grant, READERS))
}

fn after_reconnect(export: &Export, mount: &mut Mount) -> Result {
    let (first, second) = (Held::start(mount, 0)?, Held::start(mount, LEN)?);
    mount.relay.hang_up();
    let request = mount.hold(|_| true)?;
    ensure!(
        mount.watch()?.is_empty(),
        "a second Call came before the first Reply"
    );
    mount.relay.answer(&request)?;
    first.recovers(export, mount)?;
    second.recovers(export, mount)
}
