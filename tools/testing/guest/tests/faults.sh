# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Connections, servers and devices fail while I/O goes on.

# shellcheck source=allocations.sh
source /src/tools/testing/guest/tests/allocations.sh
# shellcheck source=kerberos.sh
source /src/tools/testing/guest/tests/kerberos.sh

DEBUG=/sys/kernel/debug

# inject_disconnects SIDE COUNT: the client or the server ends the connection at random RPCs.
inject_disconnects() {
	local fault=$DEBUG/fail_sunrpc goal=$(($(xprt_stat connect_count) + $2))

	on_both put "$fault/ignore-$1-disconnect" N
	on_both put "$fault/probability" 10
	while_loaded has_connected "$goal"
	on_both put "$fault/probability" 0
	on_both put "$fault/ignore-$1-disconnect" Y
	await_progress
}

# Within one guest, soft-RoCE can touch a queue pair that it has let go: see robustness.rst.
#@ kernel=debug device=siw VERS=4.2 COUNT=5
#@ soak kernel=debug cable VERS=4.2 COUNT=500 timeout=1800
#@ soak kernel=debug device=siw VERS=3 COUNT=500 timeout=1800
#@ soak kernel=6.18,7.0 device=siw VERS=4.2 COUNT=5
injected_disconnects() {
	on_both prepare_injection
	serve_and_mount "$VERS"
	start_load
	inject_disconnects client "$COUNT"
	inject_disconnects server "$COUNT"
	stop_load
	echo "connections: $(xprt_stat connect_count), bytes: $(bytes_moved)"
}

#@ ROUNDS=2
#@ soak kernel=debug device=rxe,siw ROUNDS=8 timeout=900
#@ soak kernel=6.18,7.0 ROUNDS=1 timeout=900
link_recreated() {
	local round

	serve_on "$SERVER"
	mount_nfs 4.2
	start_load
	for ((round = 0; round < ROUNDS; round++)); do
		delete_link
		retry 30 grep -qx 'state: no_device' "$RECORDS/listeners"
		add_link
		await_progress
	done
	stop_load
	assert_ge connect_count $((ROUNDS + 1)) "$(xprt_stat connect_count)"
}

#@ VERS=3 ROUNDS=2
#@ soak kernel=debug VERS=4.2 ROUNDS=5 timeout=900
#@ soak kernel=debug device=siw VERS=3 ROUNDS=5 timeout=900
#@ soak kernel=debug append=kmemleak=on VERS=4.2 ROUNDS=1 timeout=900
#@ soak kernel=6.18,7.0 VERS=4.2 ROUNDS=1 timeout=900
nfsd_restarted() {
	local round

	serve_and_mount "$VERS"
	start_load
	for ((round = 0; round < ROUNDS; round++)); do
		rpc.nfsd 0
		rpc.nfsd --rdma=20049 8
		await_progress
	done
	stop_load
	assert_ge connect_count $((ROUNDS + 1)) "$(xprt_stat connect_count)"
}

# rdma_cm reports a failover only if it changes the MAC address. Now and then that leaves soft-RoCE
# unable to make connections: see robustness.rst.
#@ device=siw ROUNDS=2
#@ soak kernel=debug device=rxe,siw ROUNDS=4 timeout=900
#@ soak kernel=debug append=kmemleak=on device=siw ROUNDS=1 timeout=900
bond_fails_over() {
	local round

	mount_over_a_bond
	start_load
	for ((round = 1; round <= ROUNDS; round++)); do
		ip link set bond9 type bond active_slave "slave$((round % 2))"
		while_loaded has_connected $((round + 1))
		await_progress
	done
	stop_load
	grep -x 'cause: address_changed' "$RECORDS/closed"
}

# The server's container is ended and deleted under load, and another takes its place.
#@ soak cable ROUNDS=1
#@ soak kernel=debug cable device=rxe,siw ROUNDS=2 timeout=900
#@ soak kernel=debug append=kmemleak=on cable device=siw ROUNDS=1 timeout=900
namespace_deleted() {
	local round

	on_server add_namespace
	route_to_namespace "$SERVER"
	on_server serve_in_namespace
	mount_nfs 4.2 "" "$MNT" "$FAR"
	start_load
	for ((round = 0; round < ROUNDS; round++)); do
		on_server delete_namespace
		on_server add_namespace
		on_server serve_in_namespace
		await_progress
	done
	stop_load
	assert_ge connect_count $((ROUNDS + 1)) "$(xprt_stat connect_count)"
}

#@ soak cable device=siw
#@ soak kernel=debug cable device=rxe,siw timeout=900
#@ soak kernel=debug append=kmemleak=on cable device=siw timeout=900
loss_and_outage() {
	# A fault of soft-RoCE that the C module meets too. robustness.rst explains it.
	expect_warning 'at rxe_completer+'
	serve_and_mount 4.2
	start_load
	tc qdisc add dev lab0 root netem loss 1%
	defer tc qdisc delete dev lab0 root
	sleep 10
	await_progress
	tc qdisc change dev lab0 root netem loss 100%
	sleep 10
	tc qdisc change dev lab0 root netem loss 0%
	stop_load
}

# has_regions OPERATOR COUNT: compare the memory regions that are open to the server.
has_regions() {
	test "$(total mrs_in_use client)" "$@"
}

# nfsd holds every Call while mountd is stopped. Afterwards it uses the chunks that they offered.
hold_calls() {
	kill -STOP "$(pidof rpc.mountd)"
	put /proc/net/rpc/nfsd.fh/flush 1
}

release_calls() {
	kill -CONT "$(pidof rpc.mountd)"
}

#@ SEC=sys ROUNDS=1
#@ soak SEC=krb5p ROUNDS=1
#@ soak kernel=debug device=rxe,siw SEC=sys,krb5p ROUNDS=2 timeout=900
#@ soak kernel=debug append=kmemleak=on SEC=krb5p ROUNDS=1 timeout=900
calls_given_up() {
	local round lister

	if [[ $SEC == sys ]]; then
		start_nfsd
	else
		configure_realm
		start_kdc
		start_gssd
	fi
	defer release_calls
	random_file "$EXPORT/file" 300001
	# With everything else cached, the only Calls are those with chunks.
	mount_nfs 3 "sec=$SEC,soft,timeo=20,retrans=1,nocto,actimeo=600" "$MNT" server

	for ((round = 0; round < ROUNDS; round++)); do
		ls "$MNT"
		cmp {"$MNT","$EXPORT"}/file
		drop_caches
		hold_calls
		ls "$MNT" &
		lister=$!
		retry 30 has_regions -gt 0
		kill -KILL "$lister"
		assert_fails wait "$lister"
		assert_fails dd if="$MNT/file" of=/dev/null bs=1M iflag=direct
		release_calls
		retry 60 cmp {"$MNT","$EXPORT"}/file
		retry 30 has_regions -eq 0
	done
	check_io
}

#@ ROUNDS=2
#@ soak kernel=debug device=rxe,siw ROUNDS=100 timeout=3600
load_use_unload() {
	local round

	for ((round = 0; round < ROUNDS; round++)); do
		serve_and_mount 4.2
		check_io
		umount "$MNT"
		stop_nfsd
		unload_module
	done
}

# The harness asks kmemleak afterwards. siw itself leaks when its allocations fail (robustness.rst),
# so for iWARP they fail on the emulated adapter.
#@ soak kernel=debug append=kmemleak=on device=rxe,siw,erdma-iwarp timeout=1800
nothing_leaks() {
	local scenario scenarios=(injected_disconnects link_recreated while_connecting)

	[[ $DEVICE != siw ]] || scenarios=(injected_disconnects link_recreated)
	[[ $DEVICE != erdma-iwarp ]] || scenarios=(while_connecting)
	for scenario in "${scenarios[@]}"; do
		VERS=4.2 COUNT=10 ROUNDS=2 "$scenario"
		unmount_nfs
		stop_nfsd
	done
}

milliseconds() {
	echo $((${EPOCHREALTIME/./} / 1000))
}

# outage SECONDS BREAK MEND: print the milliseconds from the mending to the end of a waiting RPC.
outage() {
	local waiter mended

	$2
	stat -f "$MNT" >/dev/null &
	waiter=$!
	sleep "$1"
	kill -0 "$waiter"
	$3
	mended=$(milliseconds)
	wait "$waiter"
	echo $(($(milliseconds) - mended))
}

# The clock counts instructions, so a busy host cannot change the result.
#@ engine=icount
#@ soak engine=icount device=siw
#@ soak kernel=debug engine=icount device=rxe,siw timeout=1800
resumes_promptly() {
	local seconds way delay

	serve_and_mount 3
	for way in stop_nfsd:start_nfsd delete_link:add_link; do
		for seconds in 0.2 1 3 10; do
			delay=$(outage "$seconds" "${way%:*}" "${way#*:}")
			echo "$delay ms after $seconds s of ${way%:*}"
			((delay <= 2000))
		done
	done

	trace_events rpcrdma:rpcrdma_closed
	delay=$(outage 600 stop_nfsd start_nfsd)
	echo "$delay ms after 600 s, and $(trace_count rpcrdma_closed) attempts"
	((delay <= 3500))
	traced rpcrdma_closed 10
	assert_fails traced rpcrdma_closed 260
}
