// SPDX-License-Identifier: GPL-2.0
/* Fails the build if Rust and C disagree about the layout of a structure. */

#include "bindings.h"
#include "generated_layout.h"
