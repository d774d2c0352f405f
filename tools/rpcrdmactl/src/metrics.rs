// SPDX-License-Identifier: GPL-2.0

//! The command `metrics`: Prometheus text format, version 0.0.4.

use crate::record::{Kind, Record, Snapshot};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    io::{self, Write},
};

/// The lines of each metric, which the format wants together.
#[derive(Default)]
struct Families(BTreeMap<String, Family>);

struct Family {
    name: String,
    lines: String,
}

impl Families {
    fn get(&mut self, name: &str, kind: &str, help: &str) -> &mut Family {
        self.0.entry(name.into()).or_insert_with(|| Family {
            name: format!("rpcrdma_{name}"),
            lines: format!("# HELP rpcrdma_{name} {help}.\n# TYPE rpcrdma_{name} {kind}\n"),
        })
    }
}

impl Family {
    fn add(&mut self, suffix: &str, labels: &str, value: impl Display) {
        self.lines += &format!("{}{suffix}{{{labels}}} {value}\n", self.name);
    }
}

/// A value holds no newline, since a record has a line for each.
fn label(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('"', "\\\"");
    format!("{name}=\"{value}\"")
}

fn labels(record: &Record, keys: &[&str]) -> String {
    let label = |key: &&str| label(key, record.get(key).unwrap_or_default());
    keys.iter().map(label).collect::<Vec<_>>().join(",")
}

fn connection(record: &Record, families: &mut Families) {
    let ours = labels(record, &["id", "role", "peer", "device"]);
    let about = labels(record, &["state", "local", "backchannel"]);
    let info = families.get("connection_info", "gauge", "State of a connection");
    info.add("", &format!("{ours},{about}"), 1);
    let age = families.get("connection_age_seconds", "gauge", "Time since it began");
    age.add("", &ours, record.number("age_ms") as f64 / 1e3);

    let mut seen = BTreeSet::new();
    for (key, value) in record.fields().filter(|field| seen.insert(field.0)) {
        let Ok(value) = value.parse::<u64>() else {
            continue;
        };
        let (name, kind, help, labels) = match Kind::of(key) {
            Kind::Gauge(help) => (format!("connection_{key}"), "gauge", help, ours.clone()),
            Kind::Counter(help) => {
                let name = format!("connection_{key}_total");
                (name, "counter", help, ours.clone())
            }
            Kind::Unknown => {
                let help = "A number that this version of rpcrdmactl does not know";
                let labels = format!("{ours},{}", label("field", key));
                ("connection_other".into(), "untyped", help, labels)
            }
            _ => continue,
        };
        families.get(&name, kind, help).add("", &labels, value);
    }

    let help = "Time from a Call to its Reply";
    let latency = families.get("connection_latency_seconds", "histogram", help);
    let (counts, mut total) = (record.latencies(), 0u64);
    for (bucket, &count) in counts.iter().enumerate() {
        total = total.saturating_add(count);
        if bucket + 1 < counts.len() {
            let bound = (1u64 << bucket) as f64 / 1e6;
            latency.add("_bucket", &format!("{ours},le=\"{bound}\""), total);
        }
    }
    latency.add("_bucket", &format!("{ours},le=\"+Inf\""), total);
    latency.add("_sum", &ours, record.number("latency_sum_us") as f64 / 1e6);
    latency.add("_count", &ours, total);
}

/// Counts the records that agree on `keys`.
fn census(records: &[Record], keys: &[&str], family: &mut Family) {
    let mut counts = BTreeMap::<_, u64>::new();
    for record in records {
        *counts.entry(labels(record, keys)).or_default() += 1;
    }
    for (labels, count) in counts {
        family.add("", &labels, count);
    }
}

pub fn write(snapshot: &Snapshot, out: &mut impl Write) -> io::Result<()> {
    let mut families = Families::default();
    // Network namespaces can each have a listener on the same address.
    let listeners = families.get("listeners", "gauge", "Listeners");
    census(&snapshot.listeners, &["address", "state"], listeners);
    let help = "Closed connections that still have a record";
    let closed = families.get("closed_connections", "gauge", help);
    census(&snapshot.closed, &["role", "cause"], closed);

    let open = families.get("connections", "gauge", "Open connections");
    for role in ["client", "server"] {
        let records = snapshot.open.iter().filter(|r| r.text("role") == role);
        open.add("", &label("role", role), records.count());
    }
    for record in &snapshot.open {
        connection(record, &mut families);
    }
    let mut families = families.0.values();
    families.try_for_each(|family| out.write_all(family.lines.as_bytes()))
}
