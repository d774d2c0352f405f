#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# graft.sh KERNEL_SOURCE WORK: graft into a copy of the source, run checkpatch on the change, and
# see what Kconfig selects. The guest tests of the grafted kernels build and boot the result.
# shellcheck source=lib.sh
source "${0%/*}/lib.sh"
source=$1 tree=$2/linux build=$2/build
code=net/sunrpc/xprtrdma_rust

kmake() {
	make -j"$(nproc)" -C "$tree" O="$build" "$@"
}

# What Kbuild would descend into under net/sunrpc.
transports() {
	# shellcheck disable=SC2016
	make -s -f "$build/include/config/auto.conf" -f "$tree/net/sunrpc/Makefile" \
		--eval='show: ; @echo $(filter xprtrdma%,$(obj-y) $(obj-m))' show
}

# The links are safe because the graft replaces files and never writes into one.
rm -rf "$tree"
mkdir -p "$2"
cp -al "$source" "$tree"
/src/scripts/graft.sh "$tree"
/src/scripts/graft.sh "$tree"
[[ $(grep -c $code "$tree/net/sunrpc/Kconfig") == 1 ]] || fail "a second graft added to the first"

make -s -C "$tree/tools/testing/selftests/net/rpcrdma" COLLECTION=net/rpcrdma emit_tests |
	grep -x net/rpcrdma:round_trip.sh

echo CONFIG_64BIT=y >/tmp/built-in
configure "$build" "$tree/$code/.kunitconfig" /tmp/built-in
kmake syncconfig
[[ $(transports) == xprtrdma_rust/ ]] || fail "Kbuild would build $(transports)"

"$tree/scripts/config" --file "$build/.config" --disable SUNRPC_XPRT_RDMA_RUST
kmake syncconfig
[[ $(transports) == xprtrdma/ ]] || fail "Kbuild would build $(transports)"

# Under net/ checkpatch is strict, and the usual layout of trace events fails two of its checks.
cd "$2"
ln -sfn "$source" original
diff -urN original/ linux/ | sed 's/^diff -urN/diff --git/' >graft.patch || (($? == 1))
"$tree/scripts/checkpatch.pl" --root="$tree" --no-signoff --showfile --show-types --terse \
	--ignore COMMIT_MESSAGE,FILE_PATH_CHANGES,OPEN_ENDED_LINE,PARENTHESIS_ALIGNMENT graft.patch
