// SPDX-License-Identifier: GPL-2.0

//! The command line.

use crate::server::Server;
use clap::{arg, value_parser, Command};
use clap_complete::Shell;
use std::{path::PathBuf, time::Duration};

fn id(typed: &str) -> Result<u64, &'static str> {
    // A trace prints `conn=7`.
    let number = typed.trim().trim_start_matches("conn=").parse();
    number.map_err(|_| "expected a number from the first column of `rpcrdmactl list --all`")
}

fn interval(typed: &str) -> Result<Duration, &'static str> {
    match typed.trim().trim_end_matches(['s', 'S', ' ']).parse() {
        Ok(seconds @ 0.1..=86400.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds, from 0.1 to 86400"),
    }
}

fn positive(typed: &str) -> Result<usize, &'static str> {
    let number = typed.trim().parse().ok().filter(|&number| number > 0);
    number.ok_or("expected a whole number above zero")
}

pub fn command() -> Command {
    Command::new("rpcrdmactl")
        .about("Inspect NFS over RDMA")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .arg(arg!(-j --json "Print JSON (list, show, top and check)").global(true))
        .arg(
            arg!(--root <DIR> "Read DIR/sys and DIR/proc")
                .value_parser(value_parser!(PathBuf))
                .default_value("/")
                .global(true),
        )
        .subcommands([
            Command::new("list")
                .about("List listeners and connections")
                .arg(arg!(-a --all "Include closed connections, with their causes")),
            Command::new("show")
                .about("Show all about one connection, open or closed")
                .arg(arg!(<ID> "Its number in the list, the log or a trace").value_parser(id)),
            Command::new("top")
                .about("Watch the busiest connections")
                .args([
                    arg!(-i --interval <SECONDS> "Time between updates")
                        .value_parser(interval)
                        .default_value("1"),
                    arg!(-n --count <N> "Stop after N updates").value_parser(positive),
                    arg!(-l --limit <N> "Show N connections [default: 20 on a terminal, else all]")
                        .value_parser(positive),
                ]),
            Command::new("metrics").about("Print metrics in Prometheus text format"),
            Command::new("check")
                .about("Check the module, devices, listeners and the way to a server")
                .arg(
                    arg!([SERVER] "A name or address, with or without a port")
                        .value_parser(Server::parse),
                ),
            Command::new("report")
                .about("Write one file to attach to a bug report")
                .arg(
                    arg!(-o --output <FILE> "A new file, or - for standard output")
                        .value_parser(value_parser!(PathBuf)),
                ),
            Command::new("completions")
                .about("Print a shell's completion script")
                .arg(
                    arg!(<SHELL>)
                        .value_parser(value_parser!(Shell))
                        .ignore_case(true),
                ),
        ])
}
