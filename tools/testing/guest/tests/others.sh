# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Other projects' tests and decoders.

#@ program=fsx@0.3.2 soak timeout=1200 VERS=3,4.0,4.1,4.2 OPERATIONS=10000
file_system_exerciser() {
	serve_and_mount "$VERS"
	fsx -N "$OPERATIONS" -S 1 -P /out "$MNT/fsx"
	assert_no_reconnect
}

# rxe keeps traffic to its own address off the wire, so captures need the cable.
#@ cable
#@ soak module=rust-c,c-rust
tshark_decodes() {
	local capture

	tcpdump -i lab0 -B 16384 --immediate-mode -U -Z root -w /tmp/capture udp 2>/tmp/tcpdump &
	capture=$!
	retry 60 grep -qs listening /tmp/tcpdump
	serve_and_mount 4.1
	check_io
	ls -l "$MNT"
	umount "$MNT"
	kill "$capture"
	wait "$capture"

	# The first pass sees a Reply without its Write chunk.
	tshark -2 -n -r /tmp/capture -T fields -e frame.protocols -e _ws.col.info >/tmp/decoded
	assert_ge "NFS messages" 20 "$(grep -c 'rpcordma.*:nfs' /tmp/decoded)"
	assert_fails grep -i malformed /tmp/decoded
}

#@ soak cable timeout=1800
nfstest() {
	on_server start_nfsd
	# The suite would find its own address by way of a route to the Internet.
	python3 - nfstest_rdma --server "$SERVER" --export / --mtpoint "$MNT" --interface lab0 \
		--nfsversion 4.1 --proto rdma --port 20049 --tcpdump 'exec tcpdump -Z root' \
		--large-filesize 160k --verbose none --notty <<-'EOF'
		import runpy, socket, sys
		from nfstest.host import Host
		Host.get_ip_address = staticmethod(
		    lambda host="", ipv6=False: socket.gethostbyname(host or socket.gethostname()))
		del sys.argv[0]
		runpy.run_path("/usr/bin/nfstest_rdma", run_name="__main__")
	EOF
}
