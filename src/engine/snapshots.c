#include "engine/snapshots.h"
#include "block/checksum.h"

#include <string.h>
#include <sys/param.h>

#define SNAPSHOT_FORMAT 1
#define MAX_ATTEMPTS 6                             /* each miss costs a question to the directory */
#define MAX_TAIL_TOKENS ((size_t)2 * BLOCK_TOKENS) /* of a prompt, after its last snapshot */
#define PART_MARK UINT32_MAX                       /* no token has this id */

struct snapshot_header {
	uint32_t format;
	uint32_t checksum; /* of all after the header: the store may have parts of two saves */
	uint64_t tail_size, state_size;
};

static size_t boundary_before(size_t position)
{
	return position / BLOCK_TOKENS * BLOCK_TOKENS;
}

static void name_parts(const struct transfer *transfer, size_t position, kvy_block *parts)
{
	size_t boundary = boundary_before(position);
	kvy_prefix prefix = kvy_prefix_extend(transfer_prefix_at(transfer, boundary),
	                                      (const uint32_t *)transfer->tokens.ids + boundary,
	                                      position - boundary);

	for (size_t i = 0; i < transfer->cache->snapshot_parts; i++) {
		prefix = kvy_prefix_extend(&prefix, &(uint32_t){PART_MARK}, 1);
		parts[i] = (kvy_block){.prefix = prefix};
	}
}

static kvy_call call_for_snapshot(const struct transfer *transfer)
{
	return transfer_call(transfer, transfer->cache->hook->snapshot_bytes);
}

/*
 * Its parts with their sizes, for the caller to free; or NULL. The lookup starts at the prompt's
 * first block, which tells the worker where a request can resume.
 */
static kvy_block *look_up(const struct transfer *transfer, size_t position)
{
	const struct cache *cache = transfer->cache;
	size_t before = position / BLOCK_TOKENS, count = before + cache->snapshot_parts, found = 0;
	kvy_block *chain = xcalloc(count, sizeof(*chain));

	memcpy(chain, transfer->chain, before * sizeof(*chain));
	name_parts(transfer, position, chain + before);
	if (transfer_look_up(transfer, chain, count, cache->hook->snapshot_bytes, &found) == KVY_OK)
		return memmove(chain, chain + before, cache->snapshot_parts * sizeof(*chain));
	free(chain);
	return NULL;
}

size_t snapshots_pull_latest(const struct transfer *transfer, struct snapshot_list *listed,
                             size_t after, size_t last)
{
	snapshot_list_cut(listed, last);
	size_t position = listed->count ? listed->items[listed->count - 1].position : 0;

	if (position > after)
		free(look_up(transfer, position));
	return MAX(position, after);
}

static void remove_snapshot(const struct transfer *transfer, size_t position)
{
	const struct cache *cache = transfer->cache;
	kvy_block *parts = xcalloc(cache->snapshot_parts, sizeof(*parts));
	kvy_call call = transfer_call(transfer, 0);

	name_parts(transfer, position, parts);
	kvy_invalidate(cache->client, &call, &transfer->identity, parts, cache->snapshot_parts);
	free(parts);
}

static uint32_t checksum_of(const struct cache *cache, const struct snapshot_header *header)
{
	return cache->snapshot_parts > 1
	               ? checksum_extend(0, header + 1, header->tail_size + header->state_size)
	               : 0;
}

static struct block_run tail_of(const struct hook *hook, size_t position, size_t size)
{
	return (struct block_run){boundary_before(position), position,
	                          hook->snapshot + sizeof(struct snapshot_header), 0, size};
}

static bool get_parts(const struct transfer *transfer, size_t position, kvy_block *parts)
{
	const struct cache *cache = transfer->cache;
	const struct snapshot_header *header = (struct snapshot_header *)cache->hook->snapshot;
	kvy_call call = call_for_snapshot(transfer);
	size_t size = 0, got = 0;

	for (size_t i = 0; i < cache->snapshot_parts; i++) {
		parts[i].data = cache->hook->snapshot + size;
		size += parts[i].size;
	}
	if (size > SNAPSHOT_MAX_BYTES || kvy_get(cache->client, &call, &transfer->identity, parts,
	                                         cache->snapshot_parts, &got) != KVY_OK)
		return false;
	if (header->format == SNAPSHOT_FORMAT && header->tail_size < size &&
	    sizeof(*header) + header->tail_size + header->state_size == size &&
	    header->checksum == checksum_of(cache, header))
		return true;
	remove_snapshot(transfer, position);
	return false;
}

/* The state goes in last, since importing attention disturbs it. */
static bool load(struct transfer *transfer, size_t position, kvy_block *parts)
{
	struct hook *hook = transfer->cache->hook;
	const struct snapshot_header *header = (struct snapshot_header *)hook->snapshot;

	if (transfer_import(transfer, boundary_before(position)) < boundary_before(position))
		return false;
	pthread_mutex_lock(&hook->snapshot_lock);
	bool loaded = get_parts(transfer, position, parts);
	struct block_run tail = tail_of(hook, position, header->tail_size);
	loaded = loaded && hook_import(hook, transfer->slot, &tail, NULL) &&
	         hook_load_snapshot(hook, transfer->slot, tail.data + header->tail_size,
	                            header->state_size);
	pthread_mutex_unlock(&hook->snapshot_lock);
	return loaded;
}

/* State cannot be rewound, so it must not pass a stop that has no snapshot yet. */
static size_t restore_for_warming(struct transfer *transfer)
{
	kvy_block *parts = NULL;
	size_t position = 0;

	for (size_t i = 0; i < TRANSFER_WARM_STOPS; i++) {
		size_t stop = transfer->warm_stops[i];

		if (stop <= position)
			continue;
		kvy_block *next =
			stop <= transfer->stored * BLOCK_TOKENS ? look_up(transfer, stop) : NULL;
		if (!next)
			break;
		free(parts);
		parts = next;
		position = stop;
		snapshot_list_add(&transfer->snapshots, stop, true);
	}
	bool loaded = parts && load(transfer, position, parts);
	free(parts);
	snapshot_list_cut(&transfer->snapshots, position);
	return loaded ? position : 0;
}

/* One that was saved where prompts fork is later than the blocks there, so no header lists it. */
size_t snapshots_restore(struct transfer *transfer)
{
	struct snapshot_list *known = &transfer->snapshots;
	size_t matched = transfer->stored * BLOCK_TOKENS;

	if (transfer->role == SPLIT_WARMER)
		return restore_for_warming(transfer);
	snapshot_list_cut(known, MIN(transfer->tokens.count, matched + BLOCK_TOKENS) - 1);
	struct snapshot_list candidates = *known;
	/* A decoder would wait for that guess, and its prefiller's last snapshot is listed. */
	if (transfer->role != SPLIT_DECODER || known->count == 0 ||
	    known->items[known->count - 1].position + MAX_TAIL_TOKENS < matched)
		snapshot_list_add(&candidates, matched, true);
	for (size_t tried = 0; tried < MIN(candidates.count, MAX_ATTEMPTS); tried++) {
		size_t position = candidates.items[candidates.count - 1 - tried].position;
		kvy_block *parts = look_up(transfer, position);

		if (!parts)
			continue;
		bool loaded = load(transfer, position, parts);
		free(parts);
		snapshot_list_cut(known, position);
		if (known->count == 0 || known->items[known->count - 1].position != position)
			snapshot_list_add(known, position, true);
		return loaded ? position : 0;
	}
	*known = (struct snapshot_list){0};
	transfer->miss = "no_snapshot";
	return 0;
}

static bool put_parts(const struct transfer *transfer, size_t position, size_t size)
{
	const struct cache *cache = transfer->cache;
	size_t count = cache->snapshot_parts, stored = 0;
	kvy_block *parts = xcalloc(count, sizeof(*parts));
	kvy_call call = call_for_snapshot(transfer);

	name_parts(transfer, position, parts);
	for (size_t i = 0; i < count; i++) {
		parts[i].data = cache->hook->snapshot + size * i / count;
		parts[i].size = size * (i + 1) / count - size * i / count;
	}
	if (count > 1)
		remove_snapshot(transfer, position); /* what eviction left of an earlier one */
	transfer_note_status(kvy_put(cache->client, &call, &transfer->identity,
	                             transfer_prefix_at(transfer, boundary_before(position)), parts,
	                             count, 0, &stored),
	                     "export");
	free(parts);
	return stored == count;
}

static bool save(const struct transfer *transfer, size_t position)
{
	struct hook *hook = transfer->cache->hook;
	struct snapshot_header *header = (struct snapshot_header *)hook->snapshot;
	struct block_run tail = tail_of(hook, position, 0);

	if (!hook_export(hook, transfer->slot, &tail))
		return false;
	size_t size =
		hook_save_snapshot(hook, transfer->slot, position, tail.data + tail.last_size);
	*header = (struct snapshot_header){SNAPSHOT_FORMAT, 0, tail.last_size, size};
	header->checksum = checksum_of(transfer->cache, header);
	return size > 0 && put_parts(transfer, position, sizeof(*header) + tail.last_size + size);
}

void snapshots_save(struct transfer *transfer, size_t position, bool is_fork)
{
	struct hook *hook = transfer->cache->hook;

	if (transfer->save_failed || transfer->saved_count == TRANSFER_MAX_SNAPSHOTS)
		return;
	pthread_mutex_lock(&hook->snapshot_lock);
	bool saved = save(transfer, position);
	pthread_mutex_unlock(&hook->snapshot_lock);
	if (!saved)
		return;
	snapshot_list_add(&transfer->snapshots, position, is_fork);
	transfer->saved[transfer->saved_count++] = position;
}

void snapshots_settle(struct transfer *transfer)
{
	const struct snapshot_list *known = &transfer->snapshots;

	if (transfer->save_failed || transfer->saved_count == 0)
		return;
	for (size_t i = 0; i < transfer->saved_count; i++)
		if (transfer->saved[i] <= transfer->tokens.count)
			free(look_up(transfer, transfer->saved[i]));
	for (size_t i = 0; i < known->count; i++)
		if (snapshot_list_supersedes(known, i))
			remove_snapshot(transfer, known->items[i].position);
}
