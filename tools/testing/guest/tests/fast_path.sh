# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The properties that make the module fast, as its own records count them.

# transfer BYTES: 4 direct writes and 4 direct reads.
transfer() {
	dd if=/dev/zero of="$MNT/file" bs="$1" count=4 oflag=direct conv=notrunc status=none
	dd if="$MNT/file" of=/dev/null bs="$1" count=4 iflag=direct status=none
}

# growth KEY BYTES
growth() {
	local before

	before=$(total "$1")
	transfer "$2"
	echo $(($(total "$1") - before))
}

# The clock counts instructions, so a busy host cannot make the pools shrink as if idle.
#@ engine=icount
steady_state() {
	[[ $MODULE == rust ]] || skip "the C module keeps no records"
	serve_and_mount 3
	transfer 4k
	assert_eq "registrations for 4 KiB" 0 "$(growth registrations 4k)"
	assert_eq "remote invalidations for 1 MiB" 8 "$(growth remote_invalidations 1M)"
	assert_eq "registrations for 1 MiB" 8 "$(growth registrations 1M)"
	assert_eq "allocations for 1 MiB" 0 "$(growth allocations 1M)"
	assert_eq "allocations for 4 KiB" 0 "$(growth allocations 4k)"
}

# One Send in twelve is signalled in any case, and only those take a page from where it lies.
#@ engine=icount
signalled_sends_gather() {
	local before copied

	[[ $MODULE == rust ]] || skip "the C module always gathers"
	serve_and_mount 3
	random_file /tmp/data $((48 * 4096))
	before=$(xprt_stat pullup_copy_count)
	dd if=/tmp/data of="$MNT/file" bs=4k oflag=direct status=none
	copied=$(($(xprt_stat pullup_copy_count) - before))
	cmp /tmp/data "$EXPORT/file"
	# The headers of all the Calls come to a little over a page.
	assert_eq "pages copied" $((44 + 1)) $((copied / 4096))
}

# The WRITEs overwrite a page that the file already has, so only their Replies could free one.
#
# The trace also names nfsd for what an interrupt frees while nfsd runs, such as the page tables of
# an earlier dd. The third of an event's flags is a dot only outside interrupts. About one dd in
# eight meets such an interrupt, so with 32 of them nearly every run checks that it is left out.
#@ engine=icount
copied_replies_free_no_page() {
	local freed

	[[ $MODULE == rust ]] || skip "the C module replaces the page of every Reply"
	serve_and_mount 3
	random_file "$EXPORT/file" 4096
	trace_events kmem:mm_page_free
	for _ in {1..32}; do
		dd if=/dev/zero of="$MNT/file" bs=64 count=64 oflag=direct conv=notrunc status=none
	done
	freed=$(awk '/^ *nfsd-/ && $3 ~ /^..[.]/ { n++ } END { print n + 0 }' "$TRACING/trace")
	((freed <= 8)) || fail "nfsd freed $freed pages for $((32 * 64)) Replies"
}

# Only one RPC at a time holds sunrpc's lock for sending, however many processors there are.
#@ engine=icount
payloads_are_mapped_outside_the_send_lock() {
	[[ $MODULE == rust ]] || skip "the C module maps under the lock"
	serve_and_mount 3
	transfer 1M
	trace_events sunrpc:xprt_reserve_xprt sunrpc:xprt_release_xprt rpcrdma:rpcrdma_mr_fastreg
	transfer 1M
	assert_eq "registrations" 8 "$(trace_count rpcrdma_mr_fastreg)"
	assert_ge "times that the lock was taken" 8 "$(trace_count xprt_reserve_xprt)"
	assert_eq "registrations under the lock" 0 "$(awk '
		/ xprt_reserve_xprt: / { held = 1 }
		/ xprt_release_xprt: / { held = 0 }
		/ rpcrdma_mr_fastreg: / { n += held }
		END { print n + 0 }' "$TRACING/trace")"
}

# trace_workqueue NAME: record the work that is queued on it.
trace_workqueue() {
	local event=$TRACING/events/workqueue/workqueue_queue_work

	defer put "$event/filter" 0
	put "$event/filter" "workqueue == \"$1\""
	trace_events workqueue:workqueue_queue_work
}

#@ engine=icount
completions_use_our_workqueue() {
	[[ $MODULE == rust ]] || skip "the C module uses ib_core's"
	serve_and_mount 3
	assert_eq priority 0 "$(</sys/bus/workqueue/devices/rpcrdma-cq/nice)"
	trace_workqueue rpcrdma-cq
	transfer 4k
	assert_ge "polls for 8 Calls and their Replies" 16 "$(trace_count workqueue_queue_work)"
}

# A page more or less can replace all of a Call's folios, which is too long for the completion handler.
#@ engine=icount
large_pages_are_replaced_by_a_worker() {
	local size

	[[ $MODULE == rust ]] || skip "the C module reads into nfsd's pages"
	serve_and_mount 3
	transfer 1M
	trace_workqueue rpcrdma
	for size in 1020k 1M 1020k 1M 1020k 1M 1020k 1M; do
		dd if=/dev/zero of="$MNT/file" bs=$size count=1 oflag=direct conv=notrunc status=none
	done
	assert_ge "workers for 8 WRITEs" 8 "$(trace_count workqueue_queue_work)"
}

burst() {
	fio --name=burst --filename="$MNT/file" --size=8m --rw=randread --bs=64k --direct=1 \
		--ioengine=libaio --iodepth=32 --thread --output=/dev/null
}

#@ device=erdma
busy_connections_post_receives_in_batches() {
	local posts messages

	serve_and_mount 3
	random_file "$EXPORT/file" 8388608
	burst
	trace_events rpcrdma:rpcrdma_post_recv rpcrdma:rpcrdma_wc_recv
	burst
	posts=$(trace_count rpcrdma_post_recv)
	messages=$(trace_count rpcrdma_wc_recv)
	assert_ge "messages" 64 "$messages"
	assert_ge "messages for $posts doorbells" $((4 * posts)) "$messages"
	assert_no_reconnect
}

# Each MR is a command to the firmware. The rate keeps a whole burst in flight.
#@ soak device=erdma
bursts_make_no_regions() {
	local created

	serve_and_mount 3
	random_file "$EXPORT/file" 8388608
	adapter rate 8000000
	burst
	burst
	created=$(adapter count mrs-created)
	assert_ge "MRs for a depth of 32" 32 "$created"
	for _ in {1..5}; do
		sleep 5
		burst
	done
	# An MR is reused only once a later signalled Send has completed. One in six is signalled, and
	# its completion can be late. So a burst may need a few more MRs than the first ones did.
	created=$(($(adapter count mrs-created) - created))
	((created <= 12)) || fail "five more bursts created $created MRs"
	assert_eq "MRs destroyed" 0 "$(adapter count mrs-destroyed)"
}

# share_of_link DIRECTION SIZE: the percentage of 12.5 MB/s that one connection uses.
share_of_link() {
	fio --name=link --filename="$MNT/file" --size=32m --rw="rand$1" --bs="$2" --direct=1 \
		--ioengine=libaio --iodepth=64 --time_based --runtime=10 --ramp_time=2 --thread \
		--output-format=json | jq ".jobs[0].$1.bw_bytes / 125000 | floor"
}

# 400 Gb/s and 20 microseconds, both made 4,000 times slower so that an emulated processor keeps
# up. As many bytes have to be in flight. The C module runs it for comparison.
#@ soak device=erdma module=rust,c
one_connection_fills_the_link() {
	local direction share

	serve_and_mount 3
	truncate -s 32M "$EXPORT/file"
	adapter late 0
	adapter latency 80
	adapter rate 12500000
	for direction in read write; do
		share=$(share_of_link $direction 256k)
		echo "# $direction: $share%"
		[[ $MODULE == c ]] || assert_ge "percent of the link for ${direction}s" 85 "$share"
	done
	adapter mend
	adapter latency 0
}

# The Send Queue has room for nine of these 16 READs. A backlog is then only a busy link, so nfsd goes
# on to answer the other seven.
#@ soak device=erdma cable program=rpcrdma-load
a_backlog_does_not_stop_nfsd() {
	local reader

	serve_and_mount 3
	on_server rpcrdma-load fill fragmented "$EXPORT/file"
	# This raises the grant.
	dd if="$MNT/file" of=/dev/null bs=8M count=1 iflag=direct status=none
	on_server adapter rate 100000
	dd if="$MNT/file" of=/dev/null bs=16M count=1 iflag=direct status=none &
	reader=$!
	retry 10 on_server total_reaches 7 sq_backlog
	on_server adapter mend
	wait $reader
}
