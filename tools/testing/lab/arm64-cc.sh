#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# The C compiler and linker for the programs of arm64 guests.
exec clang --target=aarch64-linux-gnu --sysroot=/cache/root-arm64 -fuse-ld=lld \
	-Qunused-arguments "$@"
