#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Builds and installs the module for a kernel whose headers have just been installed.
#
# This stands in for DKMS's AUTOINSTALL, with which a failed build leaves the kernel's own
# packages unconfigured and that kernel without an initramfs.

module=rpcrdma-rs/@VERSION@ release=$1

if [ ! -d "/var/lib/dkms/$module" ] || [ -e /etc/dkms/no-autoinstall ]; then
	exit 0
fi

# Maintainer scripts may be talking to debconf on standard output.
exec >&2

[ ! -d "/var/lib/dkms/$module/$release" ] || dkms unbuild "$module" -k "$release"
if ! "/usr/src/rpcrdma-rs-@VERSION@/scripts/check-kernel.sh" "/lib/modules/$release/build" ||
	! dkms install "$module" -k "$release"; then
	echo "rpcrdma-rs: Linux $release keeps its C module."
	echo "rpcrdma-rs: To try again, run: dpkg-reconfigure rpcrdma-rs-dkms"
fi
