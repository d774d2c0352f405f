# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The module's KUnit suites, which run as it loads and use the fixture's device.

select_suites() {
	printf %s "$1" >/sys/module/kunit/parameters/filter_glob
}

#@ kernel=debug cpus=2 ktap
suites() {
	defer select_suites none
	select_suites 'rpcrdma_*'
	modprobe rpcrdma
	cat /sys/kernel/debug/kunit/rpcrdma_*/results
}
