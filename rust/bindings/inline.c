// SPDX-License-Identifier: GPL-2.0
/* Makes the inline functions that Rust uses callable. */

#include "bindings.h"
#include "generated_inline.h"
