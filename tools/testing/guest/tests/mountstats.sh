# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The transport's line in /proc/self/mountstats.

# assert_growth COMMAND FIELD:MINIMUM...: a command makes each field grow by at least so much.
assert_growth() {
	local -A before
	local rule field

	for rule in "${@:2}"; do
		before[${rule%:*}]=$(xprt_stat "${rule%:*}")
	done
	"$1"
	for rule in "${@:2}"; do
		field=${rule%:*}
		assert_ge "growth of $field in $1" "${rule#*:}" $(($(xprt_stat "$field") - before[$field]))
	done
}

write_mebibyte() {
	dd if=/dev/zero of="$MNT/file" bs=1M count=1 oflag=direct status=none
}

read_mebibyte() {
	dd if="$MNT/file" of=/dev/null bs=1M count=1 iflag=direct status=none
}

list_directory() {
	ls "$MNT" >/dev/null
}

#@
#@ soak module=c-rust
fields() {
	local field

	serve_and_mount 3
	mountstats | grep -Px '\txprt:\trdma( \d+){27}'

	assert_growth write_mebibyte sends:1 recvs:1 read_chunk_count:1
	assert_growth read_mebibyte write_chunk_count:1 total_rdma_request:1048576 \
		total_rdma_reply:1048576
	assert_growth list_directory sends:1 recvs:1
	assert_ge mrs_allocated 1 "$(xprt_stat mrs_allocated)"
	assert_eq recvs "$(xprt_stat sends)" "$(xprt_stat recvs)"
	for field in port bad_xids bad_reply_count mrs_recycled mrs_orphaned reply_waits_for_send; do
		assert_eq "$field" 0 "$(xprt_stat "$field")"
	done
	assert_no_reconnect

	force_reconnect
	check_io
	assert_ge connect_count 2 "$(xprt_stat connect_count)"
}

# The mountstats and nfsiostat tools parse the line by position.
#@ soak
tools() {
	serve_and_mount 4.2
	check_io
	command mountstats --rpc "$MNT" | grep -E '[1-9][0-9]+ RPC requests sent'
	nfsiostat "$MNT" | grep "mounted on $MNT"
}
