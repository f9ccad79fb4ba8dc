/* Where a block lies in an engine's paged KV. */
#pragma once

#include <kvyard/kvyard.h>
#include <sys/uio.h>

/* Checks the shape, the limits, and the page table of count blocks. It calls no CUDA. */
kvy_status pages_check(const kvy_pages *pages, size_t count);

/* The rest need pages that passed. */

static inline size_t pages_run_count(const kvy_pages *pages)
{
	return pages->plane_count * pages->pages_per_block;
}

static inline size_t pages_block_size(const kvy_pages *pages)
{
	return pages_run_count(pages) * pages->page_size;
}

/* From a plane's first byte to its last. */
static inline size_t pages_plane_size(const kvy_pages *pages)
{
	return (pages->page_count - 1) * pages->page_stride + pages->page_size;
}

/* Fills pages_run_count() runs, in the order of the block's payload. */
void pages_locate(const kvy_pages *pages, size_t block, struct iovec *runs);
