# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The state that every test starts from, and the way back to it. The host calls set_up and
# tear_down in each guest.

# set_up VARIABLE=VALUE...: install $MODULE without loading it, add a $DEVICE link, and mount an
# empty $EXPORT. The variables stay set until the next call.
set_up() {
	echo "export LAB_TEST=1 ${*@Q}" >/run/lab/env
	: >/run/lab/deferred
	export "${@?}"
	ln -sfn "$LAB_RUN/$MODULE/lib/modules" /usr/lib/modules
	choose_lab0
	! uses_adapter || prepare_adapter
	add_link
	[[ $LAB_ROLE == client ]] || mount -t tmpfs export "$EXPORT"
}

# Undo whatever the test did. It is a failure if the module cannot then be removed.
tear_down() {
	local -a deferred environs
	local command environ

	# The test's processes, daemons included, are those that inherited LAB_TEST.
	export -n LAB_TEST
	mapfile -t environs < <(grep -lsz ^LAB_TEST= /proc/[0-9]*/environ || :)
	! uses_adapter || on_each_port adapter mend
	unmount_nfs
	for environ in "${environs[@]}"; do
		kill -KILL "${environ//[!0-9]/}" 2>/dev/null || :
	done

	[[ $LAB_ROLE == client ]] || stop_nfsd
	mapfile -t deferred < <(tac /run/lab/deferred)
	for command in "${deferred[@]}"; do
		eval "$command"
	done
	[[ $LAB_ROLE == client ]] || retry 30 umount --recursive "$EXPORT"
	unload_module
	delete_link
	! uses_adapter || assert_no_violation
	[[ $(</proc/cmdline) != *kmemleak=on* ]] || assert_no_leaks
	rm -rf /tmp/*
	: >/run/lab/env
}

# kmemleak reports an object once it is five seconds old and two scans have found it unchanged.
assert_no_leaks() {
	local kmemleak=/sys/kernel/debug/kmemleak

	put $kmemleak scan=off
	sleep 5
	put $kmemleak scan
	put $kmemleak scan
	assert_eq leaks "" "$(<$kmemleak)"
}

# add_link [NAME NETDEV]
add_link() {
	if uses_adapter; then
		bind_adapter "${1-rdma0}" "${2-lab0}"
	else
		rdma link add "${1-rdma0}" type "$DEVICE" netdev "${2-lab0}"
	fi
}

# delete_link [NAME]
delete_link() {
	if [[ -e /run/lab/function.${1-rdma0} ]]; then
		unbind_adapter "${1-rdma0}"
	else
		rdma link delete "${1-rdma0}"
	fi
}

# Print which transport is loaded or built in: rust, c or none.
loaded_module() {
	if [[ ! -d /sys/module/rpcrdma && ! -d /proc/sys/sunrpc/svc_rdma ]]; then
		echo none
	elif [[ -d $RECORDS ]]; then
		echo rust
	else
		echo c
	fi
}

# Check that the module loaded in this guest is the one that the test was meant to exercise.
assert_module() {
	assert_eq "module in the $LAB_ROLE guest" "$MODULE" "$(loaded_module)"
}

# Transports drop their references to the module some time after their last user has gone.
unload_module() {
	[[ -e /sys/module/rpcrdma/refcnt ]] || return 0
	assert_module
	retry 30 grep -qx 0 /sys/module/rpcrdma/refcnt
	rmmod rpcrdma
}
