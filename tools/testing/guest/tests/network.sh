# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Addresses, connections, devices and namespaces.

# queue_pairs LINK: how many connections a device carries.
queue_pairs() {
	rdma resource show qp link "$1" | grep -c 'type RC' || :
}

#@ device=erdma
#@ soak module=rust,rust-c,c-rust
#@ soak device=erdma module=rust-c,c-rust
ipv6_with_16_connections() {
	serve_and_mount 4.2 proto=rdma6,port=20049,nconnect=16 "$MNT" "[$SERVER6]"
	check_io
	stat -f "$MNT"{,,,}{,,,}{,} >/dev/null
	assert_eq "transports that were answered" 16 "$(xprt_stat recvs | grep -cvx 0)"
	assert_no_reconnect
}

#@ module=rust-c
bound_listener() {
	on_server add_address 192.0.2.9
	on_server serve_on 192.0.2.9
	on_server nfsdctl listener | grep -x rdma:192.0.2.9:20049
	mount_nfs 4.2 "" "$MNT" 192.0.2.9
	check_io
	assert_fails mount_nfs 4.2 soft,timeo=10,retrans=1 /tmp/other
}

# A second cable, in a tunnel through the first, with an iWARP device.
add_second_device() {
	local here=1 there=2

	[[ $LAB_ROLE == server ]] || here=2 there=1
	ip -batch - <<-EOF
		link add extra0 type gretap local 192.0.2.$here remote 192.0.2.$there
		address add 198.51.100.$here/24 dev extra0
		link set extra0 up
	EOF
	defer ip link delete extra0
	DEVICE=siw add_link rdma1 extra0
}

#@ device=erdma module=rust-c
#@ soak module=rust-c,c-rust
#@ soak device=erdma module=c-rust
two_devices() {
	local link

	if uses_adapter; then
		on_both add_second_port
	else
		on_both add_second_device
	fi
	# NFSv4 would see that the two addresses are one server, and share a connection.
	serve_and_mount 3
	mount_nfs 3 "" /tmp/second 198.51.100.1
	check_io
	check_io /tmp/second
	for link in rdma0 rdma1; do
		assert_eq "the client's connections on $link" 1 "$(queue_pairs $link)"
		assert_eq "the server's connections on $link" 1 "$(on_server queue_pairs $link)"
	done
}

#@ soak module=rust-c,c-rust
client_in_a_namespace() {
	add_namespace
	on_server route_to_namespace 192.0.2.2
	on_server start_nfsd
	in_namespace mount_nfs 4.2
	on_both assert_module
	check_io
	on_server grep -r --include=info "address: \"$FAR:" /proc/fs/nfsd/clients
	assert_no_reconnect
}

# The C server never frees a backchannel, which holds the namespace, so it gets a version without.
#@ soak module=rust-c VERS=4.2
#@ soak module=c-rust VERS=4.0
server_in_a_namespace() {
	on_server add_namespace
	route_to_namespace "$SERVER"
	on_server serve_in_namespace
	mount_nfs "$VERS" "" "$MNT" "$FAR"
	on_both assert_module
	check_io
	assert_eq "threads outside the namespace" 0 "$(on_server cat /proc/fs/nfsd/threads)"
	assert_no_reconnect
}

# Now and then siw overlooks a Send that arrives while it accepts the connection.
#@ soak device=siw module=c-rust
first_call_is_answered() {
	local round

	serve_and_mount 3
	for round in {1..200}; do
		force_reconnect
		timeout 10 stat -f "$MNT" >/dev/null || fail "no answer on connection $round"
	done
}
