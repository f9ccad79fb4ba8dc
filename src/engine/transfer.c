#include "engine/transfer.h"
#include "base/log.h"
#include "engine/server_slot.h"
#include "engine/snapshots.h"

#include <string.h>
#include <sys/param.h>

/* A call may take as long as its bytes would at 100 MiB/s, within these bounds. */
#define CALL_BASE_MS 5000
#define CALL_MS_PER_MIB 10
#define CALL_MAX_MS 30000

kvy_call transfer_call(const struct transfer *transfer, size_t bytes)
{
	return (kvy_call){
		.timeout_ms = MIN(CALL_BASE_MS + bytes / MIB * CALL_MS_PER_MIB, CALL_MAX_MS),
		.cancel = transfer->cache->closing,
		.api_key = transfer->grant,
	};
}

void transfer_note_status(kvy_status status, const char *purpose)
{
	if (status > KVY_MISS_QUARANTINED && status != KVY_CANCELLED)
		log_warn("the %s of a request's blocks ended early: %s", purpose,
		         kvy_status_name(status));
}

const kvy_prefix *transfer_prefix_at(const struct transfer *transfer, size_t position)
{
	return position ? &transfer->chain[position / BLOCK_TOKENS - 1].prefix : NULL;
}

static kvy_prefix prefix_after(const struct transfer *transfer, size_t index, const int32_t *tokens,
                               size_t count)
{
	return kvy_prefix_extend(transfer_prefix_at(transfer, index * BLOCK_TOKENS),
	                         (const uint32_t *)tokens, count);
}

/* Names the blocks from this one on. A short last one is named by the tokens that it has. */
static void name_blocks(struct transfer *transfer, size_t index)
{
	const struct tokens *tokens = &transfer->tokens;

	for (size_t at = index * BLOCK_TOKENS; at < tokens->count; at += BLOCK_TOKENS, index++)
		transfer->chain[index] =
			(kvy_block){.prefix = prefix_after(transfer, index, tokens->ids + at,
		                                           MIN(BLOCK_TOKENS, tokens->count - at))};
}

static void adopt_tokens(struct transfer *transfer, const struct tokens *tokens)
{
	size_t common = tokens_in_common(&transfer->tokens, tokens);

	transfer->tokens.count = tokens->count;
	transfer->tokens.ids =
		xreallocarray(transfer->tokens.ids, tokens->count + 1, sizeof(int32_t));
	memcpy(transfer->tokens.ids, tokens->ids, tokens->count * sizeof(int32_t));
	transfer->chain =
		xreallocarray(transfer->chain, tokens->count / BLOCK_TOKENS + 1, sizeof(kvy_block));
	transfer->stored = MIN(transfer->stored, common / BLOCK_TOKENS);
	name_blocks(transfer, common / BLOCK_TOKENS);
	snapshot_list_cut(&transfer->snapshots, common);
}

struct transfer *transfer_create(const struct cache *cache, struct transfer_owner owner,
                                 unsigned slot, const struct tokens *prompt,
                                 const atomic_bool *cancelled)
{
	struct transfer *transfer = xmalloc(sizeof(*transfer));

	*transfer = (struct transfer){cache,           slot,       owner.grant,
	                              cache->identity, owner.role, .cancelled = cancelled};
	transfer->identity.domain = owner.domain;
	adopt_tokens(transfer, prompt);
	return transfer;
}

void transfer_destroy(struct transfer *transfer)
{
	if (!transfer)
		return;
	free(transfer->tokens.ids);
	free(transfer->chain);
	free(transfer);
}

/* The worker bounds a decoder's wait, and ends it with the request. */
static kvy_status look_up_once(const struct transfer *transfer, kvy_block *chain, size_t count,
                               size_t bytes, size_t *found)
{
	kvy_call call = transfer_call(transfer, bytes);

	if (transfer->role == SPLIT_DECODER)
		call.timeout_ms = KVY_MAX_WAIT_MS;
	return kvy_lookup(transfer->cache->client, &call, &transfer->identity, chain, count, found);
}

kvy_status transfer_look_up(const struct transfer *transfer, kvy_block *chain, size_t count,
                            size_t bytes, size_t *found)
{
	kvy_status status;
	size_t before;

	*found = 0;
	do {
		before = *found;
		status = look_up_once(transfer, chain, count, bytes, found);
	} while (transfer->role == SPLIT_DECODER && status != KVY_OK && *found > before);
	return status;
}

static size_t look_up(struct transfer *transfer, kvy_block *chain, size_t count)
{
	size_t found = 0;
	kvy_status status =
		look_up_once(transfer, chain, count, count * transfer->cache->block_size, &found);

	transfer_note_status(status, "import");
	transfer->miss = found ? "unreadable" : kvy_status_name(status);
	return found;
}

/* Into the buffer, a block at each block_size. Returns how many are there, verified. */
static size_t get_blocks(const struct transfer *transfer, size_t first, size_t count, char *buffer)
{
	const struct cache *cache = transfer->cache;
	kvy_block *blocks = transfer->chain + first;
	kvy_call call = transfer_call(transfer, count * cache->block_size);
	size_t got = 0;

	for (size_t i = 0; i < count; i++) {
		blocks[i].data = buffer + i * cache->block_size;
		blocks[i].size = cache->block_size;
	}
	transfer_note_status(
		kvy_get(cache->client, &call, &transfer->identity, blocks, count, &got), "import");
	return got;
}

static bool read_header(const struct transfer *transfer, size_t index, struct block_header *header)
{
	char *buffer = hook_take_buffer(transfer->cache->hook);
	bool read = get_blocks(transfer, index, 1, buffer) == 1 &&
	            transfer->chain[index].size == transfer->cache->block_size;

	memcpy(header, buffer, sizeof(*header));
	hook_return_buffer(transfer->cache->hook, buffer);
	return read && header->format == BLOCK_FORMAT && header->next_count <= BLOCK_TOKENS &&
	       header->snapshots.count <= SNAPSHOTS_LISTED;
}

static struct block_run run_in(const struct cache *cache, char *buffer, size_t first, size_t end)
{
	return (struct block_run){first * BLOCK_TOKENS, end, buffer + sizeof(struct block_header),
	                          cache->block_size, 0};
}

size_t transfer_import(struct transfer *transfer, size_t end)
{
	const struct cache *cache = transfer->cache;
	size_t count = howmany(end, BLOCK_TOKENS);
	size_t done = cache->hook->shared->layout.block_bytes ? 0 : count;

	for (bool whole = true; whole && done < count && !*transfer->cancelled;) {
		size_t wanted = MIN(count - done, cache->blocks_per_buffer);
		char *buffer = hook_take_buffer(cache->hook);
		size_t got = get_blocks(transfer, done, wanted, buffer);
		struct block_run run =
			run_in(cache, buffer, done, MIN((done + got) * BLOCK_TOKENS, end));

		if (got > 0)
			run.last_size =
				transfer->chain[done + got - 1].size - sizeof(struct block_header);
		if (!hook_import(cache->hook, transfer->slot, &run, transfer->chain + done))
			got = 0;
		hook_return_buffer(cache->hook, buffer);
		done += got;
		whole = got == wanted;
	}
	if (done < count)
		transfer->stored = MIN(transfer->stored, done);
	return MIN(done * BLOCK_TOKENS, end);
}

/*
 * The prompt leaves the stored chain somewhere inside the next block. Puts the block that an
 * earlier prompt has there into the chain, and returns how many of its tokens this one shares.
 */
static size_t borrow_next_block(struct transfer *transfer, const struct block_header *header)
{
	size_t index = transfer->stored, at = index * BLOCK_TOKENS;
	const struct tokens theirs = {(int32_t *)header->next, header->next_count};
	const struct tokens ours = {transfer->tokens.ids + at, transfer->tokens.count - 1 - at};
	size_t shared = tokens_in_common(&theirs, &ours);

	if (shared == 0)
		return 0;
	transfer->chain[index].prefix = prefix_after(transfer, index, theirs.ids, theirs.count);
	return look_up(transfer, transfer->chain + index - 1, 2) == 2 ? shared : 0;
}

static size_t restore_attention(struct transfer *transfer, const struct block_header *header)
{
	size_t index = transfer->stored, at = index * BLOCK_TOKENS;
	size_t shared = borrow_next_block(transfer, header);
	size_t imported = transfer_import(transfer, at + (shared ? header->next_count : 0));

	name_blocks(transfer, index);
	return MIN(imported, at + shared);
}

/*
 * A decoder's worker answers after each stage of a prefill with snapshots. The latest one is then
 * pulled, since the blocks that have come are of no use without it if the prefiller dies.
 */
static size_t look_up_prompt(struct transfer *transfer, size_t count)
{
	bool in_stages =
		transfer->role == SPLIT_DECODER && hook_needs_snapshots(transfer->cache->hook);
	size_t found = look_up(transfer, transfer->chain, count), before = 0, pulled = 0;
	struct block_header header;

	while (in_stages && found > before && found < count && !*transfer->cancelled) {
		if (read_header(transfer, found - 1, &header))
			pulled = snapshots_pull_latest(transfer, &header.snapshots, pulled,
			                               found * BLOCK_TOKENS);
		before = found;
		found = look_up(transfer, transfer->chain, count);
	}
	return found;
}

size_t transfer_restore(struct transfer *transfer)
{
	struct hook *hook = transfer->cache->hook;
	size_t count = transfer->tokens.count;
	struct block_header header;

	/* The last token is always decoded, because a block holds no logits. */
	transfer->miss = "short";
	if (count <= BLOCK_TOKENS)
		return 0;
	transfer->stored = look_up_prompt(transfer, MIN((count - 1) / BLOCK_TOKENS, KVY_MAX_CHAIN));
	if (transfer->stored == 0)
		return 0;
	if (!read_header(transfer, transfer->stored - 1, &header))
		header = (struct block_header){0};
	transfer->snapshots = header.snapshots;
	size_t restored = hook_needs_snapshots(hook) ? snapshots_restore(transfer)
	                                             : restore_attention(transfer, &header);
	if (restored > 0 && hook_write_tokens(hook, transfer->slot, transfer->tokens.ids, restored))
		return restored;
	/* This only frees cells early: a request with nothing restored reuses nothing. */
	slot_erase(hook->socket, transfer->slot);
	return 0;
}

/* `end` is where the blocks that will be written end. */
static void write_header(const struct transfer *transfer, size_t index, size_t end, char *to)
{
	size_t next = MIN((index + 1) * BLOCK_TOKENS, end);
	struct block_header header = {.format = BLOCK_FORMAT,
	                              .next_count = (uint32_t)MIN(end - next, BLOCK_TOKENS),
	                              .snapshots = transfer->snapshots};

	memcpy(header.next, transfer->tokens.ids + next, header.next_count * sizeof(int32_t));
	snapshot_list_cut(&header.snapshots, (index + 2) * BLOCK_TOKENS - 1);
	memcpy(to, &header, sizeof(header));
}

static bool put_blocks(struct transfer *transfer, size_t count, size_t end, char *buffer)
{
	const struct cache *cache = transfer->cache;
	size_t first = transfer->stored, stored = 0;
	kvy_block *blocks = transfer->chain + first;
	struct block_run run =
		run_in(cache, buffer, first, MIN((first + count) * BLOCK_TOKENS, end));

	if (!hook_export(cache->hook, transfer->slot, &run))
		return false;
	for (size_t i = 0; i < count; i++) {
		blocks[i].data = buffer + i * cache->block_size;
		blocks[i].size = cache->block_size;
		write_header(transfer, first + i, end, blocks[i].data);
	}
	blocks[count - 1].size = sizeof(struct block_header) + run.last_size;
	kvy_call call = transfer_call(transfer, count * cache->block_size);
	transfer_note_status(kvy_put(cache->client, &call, &transfer->identity,
	                             transfer_prefix_at(transfer, run.first), blocks, count, 0,
	                             &stored),
	                     "export");
	transfer->stored += stored;
	return stored == count;
}

/* One buffer of the blocks before `limit`. True if there are more. */
static bool save_blocks(struct transfer *transfer, size_t limit, size_t end)
{
	const struct cache *cache = transfer->cache;

	if (transfer->save_failed || transfer->stored >= limit)
		return false;
	char *buffer = hook_take_buffer(cache->hook);

	transfer->save_failed = !put_blocks(
		transfer, MIN(limit - transfer->stored, cache->blocks_per_buffer), end, buffer);
	hook_return_buffer(cache->hook, buffer);
	return !transfer->save_failed && transfer->stored < limit;
}

/* The last whole block waits, since its header is to name the one after it. */
bool transfer_save_some(struct transfer *transfer, size_t held)
{
	size_t whole = held / BLOCK_TOKENS;

	return whole > 0 && save_blocks(transfer, whole - 1, whole * BLOCK_TOKENS);
}

void transfer_save_rest(struct transfer *transfer, const struct tokens *held)
{
	size_t prompt = transfer->tokens.count;
	bool snapshots = hook_needs_snapshots(transfer->cache->hook);

	adopt_tokens(transfer, held);
	size_t end = held->count / BLOCK_TOKENS * BLOCK_TOKENS;
	/* What lies past the last whole block can be found only through that block's header. */
	bool ends_in_new_block = end / BLOCK_TOKENS > transfer->stored;

	if (ends_in_new_block && snapshots && held->count > prompt)
		snapshots_save(transfer, held->count, false);
	if (ends_in_new_block && !snapshots && end < prompt)
		end = held->count;
	while (save_blocks(transfer, howmany(end, BLOCK_TOKENS), end))
		continue;
	if (snapshots)
		snapshots_settle(transfer);
}
