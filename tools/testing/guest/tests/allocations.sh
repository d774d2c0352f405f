# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Allocations fail: the module's own, and those that other code makes for it.

# shellcheck source=../harness/stress.sh
source /src/tools/testing/guest/harness/stress.sh

PLENTY=1000000

# set_faults FILE VALUE
set_faults() {
	put "/sys/kernel/debug/failslab/$1" "$2"
	put "/sys/kernel/debug/fail_page_alloc/$1" "$2"
}

# fail_below START END: an allocation may fail only if its call stack has an address in this range.
fail_below() {
	local setting

	for setting in probability=0 verbose=0 times=$PLENTY ignore-gfp-wait=N \
		require-start="$1" require-end="$2"; do
		override "/sys/kernel/debug/failslab/${setting%=*}" "${setting#*=}"
		override "/sys/kernel/debug/fail_page_alloc/${setting%=*}" "${setting#*=}"
	done
	override /sys/kernel/debug/fail_page_alloc/min-order 0
}

failures() {
	awk -v plenty=$PLENTY '{ sum += plenty - $1 } END { print sum }' \
		/sys/kernel/debug/fail{slab,_page_alloc}/times
}

# reconnects_in_vain FAILURES: reconnect, and say whether so many allocations have failed.
reconnects_in_vain() {
	force_reconnect
	sleep 0.5
	(($(failures) >= $1))
}

# A mount may fail while allocations do. One that exists must come through its reconnections.
#@ kernel=debug VERS=3 ROUNDS=1
#@ soak kernel=debug VERS=4.2 ROUNDS=15 timeout=1200
#@ soak kernel=debug device=siw VERS=3 ROUNDS=15 timeout=1200
while_connecting() {
	local round size start

	start_nfsd
	read -r size start < <(awk '$1 == "rpcrdma" { print $2, $6 }' /proc/modules)
	fail_below "$start" "$(printf %#x $((start + size)))"
	for ((round = 0; round < ROUNDS; round++)); do
		set_faults probability 1
		mount_nfs "$VERS" || echo "the mount failed"
		set_faults probability 0
		unmount_nfs
	done

	mount_nfs "$VERS"
	start_load
	for ((round = 0; round < ROUNDS; round++)); do
		set_faults probability 1
		while_loaded reconnects_in_vain $(($(failures) + 5))
		set_faults probability 0
		await_progress
	done
	stop_load
	echo "failed allocations: $(failures)"
}

# Each STEPth allocation of a load fails in turn, until a load needs fewer.
#@ kernel=debug STEP=20
#@ soak kernel=debug STEP=1 timeout=900
while_loading() {
	local nth before=-1 refused=0

	modprobe rpcrdma
	cp "$(modinfo -n rpcrdma)" /tmp/rpcrdma.ko
	unload_module
	# Any module's text.
	fail_below 0xffffffffa0000000 0xffffffffff000000
	for ((nth = 1; $(failures) > before; nth += STEP)); do
		before=$(failures)
		if (put /proc/self/fail-nth $nth && exec insmod /tmp/rpcrdma.ko); then
			rmmod rpcrdma
		else
			refused=$((refused + 1))
		fi
	done
	echo "failed allocations: $before, failed loads: $refused"
	assert_ge "loads that failed" 1 "$refused"
	serve_and_mount 4.2
	check_io
}
