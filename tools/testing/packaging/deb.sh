#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Build the Debian packages into /cache/debs, and have lintian check them.
# shellcheck source=lib.sh
source "${0%/*}/lib.sh"

rm -rf /cache/debs
mkdir /cache/debs
archive source | tar -xz -C /cache/debs
cd /cache/debs/source
env -u CARGO_TARGET_DIR dpkg-buildpackage -b --no-sign

version=$(dpkg-parsechangelog --show-field Version)
[[ $(make -s -f scripts/package/Makefile version) == "$version" ]] ||
	fail "dkms.conf is not at version $version"
[[ $(debian/rpcrdmactl/usr/sbin/rpcrdmactl --version) == "rpcrdmactl $version" ]] ||
	fail "rpcrdmactl is not at version $version"
lintian --allow-root --display-info --fail-on error,warning ../*.changes
