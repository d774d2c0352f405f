#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Regenerate the Rust metadata that a distribution's kernel headers lack.
# Afterwards "make KDIR=OUTPUT" builds a module for the unmodified kernel.
set -euo pipefail

if (($# != 3)); then
	cat >&2 <<-EOF
		usage: $0 SOURCE HEADERS OUTPUT
		  SOURCE   the unpacked source of the kernel, at the same patch level
		  HEADERS  its headers, such as /lib/modules/RELEASE/build
		  OUTPUT   the directory to prepare
	EOF
	exit 2
fi
source=$1 headers=$2 output=$3

for file in "$source/Kbuild" "$headers"/{.config,Module.symvers,include/generated/utsrelease.h}; do
	if [[ ! -f $file ]]; then
		echo "$0: $file is missing" >&2
		exit 1
	fi
done
if ! grep -qx CONFIG_RUST=y "$headers/.config"; then
	echo "$0: the kernel of $headers was built without CONFIG_RUST" >&2
	exit 1
fi

release=$(cut -d'"' -f2 "$headers/include/generated/utsrelease.h")
mkdir -p "$output"
cp "$headers"/{.config,Module.symvers} "$output"

# Without a usable toolchain, olddefconfig would drop CONFIG_RUST silently.
make -j"$(nproc)" -C "$source" O="$(realpath "$output")" KERNELRELEASE="$release" \
	rustavailable olddefconfig modules_prepare
