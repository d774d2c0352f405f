#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# copy.sh LINUX COPY: copy the source and the debug build, unless COPY is a copy of that build.
set -euo pipefail
linux=$1 copy=$2

! cmp -s "$linux/debug/pkg/vmlinuz" "$copy/original" || exit 0
rm -rf "$copy"
mkdir -p "$copy/debug"
# The links are safe because the graft replaces files and never writes into one.
cp -al "$linux/source" "$copy"
cp -a "$linux/debug/build" "$copy/debug"
cp "$linux/debug/pkg/vmlinuz" "$copy/original"
