# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the Debian packages install, and the selftest of a grafted kernel.

# The root in which the packages/dkms check has installed the packages.
PACKAGED=/cache/packaging/root
SYSTEM=/run/packaged/root

# Make a writable view of that root, and take modules from it.
use_packaged_system() {
	[[ -d $PACKAGED/var/lib/dkms/rpcrdma-rs ]] || fail "run packages/dkms first"
	mkdir -p "$SYSTEM" /run/packaged/{upper,work}
	mount -t overlay packaged "$SYSTEM" \
		-o "lowerdir=$PACKAGED,upperdir=/run/packaged/upper,workdir=/run/packaged/work"
	defer umount --recursive "$SYSTEM"
	mount --bind /dev "$SYSTEM/dev"
	mount --bind /proc "$SYSTEM/proc"
	mount -t sysfs sys "$SYSTEM/sys"
	mount -t debugfs debug "$SYSTEM/sys/kernel/debug"
	ln -sfn "$SYSTEM/usr/lib/modules" /usr/lib/modules

	# Removing the real metadata's thousands of files would take minutes here.
	mount -t tmpfs cache "$SYSTEM/var/cache"
	mkdir -p "$SYSTEM/var/cache/rpcrdma-rs/metadata"
}

# serve_by_nfs_conf MODULE
serve_by_nfs_conf() {
	start_nfsd --tcp
	assert_eq "module" "$1" "$(loaded_module)"
	mount_nfs 4.2
	check_io
}

#@ module=c soak timeout=600
install_and_purge() {
	use_packaged_system
	mkdir -p /etc/nfs.conf.d
	defer rm /etc/nfs.conf.d/rdma.conf
	printf '%s\n' '[nfsd]' rdma=y rdma-port=20049 >/etc/nfs.conf.d/rdma.conf

	serve_by_nfs_conf rust
	chroot "$SYSTEM" rpcrdmactl list | grep "$SERVER"

	chroot "$SYSTEM" dpkg --purge rpcrdma-rs-dkms
	assert_fails test -e "$SYSTEM/var/cache/rpcrdma-rs"
	check_io
	unmount_nfs
	stop_nfsd
	MODULE=rust unload_module

	serve_by_nfs_conf c
}

#@ ktap soak
kselftest() {
	/src/scripts/in-tree/selftest/round_trip.sh
	assert_module
}
