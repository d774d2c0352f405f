# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# More work than there are credits, connections or memory for. It must wait, and never fail.

#@ device=siw CREDITS=4 SIZE=1m
#@ soak device=rxe,siw CREDITS=128,1024 SIZE=1m
#@ soak CREDITS=4 SIZE=1m
#@ soak kernel=debug device=rxe,siw CREDITS=4,128,1024 SIZE=1m timeout=900
#@ soak kernel=debug append=kmemleak=on device=siw CREDITS=4 SIZE=1m timeout=900
forty_processes() {
	modprobe rpcrdma
	put /proc/sys/sunrpc/svc_rdma/max_requests "$CREDITS"
	put /proc/sys/sunrpc/rdma_slot_table_entries "$CREDITS"
	serve_and_mount 3
	fio --name=busy --directory="$MNT" --numjobs=40 --thread --size="$SIZE" --bs=1m --direct=1 \
		--rw=write --verify=crc32c --verify_fatal=1 --verify_state_save=0 --group_reporting \
		--eta=never --disable_lat=1 --disable_clat=1 --disable_slat=1
	assert_ge READs 40 "$(op_count READ)"
	assert_no_reconnect
	assert_eq retransmissions 0 "$(retransmissions)"
}

#@ CONNECTIONS=48
#@ soak kernel=debug device=rxe,siw CONNECTIONS=160 timeout=900
#@ soak memory=4096 CONNECTIONS=1008 timeout=1800
#@ soak kernel=debug device=rxe,siw memory=8192 CONNECTIONS=1008 timeout=1800
#@ soak kernel=debug append=kmemleak=on device=siw CONNECTIONS=160 timeout=1800
many_connections() {
	start_nfsd
	connect_many "$CONNECTIONS"
	check_io "/tmp/$(many_addresses "$CONNECTIONS" | sed -n 1p)"
	check_io "/tmp/$(many_addresses "$CONNECTIONS" | tail -n 1)"
	assert_eq "transports that connected once" "$CONNECTIONS" \
		"$(awk '$1 == "xprt:" && $5 == 1' /proc/self/mountstats | wc -l)"
	assert_eq "connection ends" $((2 * CONNECTIONS)) \
		"$(grep -cx 'state: established' "$RECORDS/connections")"
	# On the debug kernel, closing them all takes longer than the harness would wait.
	unmount_nfs
	while grep -q . "$RECORDS/connections"; do
		sleep 5
	done
}

reclaimed_pages() {
	awk '/^pgsteal_(kswapd|direct) / { sum += $2 } END { print sum }' /proc/vmstat
}

# A tmpfs takes all but 40 MiB, and twice that is written. The server is another guest, since
# writing back to one's own memory would free none. soft-RoCE cannot always allocate a packet, which
# ends the connection, so only the other devices have to stay connected.
#@ module=c-rust device=erdma memory=512
#@ soak kernel=debug cable device=siw memory=512 timeout=900
#@ soak kernel=debug cable memory=512 RECONNECTS=y timeout=900
#@ soak kernel=debug append=kmemleak=on cable device=siw memory=512 timeout=1800
writeback_without_memory() {
	local available before

	serve_and_mount 4.2
	random_file /tmp/block 1048577
	available=$(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo)
	mount -o remount,size=1G /tmp
	fallocate -l $((available - 40960))KiB /tmp/ballast

	before=$(reclaimed_pages)
	cat /tmp/block{,,,}{,,,}{,,,,} >"$MNT/large"
	assert_ge "pages reclaimed" $((before + 1)) "$(reclaimed_pages)"
	assert_eq checksum "$(cat /tmp/block{,,,}{,,,}{,,,,} | cksum) $EXPORT/large" \
		"$(on_server cksum "$EXPORT/large")"
	[[ ${RECONNECTS-} ]] || assert_no_reconnect
}
