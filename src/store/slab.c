#include "store/slab.h"

#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

#define CHUNK_BYTES (2 * MIB)
#define CHUNK_ENTRIES ((CHUNK_BYTES - sizeof(struct slab_chunk)) / sizeof(struct store_entry))

struct slab_chunk {
	struct slab_chunk *next;
	struct store_entry entries[];
};

static struct store_entry *take_one(struct entry_slab *slab)
{
	struct store_entry *entry = slab->freed;

	if (entry) {
		ASAN_UNPOISON_MEMORY_REGION(entry, sizeof(*entry));
		slab->freed = entry->next_by_name;
		return entry;
	}
	if (!slab->unused) {
		struct slab_chunk *chunk = aligned_alloc(CHUNK_BYTES, CHUNK_BYTES);

		if (!chunk)
			abort();
		madvise(chunk, CHUNK_BYTES, MADV_HUGEPAGE);
		chunk->next = slab->chunks;
		slab->chunks = chunk;
		slab->unused = CHUNK_ENTRIES;
	}
	return &slab->chunks->entries[CHUNK_ENTRIES - slab->unused--];
}

static void give_one(struct entry_slab *slab, struct store_entry *entry)
{
	ASAN_UNPOISON_MEMORY_REGION(entry, sizeof(*entry));
	entry->next_by_name = slab->freed;
	slab->freed = entry;
	ASAN_POISON_MEMORY_REGION(entry, sizeof(*entry));
}

static void make_half_full(struct entry_slab *slab, struct slab_cache *cache)
{
	pthread_mutex_lock(&slab->lock);
	while (cache->count < COUNT_OF(cache->entries) / 2)
		cache->entries[cache->count++] = take_one(slab);
	while (cache->count > COUNT_OF(cache->entries) / 2)
		give_one(slab, cache->entries[--cache->count]);
	pthread_mutex_unlock(&slab->lock);
}

struct store_entry *slab_take(struct entry_slab *slab, struct slab_cache *cache)
{
	if (!cache->count)
		make_half_full(slab, cache);

	struct store_entry *entry = cache->entries[--cache->count];

	ASAN_UNPOISON_MEMORY_REGION(entry, sizeof(*entry));
	return entry;
}

void slab_give(struct entry_slab *slab, struct slab_cache *cache, struct store_entry *entry)
{
	if (cache->count == COUNT_OF(cache->entries))
		make_half_full(slab, cache);
	cache->entries[cache->count++] = entry;
	ASAN_POISON_MEMORY_REGION(entry, sizeof(*entry));
}

void slab_finish(struct entry_slab *slab)
{
	for (struct slab_chunk *chunk = slab->chunks, *next; chunk; chunk = next) {
		next = chunk->next;
		free(chunk);
	}
	pthread_mutex_destroy(&slab->lock);
}
