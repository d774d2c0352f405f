#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Restates bindgen's layout assertions for the sunrpc and RDMA structures in C.
#
# rustc checks its layouts against libclang's. These let the kernel's own compiler, with the
# kernel's own flags, check the same numbers.
#
# Usage: layout-asserts.sh BINDINGS.rs

set -eu

name='((ib|rdma|rpc|svc|xdr|xprt)_[a-z_]*[a-z]|scatterlist|ctl_table|delayed_work)'
value='\].* - ([0-9]+)usize\] ?$'

tr -s ' \n' ' ' < "$1" | tr ';' '\n' | grep -v __bindgen | sed -En \
	-e "s/.*\"Size of $name\" ?$value/static_assert(sizeof(struct \\1) == \\3);/p" \
	-e "s/.*\"Offset of field: $name::([a-z_0-9]*[a-z0-9])\" ?$value/static_assert(offsetof(struct \\1, \\3) == \\4);/p" |
	grep -v 'struct ib_gid\b' | grep .
