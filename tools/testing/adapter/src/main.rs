// SPDX-License-Identifier: GPL-2.0

//! `rpcrdma-adapter SOCKET=MAC...`: serves a PCI function on each socket, all on one network.
//!
//! It prints "ready" once QEMU can connect, then any violations. It ends when every QEMU has gone.

use anyhow::{ensure, Context, Result};
use rpcrdma_adapter::{
    server::{listen, Shared},
    Adapter, Function,
};
use std::{env, panic, path::Path, process, thread};

const USAGE: &str = "usage: rpcrdma-adapter SOCKET=MAC...";

fn parse_mac(text: &str) -> Option<u64> {
    let bytes: Vec<_> = text.split(':').collect();
    let well_formed = bytes.len() == 6 && bytes.iter().all(|byte| byte.len() == 2);
    u64::from_str_radix(&bytes.concat(), 16)
        .ok()
        .filter(|_| well_formed)
}

fn main() -> Result<()> {
    // With one thread gone, a guest would hang instead of failing.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));

    let (mut servers, mut functions) = (Vec::new(), Vec::new());
    for argument in env::args().skip(1) {
        let (socket, mac) = argument.rsplit_once('=').context(USAGE)?;
        let mac = parse_mac(mac).with_context(|| format!("`{mac}` is not a MAC address"))?;
        functions.push(Function::new(
            socket.rsplit('/').next().unwrap_or(socket),
            mac,
        ));
        servers.push(listen(Path::new(socket))?);
    }
    ensure!(!servers.is_empty(), USAGE);
    println!("ready");

    let shared: &Shared = Box::leak(Box::new(Shared::new(Adapter::new(functions))));
    thread::spawn(|| shared.run_timers());
    thread::scope(|scope| {
        for (function, server) in servers.iter().enumerate() {
            scope.spawn(move || {
                if let Err(error) = shared.serve(server, function) {
                    eprintln!("adapter: {error:#}");
                }
            });
        }
    });
    Ok(())
}
