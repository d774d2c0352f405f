// SPDX-License-Identifier: GPL-2.0

//! Serving the functions to QEMU over vfio-user, in real time.
//!
//! Each function has a socket and a thread, and one more thread runs the timers. They share the
//! adapter under one lock, so a guest's unmapping never returns while a transfer is under way.

use crate::{
    adapter::Adapter,
    dma::Extent,
    pci::{self, Configuration},
};
use anyhow::{Context, Result};
use std::{
    fs::File,
    io,
    path::Path,
    sync::{Condvar, Mutex},
    time::Instant,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

/// Numbers from `linux/vfio.h`.
mod vfio {
    pub const BAR0: u32 = 0;
    pub const BAR2: u32 = 2;
    pub const CONFIGURATION: u32 = 7;
    pub const REGIONS: u32 = 9;
    pub const REGION_READ_WRITE: u32 = 3;
    pub const MSIX: u32 = 2;
    pub const ERROR_IRQ: u32 = 3;
    pub const IRQS: u32 = 5;
    pub const IRQ_EVENTFD: u32 = 1;
}

const POISONED: &str = "another thread has panicked";

pub struct Shared {
    adapter: Mutex<Adapter>,
    timer_moved: Condvar,
    start: Instant,
}

impl Shared {
    pub fn new(adapter: Adapter) -> Self {
        Self {
            adapter: Mutex::new(adapter),
            timer_moved: Condvar::new(),
            start: Instant::now(),
        }
    }

    fn with<T>(&self, action: impl FnOnce(&mut Adapter) -> T) -> T {
        let mut adapter = self.adapter.lock().expect(POISONED);
        let awaited = adapter.next_timer();
        adapter.run_until(self.start.elapsed());
        let result = action(&mut adapter);
        if adapter
            .next_timer()
            .is_some_and(|next| awaited.is_none_or(|old| next < old))
        {
            self.timer_moved.notify_one();
        }
        result
    }

    pub fn run_timers(&self) -> ! {
        let mut adapter = self.adapter.lock().expect(POISONED);
        loop {
            adapter.run_until(self.start.elapsed());
            adapter = match adapter.next_timer() {
                Some(time) => {
                    let left = time.saturating_sub(self.start.elapsed());
                    self.timer_moved
                        .wait_timeout(adapter, left)
                        .expect(POISONED)
                        .0
                }
                None => self.timer_moved.wait(adapter).expect(POISONED),
            };
        }
    }

    /// Serves one function to one QEMU, until that has gone.
    pub fn serve(&self, server: &Server, function: usize) -> Result<()> {
        Ok(server.run(&mut Backend {
            shared: self,
            function,
            configuration: Configuration::default(),
        })?)
    }
}

pub fn listen(socket: &Path) -> Result<Server> {
    let irqs = (0..vfio::IRQS).map(|index| IrqInfo {
        index,
        flags: vfio::IRQ_EVENTFD,
        count: match index {
            vfio::MSIX => pci::VECTORS.into(),
            // It is never raised, but QEMU warns if there is none.
            vfio::ERROR_IRQ => 1,
            _ => 0,
        },
    });
    let regions = (0..vfio::REGIONS).map(|index| {
        let mut region = ServerRegion {
            region_info: Default::default(),
            sparse_areas: Vec::new(),
            mmap_fd: None,
        };
        let info = &mut region.region_info;
        (info.argsz, info.index) = (size_of_val(info) as u32, index);
        info.size = match index {
            vfio::BAR0 => pci::REGISTERS_SIZE,
            vfio::BAR2 => pci::MSIX_SIZE,
            vfio::CONFIGURATION => pci::SIZE as u64,
            _ => return region,
        };
        info.flags = vfio::REGION_READ_WRITE;
        region
    });
    Server::new(socket, true, irqs.collect(), regions.collect())
        .with_context(|| format!("cannot listen on {}", socket.display()))
}

struct Backend<'a> {
    shared: &'a Shared,
    function: usize,
    configuration: Configuration,
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let (function, offset) = (self.function, offset as usize);
        match region {
            vfio::BAR0 => self
                .shared
                .with(|adapter| adapter.functions[function].read(offset, bytes)),
            vfio::CONFIGURATION => self.configuration.read(offset, bytes),
            _ => bytes.fill(0),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (function, offset) = (self.function, offset as usize);
        if region == vfio::BAR0 {
            self.shared
                .with(|adapter| adapter.write(function, offset, bytes));
        } else if region == vfio::CONFIGURATION {
            if let Some(order) = self.configuration.write(offset, bytes) {
                let answer = match self.shared.with(|adapter| adapter.obey(function, &order)) {
                    Ok(answer) => format!("ok {answer}"),
                    Err(error) => format!("error {error:#}"),
                };
                self.configuration.answer(&answer);
            }
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // What has no file is firmware or a device, not RAM.
        let Some(file) = file else { return Ok(()) };
        let (length, writable) = (size as usize, flags.contains(DmaMapFlags::WRITE));
        self.shared.with(|adapter| {
            let memory = &mut adapter.functions[self.function].memory;
            memory.map(Extent { address, length }, file, offset, writable)
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let length = if all { usize::MAX } else { size as usize };
        self.shared.with(|adapter| {
            adapter.functions[self.function]
                .memory
                .unmap(Extent { address, length });
        });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.shared
            .with(|adapter| adapter.functions[self.function].reset());
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        _: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index == vfio::MSIX {
            // A count of zero turns every vector off.
            let (start, count) = (start as usize, count as usize);
            let kept = |vector: &usize| count > 0 && !(start..start + count).contains(vector);
            self.shared.with(|adapter| {
                let vectors = &mut adapter.functions[self.function].vectors;
                vectors.retain(|vector, _| kept(vector));
                vectors.extend((start..).zip(files));
            });
        }
        Ok(())
    }
}
