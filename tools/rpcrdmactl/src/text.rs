// SPDX-License-Identifier: GPL-2.0

//! Tables, units and JSON documents.

use serde_json::Value;
use std::io::{self, Write};

/// Goes up when a JSON field changes its meaning or type, or goes away.
const SCHEMA: u32 = 1;

/// Writes an object on one line, with the schema's version.
pub fn document(mut object: Value, out: &mut impl Write) -> io::Result<()> {
    object["schema"] = SCHEMA.into();
    writeln!(out, "{object}")
}

/// Replaces the characters that could steer a terminal or start a line.
pub fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\t', "?")
}

/// Writes rows in aligned columns.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut lines = vec![heading.map(String::from)];
    lines.extend(rows);
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max();
    let widths: Vec<_> = (0..N).filter_map(width).collect();
    for line in &lines {
        let cells = line.iter().zip(&widths);
        let cells: Vec<_> = cells.map(|(cell, &w)| format!("{cell:w$}")).collect();
        writeln!(out, "{}", plain(cells.join("  ").trim_end()))?;
    }
    Ok(())
}

/// `amount` in the largest of `units` that it reaches. Each has its size in the one before.
fn scaled(amount: u64, mut unit: &'static str, units: &[(f64, &'static str)]) -> String {
    let (mut amount, mut decimals) = (amount as f64, 0);
    for &(size, larger) in units {
        if amount < size {
            break;
        }
        (amount, unit, decimals) = (amount / size, larger, 1);
    }
    format!("{amount:.decimals$}{unit}")
}

pub fn bytes(count: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB"];
    scaled(count, "B", &units.map(|unit| (1024.0, unit)))
}

pub fn micros(count: u64) -> String {
    let units = [
        (1e3, "ms"),
        (1e3, "s"),
        (60.0, "min"),
        (60.0, "h"),
        (24.0, "d"),
    ];
    scaled(count, "us", &units)
}

pub fn millis(count: u64) -> String {
    micros(count.saturating_mul(1000))
}
