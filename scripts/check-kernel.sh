#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Says in one sentence why the module cannot be built for a kernel, if it cannot.
#
# Usage: [RUSTC=rustc] [BINDGEN=bindgen] check-kernel.sh HEADERS

set -eu
headers=$1
supported='7.2 7.3'

refuse() {
	echo "$*" >&2
	exit 1
}

config() {
	sed -n "s/^CONFIG_$1=//p" "$headers/.config" | tr -d '"'
}

if [ ! -f "$headers/.config" ] || [ ! -f "$headers/include/generated/utsrelease.h" ]; then
	refuse "$headers holds no kernel headers: install them, or name them with KDIR="
fi

release=$(cut -d'"' -f2 "$headers/include/generated/utsrelease.h")
case " $supported " in
*" $(expr "$release" : '\([0-9]*\.[0-9]*\)') "*) ;;
*) refuse "Linux $release is not supported: use $(echo "$supported" | sed 's/ / or /g')" ;;
esac

for option in RUST MODULES SUNRPC SUNRPC_BACKCHANNEL INFINIBAND_ADDR_TRANS; do
	[ "$(config $option)" ] ||
		refuse "Linux $release was built without CONFIG_$option, which this module needs"
done
[ "$(config SUNRPC_XPRT_RDMA)" != y ] ||
	refuse "Linux $release has its RDMA transport built in, so no module can replace it"

# The names of the kernel's Rust symbols depend on the exact compiler.
wanted=$(config RUSTC_VERSION_TEXT)
found=$(${RUSTC:-rustc} --version 2>/dev/null) || found='missing'
[ "$found" = "$wanted" ] ||
	refuse "Linux $release needs $wanted, but ${RUSTC:-rustc} is $found:" \
		"install that compiler, or name it with RUSTC="

command -v "${BINDGEN:-bindgen}" >/dev/null ||
	refuse "${BINDGEN:-bindgen} is missing: install it, or name it with BINDGEN="
