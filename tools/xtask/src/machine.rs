// SPDX-License-Identifier: GPL-2.0

//! The virtual hardware, as QEMU's arguments.

use crate::{
    adapter, build,
    cache::{inside, own},
    names::{named, Kernel},
    root::Root,
};
use std::process::{Command, Stdio};

named! {
    /// What runs the guests' processors.
    Engine {
        /// Emulation on one host thread. With several, QEMU races with the kernel's code patching.
        Tcg = "tcg",
        /// Emulation with a host thread for each processor, so that they truly run at once.
        Parallel = "parallel",
        /// Emulation with a clock that ticks 1 ns for each instruction and skips idle time.
        Icount = "icount",
        /// Emulation with every clock running ten times as fast, in step between two guests.
        Hurried = "hurried",
        Kvm = "kvm",
    }
}

/// The sandbox's options for [`Engine::Hurried`].
const HURRY: [&str; 6] = [
    "--setenv",
    "LD_PRELOAD",
    "/usr/$LIB/faketime/libfaketimeMT.so.1",
    "--setenv",
    "FAKETIME",
    "+0 x10",
];

impl Engine {
    pub fn from_flag(kvm: bool) -> Self {
        if kvm {
            Self::Kvm
        } else {
            Self::Tcg
        }
    }
}

named! {
    /// The end of a mount that a guest plays.
    Role {
        Server = "server",
        Client = "client",
        Both = "both",
    }
}

/// How many functions the emulated adapter has in each guest. Each has its own network card.
pub const PORTS: u8 = 2;

impl Role {
    /// The address of one of the guest's network cards.
    pub fn mac(self, port: u8) -> String {
        let host = if self == Self::Client { 2 } else { 1 };
        format!("52:54:00:00:0{port}:0{host}")
    }
}

/// All that is fixed at boot. Tests that agree on it share a boot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    pub kernel: Kernel,
    /// Two guests joined by a cable, instead of one that mounts from itself.
    pub cable: bool,
    pub engine: Engine,
    pub cpus: u32,
    pub mebibytes: u32,
    /// Additions to the kernel command line.
    pub append: Vec<String>,
    /// Whether the client's last serial port is the user's terminal.
    pub terminal: bool,
    /// Whether guests have the emulated adapter. Its driver is bound only on demand.
    pub adapter: bool,
    /// Whether PCI devices are behind an IOMMU that unmaps at once.
    pub iommu: bool,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            kernel: Kernel::Stock,
            cable: false,
            engine: Engine::Tcg,
            cpus: 1,
            mebibytes: 2048,
            append: Vec::new(),
            terminal: false,
            adapter: false,
            iommu: false,
        }
    }
}

impl Machine {
    /// The guests, in the order in which they start. Scripts run in the last.
    pub fn roles(&self) -> &'static [Role] {
        if self.cable {
            &[Role::Server, Role::Client]
        } else {
            &[Role::Both]
        }
    }

    /// Whether this is one of the few machines that most tests use. Those always have the emulated
    /// adapter, so that tests share a boot whatever their device.
    pub fn is_common(&self) -> bool {
        let plain = Self {
            kernel: self.kernel,
            cable: self.cable,
            ..Self::default()
        };
        matches!(self.kernel, Kernel::Stock | Kernel::Debug) && *self == plain
    }

    /// The command that runs one guest from a staged directory, given as a path in the root.
    ///
    /// It connects to the sockets `ROLE.console` and `ROLE.agent` there.
    pub fn qemu(&self, root: &Root, run: &str, role: Role) -> Command {
        let options: &[&str] = match self.engine {
            Engine::Kvm => &["--dev-bind", "/dev/kvm", "/dev/kvm"],
            Engine::Hurried => &HURRY,
            _ => &[],
        };
        let mut qemu = root.sandbox(options, "qemu-system-x86_64");
        let mut add = |arguments: &str| {
            qemu.args(arguments.split(' '));
        };

        add("-nodefaults -display none -nic none -no-reboot -cpu max");
        add(match self.engine {
            Engine::Tcg | Engine::Hurried => "-accel tcg,thread=single",
            Engine::Parallel => "-accel tcg,thread=multi",
            Engine::Icount => "-accel tcg,thread=single -icount shift=0,sleep=off",
            Engine::Kvm => "-accel kvm",
        });
        add(&format!("-smp {} -m {}", self.cpus, self.mebibytes));
        if self.iommu {
            // In caching mode the guest reports each new mapping, and QEMU passes it on.
            add("-machine q35 -device intel-iommu,caching-mode=on,intremap=off");
        }
        add(&format!(
            "-kernel {run}/c/vmlinuz -initrd {run}/c/initramfs.cpio"
        ));

        let share = "-virtfs local,security_model=none,multidevs=remap";
        add(&format!(
            "{share},mount_tag=root,path=/cache/root,readonly=on"
        ));
        add(&format!("{share},mount_tag=cache,path=/cache,readonly=on"));
        add(&format!("{share},mount_tag=src,path=/src,readonly=on"));
        add(&format!(
            "{share},mount_tag=out,path={}",
            inside(&own("out"))
        ));

        // The multiplexer lets the host send a break, for SysRq.
        add(&format!(
            "-chardev socket,id=console,path={run}/{role}.console,mux=on"
        ));
        add(&format!(
            "-serial chardev:console -serial unix:{run}/{role}.agent"
        ));
        if role == Role::Both {
            add("-serial null");
        } else {
            let end = match role {
                Role::Server => "server=on,wait=off",
                _ => "reconnect-ms=100",
            };
            add(&format!("-serial unix:{run}/link,{end}"));
        }
        if self.adapter {
            (0..PORTS).for_each(|port| add(&self.network_card(run, role, port)));
            add(&self.adapter_functions(run, role));
        } else if self.cable {
            add(&self.network_card(run, role, 0));
        }
        if self.terminal && role != Role::Server {
            add("-chardev stdio,id=terminal,signal=off -serial chardev:terminal");
        } else {
            qemu.stdin(Stdio::null());
        }

        qemu.arg("-append").arg(self.command_line(run, role));
        qemu
    }

    /// Each card has a cable to its like in the other guest, or else to this guest's other card.
    fn network_card(&self, run: &str, role: Role, port: u8) -> String {
        let (cable, listens) = match role {
            Role::Both => (0, port == 0),
            _ => (port, role == Role::Server),
        };
        let end = if listens {
            "server=on"
        } else {
            "reconnect-ms=100"
        };
        // Soft-RoCE frees packets with interrupts off, which lockdep forbids for those from a
        // page pool. virtio-net has none when its buffers are large and not merged.
        let buffers = match self.kernel {
            Kernel::Debug => ",mrg_rxbuf=off,host_mtu=9000",
            _ => "",
        };
        format!(
            "-netdev stream,id=cable{port},addr.type=unix,addr.path={run}/cable{cable},{end} \
             -device virtio-net-pci,netdev=cable{port},romfile=,mac={}{buffers}",
            role.mac(port)
        )
    }

    /// The adapter's process reaches the guest's memory by mapping it.
    fn adapter_functions(&self, run: &str, role: Role) -> String {
        let mut arguments = format!(
            "-object memory-backend-memfd,id=ram,size={}M,share=on -machine memory-backend=ram",
            self.mebibytes
        );
        for port in 0..PORTS {
            let path = format!("{run}/{}", adapter::socket(role, port));
            arguments += &format!(
                concat!(
                    r#" -device {{"driver":"vfio-user-pci","x-msg-timeout":600000,"#,
                    r#""x-no-posted-writes":false,"socket":{{"type":"unix","path":"{}"}}}}"#
                ),
                path
            );
        }
        arguments
    }

    fn command_line(&self, run: &str, role: Role) -> String {
        let mut line = format!(
            "console=ttyS0 loglevel=5 printk.devkmsg=on sysrq_always_enabled oops=panic panic=-1 \
             no_timer_check mitigations=off LAB_ROLE={role} LAB_RUN={run} LAB_BIN={}",
            build::program_directory()
        );
        if self.kernel.has_sanitizers() {
            // ACPI's interrupt routing takes half a minute under KASAN, whose shadow memory also
            // makes emulated page walks dear.
            line += " pci=noacpi no5lvl kunit.enable=1";
            line += match self.kernel {
                // The suites need a device, so they are started through debugfs.
                Kernel::BuiltIn => " kunit.filter_glob=rpcrdma_* kunit.autorun=0",
                _ => " kunit.filter_glob=none",
            };
        }
        if self.iommu {
            line += " intel_iommu=on iommu.strict=1";
        }
        for argument in &self.append {
            line += &format!(" {argument}");
            // SLUB's sheaves keep the addresses of objects that they have handed out, which hides
            // a leak. A cache with red zones has no sheaves.
            if argument == "kmemleak=on" {
                line += " slab_debug=Z";
            }
        }
        line
    }
}
