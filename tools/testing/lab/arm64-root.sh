#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# arm64-root.sh ROOT PACKAGE...: make the user space of arm64 guests. Like bootstrap.sh, this runs
# on the host. The host cannot run arm64 programs, so the packages are only unpacked, and the few
# files that their installation scripts would make are made here.
set -euo pipefail
root=$1
shift

rm -rf "$root"
mkdir -p "$root"
mmdebstrap --variant=extract --architectures=arm64 --format=tar --include="$*" trixie - |
	tar -x -C "$root" --no-same-owner --preserve-permissions --exclude='./dev/*'

cd "$root"
mkdir -p cache src mnt var/lib/nfs
rmdir var/run
ln -s ../run var/run
ln -s mawk usr/bin/awk
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
echo '_rpc:*:100:65534::/run/rpcbind:/usr/sbin/nologin' >>etc/passwd
cp usr/share/libc-bin/nsswitch.conf usr/share/nfs-common/conffiles/nfs.conf etc
ln -s ../proc/self/mounts etc/mtab
touch etc/{exports,fstab} var/lib/nfs/{etab,rmtab}
