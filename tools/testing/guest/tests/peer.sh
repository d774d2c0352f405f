# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The user-space peer plays other vendors' clients, a broken client and a broken server.
# Documentation/conformance.rst lists its cases.

# shellcheck source=read.sh
source /src/tools/testing/guest/tests/read.sh

# The peer uses no reserved port, and its largest cases move 4 MiB at once.
serve_peer() {
	BLOCK_SIZE=4194304 start_nfsd
	export_directory insecure
	assert_module
}

# peer GROUP|CASE...
peer() {
	rpcrdma-peer "$SERVER:20049" "$EXPORT" / "$@"
}

#@ program=rpcrdma-peer ktap READ=vector
#@ program=rpcrdma-peer ktap soak READ=splice,direct
#@ program=rpcrdma-peer ktap soak device=siw READ=vector
#@ program=rpcrdma-peer ktap soak kernel=debug device=rxe,siw READ=splice,vector,direct
#@ program=rpcrdma-peer ktap soak kernel=6.18,7.0 READ=splice
results() {
	select_read_path "$READ"
	serve_peer
	peer results
	traced "nfsd_read_$READ" 100 || fail "nfsd did not take its $READ path"
}

# This kernel has the patches in scripts/in-tree, so no case has a reason to be skipped.
#@ program=rpcrdma-peer ktap soak kernel=grafted READ=splice,vector,direct
results_with_a_corrected_nfsd() {
	results | tee /tmp/results
	grep -q '^ok.*read-after-small-read' /tmp/results
	assert_fails grep -i '# skip' /tmp/results
}

#@ program=rpcrdma-peer ktap device=rxe,siw
#@ program=rpcrdma-peer ktap soak kernel=debug device=rxe,siw
#@ program=rpcrdma-peer ktap soak kernel=6.18,7.0
legal_client() {
	serve_peer
	peer arguments connection
}

#@ program=rpcrdma-peer ktap
#@ program=rpcrdma-peer ktap soak device=siw
#@ program=rpcrdma-peer ktap soak kernel=debug device=rxe,siw timeout=900
#@ program=rpcrdma-peer ktap soak kernel=debug append=kmemleak=on timeout=900
#@ program=rpcrdma-peer ktap soak kernel=6.18,7.0 timeout=900
broken_client() {
	serve_peer
	peer bad-headers bad-chunks overload
}

#@ program=rpcrdma-peer ktap
#@ program=rpcrdma-peer ktap soak device=siw
#@ program=rpcrdma-peer ktap soak kernel=debug device=rxe,siw timeout=900
#@ program=rpcrdma-peer ktap soak kernel=debug append=kmemleak=on timeout=900
#@ program=rpcrdma-peer ktap soak kernel=6.18,7.0 timeout=900
broken_server() {
	serve_peer
	peer bad-replies grants fencing callbacks
}

# A check of the peer itself. At the lowest priority it is preempted as soon as it has sent, so the
# client disconnects before siw has completed the Send, and siw then reports that Send as failed.
#@ program=rpcrdma-peer soak device=siw append=preempt=full
disconnect_overtakes_the_peers_send() {
	serve_peer
	chrt --idle --pid 0 "$BASHPID"
	for _ in {1..10}; do
		peer call-repeated
	done
}
