# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Workloads that check every byte. They need the export mounted on $MNT.

# random_file PATH BYTES
random_file() {
	head -c "$2" /dev/urandom >"$1"
}

# checksum PATH: one line that depends on every file name and byte under a path.
checksum() {
	(cd "$1" && find . -type f -exec cksum {} + | LC_ALL=C sort | cksum)
}

# Make the client fetch file data from the server again.
drop_caches() {
	sync
	put /proc/sys/vm/drop_caches 1
}

# round_trip TREE BYTES: copy a tree and a random file to the server and back, and compare at
# both ends. The original is left in /tmp/original.
round_trip() {
	rm -rf /tmp/original /tmp/back
	cp -r "$1" /tmp/original
	random_file /tmp/original/large "$2"

	cp -r /tmp/original "$MNT/copy"
	drop_caches
	assert_eq "checksum on the server" "$(checksum /tmp/original)" \
		"$(on_server checksum "$EXPORT/copy")"

	cp -r "$MNT/copy" /tmp/back
	diff -r /tmp/original /tmp/back
	rm -r /tmp/back "$MNT/copy"
}

# fio_verify SIZE [OPTION...]: concurrent direct writes of many sizes, read back and checked.
fio_verify() {
	fio --name=verify --directory="$MNT" --size="$1" --ioengine=libaio --direct=1 --iodepth=8 \
		--rw=randwrite --bssplit=512/25:4k/25:9k/20:64k/20:1m/10 --verify=crc32c \
		--verify_fatal=1 --verify_state_save=0 --unlink=1 --thread --eta=never \
		--disable_lat=1 --disable_clat=1 --disable_slat=1 "${@:2}"
}

# fio_verify_until FILE SIZE [OPTION...]: the same, but stop early when FILE is created. If its
# job has not begun by then, fio sends itself a signal and ends with status 128.
fio_verify_until() {
	fio_verify "$2" --trigger-file="$1" --aux-path="${1%/*}" "${@:3}" || (($? == 128))
}

# check_io [DIRECTORY [BYTES]]: a quick proof that a mount works, with inline and chunked transfers.
check_io() {
	local size file=${1-$MNT}/check

	for size in 301 "${2-3001}" 300001; do
		random_file /tmp/check "$size"
		dd if=/tmp/check of="$file" bs=1M oflag=direct status=none
		dd if="$file" bs=1M iflag=direct status=none | cmp - /tmp/check
	done
	rm "$file"
}
