#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Install what debian/control asks for, and nothing that it only recommends.
# shellcheck source=lib.sh
source "${0%/*}/lib.sh"

echo 'APT::Install-Recommends "false";' >/etc/apt/apt.conf.d/recommends
apt-get update
apt-get build-dep --yes /src
apt-get clean
