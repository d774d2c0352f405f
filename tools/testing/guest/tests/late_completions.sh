# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Replies arrive while the adapter holds back the completions of their Calls.

# Each Read has a region of its own, since they are open together.
eight_reads() {
	fio --name=read --filename="$MNT/file" --size=128k --bs=16k --rw=read --ioengine=libaio \
		--direct=1 --iodepth=8 --iodepth_batch=8 --thread --eta=never >/dev/null
}

# A shortage of memory makes the connection free its spare regions within two ticks.
trim_regions() {
	put /proc/sys/vm/drop_caches 2
	sleep 4.5
}

# The adapter fails the test if a region is destroyed under its registration.
regions_outlive_their_registrations() {
	local destroyed

	destroyed=$(adapter count mrs-destroyed)
	adapter hold
	eight_reads
	trim_regions
	adapter release
	assert_eq "regions destroyed" "$destroyed" "$(adapter count mrs-destroyed)"

	# These bring a completion, after which the regions may go.
	stat -f "$MNT"{,,,}{,,} >/dev/null
	trim_regions
	assert_ge "regions destroyed" $((destroyed + 1)) "$(adapter count mrs-destroyed)"
}

# One of twelve small WRITEs is sent from the application's own page.
gathered_call_waits_for_its_send() {
	local writer waits=yes

	random_file /tmp/data $((12 * 4096))
	# Opening the file makes Calls that would wait too.
	exec 6<>"$MNT/file"
	adapter hold
	dd if=/tmp/data bs=4k oflag=direct status=none >&6 &
	writer=$!
	sleep 3
	kill -0 "$writer" || waits=no
	adapter release
	wait "$writer"
	assert_eq "whether the writer waited" yes "$waits"
	cmp -n $((12 * 4096)) /tmp/data "$EXPORT/file"
}

#@ device=erdma ktap
replies_overtake() {
	[[ $MODULE == rust ]] || skip "the C module keeps its regions, and gathers every page"
	random_file "$EXPORT/file" 131072
	serve_and_mount 3
	run_cases regions_outlive_their_registrations gathered_call_waits_for_its_send \
		assert_no_reconnect
}
