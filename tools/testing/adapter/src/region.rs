// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the checks on every use of a key.

use crate::{
    dma::{AddressSpace, Extent},
    pages::{read_table, Pages},
    request::{Registration, Sge},
    violation::{require, Checked, Rule},
};
use std::collections::HashMap;

/// Stands for all bus addresses in local accesses. No region has its index.
pub const LOCAL_DMA_KEY: u32 = 0x7fff_ff00;

/// The bits are the driver's `ERDMA_MR_ACC_*`.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    LocalRead = 2,
    LocalWrite = 4,
    RemoteRead = 8,
    RemoteWrite = 16,
}

pub enum Kind {
    /// User memory, valid for as long as it exists.
    User,
    /// Registered and invalidated by work requests. The driver keeps its page table at `table`.
    Fast { table: u64, capacity: u32 },
    /// All bus addresses.
    Dma,
}

pub struct Region {
    pub kind: Kind,
    pub key: u32,
    pub pd: u32,
    pub valid: bool,
    pub rights: u32,
    pub start: u64,
    pub length: u64,
    pub pages: Pages,
}

/// The part of a key that names its region. The rest changes with each registration.
pub fn index(key: u32) -> u32 {
    key >> 8
}

#[derive(Default)]
pub struct Regions(HashMap<u32, Region>);

impl Regions {
    pub fn create(&mut self, region: Region) -> Checked {
        let key = region.key;
        require!(
            !self.0.contains_key(&index(key)),
            Malformed,
            "region {key:#x} exists"
        );
        self.0.insert(index(key), region);
        Ok(())
    }

    pub fn destroy(&mut self, key: u32) -> Checked {
        require!(
            self.0.remove(&index(key)).is_some(),
            Key,
            "no region has key {key:#x}"
        );
        Ok(())
    }

    fn find(&mut self, key: u32, pd: u32) -> Checked<&mut Region> {
        let Some(region) = self.0.get_mut(&index(key)) else {
            return Err(Rule::Key.broken(format!("no region has key {key:#x}")));
        };
        require!(
            region.pd == pd,
            Pd,
            "key {key:#x} is of PD {}, not {pd}",
            region.pd
        );
        Ok(region)
    }

    /// The bus addresses of a buffer that a queue pair in `pd` wants to use.
    pub fn translate(&mut self, sge: Sge, pd: u32, access: Access) -> Checked<Vec<Extent>> {
        let Sge { address, key, .. } = sge;
        let length = sge.length as usize;
        if length == 0 {
            return Ok(Vec::new());
        }
        if key == LOCAL_DMA_KEY {
            let local = matches!(access, Access::LocalRead | Access::LocalWrite);
            require!(local, Right, "the local DMA key does not allow {access:?}");
            return Ok(vec![Extent { address, length }]);
        }

        let region = self.find(key, pd)?;
        require!(
            region.key == key,
            Key,
            "key {key:#x} is now {:#x}",
            region.key
        );
        require!(region.valid, Key, "key {key:#x} is not valid");
        let allowed = region.rights & access as u32 != 0;
        require!(allowed, Right, "key {key:#x} does not allow {access:?}");
        if let Kind::Dma = region.kind {
            return Ok(vec![Extent { address, length }]);
        }
        let position = address.wrapping_sub(region.start);
        require!(
            position.saturating_add(length as u64) <= region.length,
            Bound,
            "{length} bytes at {address:#x}, but key {key:#x} has {} at {:#x}",
            region.length,
            region.start
        );
        Ok(region.pages.extents(position, length))
    }

    pub fn register(&mut self, memory: &AddressSpace, new: &Registration, pd: u32) -> Checked {
        let Sge { address, key, .. } = new.extent;
        let region = self.find(key, pd)?;
        let Kind::Fast { table, capacity } = region.kind else {
            return Err(Rule::Key.broken(format!("key {key:#x} is not for fast registration")));
        };
        require!(
            !region.valid,
            Key,
            "key {key:#x} is registered while {:#x} is valid",
            region.key
        );
        require!(
            new.count <= capacity,
            Bound,
            "{} pages in a region for {capacity}",
            new.count
        );

        let shift = region.pages.shift;
        let pages = Pages {
            addresses: match &new.inline {
                Some(addresses) => addresses.clone(),
                None => read_table(memory, table, new.count)?,
            },
            shift,
            offset: address % (1 << shift),
        };
        let length = new.extent.length.into();
        region.pages = pages.cover(length)?;
        (region.start, region.length) = (address, length);
        (region.key, region.rights, region.valid) = (key, new.rights, true);
        Ok(())
    }

    /// InfiniBand allows this for a region that is invalid already.
    pub fn invalidate(&mut self, key: u32, pd: u32) -> Checked {
        let region = self.find(key, pd)?;
        require!(
            region.key == key,
            Key,
            "invalidating key {key:#x}, which is now {:#x}",
            region.key
        );
        let fast = matches!(region.kind, Kind::Fast { .. });
        require!(fast, Key, "key {key:#x} cannot be invalidated");
        region.valid = false;
        Ok(())
    }
}
