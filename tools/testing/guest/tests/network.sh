# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Addresses, connections, devices and namespaces.

# queue_pairs LINK: how many connections a device carries. Both ends count.
queue_pairs() {
	rdma resource show qp link "$1" | grep -c 'type RC' || :
}

#@
#@ soak module=rust-c,c-rust
ipv6_with_16_connections() {
	serve_and_mount 4.2 proto=rdma6,port=20049,nconnect=16 "$MNT" "[$SERVER6]"
	check_io
	stat -f "$MNT"{,,,}{,,,}{,} >/dev/null
	assert_eq "transports that were answered" 16 "$(xprt_stat recvs | grep -cvx 0)"
	assert_no_reconnect
}

serve_one_address() {
	ip address add 192.0.2.9/24 dev lab0
	defer ip address delete 192.0.2.9/24 dev lab0
	export_directory
	nfsdctl listener +rdma:192.0.2.9:20049
	nfsdctl threads 4
	end_grace
}

#@ module=rust-c
bound_listener() {
	on_server serve_one_address
	on_server nfsdctl listener | grep -x rdma:192.0.2.9:20049
	mount_nfs 4.2 "" "$MNT" 192.0.2.9
	check_io
	assert_fails mount_nfs 4.2 soft,timeo=10,retrans=1 /tmp/other
}

#@
two_devices() {
	ip -batch - <<-EOF
		link add extra0 type veth peer name extra1
		address add 198.51.100.1/24 dev extra0
		link set extra0 up
		link set extra1 up
	EOF
	defer ip link delete extra0
	DEVICE=siw add_link rdma1 extra0

	# NFSv4 would see that the two addresses are one server, and share a connection.
	serve_and_mount 3
	mount_nfs 3 "" /tmp/second 198.51.100.1
	check_io
	check_io /tmp/second
	assert_eq "ends on rxe" 2 "$(queue_pairs rdma0)"
	assert_eq "ends on siw" 2 "$(queue_pairs rdma1)"
}

# Run a function of the harness in the namespace "far".
in_far() {
	nsenter --net=/run/netns/far bash -ec \
		"source /src/tools/testing/guest/harness/lib.sh; ${*@Q}"
}

#@ soak
#@ soak kernel=debug
client_in_a_namespace() {
	ip netns add far
	defer ip netns delete far
	ip -batch - <<-EOF
		link add near0 type veth peer name far0 netns far
		address add 198.51.100.1/24 dev near0
		link set near0 up
	EOF
	defer ip link delete near0
	ip -netns far -batch - <<-EOF
		address add 198.51.100.2/24 dev far0
		link set far0 up
		link set lo up
	EOF
	add_link rdma1 near0
	in_far add_link rdma2 far0

	start_nfsd
	in_far mount_nfs 4.2 "" "$MNT" 198.51.100.1
	check_io
	grep 'address: "198.51.100.2:' /proc/fs/nfsd/clients/*/info
	assert_no_reconnect
}
