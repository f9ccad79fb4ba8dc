#include "worker/directory/prefix_index.h"
#include "base/resume_hash.h"
#include "base/table.h"

#include <sys/param.h>
#include <utlist.h>

/* A hash's place among the blocks is a guess, and a later prompt may leave this one just before. */
#define RESUME_HASHES 3

struct prefix_entry {
	uint64_t hash;
	uint64_t serial; /* rises in the table's order */
	struct prefix_block *block;
	struct prefix_entry *next;
	UT_hash_handle hh;
};

/* A block with hashes. An unstored one has yet to be stored or is only remembered, and ages out. */
struct prefix_block {
	struct store_event event;
	size_t position; /* in its chain */
	struct prefix_entry *entries;
	struct prefix_block *prev, *next; /* among the unstored, oldest first */
	UT_hash_handle hh;
};

struct prefix_index {
	void (*announce)(void *context, const struct store_event *event);
	void *context;
	struct prefix_entry *table;
	struct prefix_block *blocks, *unstored;
	size_t unstored_count;
	uint64_t serial;
};

struct prefix_index *
prefix_index_create(void (*announce)(void *context, const struct store_event *event), void *context)
{
	struct prefix_index *index = xmalloc(sizeof(*index));

	*index = (struct prefix_index){.announce = announce, .context = context};
	return index;
}

void prefix_index_clear(struct prefix_index *index)
{
	struct prefix_entry *entry, *next_entry;
	struct prefix_block *block, *next_block;

	TABLE_DRAIN (index->table, entry, next_entry)
		free(entry);
	TABLE_DRAIN (index->blocks, block, next_block)
		free(block);
	index->unstored = NULL;
	index->unstored_count = 0;
}

void prefix_index_destroy(struct prefix_index *index)
{
	if (index)
		prefix_index_clear(index);
	free(index);
}

size_t prefix_index_count(const struct prefix_index *index)
{
	return HASH_COUNT(index->table);
}

static struct prefix_entry *find_entry(const struct prefix_index *index, uint64_t hash)
{
	struct prefix_entry *entry;

	HASH_FIND(hh, index->table, &hash, sizeof(hash), entry);
	return entry;
}

static struct prefix_block *find_block(const struct prefix_index *index, uint64_t hint)
{
	struct prefix_block *block;

	HASH_FIND(hh, index->blocks, &hint, sizeof(hint), block);
	return block;
}

static void announce(const struct prefix_index *index, const struct prefix_entry *entry,
                     enum store_tier tier)
{
	index->announce(index->context, &(struct store_event){.hint = entry->hash, .tier = tier});
}

static void set_stored(struct prefix_index *index, struct prefix_block *block)
{
	if (!block->prev)
		return;
	DL_DELETE(index->unstored, block);
	block->prev = NULL;
	index->unstored_count--;
}

static void set_unstored(struct prefix_index *index, struct prefix_block *block)
{
	set_stored(index, block);
	DL_APPEND(index->unstored, block);
	index->unstored_count++;
}

static void drop(struct prefix_index *index, struct prefix_block *block)
{
	for (struct prefix_entry *entry; index->table && (entry = block->entries);) {
		block->entries = entry->next;
		if (block->event.tier)
			announce(index, entry, TIER_NONE);
		HASH_DEL(index->table, entry);
		free(entry);
	}
	set_stored(index, block);
	HASH_DEL(index->blocks, block);
	free(block);
}

static void trim(struct prefix_index *index)
{
	while (index->blocks && index->unstored &&
	       index->unstored_count > PREFIX_INDEX_MAX_UNSTORED)
		drop(index, index->unstored);
}

static struct prefix_block *block_at(struct prefix_index *index, const struct store_event *event,
                                     size_t position)
{
	struct prefix_block *block = find_block(index, event->hint);

	if (block)
		return block;
	block = xmalloc(sizeof(*block));
	*block = (struct prefix_block){.event = *event, .position = position};
	HASH_ADD(hh, index->blocks, event.hint, sizeof(event->hint), block);
	if (!event->tier)
		set_unstored(index, block);
	return block;
}

static void attach(struct prefix_index *index, uint64_t hash, struct prefix_block *block)
{
	struct prefix_entry *entry = find_entry(index, hash);
	enum store_tier announced = entry ? entry->block->event.tier : TIER_NONE;

	if (entry) {
		LL_DELETE(entry->block->entries, entry);
	} else {
		entry = xmalloc(sizeof(*entry));
		*entry = (struct prefix_entry){.hash = hash, .serial = ++index->serial};
		HASH_ADD(hh, index->table, hash, sizeof(hash), entry);
	}
	entry->block = block;
	LL_PREPEND(block->entries, entry);
	if (block->event.tier != announced)
		announce(index, entry, block->event.tier);
}

/*
 * A hash's block is guessed by proportion. If a later prompt shares the hash and not the block,
 * the guess reached past what they share, and the hash falls back to the block of the one before.
 */
void prefix_index_bind(struct prefix_index *index, const struct prompt_hashes *prompt,
                       const struct store_event *chain, size_t length)
{
	size_t position = 0;

	for (size_t i = 0; i < prompt->count && prefix_index_count(index) < PREFIX_INDEX_MAX; i++) {
		const struct prefix_entry *entry = find_entry(index, prompt->hashes[i]);
		size_t covered = prompt->ends[i] * length / MAX(prompt->size, 1);

		if (!entry)
			position = MIN(MAX(covered, 1), length) - 1;
		else if (entry->block->position < length &&
		         chain[entry->block->position].hint == entry->block->event.hint)
			position = entry->block->position;
		attach(index, prompt->hashes[i], block_at(index, &chain[position], position));
	}
	trim(index);
}

void prefix_index_bind_snapshot(struct prefix_index *index, const struct prompt_hashes *prompt,
                                size_t shared, size_t length, const struct store_event *snapshot)
{
	size_t before = 0;

	while (before < prompt->count && prompt->ends[before] * length <= shared * prompt->size)
		before++;
	for (size_t i = before - MIN(before, RESUME_HASHES);
	     i < before && prefix_index_count(index) < PREFIX_INDEX_MAX; i++) {
		uint64_t hash = resume_hash(prompt->hashes[i]);
		const struct prefix_entry *entry = find_entry(index, hash);

		if (snapshot->tier || !entry || !entry->block->event.tier)
			attach(index, hash, block_at(index, snapshot, shared));
	}
	trim(index);
}

/* From the end, so that a prefix outlives what follows it. */
void prefix_index_remember(struct prefix_index *index, const struct prompt_hashes *prompt)
{
	for (size_t i = prompt->count; i-- > 0;) {
		const struct store_event event = {.hint = prompt->hashes[i], .tier = TIER_RAM};
		struct prefix_block *block = block_at(index, &event, i);

		set_unstored(index, block);
		attach(index, event.hint, block);
	}
	trim(index);
}

void prefix_index_adopt(struct prefix_index *index, uint64_t hash, const struct store_event *block,
                        size_t position)
{
	const struct prefix_entry *entry = find_entry(index, hash);

	if (entry ? !entry->block->event.tier : prefix_index_count(index) < PREFIX_INDEX_MAX)
		attach(index, hash, block_at(index, block, position));
}

size_t prefix_index_hashes_of(const struct prefix_index *index, uint64_t hint, uint64_t *hashes,
                              size_t capacity)
{
	const struct prefix_block *block = find_block(index, hint);
	size_t count = 0;

	for (const struct prefix_entry *entry = block ? block->entries : NULL;
	     entry && count < capacity; entry = entry->next)
		hashes[count++] = entry->hash;
	return count;
}

void prefix_index_follow(struct prefix_index *index, const struct store_event *event)
{
	struct prefix_block *block = find_block(index, event->hint);
	const struct prefix_entry *entry;

	if (!block || block->event.layout != event->layout)
		return;
	if (!event->tier) {
		drop(index, block);
		return;
	}
	set_stored(index, block);
	block->event.tier = event->tier;
	LL_FOREACH (block->entries, entry)
		announce(index, entry, event->tier);
}

size_t prefix_index_dump(const struct prefix_index *index, struct prefix_index_cursor *cursor,
                         struct store_event *events, size_t capacity)
{
	const struct prefix_entry *entry = find_entry(index, cursor->hash);
	size_t count = 0;

	if (!entry || entry->serial != cursor->serial)
		entry = index->table;
	for (; entry && count < capacity; entry = entry->hh.next) {
		if (entry->serial <= cursor->serial)
			continue;
		*cursor = (struct prefix_index_cursor){entry->hash, entry->serial};
		if (entry->block->event.tier)
			events[count++] = (struct store_event){.hint = entry->hash,
			                                       .tier = entry->block->event.tier};
	}
	return count;
}
