#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# rxe-dma.sh KERNEL [MAKE_ARGUMENT...]: build a copy of soft-RoCE that uses the DMA API, as
# KERNEL/rxe-dma/rdma_rxe.ko.
set -euo pipefail
kernel=$1 copy=$1/rxe-dma

rm -rf "$copy"
cp -r "$kernel/../source/drivers/infiniband/sw/rxe" "$copy"
patch -d "$copy" -p5 --batch </src/tools/testing/lab/rxe-dma.patch
make -j"$(nproc)" -C "$kernel/build" M="$copy" KERNELRELEASE="$(ls "$kernel/image/lib/modules")" \
	"${@:2}"
strip --strip-debug "$copy/rdma_rxe.ko"
