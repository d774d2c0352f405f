# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a test, a script or the interactive shell can call.

export SERVER=192.0.2.1 SERVER6=2001:db8::1 EXPORT=/export MNT=/mnt

# shellcheck source=control.sh
source /src/tools/testing/guest/harness/control.sh
# shellcheck source=fixture.sh
source /src/tools/testing/guest/harness/fixture.sh
# shellcheck source=adapter.sh
source /src/tools/testing/guest/harness/adapter.sh
# shellcheck source=nfs.sh
source /src/tools/testing/guest/harness/nfs.sh
# shellcheck source=network.sh
source /src/tools/testing/guest/harness/network.sh
# shellcheck source=data.sh
source /src/tools/testing/guest/harness/data.sh
# shellcheck source=trace.sh
source /src/tools/testing/guest/harness/trace.sh
# shellcheck source=records.sh
source /src/tools/testing/guest/harness/records.sh
