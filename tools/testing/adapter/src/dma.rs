// SPDX-License-Identifier: GPL-2.0

//! The guest memory that one PCI function can reach.
//!
//! QEMU shares the guest's RAM as a file, and says which bus addresses lead to which parts of it.
//! Without an IOMMU that is all of RAM. With one, it is what the guest has mapped at this moment.
//! Any other access is a violation.

use crate::{
    fields::Fields,
    violation::{require, Checked, Rule},
};
use std::{
    collections::{hash_map::Entry, BTreeMap, HashMap},
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    sync::{atomic::Ordering, Arc},
};
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

/// A range of bus addresses.
#[derive(Clone, Copy)]
pub struct Extent {
    pub address: u64,
    pub length: usize,
}

#[derive(Clone)]
struct Mapping {
    end: u64,
    memory: Arc<MmapRegion>,
    offset: u64,
    writable: bool,
}

#[derive(Default)]
pub struct AddressSpace {
    /// By device and inode. An IOMMU sends the same file with every page.
    files: HashMap<(u64, u64), Arc<MmapRegion>>,
    /// By first address. They do not overlap.
    mappings: BTreeMap<u64, Mapping>,
}

impl AddressSpace {
    pub fn map(&mut self, at: Extent, file: File, offset: u64, writable: bool) -> io::Result<()> {
        let metadata = file.metadata()?;
        if offset.saturating_add(at.length as u64) > metadata.len() {
            return Err(io::Error::other("a mapping ends beyond its file"));
        }
        let memory = match self.files.entry((metadata.dev(), metadata.ino())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let whole = MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as _);
                new.insert(whole.map_err(io::Error::other)?.into()).clone()
            }
        };
        self.unmap(at);
        let mapping = Mapping {
            end: at.address.saturating_add(at.length as u64),
            memory,
            offset,
            writable,
        };
        self.mappings.insert(at.address, mapping);
        Ok(())
    }

    pub fn unmap(&mut self, at: Extent) {
        let end = at.address.saturating_add(at.length as u64);
        while let Some((&start, last)) = self.mappings.range(..end).next_back() {
            if last.end <= at.address {
                break;
            }
            let mut last = last.clone();
            self.mappings.remove(&start);
            if last.end > end {
                let mut above = last.clone();
                above.offset += end - start;
                self.mappings.insert(end, above);
            }
            if start < at.address {
                last.end = at.address;
                self.mappings.insert(start, last);
            }
        }
    }

    /// As much of `length` bytes at `address` as one mapping holds.
    fn slice(&self, address: u64, length: usize, write: bool) -> Checked<VolatileSlice<'_>> {
        let verb = if write { "write to" } else { "read of" };
        let found = self.mappings.range(..=address).next_back();
        let Some((start, mapping)) = found.filter(|(_, mapping)| address < mapping.end) else {
            return Err(Rule::Mapping.broken(format!("{verb} {address:#x}, which is not mapped")));
        };
        require!(
            mapping.writable || !write,
            Mapping,
            "{verb} {address:#x}, which is mapped for reading"
        );
        let offset = (mapping.offset + (address - start)) as usize;
        let length = length.min((mapping.end - address) as usize);
        let slice = mapping.memory.get_slice(offset, length);
        Ok(slice.expect("a mapping lies within its file"))
    }

    pub fn read(&self, mut address: u64, mut bytes: &mut [u8]) -> Checked {
        while !bytes.is_empty() {
            let copied = self.slice(address, bytes.len(), false)?.copy_to(bytes);
            address += copied as u64;
            bytes = &mut bytes[copied..];
        }
        Ok(())
    }

    pub fn write(&self, mut address: u64, mut bytes: &[u8]) -> Checked {
        while !bytes.is_empty() {
            let slice = self.slice(address, bytes.len(), true)?;
            slice.copy_from(bytes);
            address += slice.len() as u64;
            bytes = &bytes[slice.len()..];
        }
        Ok(())
    }

    /// Writes a queue entry. Its first word, which hands it to the driver, becomes visible last.
    pub fn publish(&self, address: u64, entry: &[u8]) -> Checked {
        self.write(address + 4, &entry[4..])?;
        let word = u32::from_ne_bytes(entry.array(0));
        let stored = self
            .slice(address, 4, true)?
            .store(word, 0, Ordering::Release);
        require!(
            stored.is_ok(),
            Malformed,
            "a queue at {address:#x} is not aligned"
        );
        Ok(())
    }

    pub fn gather(&self, extents: &[Extent]) -> Checked<Vec<u8>> {
        let mut bytes = Vec::new();
        for extent in extents {
            // Look before allocating, for the length may be nonsense.
            self.slice(extent.address, extent.length, false)?;
            let start = bytes.len();
            bytes.resize(start + extent.length, 0);
            self.read(extent.address, &mut bytes[start..])?;
        }
        Ok(bytes)
    }

    /// Fills `extents` in order, for as long as `bytes` last.
    pub fn scatter(&self, extents: &[Extent], mut bytes: &[u8]) -> Checked {
        for extent in extents {
            let (these, rest) = bytes.split_at(extent.length.min(bytes.len()));
            self.write(extent.address, these)?;
            bytes = rest;
        }
        Ok(())
    }
}
