# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the packaging checks share.

set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# archive NAME: the files that git does not ignore, as a tarball of the directory NAME.
archive() {
	git -c safe.directory=/src -C /src ls-files -z --cached --others --exclude-standard |
		tar -cz -C /src --null --files-from=- --transform="s|^|$1/|S"
}

# configure BUILD FILE...: make a minimal configuration with the settings in some files, by
# calling the script's own kmake. It is a failure if Kconfig drops one.
configure() {
	local build=$1
	shift

	mkdir -p "$build"
	grep -h ^CONFIG_ "$@" | tac | awk -F= '!seen[$1]++' >"$build/wanted"
	kmake KCONFIG_ALLCONFIG="$build/wanted" allnoconfig
	! grep -v '=n$' "$build/wanted" | grep -vxFf "$build/.config" || fail "Kconfig dropped those"
}
