#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# install.sh OPTION PACKAGE...: bring an existing root up to date with a package list. The option
# is one of apt-get's.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
dpkg --configure --pending
apt-get update
apt-get install --yes --no-install-recommends "$@"
apt-get clean
