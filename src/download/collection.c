#include "download/collection.h"

bool collection_is_garbage(const struct cached_download *entry, int64_t now)
{
	return !entry->is_referenced &&
	       (!entry->is_whole || now - entry->used > UNUSED_DOWNLOAD_SECONDS);
}

static int by_eviction_order(const void *left, const void *right)
{
	const struct cached_download *a = left, *b = right;

	if (a->is_referenced != b->is_referenced)
		return a->is_referenced - b->is_referenced;
	return (a->used > b->used) - (a->used < b->used);
}

enum collection_result collection_plan(struct cached_download *entries, size_t count,
                                       const struct collection_demand *demand)
{
	uint64_t total = demand->incoming, freed = 0;

	if (count > 0)
		qsort(entries, count, sizeof(*entries), by_eviction_order);
	for (struct cached_download *entry = entries; entry != entries + count; entry++) {
		entry->is_evicted = !entry->is_leased && collection_is_garbage(entry, demand->now);
		freed += entry->is_evicted ? entry->bytes : 0;
		total += entry->bytes;
	}
	for (struct cached_download *entry = entries; entry != entries + count; entry++) {
		bool is_over = demand->budget && total - freed > demand->budget;

		if (entry->is_evicted || entry->is_leased ||
		    !(is_over || (freed < demand->shortfall && !entry->is_referenced)))
			continue;
		entry->is_evicted = true;
		freed += entry->bytes;
	}
	bool is_over = demand->budget && total - freed > demand->budget;
	if (!is_over && freed >= demand->shortfall)
		return COLLECTION_FITS;
	for (struct cached_download *entry = entries; entry != entries + count; entry++)
		entry->is_evicted &= collection_is_garbage(entry, demand->now);
	return is_over ? COLLECTION_OVER_BUDGET : COLLECTION_DISK_FULL;
}
