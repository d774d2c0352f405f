# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The module's KUnit suites, which run as it loads and use the fixture's device.

select_suites() {
	printf %s "$1" >/sys/module/kunit/parameters/filter_glob
}

#@ kernel=debug ktap SUITES=rpcrdma timeout=900
#@ kernel=grafted ktap soak SUITES=rpcrdma timeout=900
#@ kernel=debug ktap soak device=siw SUITES=rpcrdma timeout=900
#@ kernel=debug ktap soak cpus=2 device=rxe,siw SUITES=slow_rpcrdma timeout=2400
#@ kernel=6.18,7.0 ktap soak SUITES=rpcrdma timeout=900
suites() {
	# modprobe is blocked for as long as they run.
	override /proc/sys/kernel/hung_task_timeout_secs 0
	defer select_suites none
	select_suites "${SUITES}_*"
	modprobe rpcrdma
	cat /sys/kernel/debug/kunit/"$SUITES"_*/results | tee /tmp/results
	# A suite that has not run is "ok" too, but has no line for any case.
	grep -qE '^ +(not )?ok ' /tmp/results || fail "no case has run"
}

#@ kernel=built-in ktap soak timeout=900
built_in_suites() {
	local suite

	override /proc/sys/kernel/hung_task_timeout_secs 0
	for suite in /sys/kernel/debug/kunit/rpcrdma_*; do
		put "$suite/run" 1
		cat "$suite/results"
	done
}
