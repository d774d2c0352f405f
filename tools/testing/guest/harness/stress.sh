# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Checked I/O that goes on while a test breaks things. The tests that need it source this file.

# start_load [FIO_OPTION...]: write and verify on $MNT until stop_load.
start_load() {
	rm -f /tmp/stop
	until [[ -e /tmp/stop ]]; do
		fio_verify_until /tmp/trigger 64m --verify_backlog=16 --fallocate=none --randrepeat=0 \
			"$@" >/tmp/fio 2>&1 || fail "$(</tmp/fio)"
	done &
	load=$!
	await_progress
}

# The bytes that the mount has read from the server or written to it.
bytes_moved() {
	mountstats | awk '$1 == "bytes:" { printf "%.0f\n", $6 + $7 }'
}

# while_loaded COMMAND...: wait until a command succeeds, unless the load fails first.
while_loaded() {
	until "$@"; do
		kill -0 "$load" || fail "the load has failed"
		sleep 0.2
	done
}

has_moved() {
	(($(bytes_moved) >= $1))
}

# Wait until the load has moved more than its largest block.
await_progress() {
	while_loaded has_moved $(($(bytes_moved) + 1200000))
}

stop_load() {
	await_progress
	touch /tmp/stop /tmp/trigger
	wait "$load"
	rm -f /tmp/trigger
}

has_connected() {
	(($(xprt_stat connect_count) >= $1))
}

# prepare_injection [FILE=VALUE...]: set up fail_sunrpc, by default to do nothing yet.
prepare_injection() {
	local setting

	for setting in probability=0 verbose=0 times=-1 \
		ignore-{cache-wait,{client,server}-disconnect}=Y "$@"; do
		override "/sys/kernel/debug/fail_sunrpc/${setting%=*}" "${setting#*=}"
	done
}
