#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# arm64.sh KERNEL_SOURCE WORK: compile the module for minimal arm64 kernels, with each page size.
# shellcheck source=lib.sh
source "${0%/*}/lib.sh"
source=$1 build=$2/build

kmake() {
	make -j"$(nproc)" -C "$source" O="$build" ARCH=arm64 LLVM=1 "$@"
}

for size in 4K 64K; do
	printf 'CONFIG_%s\n' "ARM64_${size}_PAGES=y" SUNRPC_XPRT_RDMA=m KUNIT=n FTRACE=y \
		ENABLE_DEFAULT_TRACERS=y JUMP_LABEL=y >/tmp/arm64
	configure "$build" <(grep -v _RDMA_RUST /src/scripts/in-tree/.kunitconfig) /tmp/arm64
	kmake modules_prepare

	# With no kernel built, no symbol can be resolved.
	make -j"$(nproc)" KDIR="$build" O="$2/$size" ARCH=arm64 LLVM=1 KBUILD_MODPOST_WARN=1
	readelf -h "$2/$size/rpcrdma.ko" | grep AArch64
done
