#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# run.sh RUSTC...: add the files in cases/ to the module's crate, and check it twice.
#
# With cfg(twin) it must compile. With cfg(broken) each line that ends in a comment such as
# "// E0308" must give that error, and no other line may give any.
set -uo pipefail
here=$(realpath "$(dirname "$0")")
rust=$(realpath "$here/../../../rust")
rustc=("$@")
crate=$(mktemp -d) || exit
trap 'rm -rf "$crate"' EXIT

ln -s "$rust"/*/ "$here/cases" "$crate"
cp "$rust"/*.rs "$crate"
names=$(basename -s .rs "$here"/cases/*.rs)
for name in $names; do
	echo "#[path = \"cases/$name.rs\"] mod case_$name;"
done >>"$crate/rpcrdma.rs"

check() {
	"${rustc[@]}" --cfg="$1" --cap-lints=allow --error-format=short \
		--emit=metadata="$crate/$1.rmeta" "$crate/rpcrdma.rs" 2>"$crate/$1.log"
}

# The line and the code of each error in a case.
errors() {
	sed -En "s|^(.*/)?cases/$1\.rs:([0-9]+):[0-9]+: error\[?(E[0-9]+)?.*|\2 \3|p" "$crate/broken.log"
}

status=0
verdict() {
	if (($1 == 0)); then
		echo "ok $2"
	else
		echo "not ok $2"
		status=1
	fi
}

check twin
verdict $? twins_compile

check broken
for name in $names; do
	marked=$(grep -no '// E[0-9]\{4\}$' "$here/cases/$name.rs" | sed 's|:// | |') &&
		diff <(sort <<<"$marked") <(errors "$name" | sort -u)
	verdict $? "$name"
done
((status == 0)) || cat "$crate"/{twin,broken}.log
exit "$status"
