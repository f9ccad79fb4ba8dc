#include "engine/transfer.h"
#include "base/log.h"

#include <sys/param.h>

#define WINDOW_BYTES (64 * MIB)
/* A call may take as long as its bytes would at 100 MiB/s, within these bounds. */
#define CALL_BASE_MS 5000
#define CALL_MS_PER_MIB 10
#define CALL_MAX_MS 30000

struct transfer {
	const struct cache *cache;
	struct transfer_spec spec;
	kvy_identity identity;
	kvy_cancel *cancel;
	bool busy, importing, exporting;

	/* While it is busy, these belong to the pool's thread. */
	kvy_block *chain;
	size_t named;     /* blocks of the chain that have their prefix */
	size_t available; /* blocks of the prompt that the worker has */
	size_t moved;     /* blocks that are both in the slot and with the worker */
	struct window window;
	uint8_t *bytes;   /* of the window's blocks */
	size_t room;      /* how many blocks fit them */
	size_t requested; /* the window's count before it was copied */
	kvy_status status;
};

static void name_blocks(struct transfer *transfer, size_t count)
{
	for (; transfer->named < count; transfer->named++) {
		kvy_block *block = &transfer->chain[transfer->named];
		const llama_token *tokens = transfer->spec.tokens + transfer->named * BLOCK_TOKENS;

		block->prefix = kvy_prefix_extend(transfer->named ? &block[-1].prefix : NULL,
		                                  (const uint32_t *)tokens, BLOCK_TOKENS);
	}
}

static kvy_call call_for(const struct transfer *transfer, size_t blocks)
{
	size_t size = blocks * transfer->cache->model->block_size;

	return (kvy_call){
		.timeout_ms = MIN(CALL_BASE_MS + size / MIB * CALL_MS_PER_MIB, CALL_MAX_MS),
		.cancel = transfer->cancel,
		.api_key = transfer->spec.grant,
	};
}

/* Lays the window over the blocks from the first unmoved one towards end. */
static void open_window(struct transfer *transfer, size_t end)
{
	struct window *window = &transfer->window;
	size_t size = transfer->cache->model->block_size;

	window->first = transfer->moved;
	window->count = MIN(end - window->first, MAX(WINDOW_BYTES / size, 1));
	window->blocks = transfer->chain + window->first;
	transfer->requested = window->count;
	if (window->count > transfer->room) {
		free(transfer->bytes);
		transfer->bytes = xmalloc(window->count * size);
		transfer->room = window->count;
	}
	for (size_t i = 0; i < window->count; i++) {
		window->blocks[i].data = transfer->bytes + i * size;
		window->blocks[i].size = size;
	}
}

/* The last token is always decoded, because a block holds no logits. */
static size_t importable(const struct transfer_spec *spec)
{
	return MIN((spec->prompt_count - 1) / BLOCK_TOKENS, KVY_MAX_CHAIN);
}

static void get_window(void *context)
{
	struct transfer *transfer = context;
	struct window *window = &transfer->window;
	size_t got = 0;

	open_window(transfer, transfer->available);
	kvy_call call = call_for(transfer, window->count);
	kvy_block *blocks = window->blocks;
	if (window->count > 0)
		transfer->status = kvy_get(transfer->cache->client, &call, &transfer->identity,
		                           blocks, window->count, &got);
	window->count = 0;
	while (window->count < got &&
	       blocks[window->count].size == transfer->cache->model->block_size)
		window->count++;
}

static void look_up(void *context)
{
	struct transfer *transfer = context;
	size_t count = importable(&transfer->spec);
	kvy_call call = call_for(transfer, count);

	name_blocks(transfer, count);
	transfer->status = kvy_lookup(transfer->cache->client, &call, &transfer->identity,
	                              transfer->chain, count, &transfer->available);
	get_window(transfer);
}

static void put_window(void *context)
{
	struct transfer *transfer = context;
	struct window *window = &transfer->window;
	kvy_block *blocks = window->blocks;
	kvy_call call = call_for(transfer, window->count);
	size_t stored = 0;

	name_blocks(transfer, window->first + window->count);
	transfer->status = kvy_put(transfer->cache->client, &call, &transfer->identity,
	                           window->first ? &blocks[-1].prefix : NULL, blocks, window->count,
	                           0, &stored);
	window->count = stored;
}

static void end_call(struct transfer *transfer, const char *purpose)
{
	kvy_status status = transfer->status;

	if (status > KVY_MISS_QUARANTINED && status != KVY_CANCELLED)
		log_warn("the %s of a request's blocks ended early: %s", purpose,
		         kvy_status_name(status));
	transfer->busy = false;
	transfer->cache->wake(transfer->cache->context);
}

static void on_got(void *context)
{
	struct transfer *transfer = context;

	if (transfer->window.count == 0)
		transfer->importing = false;
	end_call(transfer, "import");
}

static void on_put(void *context)
{
	struct transfer *transfer = context;

	transfer->moved += transfer->window.count;
	if (transfer->window.count < transfer->requested)
		transfer->exporting = false;
	end_call(transfer, "export");
}

static void begin_call(struct transfer *transfer, loop_task *work, loop_task *done)
{
	transfer->busy = pool_submit(transfer->cache->pool, work, done, transfer);
	if (!transfer->busy)
		transfer_cancel(transfer);
}

struct transfer *transfer_start(const struct cache *cache, const struct transfer_spec *spec)
{
	struct transfer *transfer = xcalloc(1, sizeof(*transfer));

	transfer->cache = cache;
	transfer->spec = *spec;
	transfer->identity = cache->model->identity;
	transfer->identity.domain = spec->domain;
	transfer->cancel = kvy_cancel_create();
	transfer->chain = xcalloc(spec->capacity / BLOCK_TOKENS + 1, sizeof(*transfer->chain));
	transfer->exporting = true;
	transfer->importing = importable(spec) > 0;
	if (transfer->importing)
		begin_call(transfer, look_up, on_got);
	return transfer;
}

void transfer_destroy(struct transfer *transfer)
{
	if (!transfer)
		return;
	kvy_cancel_destroy(transfer->cancel);
	free(transfer->bytes);
	free(transfer->chain);
	free(transfer);
}

bool transfer_is_busy(const struct transfer *transfer)
{
	return transfer && transfer->busy;
}

bool transfer_is_importing(const struct transfer *transfer)
{
	return transfer && transfer->importing;
}

bool transfer_is_behind(const struct transfer *transfer, size_t decoded)
{
	return transfer && transfer->exporting && transfer->moved < decoded / BLOCK_TOKENS;
}

void transfer_cancel(struct transfer *transfer)
{
	if (!transfer)
		return;
	transfer->importing = transfer->exporting = false;
	if (transfer->cancel)
		kvy_cancel_trigger(transfer->cancel);
}

struct window *transfer_to_import(struct transfer *transfer)
{
	return transfer_is_importing(transfer) && !transfer->busy ? &transfer->window : NULL;
}

size_t transfer_imported(struct transfer *transfer)
{
	transfer->moved += transfer->window.count;
	if (transfer->window.count < transfer->requested || transfer->moved == transfer->available)
		transfer->importing = false;
	if (transfer->importing)
		begin_call(transfer, get_window, on_got);
	return transfer->moved * BLOCK_TOKENS;
}

struct window *transfer_to_export(struct transfer *transfer, size_t decoded)
{
	if (transfer_is_busy(transfer) || !transfer_is_behind(transfer, decoded))
		return NULL;
	open_window(transfer, decoded / BLOCK_TOKENS);
	return &transfer->window;
}

void transfer_exported(struct transfer *transfer)
{
	if (transfer->window.count == 0)
		transfer->exporting = false;
	if (transfer->exporting)
		begin_call(transfer, put_window, on_put);
}
