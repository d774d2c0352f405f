#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# arm64.sh SOURCE KERNEL CONFIG...: cross-build an arm64 kernel from those files of this folder,
# and lay it out in the directory KERNEL as the stock packages are.
# shellcheck source=../packaging/lib.sh
source /src/tools/testing/packaging/lib.sh
source=$1 kernel=$2

kmake() {
	make -C "$source" O="$kernel/build" ARCH=arm64 LLVM=1 KCSAN_SANITIZE=n "$@"
}

cd /src/tools/testing/lab
configure "$kernel/build" "${@:3}"
kmake -j"$(nproc)" Image modules

rm -rf "$kernel/pkg"
kmake INSTALL_MOD_PATH="$kernel/pkg/usr" INSTALL_MOD_STRIP=1 modules_install
cp "$kernel/build/arch/arm64/boot/Image" "$kernel/pkg/vmlinuz"
