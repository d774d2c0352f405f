# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The guest's part of "cargo xtask bench", for one $SUBJECT, $VERS and number of $CONNECTIONS.
# $PAGES and $CACHING are words for rpcrdma-load.

# Give the C module the inline sizes that ours has by default.
tune_c() {
	local settings

	modprobe -d "$LAB_RUN/rust" rpcrdma
	settings=$(sysctl sunrpc.{svc_rdma.max_req_size,rdma_max_inline_{read,write}})
	rmmod rpcrdma
	modprobe rpcrdma
	sysctl -p - <<<"$settings"
}

# Start the server, and set $options to what a mount needs.
serve() {
	options=
	! uses_adapter || adapter late 0
	[[ $SUBJECT != tcp ]] || options=proto=tcp
	[[ $SUBJECT != c-tuned ]] || on_both tune_c
	on_server start_nfsd
	on_server listen_on_many
}

# A mount has 16 connections, and shares them with any other to the same address and port. An
# adapter has too few addresses for thousands, so each mount gets a port.
many_ports() {
	seq 20050 $((20049 + CONNECTIONS / 16))
}

listen_on_many() {
	local port transport=rdma

	[[ $SUBJECT != tcp ]] || transport=tcp
	for port in $(many_ports); do
		put /proc/fs/nfsd/portlist "$transport $port"
	done
}

mount_many() {
	local port

	for port in $(many_ports); do
		connect_sixteen "/tmp/$port" "$SERVER" "port=$port${options:+,$options}"
	done
	assert_eq connections $((CONNECTIONS + 1)) \
		"$(awk '$1 == "xprt:" && $5 > 0' /proc/self/mountstats | wc -l)"
}

prepare() {
	serve
	mount_nfs "$VERS" "$options"
	on_both assert_module
	on_server rpcrdma-load fill "$PAGES" "$EXPORT/bench"
	cp /src/tools/testing/guest/bench.fio /tmp/global.fio
	files=("$MNT/bench")
	((CONNECTIONS > 1)) || return 0

	mount_many
	mapfile -t files < <(many_ports | sed 's|.*|/tmp/&/bench|')
	sed -i -e "s|^filename=.*|filename=$(IFS=: && echo "${files[*]}")|" -e 's/^size=/filesize=/' \
		/tmp/global.fio
}

# The counter needs them once the modules are loaded.
save_symbols() {
	cat /proc/kallsyms >"/out/bench.$LAB_ROLE.symbols"
}

# report NAME OPERATIONS: print the results of a count, and keep its profile.
report() {
	local role
	local -a counts

	for role in server client both; do
		[[ -e /out/bench.$role.counts ]] || continue
		counts+=("/out/bench.$SUBJECT.$1.$role.counts")
		mv "/out/bench.$role.counts" "${counts[-1]}"
	done
	awk -v name="$1" -v count="$2" -f /src/tools/testing/guest/counts.awk "${counts[@]}"
}

# count NAME DIRECTION BYTES DEPTH
count() {
	local warm_up operations=$((120000000 / (60000 + ${3/mixed/160000})))

	warm_up=$((operations / 4 + $4))
	if [[ $LAB_ROLE == client ]]; then
		# The server's count cannot start in the middle of the client's program.
		rpcrdma-load "$2" "$CACHING" "$3" "$4" 0 "$warm_up" "${files[@]}"
		on_server rpcrdma-load start
		warm_up=0
	fi
	rpcrdma-load "$2" "$CACHING" "$3" "$4" "$warm_up" "$operations" "${files[@]}"
	[[ $LAB_ROLE != client ]] || on_server rpcrdma-load stop
	report "$1" "$operations"
}

# section NAME DIRECTION BYTES DEPTH OPERATIONS
section() {
	printf '%s\n' "[$1]" "rw=rand$2" "bs=$3" "iodepth=$4" "io_size=$(($3 * $5))"
}

# Run the sections on standard input.
run_fio() {
	cat /tmp/global.fio - >/tmp/job.fio
	fio --output-format=json --output=/tmp/fio.json --eta=never /tmp/job.fio
}

# churn COUNT: create files, look at them and remove them.
churn() {
	seq -f /tmp/uncached/%g "$1" >/tmp/names
	xargs touch </tmp/names
	xargs stat -c %s </tmp/names >/dev/null
	xargs rm </tmp/names
}

metadata() {
	mount_nfs "$VERS" "actimeo=0,nosharecache${options:+,$options}" /tmp/uncached
	churn 30
	on_both rpcrdma-load start
	churn 300
	on_both rpcrdma-load stop
	report metadata 300
}

# clock NAME DIRECTION BYTES DEPTH
clock() {
	{
		section measure "${@:2}" 1000000
		printf '%s\n' runtime=2 ramp_time=300ms
	} | run_fio
	jq -r --arg name "$1" ".jobs[0].$2"' | "result \($name) microseconds \(1e6 / .iops)",
		"result \($name) p99 \(.clat_ns.percentile."99.000000" / 1000)"' /tmp/fio.json
}

# KiB that are neither free nor a process's nor a file's. The device's queues are among them.
kernel_memory() {
	sync
	put /proc/sys/vm/drop_caches 3
	# MemFree leaves out the free pages that each processor keeps.
	awk '/^MemTotal:/ { used = $2 } /^(MemFree|AnonPages|Cached|Buffers):/ { used -= $2 }
		$1 == "count:" { used -= 4 * $2 } END { print used }' /proc/meminfo /proc/zoneinfo
}

memory() {
	local server client

	serve
	mount_nfs "$VERS" "$options"
	server=$(on_server kernel_memory)
	client=$(kernel_memory)
	mount_many
	echo "result server kibibytes $((($(on_server kernel_memory) - server) / CONNECTIONS))"
	echo "result client kibibytes $((($(kernel_memory) - client) / CONNECTIONS))"
}
