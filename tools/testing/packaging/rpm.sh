#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Build the RPM packages. Debian's packages meet the requirements, but rpm cannot know that.
# shellcheck source=lib.sh
source "${0%/*}/lib.sh"

name=rpcrdma-rs-$(make -s -f scripts/package/Makefile version)
archive "$name" >"/tmp/$name.tar.gz"
rpmbuild --nodeps --define '_topdir /tmp/rpm' -tb "/tmp/$name.tar.gz"

rpm -qlp /tmp/rpm/RPMS/noarch/rpcrdma-rs-dkms-* | grep -x "/usr/src/$name/rust/rpcrdma.rs"
rpm -qlp /tmp/rpm/RPMS/*/rpcrdmactl-[0-9]* | grep -x /usr/sbin/rpcrdmactl
