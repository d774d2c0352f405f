# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Bounce buffers, through the kernel's own DMA API. With swiotlb=force the device gets a copy of
# everything that is mapped, so a missing sync or an early read gives wrong bytes. The device is
# soft-RoCE with tools/testing/lab/rxe-dma.patch, which is built for guests that boot that way.

# shellcheck source=kerberos.sh
source /src/tools/testing/guest/tests/kerberos.sh

SWIOTLB=/sys/kernel/debug/swiotlb
DMA_DEBUG=/sys/kernel/debug/dma-api
SLOT_BYTES=2048

use_dma_api() {
	delete_link
	rmmod rdma_rxe
	insmod "$LAB_RUN/rdma_rxe.ko"
	add_link
	defer restore_driver
}

# This runs when nothing is mounted or served. Without the device, no mapping may be left.
restore_driver() {
	delete_link
	rmmod rdma_rxe
	assert_eq "bounce buffers in use" 0 "$(<$SWIOTLB/io_tlb_used)"
	# The checker warns of its first error only, and turns itself off if it runs out of memory.
	if [[ -d $DMA_DEBUG || -d /sys/kernel/debug/rpcrdma_test ]]; then
		assert_eq "DMA-API checks are off" N "$(<$DMA_DEBUG/disabled)"
		assert_eq "DMA-API errors" 0 "$(<$DMA_DEBUG/error_count)"
	fi
	add_link
}

# Call it once connected: the Send and Receive buffers stay mapped, and prove nothing about payload.
watch_bouncing() {
	put $SWIOTLB/io_tlb_used_hiwater 0
	echo "$(<$SWIOTLB/io_tlb_used)" >/tmp/slots
	assert_ge "slots for the connection's buffers" 1 "$(</tmp/slots)"
}

# assert_bounced BYTES: so much more has been in bounce buffers at one moment.
assert_bounced() {
	local bytes=$((($(<$SWIOTLB/io_tlb_used_hiwater) - $(</tmp/slots)) * SLOT_BYTES))

	echo "$bytes more bytes were in bounce buffers"
	assert_ge "bytes in bounce buffers" "$1" "$bytes"
}

# The C module fails this at either end: see robustness.rst.
#@ soak append=swiotlb=force append=swiotlb=track_hiwater VERS=3,4.2
#@ soak append=swiotlb=force append=swiotlb=track_hiwater kernel=debug VERS=3,4.2 timeout=900
data() {
	on_both use_dma_api
	serve_and_mount "$VERS"
	on_both watch_bouncing
	round_trip /src/tools/testing/lab 2500003
	fio_verify 3m
	# A bounce buffer starts anywhere in a page, and so does this memory.
	fio_verify 2m --iomem_align=1
	on_both assert_bounced 1000000
	assert_no_reconnect
}

#@ soak append=swiotlb=force append=swiotlb=track_hiwater VERS=4.2
#@ soak append=swiotlb=force append=swiotlb=track_hiwater kernel=debug VERS=4.2 timeout=900
kerberos() {
	local flavor

	on_both use_dma_api
	on_both configure_realm
	on_server start_kdc
	start_gssd
	for flavor in krb5 krb5i krb5p; do
		mount_nfs "$VERS" "sec=$flavor" "$MNT" server
		mountstats | grep -E "sec=$flavor(,|$)" >/dev/null
		on_both watch_bouncing
		check_io "$MNT" 4999
		on_both assert_bounced 300000
		assert_no_reconnect
		umount "$MNT"
	done
}
