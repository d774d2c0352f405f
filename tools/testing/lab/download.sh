#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# download.sh SERIES: fetch the packages of Debian's newest kernel in a series, and record its
# version. Backports drops old patch levels, so only the series can be pinned.
set -euo pipefail
series=$1

apt-get update
version=$(apt-cache show --no-all-versions "linux-source-$series" | sed -n 's/^Version: //p')
release=${version%%-*}+deb13-amd64

rm -rf "/cache/debs-$series"
mkdir "/cache/debs-$series"
cd "/cache/debs-$series"
apt-get download {"linux-source-$series",linux-{base,binary-unsigned,headers,modules}-"$release"}="$version"
echo "${version%%-*}" >"/cache/linux-$series.version"
