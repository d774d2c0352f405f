#!/bin/busybox sh
# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
#
# The first program in a guest: mount the host's directories and hand over to the harness.
set -e
/bin/busybox --install -s /bin

for module in /modules/*.ko; do
	[ ! -e "$module" ] || insmod "$module"
done

share() {
	mkdir -p "$2"
	mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

mkdir /rw /new
share root /ro ro,cache=loose
mount -t tmpfs rw /rw
mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/ro,upperdir=/rw/upper,workdir=/rw/work root /new
share cache /new/cache ro,cache=loose
share src /new/src ro,cache=loose
share out /new/out cache=none
mount -t devtmpfs dev /new/dev
exec switch_root /new /bin/bash /src/tools/testing/guest/harness/init.sh
