# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The guest's part of "cargo xtask demo".

load() {
	modprobe rpcrdma
	assert_module
	echo "Loaded the $(loaded_module) module, $(modinfo -n rpcrdma), into Linux $(uname -r)."
}

# demo KERNEL_SOURCE
demo() {
	local tree=$1/net/sunrpc large=$((32 * 1048576 + 3)) version files

	on_both load
	on_server start_nfsd
	echo "nfsd listens on $(on_server grep -m1 rdma /proc/fs/nfsd/portlist), over soft-RoCE."

	files=$(find "$tree" -type f | wc -l)
	for version in 3 4.2; do
		mount_nfs "$version"
		echo "Mounted $SERVER with vers=$version,$(mountstats | grep -o ',proto=[a-z]*' | tr -d ,)."
		round_trip "$tree" "$large"
		assert_no_reconnect
		echo "  Copied net/sunrpc ($files files) and a $large-byte file both ways: identical."
		echo "  $(xprt_stat sends) calls on one connection;" \
			"$(xprt_stat read_chunk_count) Read, $(xprt_stat write_chunk_count) Write and" \
			"$(xprt_stat reply_chunk_count) Reply segments."
		umount "$MNT"
	done
}
