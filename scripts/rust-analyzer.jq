# SPDX-License-Identifier: GPL-2.0
#
# Adds the module to the kernel's rust-project.json. The kernel's generator finds only a crate
# that lies beside its Kbuild file, and knows nothing of our bindings.

(.crates | map(.display_name) | index("kernel")) as $kernel
| .crates += [
	.crates[$kernel]
	| .display_name = "rpcrdma"
	| .root_module = "\($src)/rust/rpcrdma.rs"
	| .cfg += ["MODULE", "rpcrdma_test"]
	| .deps |= map(select(.name | IN("core", "pin_init", "zerocopy", "zerocopy_derive")))
	| .deps += [{crate: $kernel, name: "kernel"}]
	| .env.RPCRDMA_BINDINGS = "\($out)/rust/bindings/generated.rs"
	| .source.include_dirs = ["\($src)/rust", "\($out)/rust"]
]
