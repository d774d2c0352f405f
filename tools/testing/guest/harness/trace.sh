# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Tracepoints, as evidence that a test took the path that it is about.

TRACING=/sys/kernel/tracing

# trace_events SYSTEM:EVENT...: record events in this guest until the test ends.
trace_events() {
	defer put "$TRACING/trace" ""
	defer put "$TRACING/set_event" ""
	printf '%s\n' "$@" >>"$TRACING/set_event"
}

# trace_count EVENT
trace_count() {
	grep -c " $1: " "$TRACING/trace" || :
}

# traced EVENT [COUNT]: whether an event has fired at least so many times.
traced() {
	(($(trace_count "$1") >= ${2-1}))
}
