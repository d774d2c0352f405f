#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# lint.sh CHECK KERNEL_SOURCE: run one of the functions below on the checkout.
set -euo pipefail
linux=$2

# each PATTERN... -- COMMAND...: run a command on the matching files that git does not ignore.
each() {
	local -a patterns

	while [[ $1 != -- ]]; do
		patterns+=("$1")
		shift
	done
	git -c safe.directory=/src ls-files -z --cached --others --exclude-standard "${patterns[@]}" |
		xargs -0 "${@:2}"
}

rust_format() {
	each '*.rs' -- rustfmt --check --edition 2021
}

rust_tools() {
	cargo clippy --locked --workspace --all-targets -- -D warnings
}

layers() {
	each 'rust/*.rs' -- cargo run --locked --quiet --package rpcrdma-layers --
}

shell() {
	each '*.sh' .ci/run -- shellcheck --external-sources --source-path=SCRIPTDIR
}

kernel_style() {
	local -a checkpatch=("$linux/scripts/checkpatch.pl" --terse --show-types --file)

	each '*.c' '*.h' -- "${checkpatch[@]}" --root="$linux"
	# rustfmt lets long comments and strings pass. In a file, checkpatch sees them only if strict.
	each 'rust/*.rs' -- "${checkpatch[@]}" --no-tree --strict
}

alerts() {
	promtool test rules scripts/package/prometheus/alerts-test.yml
}

docs() {
	each '*.rst' -- -I{} rst2html --halt=warning {} /dev/null
}

"$1"
