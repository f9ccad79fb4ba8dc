#include "gpu/pages.h"

kvy_status pages_check(const kvy_pages *pages, size_t count)
{
	if (!pages->planes || !pages->table || !pages->plane_count || !pages->pages_per_block ||
	    !pages->page_count || !pages->page_size || pages->page_stride < pages->page_size ||
	    pages->page_count > SIZE_MAX / pages->page_stride)
		return KVY_INVALID_ARGUMENT;
	if (pages->plane_count > KVY_MAX_BLOCK_PAGES / pages->pages_per_block ||
	    pages->page_size > KVY_MAX_BLOCK_BYTES / pages_run_count(pages))
		return KVY_TOO_LARGE;
	for (size_t i = 0; i < count * pages->pages_per_block; i++)
		if (pages->table[i] >= pages->page_count)
			return KVY_INVALID_ARGUMENT;
	return KVY_OK;
}

void pages_locate(const kvy_pages *pages, size_t block, struct iovec *runs)
{
	const uint32_t *numbers = pages->table + block * pages->pages_per_block;

	for (size_t plane = 0; plane < pages->plane_count; plane++)
		for (size_t i = 0; i < pages->pages_per_block; i++)
			*runs++ = (struct iovec){(uint8_t *)pages->planes[plane] +
			                                 numbers[i] * pages->page_stride,
			                         pages->page_size};
}
