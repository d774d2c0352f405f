# SPDX-License-Identifier: GPL-2.0
#
# make [KDIR=<prepared kernel>] [O=<output folder>] [LLVM=1] [RPCRDMA_TEST=y] [target]

KDIR ?= /lib/modules/$(shell uname -r)/build
O ?= $(CURDIR)

out := $(abspath $(O))

# Kbuild would take O for the kernel's own output folder.
MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))
unexport O

kbuild = mkdir -p $(out) && $(MAKE) -C $(KDIR) M=$(CURDIR) \
	$(if $(filter-out $(CURDIR),$(out)),MO=$(out))

.PHONY: modules clean clippy compile-fail

modules clean:
	+$(kbuild) $@

clippy:
	+$(kbuild) CLIPPY=1 rustflags-lint=-Dwarnings rust/rpcrdma.o

compile-fail: modules
	+@$(kbuild) -s RPCRDMA_COMPILE_FAIL=y
