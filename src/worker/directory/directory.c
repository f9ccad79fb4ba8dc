#include "worker/directory/directory.h"
#include "worker/warm/watches.h"

#include <sys/param.h>

void worker_directory_begin_prompt(struct worker_directory *directory, struct active_prompt *prompt)
{
	HASH_ADD(hh, directory->prompts, grant, DIGEST_SIZE, prompt);
}

void worker_directory_end_prompt(struct worker_directory *directory, struct active_prompt *prompt)
{
	HASH_DEL(directory->prompts, prompt);
	free(prompt->chain);
}

void worker_directory_remember(struct worker_directory *directory,
                               const struct prompt_hashes *hashes)
{
	prefix_index_remember(block_events_index(directory->events), hashes);
	block_events_flush(directory->events);
}

static struct active_prompt *prompt_of(const struct worker_directory *directory,
                                       const struct digest *grant)
{
	struct active_prompt *prompt;

	HASH_FIND(hh, directory->prompts, grant, DIGEST_SIZE, prompt);
	return prompt;
}

static bool is_snapshot(const struct active_prompt *prompt, uint64_t hint)
{
	for (size_t i = 0; i < prompt->length; i++)
		if (prompt->chain[i] == hint)
			return false;
	return prompt->length && prompt->load->snapshots;
}

/* Without its snapshot, none of a prompt's blocks is of use. */
static struct recompute on_recompute(void *directory, const struct digest *grant, uint64_t hint,
                                     size_t count)
{
	const struct active_prompt *prompt = prompt_of(directory, grant);

	if (!prompt || !is_snapshot(prompt, hint))
		return prompt ? *prompt->recompute : (struct recompute){0};
	kvy_duration all = prompt->recompute->block_time * (kvy_duration)prompt->length;
	return (struct recompute){prompt->load->snapshot_bytes / count, all / (kvy_duration)count};
}

static struct split_wait *on_split(void *directory, const struct digest *grant)
{
	const struct active_prompt *prompt = prompt_of(directory, grant);

	return prompt ? prompt->split : NULL;
}

static uint64_t hint_of(const struct engine_lookup *lookup, size_t index)
{
	return block_hint(lookup->owner.tenant_id, &lookup->names[index].key);
}

static struct store_event peek(const struct worker_directory *directory,
                               const struct engine_lookup *lookup, size_t index)
{
	struct store *store = block_service_store(directory->blocks);
	const struct block_name *name = &lookup->names[index];

	return (struct store_event){hint_of(lookup, index), block_layout_tag(&name->layout),
	                            store_peek(store, &lookup->owner, name)};
}

static void bind_prompt(struct worker_directory *directory, struct active_prompt *prompt,
                        const struct engine_lookup *lookup)
{
	struct store_event *chain = xreallocarray(NULL, lookup->count, sizeof(*chain));

	prompt->chain = xreallocarray(NULL, lookup->count, sizeof(*prompt->chain));
	prompt->length = lookup->count;
	for (size_t i = 0; i < lookup->count; i++) {
		chain[i] = peek(directory, lookup, i);
		prompt->chain[i] = chain[i].hint;
	}
	prefix_index_bind(block_events_index(directory->events), &prompt->hashes, chain,
	                  lookup->count);
	free(chain);
}

/* The lookup has some of the prompt's blocks, perhaps some of the reply's, then a snapshot. */
static void bind_snapshot(struct worker_directory *directory, const struct active_prompt *prompt,
                          const struct engine_lookup *lookup)
{
	size_t shared = 0;

	while (shared < MIN(prompt->length, lookup->count) &&
	       hint_of(lookup, shared) == prompt->chain[shared])
		shared++;
	if (shared == lookup->count)
		return;
	const struct store_event last = peek(directory, lookup, lookup->count - 1);
	prefix_index_bind_snapshot(block_events_index(directory->events), &prompt->hashes, shared,
	                           prompt->length, &last);
}

static void note_tiers(const struct worker_directory *directory, struct active_prompt *prompt,
                       const struct engine_lookup *lookup)
{
	prompt->was_looked_up = true;
	for (; prompt->held < lookup->count; prompt->held++) {
		enum store_tier tier = peek(directory, lookup, prompt->held).tier;

		if (tier == TIER_NONE)
			return;
		prompt->in_memory += tier != TIER_DISK && prompt->in_memory == prompt->held;
	}
}

const char *active_prompt_tier(const struct active_prompt *prompt, size_t blocks)
{
	return blocks > prompt->held ? "peer" : blocks > prompt->in_memory ? "disk" : "ram";
}

const char *active_prompt_miss(const struct active_prompt *prompt, const char *reason)
{
	return prompt->declined_pull && strcmp(reason, "absent") == 0 ? "slow_link" : reason;
}

static void on_pull_declined(void *directory, const struct digest *grant)
{
	struct active_prompt *prompt = prompt_of(directory, grant);

	if (prompt)
		prompt->declined_pull = true;
}

static void on_looked_up(void *context, const struct engine_lookup *lookup)
{
	struct worker_directory *directory = context;
	struct active_prompt *prompt = prompt_of(directory, &lookup->grant);

	if (prompt && !prompt->was_looked_up)
		note_tiers(directory, prompt, lookup);
	if (!prompt || !prompt->hashes.count)
		return;
	/* So that the hashes follow only what happens after they are bound. */
	block_events_flush(directory->events);
	if (!prompt->chain)
		bind_prompt(directory, prompt, lookup);
	else if (prompt->load->snapshots)
		bind_snapshot(directory, prompt, lookup);
	block_events_schedule(directory->events);
}

static void on_grant_used(void *directory, const struct grant_use *use)
{
	block_watch_note(directory, use);
}

static void on_events_ready(void *context)
{
	struct worker_directory *directory = context;

	if (directory->events)
		block_events_schedule(directory->events);
}

static void on_locate(void *context, struct locate *locate, const Kvy__Locate *chain)
{
	struct worker_directory *directory = context;

	directory_client_locate(directory->client, locate, chain);
}

static void on_relay(void *context, const Kvy__Relay *request, int fd)
{
	struct worker_directory *directory = context;

	directory_client_relay(directory->client, request, fd);
}

struct block_hooks worker_directory_hooks(struct worker_directory *directory)
{
	return (struct block_hooks){.locate = on_locate,
	                            .events_ready = on_events_ready,
	                            .context = directory,
	                            .looked_up = on_looked_up,
	                            .grant_used = on_grant_used,
	                            .recompute = on_recompute,
	                            .pull_declined = on_pull_declined,
	                            .split = on_split,
	                            .relay = on_relay};
}

void worker_directory_start(struct worker_directory *directory, struct loop *loop, struct bus *bus,
                            struct block_service *blocks, uint64_t boot)
{
	directory->blocks = blocks;
	directory->events = block_events_create(loop, bus, blocks, boot);
	directory->client = directory_client_create(loop, bus);
}

void worker_directory_stop(struct worker_directory *directory)
{
	block_events_destroy(directory->events);
	directory_client_destroy(directory->client);
	*directory = (struct worker_directory){0};
}
