// SPDX-License-Identifier: GPL-2.0

//! One job's private copy of a kernel and its modules, from which guests boot.

use crate::{
    build,
    cache::{inside, own},
    guests::{Guests, Log},
    kernel,
    machine::Machine,
    names::Kernel,
    root::Root,
};
use anyhow::Result;
use std::path::Path;
use tempfile::TempDir;

/// A guest that dies before it has run anything of ours says nothing about the module.
const BOOT_ATTEMPTS: usize = 3;

pub struct Lab<'a> {
    pub root: &'a Root,
    directory: TempDir,
    image: String,
    kernel: Kernel,
}

impl<'a> Lab<'a> {
    /// Stages a kernel with the C module.
    pub fn new(root: &'a Root, kernel: Kernel) -> Result<Self> {
        root.cache.directory(&own("out"))?;
        let image = kernel::prepare(root, kernel)? + "/image";
        let runs = root.cache.directory("runs")?;
        let lab = Self {
            root,
            directory: TempDir::with_prefix_in("", runs)?,
            image,
            kernel,
        };
        lab.stage(&[lab.inside("c")])?;
        Ok(lab)
    }

    /// Builds our module and makes it available to guests that boot from now on.
    pub fn add_rust(&self) -> Result<()> {
        if self.kernel.is_grafted() {
            return self.stage(&[self.inside("rust")]);
        }
        build::module(self.root, self.kernel, &self.path().join("rpcrdma.ko"))?;
        self.stage(&[self.inside("rust"), self.inside("rpcrdma.ko")])
    }

    fn stage(&self, arguments: &[String]) -> Result<()> {
        let mut stage = self.root.script("stage.sh");
        self.root
            .cache
            .run("stage", stage.arg(&self.image).args(arguments))
    }

    /// The staged directory on the host.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// A file of the staged directory, as the root and the guests see it.
    pub fn inside(&self, file: &str) -> String {
        let name = self.path().file_name().unwrap_or_default();
        inside(&format!("runs/{}/{file}", name.to_string_lossy()))
    }

    pub fn boot(&self, machine: &Machine, log: &mut Log) -> Result<Guests> {
        for _ in 1..BOOT_ATTEMPTS {
            match Guests::boot(self, machine, log) {
                Ok(guests) => return Ok(guests),
                Err(error) => eprintln!("[boot] {error:#}; trying again"),
            }
        }
        Guests::boot(self, machine, log)
    }
}
