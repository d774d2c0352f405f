#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# stock.sh LINUX: prepare Debian's kernel for Rust modules, and add the drivers that it lacks.
set -euo pipefail
linux=$1 stock=$1/stock
modules=$(echo "$stock"/pkg/usr/lib/modules/*)
release=${modules##*/}

/src/scripts/prepare-kernel.sh "$linux/source" "$stock/pkg/usr/src/linux-headers-$release" \
	"$stock/build"

# add_driver FOLDER OPTION: build a folder of drivers/infiniband, unmodified.
add_driver() {
	local name=${1##*/}

	mkdir -p "$stock/$name"
	cp -u "$linux/source/drivers/infiniband/$1"/* "$stock/$name"
	make -j"$(nproc)" -C "$stock/build" M="$stock/$name" KERNELRELEASE="$release" "$2=m"
	strip --strip-debug -o "$modules/kernel/drivers/infiniband/$1.ko" "$stock/$name/$name.ko"
}

add_driver sw/siw CONFIG_RDMA_SIW
add_driver hw/erdma CONFIG_INFINIBAND_ERDMA

cp "$modules/vmlinuz.unsigned" "$stock/pkg/vmlinuz"
depmod -b "$stock/pkg/usr" "$release"
