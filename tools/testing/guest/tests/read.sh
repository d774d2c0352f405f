# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Without splice, nfsd encodes a READ payload across the head and the pages of the reply, at any
# alignment. The payload must arrive whole, with no pad in it.

# select_read_path vector|direct|splice
select_read_path() {
	local knobs=/sys/kernel/debug/nfsd

	use_ext4
	# Each knob can change the other, so both are restored.
	override "$knobs/disable-splice-read" 0
	override "$knobs/io_cache_read" 0
	case $1 in
	vector) put "$knobs/disable-splice-read" 1 ;;
	direct) put "$knobs/io_cache_read" 2 ;;
	esac
	trace_events "nfsd:nfsd_read_$1"
}

#@ program=read-sweep READ=vector,direct VERS=4.2
#@ program=read-sweep module=rust-c READ=vector VERS=4.1
#@ program=read-sweep soak module=c-rust READ=splice VERS=4.1
#@ program=read-sweep soak kernel=debug READ=vector VERS=4.1 timeout=1800
#@ program=read-sweep soak module=rust,rust-c device=rxe,siw READ=vector,direct,splice VERS=3,4.0,4.1,4.2
every_residue() {
	local client server

	on_server select_read_path "$READ"
	serve_and_mount "$VERS"
	client=$(</proc/sys/sunrpc/rdma_max_inline_read)
	server=$(on_server cat /proc/sys/sunrpc/svc_rdma/max_req_size)

	random_file /tmp/file $((2 * 1048576 + 4099))
	cp /tmp/file "$MNT"
	read-sweep "$MNT/file" /tmp/file $((client < server ? client : server))

	on_server traced "nfsd_read_$READ" 100 || fail "nfsd did not take its $READ path"
	assert_no_reconnect
}
