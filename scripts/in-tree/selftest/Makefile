# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := round_trip.sh

include ../../lib.mk
