# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# More addresses, more connections, and a network namespace. All last until the test ends.

# The address inside the namespace.
FAR=203.0.113.2

# The last part of this guest's addresses.
host_number() {
	[[ $LAB_ROLE == client ]] && echo 2 || echo 1
}

# Give lab0 the addresses that every test starts with.
configure_lab0() {
	local host

	host=$(host_number)
	echo 0 >/proc/sys/net/ipv6/conf/lab0/accept_dad
	ip -batch - <<-EOF
		link set lo up
		link set lab0 mtu 9000 up
		address add 192.0.2.$host/24 dev lab0
		address add 2001:db8::$host/64 dev lab0 nodad
	EOF
}

# add_address ADDRESS...
add_address() {
	local address

	for address; do
		ip address add "$address/24" dev lab0
		defer ip address delete "$address/24" dev lab0
	done
}

# many_addresses CONNECTIONS: print a server's address for every 16.
many_addresses() {
	seq -f 192.0.2.%g 10 $((9 + $1 / 16))
}

# connect_sixteen DIRECTORY ADDRESS [OPTIONS]: an NFSv3 mount whose 16 transports are all connected.
connect_sixteen() {
	mount_nfs 3 "nconnect=16${3:+,$3}" "$1" "$2"
	# Calls go to each transport in turn, and the first one connects it.
	stat -f "$1"{,,,}{,,,} >/dev/null
}

# connect_many CONNECTIONS: mount each of many_addresses on /tmp/ADDRESS. This is NFSv3,
# because version 4 would see that the addresses are one server, and share connections.
connect_many() {
	local -a addresses
	local address

	mapfile -t addresses < <(many_addresses "$1")
	on_server add_address "${addresses[@]}"
	for address in "${addresses[@]}"; do
		connect_sixteen "/tmp/$address" "$address"
	done
}

# Serve and mount on bond9, which has a $DEVICE link and the slaves slave0 and slave1.
mount_over_a_bond() {
	ip -batch - <<-EOF
		link add bond9 type bond mode active-backup fail_over_mac active
		link add slave0 type dummy
		link add slave1 type dummy
		link set slave0 master bond9
		link set slave1 master bond9
		address add 198.51.100.1/24 dev bond9
		link set bond9 mtu 9000 up
	EOF
	defer ip link delete slave0
	defer ip link delete slave1
	defer ip link delete bond9
	add_link rdma1 bond9
	serve_on 198.51.100.1
	mount_nfs 4.2 "" "$MNT" 198.51.100.1
}

# Make a namespace that has the address $FAR and a $DEVICE link, with this guest as its router.
# Its interface has an index of its own, because rdma_cm would confuse it with one of this guest's
# that had the same (robustness.rst). veth takes that index only if both ends are given one.
add_namespace() {
	ip netns add far
	defer delete_namespace
	ip -batch - <<-EOF
		link add near0 index 98 type veth peer name far0 index 99 mtu 9000 netns far
		address add 203.0.113.1/24 dev near0
		link set near0 mtu 9000 up
	EOF
	ip -netns far -batch - <<-EOF
		address add $FAR/24 dev far0
		link set far0 up
		link set lo up
		route add default via 203.0.113.1
	EOF
	override /proc/sys/net/ipv4/ip_forward 1
	in_namespace add_link rdma1 far0
}

# End the namespace's processes, and with them its nfsd. Its link goes when nothing holds it.
delete_namespace() {
	[[ -e /run/netns/far ]] || return 0
	ip netns pids far | xargs -r kill -KILL
	ip netns delete far
	retry 60 test ! -e /sys/class/net/near0
}

# route_to_namespace GUEST: reach the namespace in the other guest.
route_to_namespace() {
	ip route add "$FAR" via "$1"
	defer ip route delete "$FAR"
}

# in_namespace COMMAND...: run a program or a function of the harness.
in_namespace() {
	nsenter --net=/run/netns/far bash -ec \
		"source /src/tools/testing/guest/harness/lib.sh; ${*@Q}"
}

# Serve $EXPORT with NFSv4 from the namespace, as a container would. The guest's rpcbind is hidden,
# or this mountd would take the place of the one that NFSv3 clients need.
serve_in_namespace() {
	export_directory
	in_namespace unshare --mount sh -ec 'mount -t nfsd nfsd /proc/fs/nfsd
		mount --bind /dev/null /run/rpcbind.sock
		rpc.mountd -N 3; rpc.nfsd -N 3 --grace-time 10 --rdma=20049 4'
}
