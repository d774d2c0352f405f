/* SPDX-License-Identifier: GPL-2.0 */
/* What Rust sees of C: the headers, and a function for each macro that it needs. */

#ifndef RPCRDMA_BINDINGS_H
#define RPCRDMA_BINDINGS_H

#include <linux/debugfs.h>
#include <linux/device.h>
#include <linux/dma-mapping.h>
#include <linux/highmem.h>
#include <linux/iommu-dma.h>
#include <linux/module.h>
#include <linux/percpu_counter.h>
#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/sched/mm.h>
#include <linux/shrinker.h>
#include <linux/sunrpc/addr.h>
#include <linux/sunrpc/bc_xprt.h>
#include <linux/sunrpc/clnt.h>
#include <linux/sunrpc/svc_xprt.h>
#include <linux/sunrpc/svcauth.h>
#include <linux/sunrpc/xprt.h>
#include <linux/sysctl.h>
#include <net/genetlink.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "events.h"

static const gfp_t RPCRDMA_GFP_KERNEL = GFP_KERNEL;
static const gfp_t RPCRDMA_GFP_BRIEFLY = GFP_NOIO | __GFP_NORETRY;
static const gfp_t RPCRDMA_GFP_NOWAIT = GFP_NOWAIT;
static const unsigned int RPCRDMA_HZ = HZ;

/* For a test that stands in for a driver. The rest of ib_device_ops is opaque to Rust. */
static const unsigned int RPCRDMA_DESTROY_CQ_OFFSET = offsetof(struct ib_device, ops.destroy_cq);

static inline void *rpcrdma_alloc_pages(gfp_t gfp, unsigned int order)
{
	return (void *)__get_free_pages(gfp | __GFP_COMP | __GFP_NOWARN, order);
}

static inline void *rpcrdma_page_address(const struct page *page)
{
	return page_address(page);
}

static inline struct page *rpcrdma_virt_to_page(const void *addr)
{
	return virt_to_page(addr);
}

static inline void rpcrdma_put_page_at(const void *addr)
{
	put_page(virt_to_page(addr));
}

static __always_inline struct page *folio_end_page(struct folio *folio)
{
	return &folio->page + folio_nr_pages(folio);
}

static __always_inline struct page *sg_end_page(struct scatterlist *sg)
{
	return sg_page(sg) + PFN_UP(sg->offset + sg->length);
}

static __always_inline bool sg_is_in_one_page(struct scatterlist *sg)
{
	return sg->offset + sg->length <= PAGE_SIZE;
}

/* Takes a reference, unless the folio is from kmalloc(), whose pages are not counted. */
static __always_inline bool get_counted_folio(struct folio *folio)
{
	if (unlikely(folio_test_slab(folio) || folio_test_large_kmalloc(folio)))
		return false;
	folio_get(folio);
	return true;
}

static __always_inline void put_folios(struct page *page, struct page *end)
{
	while (page < end) {
		struct folio *folio = page_folio(page);

		page = folio_end_page(folio);
		folio_put(folio);
	}
}

/* Takes a reference to each folio of the pages, or to none. */
static __always_inline bool get_folios(struct page *first, struct page *end)
{
	for (struct page *page = first; page < end;) {
		struct folio *folio = page_folio(page);

		if (!get_counted_folio(folio)) {
			put_folios(first, page);
			return false;
		}
		page = folio_end_page(folio);
	}
	return true;
}

/*
 * Takes one reference to each folio that each of the entries touches. Stops before an entry that
 * has memory from kmalloc(). Returns how many entries are held.
 */
static inline size_t rpcrdma_get_sg_folios(struct scatterlist *first, size_t count)
{
	struct scatterlist *sg;

	for (sg = first; sg < first + count; sg++) {
		if (sg_is_in_one_page(sg)) {
			if (!get_counted_folio(page_folio(sg_page(sg))))
				break;
		} else if (!get_folios(sg_page(sg), sg_end_page(sg))) {
			break;
		}
	}
	return sg - first;
}

static inline void rpcrdma_put_sg_folios(struct scatterlist *first, size_t count)
{
	for (struct scatterlist *sg = first; sg < first + count; sg++) {
		if (sg_is_in_one_page(sg))
			put_page(sg_page(sg));
		else
			put_folios(sg_page(sg), sg_end_page(sg));
	}
}

/* A compound page, if so much adjacent memory is free. Nothing is reclaimed or compacted for it. */
static inline struct page *rpcrdma_alloc_adjacent(unsigned int order)
{
	return alloc_pages(__GFP_COMP | __GFP_NOWARN | __GFP_NOMEMALLOC | __GFP_HARDWALL, order);
}

static inline size_t rpcrdma_compound_nr(struct page *head)
{
	return folio_nr_pages(page_folio(head));
}

/* Clears a page if freeing it and allocating it again would. */
static inline void rpcrdma_renew_page(struct page *page)
{
	if (want_init_on_free() || want_init_on_alloc(GFP_KERNEL))
		clear_highpage(page);
}

static inline void rpcrdma_flush_page_at(const void *addr)
{
	flush_dcache_page(virt_to_page(addr));
}

static inline unsigned long rpcrdma_jiffies(void)
{
	return jiffies;
}

static inline unsigned long rpcrdma_irq_save(void)
{
	unsigned long flags;

	local_irq_save(flags);
	return flags;
}

static inline void rpcrdma_irq_restore(unsigned long flags)
{
	local_irq_restore(flags);
}

static inline void rpcrdma_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

static inline bool rpcrdma_ratelimit(void)
{
	static DEFINE_RATELIMIT_STATE(state, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

	return ___ratelimit(&state, KBUILD_MODNAME);
}

static inline void rpcrdma_debugfs_create_file(const char *name, struct dentry *parent, void *data,
					       const struct file_operations *fops)
{
	debugfs_create_file(name, 0400, parent, data, fops);
}

static inline struct workqueue_struct *rpcrdma_alloc_workqueue(const char *name, unsigned int flags)
{
	return alloc_workqueue("%s", WQ_MEM_RECLAIM | WQ_UNBOUND | flags, 0, name);
}

static inline void rpcrdma_init_delayed_work(struct delayed_work *dwork, work_func_t func,
					     struct lock_class_key *key)
{
	__INIT_WORK_KEY(&dwork->work, func, 0, key);
	timer_setup(&dwork->timer, delayed_work_timer_fn, TIMER_IRQSAFE);
}

static inline void rpcrdma_init_waitqueue(struct wait_queue_head *queue)
{
	init_waitqueue_head(queue);
}

static inline void rpcrdma_wake_up_all(struct wait_queue_head *queue)
{
	wake_up_all(queue);
}

static inline bool rpcrdma_wait_event_timeout(struct wait_queue_head *queue, bool (*done)(void *),
					      void *data, long timeout)
{
	return wait_event_timeout(*queue, done(data), timeout);
}

static inline int rpcrdma_percpu_counter_init(struct percpu_counter *counter)
{
	return percpu_counter_init(counter, 0, GFP_KERNEL);
}

static inline void rpcrdma_set_bit(unsigned int bit, unsigned long *word)
{
	set_bit(bit, word);
}

static inline void rpcrdma_clear_bit(unsigned int bit, unsigned long *word)
{
	clear_bit(bit, word);
}

static inline u64 rpcrdma_net_cookie(const struct net *net)
{
	return net->net_cookie;
}

static inline unsigned int rpcrdma_net_inode(const struct net *net)
{
	return net->ns.inum;
}

static inline struct ib_pd *rpcrdma_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

static inline enum rdma_driver_id rpcrdma_driver_id(const struct ib_device *device)
{
	return device->ops.driver_id;
}

/* ib_dma_unmap_single(), but leaving the contents of the buffer alone. */
static inline void rpcrdma_dma_unmap_nosync(struct ib_device *device, u64 addr, size_t size,
					    enum dma_data_direction dir)
{
	if (!ib_uses_virt_dma(device))
		dma_unmap_single_attrs(device->dma_device, addr, size, dir, DMA_ATTR_SKIP_CPU_SYNC);
}

/*
 * ib_dma_unmap_sg(), unless the DMA API says that it would do nothing for any of the entries.
 * Without CONFIG_DMA_NEED_SYNC, dma_need_unmap() says so even behind an IOMMU.
 */
static inline void rpcrdma_dma_unmap_sg(struct ib_device *device, struct scatterlist *sg, int count,
					enum dma_data_direction dir)
{
	if (ib_uses_virt_dma(device))
		return;
	if (!IS_ENABLED(CONFIG_DMA_NEED_SYNC) || dma_need_unmap(device->dma_device))
		ib_dma_unmap_sg(device, sg, count, dir);
}

static inline size_t rpcrdma_dma_max_mapping_size(struct ib_device *device)
{
	return ib_uses_virt_dma(device) ? SIZE_MAX : dma_max_mapping_size(device->dma_device);
}

static inline bool rpcrdma_dma_is_translated(struct ib_device *device)
{
	return !ib_uses_virt_dma(device) && use_dma_iommu(device->dma_device);
}

unsigned int rpcrdma_mr_pages(void);

#endif /* RPCRDMA_BINDINGS_H */
