// SPDX-License-Identifier: GPL-2.0

//! One job's private copy of a kernel and its modules, from which guests boot.

use crate::{
    build,
    cache::{inside, own},
    guests::{Guests, Log},
    kernel,
    machine::{Machine, SERVER_FILES},
    names::Kernel,
    root::Root,
};
use anyhow::Result;
use std::{fs, path::Path};
use tempfile::TempDir;

/// A guest that dies before it has run anything of ours says nothing about the module.
const BOOT_ATTEMPTS: usize = 3;

pub struct Lab<'a> {
    pub root: &'a Root,
    directory: TempDir,
    kernels: Vec<Staged>,
}

struct Staged {
    kernel: Kernel,
    image: String,
    /// What precedes the names of its files in the lab's directory.
    prefix: &'static str,
}

impl<'a> Lab<'a> {
    /// Stages a kernel with the C module.
    pub fn new(root: &'a Root, kernel: Kernel) -> Result<Self> {
        root.cache.directory(&own("out"))?;
        let runs = root.cache.directory("runs")?;
        let mut lab = Self {
            root,
            directory: TempDir::with_prefix_in("", runs)?,
            kernels: Vec::new(),
        };
        lab.add_kernel(kernel, "")?;
        Ok(lab)
    }

    /// Stages the kernel of each of a machine's guests, with the C module.
    pub fn for_machine(root: &'a Root, machine: &Machine) -> Result<Self> {
        let mut lab = Self::new(root, machine.kernel)?;
        if let Some(kernel) = machine.server {
            fs::create_dir(lab.path().join(SERVER_FILES))?;
            lab.add_kernel(kernel, SERVER_FILES)?;
        }
        Ok(lab)
    }

    fn add_kernel(&mut self, kernel: Kernel, prefix: &'static str) -> Result<()> {
        let staged = Staged {
            kernel,
            image: kernel::prepare(self.root, kernel)? + "/image",
            prefix,
        };
        self.stage(&staged, &["c"])?;
        self.kernels.push(staged);
        Ok(())
    }

    /// Builds a package for each kind of guest. See [`build::program`].
    pub fn add_program(&self, package: &str) -> Result<()> {
        let build = |staged: &Staged| build::program_for(self.root, staged.kernel, package);
        self.kernels.iter().try_for_each(build)
    }

    /// Builds our module and makes it available to guests that boot from now on.
    pub fn add_rust(&self) -> Result<()> {
        self.kernels.iter().try_for_each(|staged| {
            if staged.kernel.is_grafted() {
                return self.stage(staged, &["rust"]);
            }
            let module = self.path().join(staged.prefix).join("rpcrdma.ko");
            build::module(self.root, staged.kernel, &module)?;
            self.stage(staged, &["rust", "rpcrdma.ko"])
        })
    }

    fn stage(&self, staged: &Staged, files: &[&str]) -> Result<()> {
        let inside = |file| self.inside(&format!("{}{file}", staged.prefix));
        let mut stage = self.root.script("stage.sh");
        stage.arg(&staged.image).args(files.iter().map(inside));
        self.root.cache.run("stage", &mut stage)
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
