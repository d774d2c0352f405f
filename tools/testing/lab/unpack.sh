#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# unpack.sh LINUX SERIES: unpack the downloaded kernel source and the stock kernel.
set -euo pipefail
linux=$1 debs=/cache/debs-$2

rm -rf "$linux"/{source,stock}
mkdir -p "$linux"/{source,stock/pkg}
dpkg-deb --fsys-tarfile "$debs"/linux-source-*.deb |
	tar -xO --wildcards './usr/src/linux-source-*.tar.xz' |
	tar -xJ -C "$linux/source" --strip-components=1 --no-same-owner
for deb in "$debs"/linux-*_amd64.deb; do
	dpkg-deb -x "$deb" "$linux/stock/pkg"
done
