// SPDX-License-Identifier: GPL-2.0

//! The command `top`: rates, from the difference between two readings.

use crate::{
    machine::Machine,
    record::Record,
    text::{bytes, document, micros, table},
};
use anyhow::Result;
use serde_json::{json, Value};
use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    thread,
    time::{Duration, Instant},
};

const HEADING: [&str; 9] = [
    "ID",
    "ROLE",
    "PEER",
    "CALLS/S",
    "SENT/S",
    "RECEIVED/S",
    "LATENCY",
    "CREDITS",
    "WAITS/S",
];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
const TERMINAL_ROWS: usize = 20;

pub struct Options {
    pub interval: Duration,
    pub count: Option<usize>,
    pub limit: Option<usize>,
    pub json: bool,
}

/// What one connection did in each second of an interval.
struct Rates<'a> {
    record: &'a Record,
    calls: f64,
    sent: f64,
    received: f64,
    waits: f64,
    /// The mean, in microseconds, if any RPC ended.
    latency: Option<u64>,
}

impl<'a> Rates<'a> {
    fn new(before: Option<&Record>, record: &'a Record, seconds: f64) -> Self {
        let grown =
            |total: &dyn Fn(&Record) -> u64| total(record).saturating_sub(before.map_or(0, total));
        let field = |key| grown(&|record| record.number(key));
        let rate = |amount: u64| amount as f64 / seconds;
        let waits = ["credit_waits", "sq_waits", "memory_waits"];
        Self {
            record,
            calls: rate(field("calls")),
            sent: rate(grown(&|record| record.traffic().0)),
            received: rate(grown(&|record| record.traffic().1)),
            waits: waits.map(field).map(rate).iter().sum(),
            latency: field("latency_sum_us").checked_div(field("replies")),
        }
    }

    fn row(&self) -> [String; 9] {
        let text = |key| self.record.text(key).to_owned();
        [
            text("id"),
            text("role"),
            text("peer"),
            format!("{:.1}", self.calls),
            bytes(self.sent as u64),
            bytes(self.received as u64),
            self.latency.map_or("-".into(), micros),
            self.record.credits(),
            format!("{:.1}", self.waits),
        ]
    }

    fn to_json(&self) -> Value {
        let mut object = self.record.to_json();
        object["rates"] = json!({
            "calls": self.calls,
            "bytes_sent": self.sent,
            "bytes_received": self.received,
            "waits": self.waits,
            "mean_latency_us": self.latency,
        });
        object
    }
}

/// The rates of the connections in `now`, busiest first.
fn rates<'a>(before: &[Record], now: &'a [Record], seconds: f64) -> Vec<Rates<'a>> {
    let before: HashMap<_, _> = before.iter().map(|record| (record.id(), record)).collect();
    let rates = |record: &'a Record| Rates::new(before.get(&record.id()).copied(), record, seconds);
    let mut rates: Vec<_> = now.iter().map(rates).collect();
    rates.sort_by(|a, b| (b.sent + b.received).total_cmp(&(a.sent + a.received)));
    rates
}

pub fn run(machine: &Machine, options: &Options, out: &mut impl Write) -> Result<()> {
    let screen = !options.json && io::stdout().is_terminal();
    let limit = options.limit.or(screen.then_some(TERMINAL_ROWS));
    let mut before = (machine.open_connections()?, Instant::now());
    for _ in 0..options.count.unwrap_or(usize::MAX) {
        thread::sleep(options.interval);
        let now = (machine.open_connections()?, Instant::now());
        let seconds = (now.1 - before.1).as_secs_f64();
        let mut rates = rates(&before.0, &now.0, seconds);
        rates.truncate(limit.unwrap_or(usize::MAX));

        if options.json {
            let connections: Value = rates.iter().map(Rates::to_json).collect();
            document(json!({"seconds": seconds, "connections": connections}), out)?;
        } else {
            let (clear, all) = (if screen { CLEAR_SCREEN } else { "" }, now.0.len());
            writeln!(out, "{clear}{} of {all} connections", rates.len())?;
            table(HEADING, rates.iter().map(Rates::row), out)?;
            writeln!(out)?;
        }
        out.flush()?;
        before = now;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_differences_by_id_with_the_busiest_first() {
        let before = Record::parse_all(
            "id: 1\ncalls: 9999\n\n\
             id: 2\nrole: server\ncalls: 10\nreplies: 10\nlatency_sum_us: 9000\n\
             write_chunk_bytes: 100\n\n\
             id: 3\ncalls: 7\n",
        );
        let now = Record::parse_all(
            "id: 2\nrole: server\ncalls: 16\nreplies: 14\nlatency_sum_us: 9800\n\
             write_chunk_bytes: 300\ninline_bytes_sent: 20\nsq_waits: 1\ncredit_waits: 2\n\n\
             id: 3\ncalls: 7\n\n\
             id: 4\nrole: client\ncalls: 2\nwrite_chunk_bytes: 4096\n",
        );
        let rows = rates(&before, &now, 2.0);
        let rows: Vec<_> = rows.iter().map(|rates| rates.row().join(" ")).collect();
        assert_eq!(
            rows,
            [
                "4 client - 1.0 0B 2.0KiB - -/- 0.0",
                "2 server - 3.0 110B 0B 200us -/- 1.5",
                "3 - - 0.0 0B 0B - -/- 0.0",
            ]
        );
    }
}
