#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# dkms.sh KERNEL_DEBS IMAGE: install the packages beside the lab's stock kernel, first where DKMS
# cannot build and then where it can. The guest test takes over from there.
# shellcheck source=lib.sh
source "${0%/*}/lib.sh"
debs=$1 image=$2
release=$(ls "$image/lib/modules")
headers=$(echo "$debs"/linux-headers-*.deb)

# assert_module DIRECTORY: where modprobe would take the module from.
assert_module() {
	local file

	file=$(modinfo -k "$release" -F filename svcrdma)
	[[ $file == */$release/$1/* && -f $file ]] || fail "the module is $file, not in $1"
	[[ ! $(dpkg --audit) ]] || fail "$(dpkg --audit)"
}

[[ -d /cache/debs ]] || fail "run packages/deb first"

# Only the modules that guests can load are unpacked, which keeps depmod fast.
{
	echo 'path-exclude=/usr/lib/modules/*/kernel/*.ko.xz'
	find "$image" -name '*.ko' -printf 'path-include=/usr/lib/modules/*/%f.xz\n'
} >/etc/dpkg/dpkg.cfg.d/modules

dpkg --purge rpcrdma-rs-dkms rpcrdmactl
apt-get update
mapfile -t depends < <(dpkg-deb --field /cache/debs/rpcrdma-rs-dkms_*.deb Depends)
apt-get satisfy --yes "${depends[@]}"
apt-get install --yes --target-release trixie-backports linux-base
apt-get install --yes "$debs"/linux-{base,modules}-*.deb "$headers"
apt-get clean
assert_module kernel

echo "With no way to fetch the kernel's source, the C module stays."
printf 'Dir::Etc::%s "/dev/null";\n' SourceList SourceParts >/tmp/apt.conf
APT_CONFIG=/tmp/apt.conf dpkg --install /cache/debs/rpcrdma{-rs-dkms,ctl}_*.deb 2>&1 | tee /tmp/log
grep 'keeps its C module' /tmp/log
grep 'which could not be fetched' /var/lib/dkms/rpcrdma-rs/*/build/make.log
assert_module kernel

echo "Installing a kernel's headers builds the module for it."
dpkg --install "$headers"
assert_module updates
du -sh "/var/cache/rpcrdma-rs/$release"

echo "The next build finds the metadata, and needs no source."
APT_CONFIG=/tmp/apt.conf dpkg-reconfigure rpcrdma-rs-dkms
assert_module updates
modinfo -k "$release" -F signer rpcrdma | grep DKMS
