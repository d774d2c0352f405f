#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# image.sh KERNEL MODULE...: make what a guest boots: a kernel, an initramfs and a module tree.
# Modules are stored uncompressed because xz is slow under emulation.
set -euo pipefail
pkg=$1/pkg image=$1/image
shift
release=$(ls "$pkg/usr/lib/modules")
from=$pkg/usr/lib/modules/$release to=$image/lib/modules/$release

# The files that hold some modules, in load order. Built-in and absent ones have none.
files() {
	local module

	for module; do
		modprobe -q -d "$pkg/usr" -S "$release" --ignore-install --show-depends "$module" || :
	done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}

rm -rf "$image"
mkdir -p "$to/kernel" "$image"/initramfs/{bin,modules}
cp "$pkg/vmlinuz" "$image"
cp "$from"/modules.{builtin,builtin.modinfo,order} "$to"
for file in $(files "$@"); do
	xz -dcf "$file" >"$to/kernel/$(basename "$file" .xz)"
done

cd "$image/initramfs"
index=10
for file in $(files 9pnet_virtio 9p overlay); do
	xz -dcf "$file" >"modules/$index.ko"
	index=$((index + 1))
done
cp /usr/bin/busybox bin
cp /src/tools/testing/lab/initramfs.sh init
find . | cpio --quiet -o -H newc -R 0:0 >../initramfs.cpio
rm -r "$image/initramfs"
