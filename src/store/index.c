#include "store/index.h"

#include <string.h>

#define FIRST_BITS 4
/* Entries a bucket. Generations are searched only on a miss, so their table can be fuller. */
#define NAME_LOAD 1
#define GENERATION_LOAD 4

_Thread_local const struct store_shard *locked_shard;

void shard_init(struct store_shard *shard)
{
	/* It is held for less time than a sleep takes, so a waiter spins first. */
	*shard = (struct store_shard){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
	                              .seed = random_u64()};
	shard->names.bits = shard->generations.bits = FIRST_BITS;
	shard->names.buckets = xcalloc(1U << FIRST_BITS, sizeof(struct store_entry *));
	shard->generations.buckets = xcalloc(1U << FIRST_BITS, sizeof(struct store_entry *));
}

void shard_finish(struct store_shard *shard)
{
	struct entry_list all = {0};

	shard_list(shard, &all);
	for (size_t i = 0; i < all.count; i++)
		free(all.items[i]->copy);
	free(all.items);
	free(shard->names.buckets);
	free(shard->generations.buckets);
	reuse_history_finish(&shard->history);
	pthread_mutex_destroy(&shard->lock);
}

static void part(struct store_shard *shard)
{
	if (!shard->partner)
		return;
	pthread_mutex_unlock(&shard->partner->lock);
	shard->partner = NULL;
}

/* A thread waits for a second shard only if that lies above its first. */
bool shard_join(struct store_shard *shard, struct store_shard *partner)
{
	bool kept = true;

	assert(locked_shard == shard);
	if (partner == shard || partner == shard->partner)
		return true;
	part(shard);
	if (partner > shard) {
		pthread_mutex_lock(&partner->lock);
	} else if (pthread_mutex_trylock(&partner->lock) != 0) {
		pthread_mutex_unlock(&shard->lock);
		pthread_mutex_lock(&partner->lock);
		pthread_mutex_lock(&shard->lock);
		kept = false;
	}
	shard->partner = partner;
	return kept;
}

void shard_unlock(struct store_shard *shard)
{
	assert(locked_shard == shard);
	locked_shard = NULL;
	part(shard);
	pthread_mutex_unlock(&shard->lock);
}

uint64_t shard_hash(const struct store_shard *shard, const struct digest *key)
{
	uint64_t words[DIGEST_SIZE / sizeof(uint64_t)];
	uint64_t hash = shard->seed;

	memcpy(words, key->bytes, sizeof(words));
	for (size_t i = 0; i < COUNT_OF(words); i++) {
		__uint128_t product = (__uint128_t)(hash ^ words[i]) * 0x9e3779b97f4a7c15U;

		hash = (uint64_t)product ^ (uint64_t)(product >> 64);
	}
	return hash;
}

static uint64_t draw(struct random_pool *pool)
{
	if (!pool->left) {
		random_fill(pool->values, sizeof(pool->values));
		pool->left = COUNT_OF(pool->values);
	}
	return pool->values[--pool->left];
}

uint64_t generation_for(const struct digest *key, struct random_pool *pool)
{
	uint64_t generation;

	do
		generation =
			(uint64_t)shard_of_key(key) << (64 - SHARD_BITS) | draw(pool) >> SHARD_BITS;
	while (generation == 0 || generation == UINT64_MAX);
	return generation;
}

static struct store_entry **name_bucket(const struct store_shard *shard, const struct digest *key)
{
	return &shard->names.buckets[shard_hash(shard, key) >> (64 - shard->names.bits)];
}

/* Buckets are in the order of their generations, so a listing survives the table's growth. */
static struct store_entry **generation_bucket(const struct store_shard *shard, uint64_t generation)
{
	const struct entry_table *table = &shard->generations;

	return &table->buckets[generation << SHARD_BITS >> (64 - table->bits)];
}

/* Each cache line that a lookup reads. Unless inlined, GCC drops the call as having no effect. */
__attribute__((always_inline)) static inline void prefetch_entry(const struct store_entry *entry)
{
	const char *start = (const char *)entry;

	__builtin_prefetch(start);
	__builtin_prefetch(start + offsetof(struct store_entry, parent) / 2);
	__builtin_prefetch(start + offsetof(struct store_entry, parent) - 1);
}

/* While the table grows the address may be wrong, which a prefetch forgives. */
void shard_prefetch_bucket(const struct store_shard *shard, const struct digest *key)
{
	__builtin_prefetch(name_bucket(shard, key));
}

void shard_prefetch_entry(const struct store_shard *shard, const struct digest *key, size_t fetched)
{
	const struct store_entry *at = *name_bucket(shard, key);

	for (; at && fetched; fetched--, at = at->next_by_name)
		if (memcmp(&at->name.key, key, DIGEST_SIZE) == 0)
			return;
	if (at)
		prefetch_entry(at);
}

static struct store_entry *find(const struct store_shard *shard, const struct store_owner *owner,
                                const struct store_tenant *tenant, const struct block_name *name,
                                struct siblings *siblings)
{
	struct store_entry *found = NULL;

	assert(shard_is_locked(shard));
	*siblings = (struct siblings){0};
	for (struct store_entry *at = *name_bucket(shard, &name->key); at; at = at->next_by_name) {
		prefetch_entry(at);
		if (memcmp(&at->name.key, &name->key, DIGEST_SIZE) != 0)
			continue;
		if (owner ? !at->tenant->live || !same_owner(&at->tenant->owner, owner)
		          : at->tenant != tenant)
			continue;
		if (memcmp(&at->name.layout, &name->layout, DIGEST_SIZE) != 0) {
			siblings->count++;
			siblings->committed |= at->state == STATE_COMMITTED;
		} else if (at->state == STATE_COMMITTED) {
			return at;
		} else {
			found = at;
		}
	}
	return found;
}

struct store_entry *shard_find(const struct store_shard *shard, const struct store_owner *owner,
                               const struct block_name *name, struct siblings *siblings)
{
	return find(shard, owner, NULL, name, siblings);
}

struct store_entry *shard_find_of(const struct store_shard *shard,
                                  const struct store_tenant *tenant, const struct block_name *name,
                                  struct siblings *siblings)
{
	return find(shard, NULL, tenant, name, siblings);
}

struct store_entry *shard_find_generation(const struct store_shard *shard, uint64_t generation)
{
	struct store_entry *entry = *generation_bucket(shard, generation);

	while (entry && entry->generation != generation)
		entry = entry->next_by_generation;
	return entry;
}

struct store_entry *shard_advance(const struct store_shard *shard, uint64_t *cursor)
{
	uint64_t from = *cursor;
	uint64_t last = from | UINT64_MAX >> SHARD_BITS;
	struct store_entry **end =
		shard->generations.buckets + ((size_t)1 << shard->generations.bits);
	struct store_entry *best = NULL;

	for (struct store_entry **bucket = generation_bucket(shard, from); bucket < end && !best;
	     bucket++)
		for (struct store_entry *at = *bucket; at; at = at->next_by_generation)
			if (at->generation >= from && (!best || at->generation < best->generation))
				best = at;
	if (best)
		last = best->generation;
	*cursor = last == CURSOR_END ? CURSOR_END : last + 1;
	return best;
}

static void link_name(struct store_shard *shard, struct store_entry *entry)
{
	struct store_entry **bucket = name_bucket(shard, &entry->name.key);

	entry->next_by_name = *bucket;
	*bucket = entry;
}

static void link_generation(struct store_shard *shard, struct store_entry *entry)
{
	struct store_entry **bucket = generation_bucket(shard, entry->generation);

	entry->next_by_generation = *bucket;
	*bucket = entry;
}

static void grow(struct store_shard *shard, struct entry_table *table)
{
	struct store_entry **old = table->buckets;
	size_t size = (size_t)1 << table->bits++;
	bool names = table == &shard->names;

	table->buckets = xcalloc(2 * size, sizeof(*old));
	for (size_t i = 0; i < size; i++)
		for (struct store_entry *entry = old[i], *next; entry; entry = next) {
			next = names ? entry->next_by_name : entry->next_by_generation;
			(names ? link_name : link_generation)(shard, entry);
		}
	free(old);
}

void shard_add(struct store_shard *shard, struct store_entry *entry)
{
	assert(shard_is_locked(shard));
	if (++shard->names.count > (size_t)NAME_LOAD << shard->names.bits)
		grow(shard, &shard->names);
	link_name(shard, entry);
}

void shard_remove(struct store_shard *shard, struct store_entry *entry)
{
	struct store_entry **link = name_bucket(shard, &entry->name.key);

	assert(shard_is_locked(shard));
	while (*link != entry)
		link = &(*link)->next_by_name;
	*link = entry->next_by_name;
	shard->names.count--;
}

void shard_set_generation(struct store_shard *shard, struct store_entry *entry, uint64_t generation)
{
	struct entry_table *table = &shard->generations;

	assert(shard_is_locked(shard));
	if (entry->generation) {
		struct store_entry **link = generation_bucket(shard, entry->generation);

		while (*link != entry)
			link = &(*link)->next_by_generation;
		*link = entry->next_by_generation;
		table->count--;
	}
	entry->generation = generation;
	if (generation) {
		if (++table->count > (size_t)GENERATION_LOAD << table->bits)
			grow(shard, table);
		link_generation(shard, entry);
	}
}

void shard_list(const struct store_shard *shard, struct entry_list *list)
{
	for (size_t i = 0; i < (size_t)1 << shard->names.bits; i++)
		for (struct store_entry *at = shard->names.buckets[i]; at; at = at->next_by_name)
			entry_list_append(list, at);
}

void entry_list_append(struct entry_list *list, struct store_entry *entry)
{
	if (list->count == list->capacity) {
		list->capacity += list->capacity / 8 + 8;
		list->items = xreallocarray(list->items, list->capacity, sizeof(entry));
	}
	list->items[list->count++] = entry;
}
