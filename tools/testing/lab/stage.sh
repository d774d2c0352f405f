#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# stage.sh IMAGE DIRECTORY [MODULE]: copy an image, and install our module in the copy.
set -euo pipefail
image=$1 directory=$2 module=${3-}
release=$(ls "$image/lib/modules")

cp -al "$image" "$directory"
if [[ $module ]]; then
	mkdir "$directory/lib/modules/$release/updates"
	llvm-strip --strip-debug -o "$directory/lib/modules/$release/updates/rpcrdma.ko" "$module"
fi
depmod -b "$directory" "$release"
