# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# NFS operations other than plain reads and writes, which make messages of unusual shapes.

long_symlink() {
	local target

	target=$(head -c 4096 /dev/urandom | base32 -w0 | cut -c-4095)
	ln -s "$target" "$MNT/to-server"
	assert_eq "target on the server" "$target" "$(on_server readlink "$EXPORT/to-server")"
	on_server ln -s "$target" "$EXPORT/to-client"
	assert_eq "target on the client" "$target" "$(readlink "$MNT/to-client")"
}

fill_directory() {
	mkdir "$EXPORT/large"
	seq -f "$EXPORT/large/entry-%g" 2000 | xargs touch
}

list_names() {
	find "$1" -mindepth 1 -printf '%f\n' | LC_ALL=C sort | cksum
}

large_directory() {
	on_server fill_directory
	assert_eq names "$(on_server list_names "$EXPORT/large")" "$(list_names "$MNT/large")"
}

# NFSv3 ACLs fail from about 330 entries, on any transport.
large_acl() {
	touch "$MNT/acl"
	setfacl -m "$(seq -s, -f u:%g:rw 2001 2300)" "$MNT/acl"
	assert_eq "entries on the server" 300 "$(on_server getfacl -pn "$EXPORT/acl" | grep -c ^user:2)"
	on_server setfacl -m u:2301:r "$EXPORT/acl"
	put /proc/sys/vm/drop_caches 2
	assert_eq "entries on the client" 301 "$(getfacl -pn "$MNT/acl" | grep -c ^user:2)"
}

xattr_checksum() {
	getfattr --absolute-names --only-values -n user.large "$1" | cksum
}

large_xattr() {
	random_file /tmp/value 60001
	touch "$MNT/xattr"
	setfattr -n user.large -v "0s$(base64 -w0 /tmp/value)" "$MNT/xattr"
	assert_eq "on the server" "$(cksum </tmp/value)" "$(on_server xattr_checksum "$EXPORT/xattr")"
	put /proc/sys/vm/drop_caches 2
	assert_eq "on the client" "$(cksum </tmp/value)" "$(xattr_checksum "$MNT/xattr")"
	assert_ge GETXATTR 1 "$(op_count GETXATTR)"
}

# Python first asks with a small buffer, and with a large one after ERANGE. GETXATTR has no length.
xattr_beyond_the_buffer() {
	local size

	for size in 4097 9000 65536; do
		random_file /tmp/value "$size"
		touch "$MNT/xattr-$size"
		setfattr -n user.large -v "0s$(base64 -w0 /tmp/value)" "$MNT/xattr-$size"
		cksum </tmp/value
	done >/tmp/expected
	put /proc/sys/vm/drop_caches 2
	for size in 4097 9000 65536; do
		python3 -IS -c 'import os, sys; os.write(1, os.getxattr(sys.argv[1], "user.large"))' \
			"$MNT/xattr-$size" | cksum
	done | diff /tmp/expected -
}

# The client makes room for 8 KiB of this ACL, and must learn that it is longer.
acl_beyond_the_buffer() {
	on_server touch "$EXPORT/long-acl"
	on_server setfacl -m "$(seq -s, -f u:%g:rw 2001 2700)" "$EXPORT/long-acl"
	python3 -IS -c 'import os, sys; print(len(os.getxattr(sys.argv[1], "system.nfs4_acl")))' \
		"$MNT/long-acl" >/tmp/length
	assert_ge "length of the ACL" 14000 "$(</tmp/length)"
}

#@ ktap module=rust,c-rust
#@ ktap soak kernel=debug device=rxe,siw
replies_beyond_the_estimate() {
	serve_and_mount 4.2
	run_cases xattr_beyond_the_buffer acl_beyond_the_buffer assert_no_reconnect
}

is_locked() {
	grep -q "POSIX.*WRITE.*:$(stat -c %i "$EXPORT/lock") " /proc/locks
}

locks() {
	# The change on the server recalls any delegation, under which locks would stay local.
	exec 6>"$MNT/lock"
	on_server touch "$EXPORT/lock"
	flock 6
	on_server is_locked
	assert_fails flock --nonblock "$MNT/lock" true
	flock --unlock 6
	assert_fails on_server is_locked
}

unaligned_and_mapped_buffers() {
	fio_verify 1m --iomem_align=1 --bssplit=509/30:4581/30:70751/40
	fio_verify 1m --ioengine=mmap --direct=0 --iodepth=1 --bssplit=4k/50:64k/50 --end_fsync=1
}

# Writes of 1 MiB make the page cache use its largest folios.
large_folios() {
	random_file /tmp/folios 2100001
	dd if=/tmp/folios of="$MNT/folios" bs=1M conv=fsync status=none
	drop_caches
	cmp /tmp/folios "$MNT/folios"
}

#@ ktap
#@ ktap soak module=rust-c,c-rust
#@ ktap soak kernel=debug device=rxe,siw
version_3() {
	serve_and_mount 3
	run_cases long_symlink large_directory large_acl assert_no_reconnect
}

#@ ktap
#@ ktap soak module=rust-c,c-rust
#@ ktap soak kernel=debug device=rxe,siw
version_4() {
	serve_and_mount 4.2
	run_cases long_symlink large_directory large_xattr locks unaligned_and_mapped_buffers \
		large_folios assert_no_reconnect
}

# A full tmpfs pushes pages out, and reading it brings them back. This needs the adapter:
# soft-RoCE ends the connection when it cannot allocate a packet, and ib_core can then hang the
# guest by waiting for swap (see limits.rst).
#@ soak module=c-rust device=erdma memory=320
#@ soak kernel=debug device=erdma cable memory=768 timeout=1200
swap_over_nfs() {
	local kibibytes copy

	serve_and_mount 4.2
	# The NFS client reads freed memory if swap I/O ends before its submission has returned
	# (limits.rst). A slow link gives the submitting thread time to finish first.
	defer adapter latency 0
	adapter latency 20
	on_server fallocate -l 128M "$EXPORT/swap"
	chmod 600 "$MNT/swap"
	mkswap -q "$MNT/swap"
	swapon "$MNT/swap"

	random_file /tmp/block 1048576
	mount -o remount,size=2G /tmp
	copy=0
	until kibibytes=$(awk 'NR == 2 { print $4 }' /proc/swaps) && ((kibibytes > 8192)); do
		cat /tmp/block{,,,}{,} >"/tmp/copy-$copy"
		copy=$((copy + 1))
	done
	assert_eq "distinct copies" 1 "$(cksum /tmp/copy-* | cut -d' ' -f1 | sort -u | wc -l)"
	assert_ge "pages read back" 1 "$(awk '$1 == "pswpin" { print $2 }' /proc/vmstat)"

	rm /tmp/copy-*
	swapoff "$MNT/swap"
	assert_no_reconnect
}
