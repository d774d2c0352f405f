// SPDX-License-Identifier: GPL-2.0

//! Reads a file on NFS with `O_DIRECT`, so that each offset and length reaches the server as it
//! is, and compares every read with a local copy.

use anyhow::{bail, ensure, Context, Result};
use std::{
    env,
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

const PAGE: usize = 4096;
const MEBIBYTE: usize = 1 << 20;

/// More than the RPC, RDMA and NFS headers of a reply, which count against the inline threshold.
const HEADERS: usize = 400;

const POISON: u8 = 0xa5;

/// Every residue modulo 4, on both sides of a boundary.
fn near(boundary: usize) -> impl Iterator<Item = usize> + Clone {
    let first = boundary.saturating_sub(3);
    first..first + 5
}

/// The offsets and lengths to read from a file of `size` bytes.
fn reads(size: usize, inline: usize) -> Vec<(usize, usize)> {
    let boundaries = [0, PAGE, inline, 64 << 10, MEBIBYTE];
    let mut reads = Vec::new();

    for length in boundaries.into_iter().flat_map(near) {
        // Long reads are slow under emulation, so they start at one boundary only.
        let starts = if length > MEBIBYTE / 2 {
            &[PAGE]
        } else {
            &boundaries[..]
        };
        for &start in starts {
            reads.extend(near(start).take(4).map(|offset| (offset, length)));
        }
    }

    // The payload that just fits inline is somewhere in here.
    reads.extend((inline - HEADERS..inline).map(|length| (length / 4 % 4, length)));

    for left in boundaries.into_iter().flat_map(near) {
        reads.extend([1, PAGE + 2].map(|beyond| (size - left, left + beyond)));
    }
    reads.push((size + 1, PAGE));

    reads.retain(|&(_, length)| length > 0);
    reads.sort_unstable();
    reads.dedup();
    reads
}

fn check(file: &File, contents: &[u8], offset: usize, length: usize) -> Result<()> {
    let rest = contents.get(offset..).unwrap_or_default();
    let expected = &rest[..length.min(rest.len())];

    let mut buffer = vec![POISON; length + 4];
    let count = file.read_at(&mut buffer[..length], offset as u64)?;
    ensure!(
        count == expected.len(),
        "got {count} bytes, expected {}",
        expected.len()
    );
    if buffer[..count] != *expected {
        let same = buffer
            .iter()
            .zip(expected)
            .take_while(|(a, b)| a == b)
            .count();
        bail!("wrong data from byte {same}");
    }
    ensure!(buffer[length..] == [POISON; 4], "written beyond the buffer");
    Ok(())
}

fn main() -> Result<()> {
    let [_, path, copy, inline] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: read-sweep FILE LOCAL-COPY INLINE-THRESHOLD");
    };
    let inline = inline
        .parse()
        .ok()
        .filter(|bytes| (1024..=MEBIBYTE).contains(bytes));
    let inline = inline.context("the inline threshold must be from 1024 to 1048576")?;
    let contents = fs::read(copy).with_context(|| format!("cannot read {copy}"))?;
    ensure!(
        contents.len() > MEBIBYTE + 2 * PAGE,
        "{copy} must exceed 1032 KiB"
    );
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(path);
    let file = file.with_context(|| format!("cannot open {path}"))?;

    let reads = reads(contents.len(), inline);
    for &(offset, length) in &reads {
        check(&file, &contents, offset, length)
            .with_context(|| format!("reading {length} bytes at offset {offset}"))?;
    }
    println!("{} reads were intact", reads.len());
    Ok(())
}
