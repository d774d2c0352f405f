#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# bootstrap.sh ROOT PACKAGE...: make the Debian root. This script alone runs on the host.
set -euo pipefail
root=$1
shift

rm -rf "$root"
mkdir -p "$root"/{cache,src}

# Going through tar leaves every file owned by the caller, who is root in the sandbox.
mmdebstrap --variant=apt --format=tar --include="$*" trixie - |
	tar -x -C "$root" --no-same-owner --preserve-permissions --exclude='./dev/*'

awk '$(NF - 1) == "trixie" { $(NF - 1) = "trixie-backports"; print }' \
	"$root/etc/apt/sources.list" >"$root/etc/apt/sources.list.d/backports.list"
echo 'APT::Sandbox::User "root";' >"$root/etc/apt/apt.conf.d/sandbox"

# The sandbox mounts the host's files over these.
rm -f "$root"/etc/{hosts,resolv.conf}
touch "$root"/etc/{hosts,resolv.conf}
