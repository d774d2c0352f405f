# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Everything goes wrong at once, on processors that truly run at once, under verified I/O.
#
# Four loops run in the background: nfsd's threads change, mounts come and go, processes are
# killed, and processors go offline. Meanwhile the test ends the connections in four ways, one at a
# time and then two together, and waits each time until small and large I/O have both moved on. A
# disturbance is counted only once its effect has been seen, and each must be counted in every
# round. The seed repeats the choices, but not their timing.
#
# QEMU races with the kernel's code patching when processors are parallel. So the guest boots with
# one, and the others come online after every module has been loaded and used.

# The loads' address, which can be taken away without disturbing the passing mounts.
ADDRESS=192.0.2.9
NCONNECT=4
LOADS=(small large)
LOOPS=(change_threads mount_and_unmount kill_process offline_processor)
BREAKS=(break_at_client break_at_server restart_nfsd remove_device)

CPUS=/sys/devices/system/cpu
STATE=/tmp/chaos

# pause MILLISECONDS: unlike sleep, this starts no process, which is slow under emulation.
pause() {
	local seconds

	printf -v seconds %d.%03d $(($1 / 1000)) $(($1 % 1000))
	read -rt "$seconds" <>$STATE/silent || :
}

# happened DISTURBANCE [DETAIL]
happened() {
	echo "$SECONDS s: $*"
	echo >>"$STATE/count/$1"
}

# has_happened DISTURBANCE COUNT
has_happened() {
	local -a lines

	mapfile lines <"$STATE/count/$1"
	((${#lines[@]} >= $2))
}

# await COMMAND...: wait until a command succeeds. It is a failure if that takes $PATIENCE seconds,
# or if a load or a loop ends first.
await() {
	local deadline=$((SECONDS + PATIENCE)) name

	until "$@"; do
		for name in "${!workers[@]}"; do
			kill -0 "${workers[$name]}" || fail "$name has failed"
		done
		((SECONDS < deadline)) || fail "still waiting after $PATIENCE s: $*"
		pause 200
	done
}

explain_failure() {
	[[ ! -d $RECORDS ]] || grep -E '^(id|role|state|reason|lasted_ms|credits_in_use):|^$' \
		"$RECORDS"/{closed,connections} -h | awk -v RS= '{ $1 = $1; print }'
	echo "RPCRDMA_SEED=$LAB_SEED repeats this test's choices"
}

# run_load NAME FIO_OPTION...: write and verify on /tmp/NAME until the test stops it.
run_load() {
	until [[ -e $STATE/stop ]]; do
		MNT=/tmp/$1 fio_verify_until "$STATE/$1.stop" 32m --filename="$1" --verify_backlog=8 \
			--fallocate=none --randseed=$RANDOM "${@:2}" \
			>"$STATE/$1.log" 2>&1 || fail "the $1 load: $(<"$STATE/$1.log")"
	done
}

# Set $small and $large to the bytes that those loads have read back, and $connects to the number of
# connections that they have made.
sample() {
	read -r small large connects < <(awk '$1 == "device" { mount = $5 }
		$1 == "bytes:" { bytes[mount] = $6 }
		$1 == "xprt:" && mount == "/tmp/small" { connects += $5 }
		END { printf "%.0f %.0f %d\n", bytes["/tmp/small"], bytes["/tmp/large"], connects }' \
		/proc/self/mountstats)
}

# has_reached SMALL LARGE CONNECTS
has_reached() {
	sample
	((small >= $1 && large >= $2 && connects >= $3))
}

# await_both CONNECTS: wait for so many connections, and then until each load has verified more.
await_both() {
	await has_reached 0 0 "$1"
	await has_reached $((small + 40000)) $((large + 1200000)) 0
}

# Run a command while nfsd is neither starting nor stopping.
with_nfsd() {
	{
		flock 6
		"$@" 6>&-
	} 6>$STATE/nfsd.lock
}

set_threads() {
	local count=$((RANDOM % 15 + 1))

	((count != $(</proc/fs/nfsd/threads))) || count=16
	put /proc/fs/nfsd/threads "$count"
	assert_eq threads "$count" "$(</proc/fs/nfsd/threads)"
	happened change_threads "$count"
}

change_threads() {
	with_nfsd set_threads
}

# The version is not the loads', so this mount has connections of its own. Mounting fails while the
# server or the device is away.
mount_and_unmount() {
	local version=3 options=nconnect=$((RANDOM % 3 + 1))

	[[ $VERS != 3 ]] || version=4.$((RANDOM % 2 + 1))
	mount_nfs "$version" "$options" /tmp/passing 2>$STATE/mount.log || return 0
	dd if=$STATE/data of=/tmp/passing/file bs=1M conv=notrunc,nocreat,fsync status=none
	dd if=/tmp/passing/file bs=1M iflag=direct status=none | cmp - $STATE/data
	umount /tmp/passing
	happened mount_and_unmount "$version" "$options"
}

# Each new name makes the next listing a READDIR, whose Reply needs a chunk.
list_for_ever() {
	local index

	for ((index = 0; ; index++)); do
		: >"$MNT/names/$BASHPID.$index" || :
		: "$MNT"/names/*
	done
}

# Kill a process at a moment when it waits for NFS.
kill_process() {
	local victim tries place status=0

	case $((RANDOM % 4)) in
	0) dd if="$MNT/victim" of=/dev/null bs=1M iflag=direct status=none & ;;
	1) dd if=/dev/zero of="$MNT/victim" bs=1M count=16 oflag=direct conv=notrunc status=none & ;;
	2) dd if=/dev/zero of="$MNT/victim" bs=4k count=512 oflag=sync conv=notrunc status=none & ;;
	3) list_for_ever & ;;
	esac
	victim=$!
	pause $((RANDOM % 500))
	for ((tries = 0; tries < 100; tries++)); do
		place=
		read -r place 2>/dev/null <"/proc/$victim/wchan" || [[ $place ]] || break
		[[ ! $place =~ ^(rpc|nfs|folio_wait) ]] || break
		pause 30
	done
	kill -KILL "$victim" 2>/dev/null || :
	wait "$victim" 2>/dev/null || status=$?
	((status == 0 || status == 128 + 9)) || fail "a process ended with status $status"
	if ((status != 0)) && [[ $place =~ ^(rpc|nfs|folio_wait) ]]; then
		happened kill_process "in $place"
	fi
}

# Processor 0 cannot go offline. The last pause keeps the others online most of the time.
offline_processor() {
	local cpu=$((RANDOM % (processors - 1) + 1))

	# The kernel refuses both steps while it binds a PCI driver.
	retry "$PATIENCE" put "$CPUS/cpu$cpu/online" 0
	assert_eq "offline processors" "$cpu" "$(<$CPUS/offline)"
	pause $((RANDOM % 300))
	retry "$PATIENCE" put "$CPUS/cpu$cpu/online" 1
	happened offline_processor "$cpu"
	pause 2000
}

# set_processors 0|1: take all but the first offline, or bring them online.
set_processors() {
	local file

	for file in "$CPUS"/cpu[1-9]*/online; do
		put "$file" "$1"
	done
}

# Setting a transport's address closes its connection. Under load, sunrpc may never wake the
# writer, so that is killed and tried again.
set_address() {
	local -a files=("/sys/fs/nfs/$(mountpoint -d "$MNT")"/nfs_client/switch/xprt-*/dstaddr)

	timeout 2 sh -c "printf $ADDRESS >${files[RANDOM % ${#files[@]}]}"
}

break_at_client() {
	await set_address
}

# nfsd closes the connections to an address that goes away.
break_at_server() {
	printf "address %s $ADDRESS/24 dev lab0\n" delete add | ip -batch -
}

stop_and_start_nfsd() {
	stop_nfsd
	assert_eq threads 0 "$(</proc/fs/nfsd/threads)"
	pause $((RANDOM % 500))
	start_nfsd
}

restart_nfsd() {
	with_nfsd stop_and_start_nfsd
}

remove_device() {
	delete_link
	assert_fails test -e /sys/class/infiniband/rdma0
	pause $((RANDOM % 500))
	add_link
}

# repeat DISTURBANCE
repeat() {
	until [[ -e $STATE/stop ]]; do
		"$1"
		pause $((RANDOM % 2000))
	done
}

# with_seed SEED COMMAND...
with_seed() {
	RANDOM=$1
	"${@:2}"
}

# spawn COMMAND...: run a command in the background, with random numbers that follow from the seed.
spawn() {
	local next=$RANDOM

	with_seed "$next" "$@" &
}

# shuffle ARRAY
shuffle() {
	local -n array=$1
	local index other item

	for index in "${!array[@]}"; do
		other=$((RANDOM % (index + 1)))
		item=${array[index]} array[index]=${array[other]} array[other]=$item
	done
}

# break_connections BREAK...: all at once. New connections show that the old ones were lost.
break_connections() {
	local -a pids
	local name pid lost=$NCONNECT

	[[ $* != break_at_client ]] || lost=1
	sample
	for name; do
		spawn "$name"
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid"
	done
	await_both $((connects + lost))
	if (($# == 1)); then
		happened "$1"
	else
		happened two_breaks "$@"
	fi
}

set_up_chaos() {
	local name

	mkdir -p $STATE/count "$EXPORT/names"
	mkfifo $STATE/silent
	for name in "${LOOPS[@]}" "${BREAKS[@]}" two_breaks; do
		: >"$STATE/count/$name"
	done
	random_file $STATE/data 300001
	touch "$EXPORT/file"
	truncate -s 16M "$EXPORT/victim"

	# The server may use the chunks of a Call whose process has been killed.
	! uses_adapter || adapter expect remote-key
	modprobe -a rpcrdma nfsv3 nfsv4
	[[ ! ${CREDITS-} ]] || put /proc/sys/sunrpc/svc_rdma/max_requests "$CREDITS"
	add_address $ADDRESS
	start_nfsd
	# These share their connections, but each has its own statistics. A server that loses its
	# address cannot say goodbye, so a client with nothing to send finds out only by a timeout.
	for name in "$MNT" "${LOADS[@]/#//tmp/}"; do
		mount_nfs "$VERS" nconnect=$NCONNECT,nosharecache,timeo=$((PATIENCE * 2)) "$name" $ADDRESS
	done
	assert_module
	assert_eq transports $NCONNECT "$(xprt_stat port | wc -l)"

	defer set_processors 0
	set_processors 1
	processors=$(nproc)
	assert_ge processors 2 "$processors"
}

# A round that has begun is finished, however far beyond $DURATION seconds that takes it.
# Soft-RoCE is left out for its own use after free: see robustness.rst.
#@ engine=parallel cpus=2 append=maxcpus=1 device=erdma VERS=4.2 DURATION=30 timeout=600
#@ soak engine=parallel cpus=4 append=maxcpus=1 append=preempt=full device=erdma,siw VERS=4.2 DURATION=300 timeout=900
#@ soak engine=parallel cpus=4 append=maxcpus=1 append=preempt=full device=erdma,siw VERS=3 CREDITS=4 DURATION=300 timeout=900
#@ soak engine=parallel cpus=4 append=maxcpus=1 append=preempt=full kernel=debug device=erdma,siw VERS=4.2 DURATION=600 PATIENCE=400 timeout=3600
chaos() {
	local -A workers
	local PATIENCE=${PATIENCE-60}
	local name round end processors small large connects

	echo "seed $LAB_SEED"
	RANDOM=$LAB_SEED
	trap explain_failure EXIT
	set_up_chaos

	spawn run_load small --bssplit=512/30:1536/20:4k/40:9k/10 --size=4m
	workers[small]=$!
	spawn run_load large --bssplit=64k/40:260k/30:1m/30 --iodepth=4
	workers[large]=$!
	await_both $NCONNECT
	for name in "${LOOPS[@]}"; do
		spawn repeat "$name"
		workers[$name]=$!
	done

	for ((round = 1, end = SECONDS + DURATION; SECONDS < end; round++)); do
		shuffle BREAKS
		for name in "${BREAKS[@]}"; do
			break_connections "$name"
		done
		shuffle BREAKS
		break_connections "${BREAKS[@]:0:2}"
		for name in "${LOOPS[@]}" "${BREAKS[@]}"; do
			await has_happened "$name" "$round"
		done
	done

	touch $STATE/{stop,small.stop,large.stop}
	for name in "${!workers[@]}"; do
		wait "${workers[$name]}"
	done
	sample
	echo "verified $small bytes of small I/O and $large of large, over $connects connections"
	(cd $STATE/count && wc -l -- *)
	unmount_nfs
	stop_nfsd
	unload_module
	assert_eq "module" none "$(loaded_module)"
	trap - EXIT
}

# A load is stopped at any moment, which may be before its first I/O. That is no failure of the load.
#@
a_load_can_be_stopped_while_it_starts() {
	touch /tmp/trigger
	MNT=/tmp fio_verify_until /tmp/trigger 1m | tee /tmp/fio
	grep -q "terminating on signal" /tmp/fio
	MNT=/proc assert_fails fio_verify_until /tmp/trigger 1m
}
