#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Process 1 of a guest: bring the system up, then serve commands.
#
# The kernel command line sets LAB_ROLE (server, client or both), LAB_RUN (the module trees) and
# LAB_BIN (the guest programs). The serial ports are: ttyS0, the console; ttyS1, commands from
# the host; ttyS2, commands from the client guest to the server guest; ttyS3, the user's terminal.
set -eu
export HOME=/root PATH=$LAB_BIN:/cache/tools/bin:/usr/sbin:/usr/bin

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t debugfs debug /sys/kernel/debug
mount -t tracefs trace /sys/kernel/tracing
mount -t tmpfs run /run
mount -t tmpfs tmp /tmp
mkdir -p /dev/{pts,shm} /run/{lab,rpcbind,rpc_pipefs} /export
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ln -s "$LAB_RUN/c/lib/modules" /usr/lib/modules
: >/run/lab/env

echo "$LAB_ROLE" >/proc/sys/kernel/hostname
printf '%s\n' '127.0.0.1 localhost' '192.0.2.1 server both' '192.0.2.2 client' >/etc/hosts

if [[ $LAB_ROLE == both ]]; then
	ip -batch - <<-EOF
		link add lab0 type veth peer name lab1
		link set lab1 mtu 9000 up
	EOF
else
	modprobe virtio_net
	ip link set eth0 name lab0
fi
(
	# shellcheck source=network.sh
	source /src/tools/testing/guest/harness/network.sh
	configure_lab0
)

modprobe rdma_ucm
if [[ $LAB_ROLE != client ]]; then
	mount -t nfsd nfsd /proc/fs/nfsd
	mount -t rpc_pipefs pipefs /run/rpc_pipefs
	rpcbind
	nfsdcld
	# siw needs the TCP port of the same number as each port that rdma_cm chooses, so keep
	# rpc.mountd out of the range that rdma_cm chooses from.
	rpc.mountd --port 20048
fi

exec 3<>/dev/ttyS1 4<>/dev/ttyS2
stty raw -echo <&3
stty raw -echo <&4
echo 7 >/proc/sys/kernel/printk
set +e

# Run one command line with the harness, the current test's file and its variables loaded.
run() (
	# shellcheck source=lib.sh
	source /src/tools/testing/guest/harness/lib.sh
	# shellcheck source=/dev/null
	source /run/lab/env
	set -eEu -o pipefail
	shopt -s inherit_errexit
	trap 'echo "${BASH_SOURCE##*/}:$LINENO: status $?: ${BASH_COMMAND%%[[:cntrl:]]*}" >&2; exit 1' ERR
	# shellcheck source=/dev/null
	[[ ! ${LAB_FILE-} ]] || source "$LAB_FILE"
	eval "$1"
) </dev/null

if [[ $LAB_ROLE == server ]]; then
	while IFS= read -r line; do
		run "$line" >&4 2>&3
		echo "@@done $?" >&4
	done <&4 &
fi

# The mark in the kernel log tells the host that it has seen all that the command caused there.
status=0
while :; do
	echo "@@done $status" >&3
	echo '<2>@@done 0' >/dev/kmsg
	IFS= read -r line <&3
	run "$line" >&3 2>&3
	status=$?
done
