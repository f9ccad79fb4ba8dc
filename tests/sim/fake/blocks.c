#include "fake/blocks.h"
#include "base/message.h"
#include "block/identity.h"
#include "chance.h"
#include "fake/loop.h"
#include "model/chains.h"
#include "store/listing.h"
#include "tally.h"
#include "worker/blocks/copier.h"
#include "worker/blocks/keyring.h"
#include "worker/blocks/service.h"
#include "worker/blocks/split_wait.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define CAPACITY 12
#define CHAIN_BLOCKS 2
#define MAX_QUEUED_EVENTS 64
#define BLOCK_BYTES 4096
#define HITS_A_USE 3
#define MAX_COPY_MS 50

struct held_block {
	struct block_listing listing;
	struct store_event event;
	unsigned hits;
	kvy_time came;
};

struct store {
	struct held_block blocks[CAPACITY]; /* a free place has TIER_NONE */
	Kvy__TenantTable *tenants;
	struct block_service *service;
};

struct open_grant {
	char text[GRANT_SIZE];
	struct store_owner owner;
	struct open_grant *prev, *next;
};

struct locate {
	struct block_service *service;
};

struct block_service {
	struct sim_host *host;
	struct block_hooks hooks;
	struct store store;
	char data_url[32];
	struct store_event events[MAX_QUEUED_EVENTS];
	size_t event_count;
	bool lost_events;
	struct timer *bell;
	struct open_grant *grants;
	unsigned grants_made, locates;
	kvy_time dropped[MAX_KNOWN_BLOCKS]; /* when, for each known block; 0 for never */
};

static struct block_service *services[HOSTS];
static struct known_block known[MAX_KNOWN_BLOCKS];
static size_t known_count;

const struct known_block *blocks_known(size_t index)
{
	return index < known_count ? &known[index] : NULL;
}

static size_t known_index(uint64_t hint)
{
	size_t i = 0;

	while (i < known_count && known[i].hint != hint)
		i++;
	assert(i < MAX_KNOWN_BLOCKS);
	return i;
}

static void remember(const struct store_event *event)
{
	if (known_index(event->hint) == known_count)
		known[known_count++] = (struct known_block){event->hint, event->layout};
}

static struct held_block *find(struct store *store, uint64_t hint)
{
	for (struct held_block *block = store->blocks; block < store->blocks + CAPACITY; block++)
		if (block->event.tier && block->event.hint == hint)
			return block;
	return NULL;
}

unsigned blocks_tier(const struct sim_host *host, uint64_t hint)
{
	const struct held_block *block = find(&services[host->number]->store, hint);

	return block ? block->event.tier : TIER_NONE;
}

kvy_time blocks_held_until(const struct sim_host *host, uint64_t hint)
{
	struct block_service *service = services[host->number];

	if (service && find(&service->store, hint))
		return sim_now();
	return service && service->dropped[known_index(hint)] ? service->dropped[known_index(hint)]
	                                                      : -HOUR;
}

bool blocks_next(const struct sim_host *host, size_t *cursor, struct stored_block *block)
{
	while (*cursor < CAPACITY) {
		const struct held_block *held = &services[host->number]->store.blocks[(*cursor)++];

		*block = (struct stored_block){held->event.hint, held->listing.owner.tenant_id,
		                               held->came};
		if (held->event.tier)
			return true;
	}
	return false;
}

size_t blocks_open_grants(const struct sim_host *host)
{
	const struct open_grant *grant;
	size_t count = 0;

	if (services[host->number])
		DL_COUNT(services[host->number]->grants, grant, count);
	return count;
}

const Kvy__TenantTable *blocks_tenants(const struct sim_host *host)
{
	return services[host->number] ? services[host->number]->store.tenants : NULL;
}

static void move(struct block_service *service, struct held_block *block, enum store_tier tier)
{
	if (block->event.tier == tier)
		return;
	block->event.tier = tier;
	if (!tier)
		service->dropped[known_index(block->event.hint)] = sim_now();
	if (service->event_count < MAX_QUEUED_EVENTS)
		service->events[service->event_count++] = block->event;
	else
		service->lost_events = true;
	timer_once(service->bell, 0);
}

void blocks_lose_events(const struct sim_host *host)
{
	struct block_service *service = services[host->number];

	if (!service)
		return;
	move(service, &service->store.blocks[chance_below(CAPACITY)], TIER_NONE);
	service->event_count = 0;
	service->lost_events = true;
	timer_once(service->bell, 0);
}

void blocks_evict(const struct sim_host *host)
{
	struct block_service *service = services[host->number];
	struct held_block *block = service ? &service->store.blocks[chance_below(CAPACITY)] : NULL;

	if (block)
		move(service, block, block->event.tier == TIER_RAM ? TIER_DISK : TIER_NONE);
}

static const Kvy__Tenant *tenant_with_id(const struct store *store, const uint8_t *id)
{
	for (size_t i = 0; store->tenants && i < store->tenants->n_tenants; i++)
		if (memcmp(store->tenants->tenants[i]->id.data, id, TENANT_ID_SIZE) == 0)
			return store->tenants->tenants[i];
	return NULL;
}

static bool is_served(const struct store *store, const struct store_owner *owner)
{
	const Kvy__Tenant *tenant = tenant_with_id(store, owner->tenant_id);

	return tenant && tenant->epoch == owner->epoch;
}

static void put(struct block_service *service, const struct store_owner *owner,
                const struct block_name *name, const struct digest *parent)
{
	const struct store_event event = {block_hint(owner->tenant_id, &name->key),
	                                  block_layout_tag(&name->layout), TIER_NONE};
	struct held_block *block = find(&service->store, event.hint);

	if (!block) {
		block = &service->store.blocks[chance_below(CAPACITY)];
		move(service, block, TIER_NONE);
		*block = (struct held_block){{*owner, *name, .size = BLOCK_BYTES}, .event = event};
		block->came = sim_now();
		block->listing.has_parent = parent != NULL;
		if (parent)
			block->listing.parent = *parent;
		remember(&event);
	} else {
		block->hits += HITS_A_USE;
		block->listing.was_hit = true;
	}
	move(service, block, TIER_RAM);
}

static void ask_directory(struct block_service *service, struct store_owner *owner, uint64_t *hints,
                          uint32_t layout)
{
	struct locate *question = xmalloc(sizeof(*question));
	Kvy__Locate chain = KVY__LOCATE__INIT;

	question->service = service;
	service->locates++;
	chain.hints = hints;
	chain.n_hints = CHAIN_BLOCKS;
	chain.layout = layout;
	chain.tenant_id = (ProtobufCBinaryData){TENANT_ID_SIZE, owner->tenant_id};
	service->hooks.locate(service->hooks.context, question, &chain);
}

void block_service_located(struct locate *locate, UNUSED const Kvy__Holders *holders)
{
	locate->service->locates--;
	free(locate);
}

static struct open_grant *find_grant(const struct block_service *service, const char *text)
{
	struct open_grant *grant;

	DL_FOREACH (service->grants, grant)
		if (strcmp(grant->text, text) == 0)
			break;
	return grant;
}

static struct block_name name_of(const struct sim_revision *revision, unsigned conversation,
                                 size_t index)
{
	struct block_name name = {revision->digest, revision->digest};

	name.key.bytes[0] = (uint8_t)((size_t)conversation * CHAIN_BLOCKS + index);
	return name;
}

void blocks_use(const struct sim_host *host, const char *grant_text,
                const struct sim_revision *revision, unsigned conversation)
{
	struct block_service *service = services[host->number];
	const struct open_grant *grant = find_grant(service, grant_text);
	uint64_t hints[CHAIN_BLOCKS];

	if (!grant || !is_served(&service->store, &grant->owner))
		return;
	struct engine_lookup *lookup =
		xcalloc(1, sizeof(*lookup) + CHAIN_BLOCKS * sizeof(*lookup->names));

	lookup->grant = digest_of(grant_text, strlen(grant_text));
	lookup->owner = grant->owner;
	lookup->count = CHAIN_BLOCKS;
	for (size_t i = 0; i < CHAIN_BLOCKS; i++) {
		lookup->names[i] = name_of(revision, conversation, i);
		hints[i] = block_hint(lookup->owner.tenant_id, &lookup->names[i].key);
	}
	uint32_t layout = block_layout_tag(&revision->digest);

	service->hooks.looked_up(service->hooks.context, lookup);
	if (!find(&service->store, hints[0]))
		ask_directory(service, &lookup->owner, hints, layout);
	for (size_t i = 0; i < CHAIN_BLOCKS; i++)
		put(service, &lookup->owner, &lookup->names[i],
		    i ? &lookup->names[i - 1].key : NULL);
	free(lookup);
}

static void ring(void *context)
{
	struct block_service *service = context;

	service->hooks.events_ready(service->hooks.context);
}

struct block_service *block_service_create(struct loop *control,
                                           UNUSED const struct settings *settings,
                                           const struct block_hooks *hooks,
                                           UNUSED struct error *error)
{
	struct block_service *service = xcalloc(1, sizeof(*service));

	service->host = control->host;
	service->store.service = service;
	service->hooks = *hooks;
	service->bell = timer_new(control, ring, service);
	snprintf(service->data_url, sizeof(service->data_url), "tcp://%s:1", control->host->name);
	return services[control->host->number] = service;
}

void block_service_destroy(struct block_service *service)
{
	if (!service)
		return;
	assert(service->locates == 0 && !service->grants);
	services[service->host->number] = NULL;
	timer_free(service->bell);
	message_free(service->store.tenants);
	free(service);
}

const char *block_service_local_url(UNUSED const struct block_service *service)
{
	return "unix:///blocks";
}

const char *block_service_data_url(const struct block_service *service)
{
	return service->data_url;
}

struct store *block_service_store(struct block_service *service)
{
	return &service->store;
}

void block_service_set_tenants(struct block_service *service, const Kvy__TenantTable *table)
{
	struct store *store = &service->store;

	assert(!table->since);
	message_free(store->tenants);
	store->tenants = message_clone(table);
	for (struct held_block *block = store->blocks; block < store->blocks + CAPACITY; block++)
		if (!is_served(store, &block->listing.owner))
			move(service, block, TIER_NONE);
}

size_t block_service_take_events(struct block_service *service, struct store_event *events,
                                 size_t capacity, bool *lost)
{
	size_t count = service->event_count;

	assert(count <= capacity);
	memcpy(events, service->events, count * sizeof(*events));
	*lost = service->lost_events;
	service->event_count = 0;
	service->lost_events = false;
	return count;
}

bool block_service_grant(struct block_service *service, const uint8_t tenant_id[TENANT_ID_SIZE],
                         UNUSED const char *domain, char grant[GRANT_SIZE])
{
	const Kvy__Tenant *tenant = tenant_with_id(&service->store, tenant_id);

	if (!tenant)
		return false;
	struct open_grant *open = xcalloc(1, sizeof(*open));

	snprintf(open->text, GRANT_SIZE, "grant-%u", ++service->grants_made);
	memcpy(grant, open->text, GRANT_SIZE);
	memcpy(open->owner.tenant_id, tenant_id, TENANT_ID_SIZE);
	open->owner.epoch = tenant->epoch;
	DL_APPEND(service->grants, open);
	return true;
}

void block_service_end_grant(struct block_service *service, const char *grant)
{
	struct open_grant *open = find_grant(service, grant);

	assert(open);
	DL_DELETE(service->grants, open);
	free(open);
}

struct store_usage store_usage(struct store *store)
{
	struct store_usage usage = {0};

	for (size_t i = 0; i < CAPACITY; i++)
		usage.blocks += store->blocks[i].event.tier != TIER_NONE;
	return usage;
}

uint64_t store_tenants_settled(struct store *store)
{
	return store->tenants ? store->tenants->revision : 0;
}

enum store_tier store_peek(struct store *store, const struct store_owner *owner,
                           const struct block_name *name)
{
	const struct held_block *block = find(store, block_hint(owner->tenant_id, &name->key));

	return block ? block->event.tier : TIER_NONE;
}

/* In several pages, as a large store's would be. */
size_t store_dump(struct store *store, uint64_t *cursor, struct store_event *events,
                  size_t capacity)
{
	size_t count = 0;

	for (; *cursor < CAPACITY && count < MIN(capacity, CAPACITY / 2); ++*cursor)
		if (store->blocks[*cursor].event.tier)
			events[count++] = store->blocks[*cursor].event;
	return count;
}

bool store_describe(struct store *store, const struct store_owner *owner,
                    const struct block_name *name, struct block_listing *listing)
{
	const struct held_block *block = find(store, block_hint(owner->tenant_id, &name->key));

	if (!block || block->listing.owner.epoch != owner->epoch)
		return false;
	*listing = block->listing;
	return true;
}

size_t store_list(struct store *store, unsigned min_hits, uint64_t *cursor,
                  struct block_listing *blocks, size_t capacity)
{
	size_t count = 0;

	for (; *cursor < CAPACITY && count < capacity; ++*cursor) {
		struct held_block *block = &store->blocks[*cursor];

		if (!block->event.tier || block->hits < min_hits)
			continue;
		blocks[count++] = block->listing;
		if (min_hits)
			block->hits = 0;
	}
	return count;
}

kvy_status store_invalidate(struct store *store, const struct store_owner *owner,
                            const struct block_name *name, UNUSED uint64_t generation)
{
	struct held_block *block = find(store, block_hint(owner->tenant_id, &name->key));

	if (block)
		move(store->service, block, TIER_NONE);
	return block ? KVY_OK : KVY_MISS_ABSENT;
}

/* More than it holds, so that a handover always finds room, and its check can be strict. */
uint64_t store_capacity(UNUSED const struct store *store)
{
	return (uint64_t)100 * CAPACITY * BLOCK_BYTES;
}

struct copy_run {
	struct copier *copier;
	struct block_copy *copy;
	struct timer *arrival;
	struct copy_run *prev, *next;
};

struct copier {
	struct loop *loop;
	struct block_service *service;
	struct copy_run *runs;
};

static struct block_service *service_named(const char *name)
{
	for (size_t i = 0; i < HOSTS; i++)
		if (services[i] && strcmp(services[i]->host->name, name) == 0)
			return services[i];
	return NULL;
}

enum split_arrival blocks_poll_prefiller(const struct sim_host *host, const char *grant_text,
                                         const struct sim_revision *revision, unsigned conversation)
{
	struct block_service *service = services[host->number];
	const struct open_grant *grant = find_grant(service, grant_text);
	const struct digest secret = digest_of(grant_text, strlen(grant_text));
	struct split_wait *wait = service->hooks.split(service->hooks.context, &secret);
	const struct block_name last = name_of(revision, conversation, CHAIN_BLOCKS - 1);

	if (!grant || !wait)
		return ARRIVAL_NONE;
	struct block_service *source = service_named(wait->order->prefiller->node);
	bool has_come =
		source && !source->host->paused && store_peek(&source->store, &grant->owner, &last);
	const struct split_poll poll = {
		.status = has_come ? KVY_OK : KVY_MISS_ABSENT,
		.is_last = wait->prefiller_ended,
		.received = has_come ? CHAIN_BLOCKS : 0,
	};

	split_wait_begin(wait, CHAIN_BLOCKS, 10 * MILLISECOND, clock_now());
	if (clock_now() >= wait->deadline.at)
		split_wait_give_up(wait, "late");
	else
		split_wait_step(wait, &poll);
	return wait->failure ? ARRIVAL_NONE : has_come ? ARRIVAL_WHOLE : ARRIVAL_PENDING;
}

static void take_blocks(struct block_service *target, struct block_service *source,
                        struct block_copy *copy)
{
	const Kvy__ChainSet *chains = copy->chains;
	struct store_owner owner = {.epoch = chains->epoch};
	struct block_listing block;

	memcpy(owner.tenant_id, chains->tenant_id.data, TENANT_ID_SIZE);
	for (size_t i = 0; i < chains_count(chains) && is_served(&target->store, &owner); i++) {
		const struct block_name name = {*chains_key(chains, i), *chains_layout(chains)};

		if (store_peek(&target->store, &owner, &name) ||
		    !store_describe(&source->store, &owner, &name, &block))
			continue;
		put(target, &owner, &name, block.has_parent ? &block.parent : NULL);
		copy->bytes += BLOCK_BYTES;
		tally->blocks_copied++;
	}
}

static void end_copy(void *context)
{
	struct copy_run *run = context;
	struct block_copy *copy = run->copy;
	struct block_service *source = service_named(copy->source->node);

	copy->interrupted = copy->cancelled || !source || clock_now() >= copy->deadline;
	if (copy->interrupted)
		error_format(&copy->error, "the copy was cut short");
	else
		take_blocks(run->copier->service, source, copy);
	DL_DELETE(run->copier->runs, run);
	timer_free(run->arrival);
	free(run);
	copy->done(copy->context);
}

void copier_start(struct copier *copier, struct block_copy *copy)
{
	struct copy_run *run = xmalloc(sizeof(*run));

	*run = (struct copy_run){copier, copy, .arrival = timer_new(copier->loop, end_copy, run)};
	DL_APPEND(copier->runs, run);
	timer_once(run->arrival, (kvy_duration)chance_below(MAX_COPY_MS) * MILLISECOND);
}

struct copier *copier_create(struct loop *control, struct block_service *service,
                             UNUSED const struct settings *settings,
                             UNUSED const struct block_hooks *hooks)
{
	struct copier *copier = xmalloc(sizeof(*copier));

	*copier = (struct copier){control, .service = service};
	return copier;
}

void copier_destroy(struct copier *copier)
{
	for (struct copy_run *run = copier ? copier->runs : NULL, *next; run; run = next) {
		next = run->next;
		run->copy->cancelled = true;
		end_copy(run);
	}
	free(copier);
}
