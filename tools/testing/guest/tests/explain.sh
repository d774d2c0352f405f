# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the log and the records say about each failure.

# shellcheck source=peer.sh
source /src/tools/testing/guest/tests/peer.sh

# The first step of a test. The C module has nothing to say.
watch_log() {
	[[ $MODULE == rust ]] || skip "the C module keeps no records"
	dmesg --clear
}

module_log() {
	dmesg --notime | sed -n '/taint/d; s/^rpcrdma: //p'
}

logged() {
	[[ $(module_log) =~ $1 ]]
}

# logged_once PATTERN: wait for a line, which must be the only one of its kind.
logged_once() {
	retry 60 logged "$1"
	assert_eq "lines that match '$1'" 1 "$(module_log | grep -cE "$1")"
}

no_connections() {
	[[ ! $(<"$RECORDS/connections") ]]
}

# failed_mount ADDRESS PORT CAUSE WORDS: mount in vain, and check what is said.
failed_mount() {
	assert_fails mount_nfs 4.2 "proto=rdma,port=$2,soft,timeo=600,retrans=1" "$MNT" "$1"
	retry 30 no_connections
	# mount.nfs tries again, with a new transport.
	assert_eq "lines, one for each record" "$(field closed client peer | grep -cx "$1:$2")" \
		"$(module_log | grep -cE "^server $1:$2 \(connection [0-9]+\): cannot connect: $4")"
	assert_eq cause "$3" "$(field closed client cause | tail -n 1)"
}

nothing_listens() {
	failed_mount "$SERVER" 20050 refused "nothing listens on that port.*portlist"
}

no_device_for_the_address() {
	ip address add 198.51.100.1/24 dev lab1
	defer ip address delete 198.51.100.1/24 dev lab1
	failed_mount 198.51.100.1 20049 no_device "no RDMA device serves that address.*rdma link"
}

# The neighbour is made up: frames for it end at the other side of the guest's own veth pair.
peer_does_not_answer() {
	ip neighbour replace 192.0.2.77 lladdr 02:00:00:00:00:77 dev lab0
	defer ip neighbour delete 192.0.2.77 dev lab0
	failed_mount 192.0.2.77 20049 unreachable "the peer does not answer"
}

# Each refused mount is a new transport, so each has a record and wants a line.
last_32_are_kept_and_the_log_is_limited() {
	local port lines

	# An earlier line would count against the limit.
	sleep 6
	dmesg --clear
	for port in {20101..20134}; do
		assert_fails mount_nfs 4.2 "proto=rdma,port=$port" 2>/dev/null &
	done
	wait
	retry 30 no_connections
	assert_eq "closed records" 32 "$(field closed client peer | grep -c ':201..$')"
	assert_eq "all records" 32 "$(field closed client state | wc -l)"
	lines=$(module_log | grep -c 'cannot connect')
	((lines >= 10 && lines < 34)) || fail "$lines lines for 34 failures"
}

#@ ktap engine=icount
failed_connects() {
	watch_log
	run_cases nothing_listens no_device_for_the_address peer_does_not_answer \
		last_32_are_kept_and_the_log_is_limited
}

#@ engine=icount
stall_is_said_once() {
	watch_log
	use_ext4
	serve_and_mount 3 timeo=6000
	trace_events rpcrdma:rpcrdma_stall
	fsfreeze --freeze "$EXPORT"
	touch "$MNT/file" &
	sleep 25
	module_log >/tmp/early
	sleep 50
	fsfreeze --unfreeze "$EXPORT"
	wait $!
	assert_eq "log after 25 s" "" "$(</tmp/early)"
	logged_once "server $SERVER:20049 .*: no progress for 3. s .*waiting for the server to reply"
	logged_once "client $SERVER:[0-9]+ .*: no progress for 3. s .*waiting for nfsd to reply"

	# An idle connection is not stalled.
	sleep 40
	assert_eq "lines in the log" 2 "$(module_log | wc -l)"
	assert_eq events 2 "$(trace_count rpcrdma_stall)"
}

# Removal also flushes every posted Receive, and the retries that follow find no device.
device_removed() {
	delete_link
	stat -f "$MNT" >/dev/null &
	logged_once "cannot connect: no RDMA device serves that address"
	sleep 1
	add_link
	wait $!
	logged_once "server $SERVER:20049 .*: disconnected: the RDMA device was removed"
	assert_eq causes "device_removed no_device" "$(field closed client cause | xargs)"
}

retries_run_out() {
	tc qdisc add dev lab0 root netem loss 100%
	defer eval "tc qdisc delete dev lab0 root 2>/dev/null || :"
	stat -f "$MNT" >/dev/null &
	logged_once "server $SERVER:20049 .*: disconnected: retries ran out.*packet loss and flow control"
	tc qdisc delete dev lab0 root
	wait $!
	field closed client cause | grep -x retries_exceeded
}

#@ ktap module=c-rust
lost_connections() {
	watch_log
	serve_and_mount 3
	run_cases device_removed retries_run_out
}

# The Receives behind the one that overflows are flushed, and then the peer disconnects.
peer_sends_too_much() {
	peer oversized-send
	logged_once "client $SERVER:[0-9]+ .*: disconnected: the peer sent more than the negotiated"
	logged "negotiated $(field closed server inline_recv | sed -n 1p) bytes"
	assert_eq "first cause" oversized "$(field closed server cause | sed -n 1p)"
}

invalid_messages_are_logged_once() {
	peer truncated-lists
	logged_once "RPC 0x[0-9a-f]{8} is invalid \(chunk_list\)"
	retry 30 no_connections
	assert_ge errors 10 "$(field closed server errors | sort -n | tail -n 1)"
}

#@ ktap program=rpcrdma-peer
broken_peer() {
	watch_log
	serve_peer
	run_cases peer_sends_too_much invalid_messages_are_logged_once
}

# A peer whose Send is refused disconnects. That event and our failed completion are handled by
# different workers. With the lowest priority for completions, the event often comes first.
#@ program=rpcrdma-peer
disconnect_does_not_hide_the_fault() {
	local round

	serve_peer
	put /sys/devices/virtual/workqueue/rpcrdma-cq/nice 19
	for round in {1..25}; do
		peer oversized-send
		retry 30 no_connections
		# Each run of the peer makes two connections, and closes one in good order.
		assert_eq "causes in round $round" "oversized peer_closed" \
			"$(field closed server cause | tail -n 2 | sort | xargs)"
	done
}

#@
listener_with_no_device() {
	watch_log
	nfsdctl listener "+rdma:$SERVER:20049"
	nfsdctl threads 1
	delete_link
	logged_once "listener $SERVER:20049: its RDMA device is gone"
	grep -x "state: no_device" "$RECORDS/listeners"
	put /proc/fs/nfsd/portlist "rdma 20050"
	logged_once "listener 0.0.0.0:20050: there is no RDMA device"
	add_link
	retry 10 eval "! grep -q no_device $RECORDS/listeners"
}

#@
#@ soak device=siw
clean_unmount_logs_nothing() {
	watch_log
	serve_and_mount 4.2
	check_io
	unmount_nfs
	retry 30 no_connections
	stop_nfsd
	assert_eq "client's cause" closed "$(field closed client cause | sort -u)"
	assert_eq "server's cause" peer_closed "$(field closed server cause | sort -u)"
	assert_eq log "" "$(module_log)"

	# An empty log proves little unless a failure would have been in it.
	nothing_listens
}

#@
an_open_record_holds_the_module() {
	watch_log
	modprobe rpcrdma
	assert_fails rmmod rpcrdma 5<"$RECORDS/connections"
	unload_module
}
