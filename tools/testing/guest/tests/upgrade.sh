# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Telling which module runs, and changing it under a client's load.

# shellcheck source=../harness/stress.sh
source /src/tools/testing/guest/harness/stress.sh

#@
version_and_parameter_are_shown() {
	local version

	version=$(sed -n 's/^PACKAGE_VERSION="\(.*\)"/\1/p' /src/scripts/package/dkms.conf)
	assert_eq "modinfo's version" "$version" "$(modinfo -F version rpcrdma)"
	modinfo -F parm rpcrdma | grep '^mr_pages:'
	modprobe rpcrdma mr_pages=64
	assert_eq "sysfs's version" "$version" "$(</sys/module/rpcrdma/version)"
	assert_eq mr_pages 64 "$(</sys/module/rpcrdma/parameters/mr_pages)"
}

has_no_cm_id() {
	[[ -z $(rdma resource show cm_id) ]]
}

has_no_rpc() {
	! grep -q ' q:' /sys/kernel/debug/sunrpc/rpc_clnt/*/tasks
}

# This and the next function are the steps of install.rst, for the server.
stop_serving() {
	rpc.nfsd 0
	retry 30 has_no_cm_id
}

# serve_with MODULE
serve_with() {
	retry 30 modprobe --remove rpcrdma
	ln -sfn "$LAB_RUN/$1/lib/modules" /usr/lib/modules
	rpc.nfsd --rdma=20049 8
	assert_eq module "$1" "$(loaded_module)"
}

#@ cable device=erdma VERS=3
#@ soak cable device=erdma,rxe VERS=4.2 timeout=600
#@ soak module=rust-c device=erdma VERS=3,4.2 timeout=600
server_changes_its_module() {
	serve_and_mount "$VERS"
	start_load --rate=2m
	on_server stop_serving
	on_server serve_with c
	await_progress

	# The C server leaks a connection request that arrives while it stops (install.rst). So the
	# load pauses for that moment, and then meets a server that is down.
	pkill -STOP -x fio
	retry 30 has_no_rpc
	on_server stop_serving
	pkill -CONT -x fio
	on_server serve_with rust
	await_progress
	stop_load
	assert_ge connect_count 3 "$(xprt_stat connect_count)"
}

has_a_request() {
	rdma resource show cm_id | grep -q "state CONNECT .* src-addr $SERVER:20049"
}

# With no thread to accept it, the request still waits when nfsd stops. The C module fails this.
#@
waiting_request_ends_with_nfsd() {
	export_directory
	put /proc/fs/nfsd/portlist "rdma 20049"
	mount_nfs 3 &
	retry 30 has_a_request
	rpc.nfsd 0
	retry 10 has_no_cm_id
	assert_fails wait $!

	# The mount's last try has put the export into nfsd's cache, where it keeps the file system
	# busy for up to 30 s. Stopping a running nfsd empties that cache at once.
	serve_and_mount 3
	check_io
}
