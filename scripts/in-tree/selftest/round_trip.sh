#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Serve a tmpfs over soft-RoCE to this machine, and compare what is written with what is read.

set -u
address=198.51.100.1 link=rpcrdma0
versions=(3 4.1 4.2)

skip() {
	echo "1..0 # SKIP $*"
	exit 4
}

clean_up() {
	rpc.nfsd 0
	exportfs -u "$address:$work/export"
	umount "$work/export"
	rdma link delete $link
	ip link delete $link
	rm -r "$work"
}

set_up() {
	mkdir "$work"/{export,mount} &&
		mount -t tmpfs export "$work/export" &&
		ip link add $link type veth peer name $link-peer &&
		ip link set $link-peer up &&
		ip link set $link up &&
		ip address add $address/32 dev $link &&
		rdma link add $link type rxe netdev $link &&
		exportfs -o rw,no_root_squash,no_subtree_check,fsid=0 "$address:$work/export" &&
		rpc.nfsd --host $address --grace-time 10 --lease-time 10 --rdma=20049 2
}

# The sizes go inline, in one chunk and in several RPCs, and all need padding.
copy() {
	local size

	for size in 301 70002 3000003; do
		head -c $size /dev/urandom >"$work/data" &&
			dd if="$work/data" of="$work/mount/data" bs=1M oflag=direct status=none &&
			cmp "$work/data" "$work/export/data" &&
			dd if="$work/mount/data" bs=1M iflag=direct status=none |
			cmp "$work/data" - || return
	done
}

round_trip() {
	local path=/ status

	[[ $1 != 3 ]] || path=$work/export
	mount.nfs "$address:$path" "$work/mount" \
		-o "vers=$1,proto=rdma,port=20049,nolock,retry=0" || return
	copy
	status=$?
	umount "$work/mount" && return $status
}

echo "TAP version 13"
((EUID == 0)) || skip "needs root"
for tool in exportfs ip mount.nfs rdma rpc.nfsd; do
	command -v $tool >/dev/null || skip "needs $tool"
done
for daemon in rpcbind rpc.mountd; do
	pgrep -x $daemon >/dev/null || skip "needs $daemon to be running"
done
! grep -qsvx 0 /proc/fs/nfsd/threads || skip "nfsd is in use"

work=$(mktemp -d) || exit
trap clean_up EXIT
if ! set_up; then
	echo "Bail out! Cannot serve over soft-RoCE"
	exit 1
fi

echo "1..${#versions[@]}"
failed=0
for index in "${!versions[@]}"; do
	result=ok
	round_trip "${versions[index]}" || result="not ok" failed=1
	echo "$result $((index + 1)) NFSv${versions[index]}"
done
((!failed))
