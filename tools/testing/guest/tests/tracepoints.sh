# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Every tracepoint fires, says what happened, and can be filtered by connection.

# shellcheck source=peer.sh
source /src/tools/testing/guest/tests/peer.sh

EVENTS=$TRACING/events/rpcrdma

# These take long, or a second rail. explain.sh, liveness.sh and rails.sh fire them.
SLOW_EVENTS=(rpcrdma_stall rpcrdma_probe xprtrdma_path_move)

# These need a device that fails.
FAULT_EVENTS=(rpcrdma_dma_map_err rpcrdma_post_err svcrdma_read_wait xprtrdma_marshal_failed)

trace_module() {
	[[ $MODULE == rust ]] || skip "the C module has other events"
	modprobe rpcrdma
	trace_events 'rpcrdma:*'
}

# Move the events so far to /tmp/trace, before they overflow the buffer.
collect() {
	cat "$TRACING/trace" >>/tmp/trace
	put "$TRACING/trace" ""
}

# saw EVENT FIELDS
saw() {
	grep -m 1 -E " $1: +conn=[0-9]+ .*$2" /tmp/trace || fail "no $1 with $2"
}

# A copy of more than twice rsize ends with a callback.
copy_by_callback() {
	random_file "$EXPORT/source" 140000
	cp "$MNT/source" "$MNT/copy"
	retry 30 traced svcrdma_cb_reply
}

# The extended attribute makes a Long Call, and the frozen file system holds up its Reply.
cancel_an_rpc() {
	fsfreeze --freeze "$EXPORT"
	setfattr -n user.x -v "$(printf %20000s '')" "$MNT" &
	retry 30 grep -q 'rtype=\*read list' "$TRACING/trace"
	kill -KILL $!
	wait $! || :
	fsfreeze --unfreeze "$EXPORT"
}

all_fired() {
	local event missing=

	for event in "$EVENTS"/*/; do
		event=$(basename "$event")
		[[ " ${FAULT_EVENTS[*]} ${SLOW_EVENTS[*]} " != *" $event "* ]] || continue
		grep -m 1 " $event: conn=" /tmp/trace || missing+=" $event"
	done
	assert_eq "events that did not fire" "" "$missing"
}

# check_io writes 300001 bytes and reads them in parts, so the last 37857 need 3 of padding.
values_are_right() {
	saw rpcrdma_cm_event 'event=established status=0'
	saw rpcrdma_established "dstaddr=$SERVER:20049 inline_send=8192"
	saw xprtrdma_marshal 'pagelen=300001 .*pad=3 rtype=read list wtype=inline'
	saw xprtrdma_reply 'chunklen=37857'
	saw svcrdma_payload 'length=37857 pad=3'
	saw svcrdma_reply 'placement=write list'
	saw xprtrdma_err_vers 'min=2 max=3'
	saw rpcrdma_bad_message 'fault=version'
	saw rpcrdma_closed 'cause=cancelled'
}

all_have_a_connection_and_are_documented() {
	local format manual

	assert_eq "events with no connection" "" "$(grep -L 'field:u64 conn;' "$EVENTS"/*/format || :)"
	manual=$(</src/Documentation/tracepoints.rst)
	for format in "$EVENTS"/*/format; do
		format=${format#"$EVENTS"/}
		[[ $manual == *"\`\`${format%/*}\`\`"* ]] || fail "tracepoints.rst lacks ${format%/*}"
	done
}

#@ program=rpcrdma-peer ktap
every_event() {
	trace_module
	use_ext4
	serve_peer
	mount_nfs 4.2 rsize=65536
	check_io
	ls "$MNT"
	copy_by_callback
	cancel_an_rpc
	unmount_nfs
	collect
	peer unknown-version rdma-msgp whole-grant-usable frozen-client reply-err-vers reply-err-chunk \
		grant-obeyed write-past-segment
	collect
	run_cases all_fired values_are_right all_have_a_connection_and_are_documented
}

# The manual's command. Connection 1 is the client's end, and 2 the server's.
#@ soak
one_connection() {
	[[ $MODULE == rust ]] || skip "the C module has other events"
	serve_and_mount 3
	defer trace-cmd reset
	cd /tmp || return
	trace-cmd record -e rpcrdma -f 'conn == 2' stat -f "$MNT"
	trace-cmd report | tee /tmp/trace
	saw svcrdma_reply 'placement=inline'
	assert_eq connections conn=2 "$(grep -o 'conn=[0-9]*' /tmp/trace | sort -u)"
}

#@ soak kernel=debug
events_of_a_failing_device() {
	local event knobs=/sys/kernel/debug/rpcrdma_test

	trace_module
	serve_and_mount 3
	touch "$MNT/file"

	# The client maps a Call early, and again when sending if that failed. So both have to fail.
	put "$knobs/fail_map/interval" 1
	dd if=/dev/zero of="$MNT/file" bs=12k count=8 oflag=direct conv=notrunc status=none &
	retry 30 traced xprtrdma_marshal_failed
	# With every second mapping failing, Calls reach the server, which then meets a failure.
	put "$knobs/fail_map/interval" 2
	retry 30 traced svcrdma_read_wait
	put "$knobs/fail_map/interval" 0
	wait $!

	put "$knobs/fail_post/interval" 1
	stat -f "$MNT" &
	retry 30 traced rpcrdma_post_err
	put "$knobs/fail_post/interval" 0
	wait $!

	collect
	for event in "${FAULT_EVENTS[@]}"; do
		saw "$event" ''
	done
	saw rpcrdma_closed cause=post_failed
}
