#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# stock.sh LINUX: prepare Debian's kernel for Rust modules, and add the siw driver that it lacks.
set -euo pipefail
linux=$1 stock=$1/stock
modules=$(echo "$stock"/pkg/usr/lib/modules/*)
release=${modules##*/}

/src/scripts/prepare-kernel.sh "$linux/source" "$stock/pkg/usr/src/linux-headers-$release" \
	"$stock/build"

mkdir -p "$stock/siw"
cp -u "$linux"/source/drivers/infiniband/sw/siw/* "$stock/siw"
make -j"$(nproc)" -C "$stock/build" M="$stock/siw" KERNELRELEASE="$release" CONFIG_RDMA_SIW=m
strip --strip-debug -o "$modules/kernel/drivers/infiniband/sw/siw.ko" "$stock/siw/siw.ko"

cp "$modules/vmlinuz.unsigned" "$stock/pkg/vmlinuz"
depmod -b "$stock/pkg/usr" "$release"
