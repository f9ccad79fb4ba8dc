#include "worker/warm/watches.h"
#include "base/message.h"
#include "worker/copies/chain_set.h"

#include <sys/param.h>
#include <utlist.h>

#define MAX_WATCHES 256
#define MAX_LAYOUTS 64 /* one for each rank of an engine */
#define MAX_USES 65536
#define POLL_PERIOD (20 * MILLISECOND)
/* An engine answers after its saves, but the vLLM connector of 0.1.0 saves after its reply. */
#define SAVE_TIMEOUT (2 * SECOND)

/* The last block of each lookup and put in one layout. */
struct watched_layout {
	struct digest layout;
	struct digest *keys;
	size_t count;
};

struct block_watch {
	struct worker_directory *directory;
	struct stream *stream;
	struct timer *timer;
	uint64_t ticket;
	struct digest grant; /* zeros until its request reaches the engine */

	struct store_owner owner;
	struct block_name prompt_end; /* as the first lookup has it */
	size_t uses;
	kvy_time last_news;
	kvy_status failure; /* of a put */
	struct watched_layout layouts[MAX_LAYOUTS];
	size_t layout_count;
	struct block_watch *prev, *next;
};

static void destroy(struct block_watch *watch)
{
	DL_DELETE(watch->directory->watches, watch);
	timer_free(watch->timer);
	for (size_t i = 0; i < watch->layout_count; i++)
		free(watch->layouts[i].keys);
	free(watch);
}

static void end(struct block_watch *watch, const char *error)
{
	stream_end(watch->stream, error);
	destroy(watch);
}

static struct store *store_of(const struct block_watch *watch)
{
	return block_service_store(watch->directory->blocks);
}

static void add_leaves(Kvy__WarmChains *result, const Kvy__ChainSet *chains)
{
	bool *has_child = xcalloc(chains_count(chains) + 1, sizeof(*has_child));

	result->leaves.data = xmalloc(chains->keys.len);
	for (size_t i = 0; i < chains_count(chains); i++)
		has_child[chains->parents[i]] = true;
	for (size_t i = 0; i < chains_count(chains); i++) {
		if (has_child[i + 1])
			continue;
		memcpy(result->leaves.data + result->leaves.len, chains_key(chains, i),
		       DIGEST_SIZE);
		result->leaves.len += DIGEST_SIZE;
	}
	free(has_child);
}

static void add_marks(Kvy__WarmChains *result, const Kvy__ChainSet *chains)
{
	result->marks = xcalloc(chains->n_marks + 1, sizeof(*result->marks));
	result->mark_hints = xcalloc(chains->n_marks + 1, sizeof(*result->mark_hints));
	result->n_marks = result->n_mark_hints = chains->n_marks;
	for (size_t i = 0; i < chains->n_marks; i++) {
		result->marks[i] = chains->marks[i];
		result->mark_hints[i] = block_hint(chains->tenant_id.data,
		                                   chains_key(chains, chains->mark_blocks[i]));
	}
}

/* False if some of the layout's blocks have gone again. */
static bool add_chains(Kvy__WarmPrefix *prefix, struct block_watch *watch,
                       struct watched_layout *layout)
{
	const struct chain_ends ends = {watch->owner, layout->layout, layout->keys, layout->count};
	size_t whole;
	Kvy__ChainSet *chains = chain_set_build(
		store_of(watch), block_events_index(watch->directory->events), &ends, &whole);

	if (whole == ends.count) {
		Kvy__WarmChains *result = prefix->chains[prefix->n_chains++] =
			xmalloc(sizeof(*result));

		kvy__warm_chains__init(result);
		result->layout = (ProtobufCBinaryData){DIGEST_SIZE, layout->layout.bytes};
		add_leaves(result, chains);
		if (memcmp(&layout->layout, &watch->prompt_end.layout, DIGEST_SIZE) == 0)
			add_marks(result, chains);
		prefix->blocks += (uint32_t)chains_count(chains);
		for (size_t i = 0; i < chains_count(chains); i++)
			prefix->bytes += roundup(chains->sizes[i], STORE_PAGE);
	}
	message_free(chains);
	return whole == ends.count;
}

static void answer(struct block_watch *watch)
{
	Kvy__WarmChains *chains[MAX_LAYOUTS];
	Kvy__WarmPrefix prefix = KVY__WARM_PREFIX__INIT;
	bool is_whole = true;

	prefix.chains = chains;
	prefix.epoch = watch->owner.epoch;
	for (size_t i = 0; is_whole && i < watch->layout_count; i++)
		is_whole = add_chains(&prefix, watch, &watch->layouts[i]);
	if (is_whole)
		stream_send_message(watch->stream, &prefix);
	for (size_t i = 0; i < prefix.n_chains; i++) {
		free(chains[i]->leaves.data);
		free(chains[i]->marks);
		free(chains[i]->mark_hints);
		free(chains[i]);
	}
	end(watch, is_whole ? NULL : "its store has evicted a part of the prefix already");
}

static const char *explain(kvy_status failure)
{
	if (failure == KVY_QUOTA_EXCEEDED)
		return "the prefix does not fit the tenant's quota (--max-bytes)";
	return failure == KVY_NO_SPACE || failure == KVY_TOO_LARGE
	               ? "the prefix does not fit its store (KVYARD_RAM_BUDGET, KVYARD_DISK_BUDGET)"
	               : "its store refused the prefix's blocks; see the worker's log";
}

static void poll_saves(void *context)
{
	struct block_watch *watch = context;

	if (watch->failure != KVY_OK)
		end(watch, explain(watch->failure));
	else if (!watch->uses && memcmp(&watch->grant, &(struct digest){0}, DIGEST_SIZE) == 0)
		end(watch, "its engine does not use the block store; see `kvyard model logs`");
	else if (!watch->uses)
		end(watch, "its engine stored nothing: the prompt is shorter than a block, or the "
		           "model has no reuse (see `kvyard model show`)");
	else if (store_peek(store_of(watch), &watch->owner, &watch->prompt_end) != TIER_NONE)
		answer(watch);
	else if (clock_now() - watch->last_news > SAVE_TIMEOUT)
		end(watch, "its engine did not store the whole prefix; see `kvyard model logs`");
}

static void on_request_ended(void *context, void *data, UNUSED size_t size)
{
	struct block_watch *watch = context;

	watch->last_news = clock_now();
	timer_every(watch->timer, POLL_PERIOD);
	free(data);
}

static void on_ended(void *watch, UNUSED enum stream_result result, UNUSED const char *error)
{
	destroy(watch);
}

void block_watch_accept(struct worker_directory *directory, struct loop *loop,
                        struct stream *stream, const void *data, size_t size)
{
	static const struct stream_handlers handlers = {on_request_ended, .ended = on_ended};
	Kvy__Watch *order = message_unpack(&kvy__watch__descriptor, data, size);
	struct block_watch *watch;
	size_t count;

	DL_COUNT(directory->watches, watch, count);
	if (!order || count == MAX_WATCHES) {
		stream_end(stream, order ? "it is warming too many prefixes at once; try again"
		                         : "the watch is malformed");
	} else {
		watch = xcalloc(1, sizeof(*watch));
		watch->directory = directory;
		watch->stream = stream;
		watch->timer = timer_new(loop, poll_saves, watch);
		watch->ticket = order->ticket;
		DL_APPEND(directory->watches, watch);
		stream_accept(stream, &handlers, watch);
		stream_send(stream, "", 0);
	}
	message_free(order);
}

void block_watch_bind(struct worker_directory *directory, uint64_t ticket, const char *grant)
{
	struct block_watch *watch;

	DL_SEARCH_SCALAR(directory->watches, watch, ticket, ticket);
	if (watch && *grant)
		watch->grant = digest_of(grant, strlen(grant));
}

static struct watched_layout *layout_of(struct block_watch *watch, const struct digest *layout)
{
	for (size_t i = 0; i < watch->layout_count; i++)
		if (memcmp(&watch->layouts[i].layout, layout, DIGEST_SIZE) == 0)
			return &watch->layouts[i];
	if (watch->layout_count == MAX_LAYOUTS)
		return NULL;
	watch->layouts[watch->layout_count].layout = *layout;
	return &watch->layouts[watch->layout_count++];
}

static void note(struct block_watch *watch, const struct grant_use *use)
{
	if (watch->uses++ == 0) {
		watch->owner = use->owner;
		watch->prompt_end = use->last;
	}
	watch->last_news = clock_now();
	if (use->is_put && use->status != KVY_OK)
		watch->failure = use->status;
	if (!use->count)
		return;
	struct watched_layout *layout = layout_of(watch, &use->last.layout);
	if (!layout || watch->uses > MAX_USES) {
		watch->failure = KVY_TOO_LARGE;
		return;
	}
	layout->keys = xreallocarray(layout->keys, layout->count + 1, sizeof(*layout->keys));
	layout->keys[layout->count++] = use->reached;
}

void block_watch_note(struct worker_directory *directory, const struct grant_use *use)
{
	for (struct block_watch *watch = directory->watches; watch; watch = watch->next)
		if (memcmp(&watch->grant, &use->grant, DIGEST_SIZE) == 0)
			note(watch, use);
}
