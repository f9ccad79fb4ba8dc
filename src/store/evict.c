/* Who gives way when room is short: first which tenant, then which of its blocks. */
#include "store/internal.h"

#define SAMPLES 32
/* How many candidates are tried when every sampled one is being read. */
#define MAX_SCAN 65536
/* The newest blocks, up to this fraction of a tenant's, wait for their first reader and child. */
#define PROBATION_FRACTION 16

/* Lower goes first. */
enum reluctance {
	WILLING,
	ON_PROBATION,
	ABOUT_TO_BE_SAVED,
	WOULD_STRAND, /* its children are on a disk that would not take it */
	IMPOSSIBLE,
};

struct choice {
	struct entry *entry;
	enum level level;
	enum reluctance reluctance;
	float worth;
	uint32_t age;
};

struct search {
	struct store *store;
	struct tenant *tenant;
	bool whole; /* from every tier, for a quota */
	bool spare_durable;
	struct choice best;
};

static bool is_being_read(const struct search *search, const struct entry *entry)
{
	/* Write-behind keeps a copy's memory in use, but has no claim on a quota. */
	if (entry->copy)
		return entry->copy->references >
		       1U + (search->whole && entry->copy == search->store->saving);
	/* Any other hold on a block that is only on disk is a load or a put of it. */
	return entry->holds > 0;
}

static enum reluctance reluctance_of(const struct search *search, const struct entry *entry,
                                     enum level level, uint32_t age)
{
	const struct store *store = search->store;

	if ((search->whole && entry->children) || (search->spare_durable && entry->durable))
		return IMPOSSIBLE;
	if (level == LEVEL_RAM && !search->whole && !entry->on_disk) {
		if (entry->children)
			return WOULD_STRAND;
		/* Past half of RAM the disk is not keeping up, and waiting would evict hot blocks.
		 */
		if (entry->queued && store->backlog.bytes <= store->budget[LEVEL_RAM] / 2)
			return ABOUT_TO_BE_SAVED;
	}
	return age <= search->tenant->blocks / PROBATION_FRACTION ? ON_PROBATION : WILLING;
}

static bool goes_before(const struct choice *a, const struct choice *b)
{
	if (a->reluctance != b->reluctance)
		return a->reluctance < b->reluctance;
	if (a->reluctance == WILLING && a->worth != b->worth)
		return a->worth < b->worth;
	return a->age > b->age;
}

static void consider(struct search *search, struct entry *entry, enum level level)
{
	uint32_t now = search->store->now;
	struct reuse_mark mark = entry_mark(entry);
	struct choice choice = {entry, level, reluctance_of(search, entry, level, now - mark.time),
	                        reuse_worth(&search->tenant->reuse, mark, now), now - mark.time};

	/* The last test costs a cache miss. */
	if (choice.reluctance != IMPOSSIBLE && goes_before(&choice, &search->best) &&
	    !is_being_read(search, entry))
		search->best = choice;
}

static size_t random_below(struct store *store, size_t bound)
{
	store->random = store->random * 6364136223846793005U + 1442695040888963407U;
	return (store->random >> 32) * bound >> 32;
}

static void search_level(struct search *search, enum level level)
{
	const struct entry_list *list = &search->tenant->candidates[level];

	/* A long dead chain shows only its end, so chance alone would find it too seldom. */
	if (search->tenant->exposed[level])
		consider(search, search->tenant->exposed[level], level);
	if (list->count > SAMPLES) {
		struct entry *sample[SAMPLES];

		for (size_t i = 0; i < SAMPLES; i++) {
			sample[i] = list->items[random_below(search->store, list->count)];
			__builtin_prefetch(&sample[i]->used_at);
			__builtin_prefetch(&sample[i]->children);
		}
		for (size_t i = 0; i < SAMPLES; i++)
			consider(search, sample[i], level);
	}

	bool few = list->count <= SAMPLES;
	size_t start = random_below(search->store, list->count);

	for (size_t i = 0; i < list->count && i < MAX_SCAN; i++) {
		if (!few && search->best.reluctance < WOULD_STRAND)
			break;
		consider(search, list->items[(start + i) % list->count], level);
	}
}

static struct search begin_search(struct store *store, struct tenant *tenant)
{
	reuse_learn(&tenant->reuse, tenant->blocks);
	return (struct search){store, tenant, .best.reluctance = IMPOSSIBLE};
}

static void evict(struct store *store, const struct search *search)
{
	struct entry *entry = search->best.entry;
	struct entry *parent = entry->parent;
	enum level level = search->best.level;

	if (parent)
		parent->holds++;
	if (search->whole || !entry->copy || !entry->on_disk) {
		reuse_remember(&store->history, store->blocks,
		               shard_hash(shard_for(store, &entry->name.key), &entry->name.key),
		               entry_mark(entry), store->now);
		entry_drop(store, entry);
	} else if (level == LEVEL_RAM) {
		entry_set_copy(store, entry, NULL);
	} else {
		entry_set_on_disk(store, entry, false);
	}
	if (parent) {
		if (parent->candidate_slot[level])
			search->tenant->exposed[level] = parent;
		entry_close(store, parent);
	}
}

bool evict_for_quota(struct store *store, struct tenant *tenant, uint64_t bytes)
{
	if (bytes > tenant->max_bytes)
		return false;
	while (tenant->bytes + bytes > tenant->max_bytes) {
		struct search search = begin_search(store, tenant);

		search.whole = true;
		search_level(&search, LEVEL_RAM);
		search_level(&search, LEVEL_DISK);
		if (!search.best.entry)
			return false;
		evict(store, &search);
	}
	return true;
}

/* What a tenant would hold once the demand is met. */
static uint64_t claim_of(const struct tenant *tenant, const struct demand *demand)
{
	return tenant->level_bytes[demand->level] + (tenant == demand->tenant ? demand->bytes : 0);
}

/* The largest claim that has not been searched in vain. *share is the budget split evenly. */
static struct tenant *largest_claimant(struct store *store, const struct demand *demand,
                                       uint64_t *share)
{
	struct tenant *largest = NULL;
	size_t claimants = 0;

	for (struct tenant *tenant = store->tenants; tenant; tenant = tenant->next) {
		if (!claim_of(tenant, demand))
			continue;
		claimants += !tenant->retired;
		if (tenant->exhausted_round != store->round &&
		    (!largest || tenant->retired > largest->retired ||
		     (tenant->retired == largest->retired &&
		      claim_of(tenant, demand) > claim_of(largest, demand))))
			largest = tenant;
	}
	*share = demand->budget / (claimants ? claimants : 1);
	return largest;
}

/* Another tenant gives up only what it has above its share, unless the asker is within its own. */
static bool is_fair(const struct demand *demand, const struct entry *victim, uint64_t share)
{
	uint64_t held = victim->tenant->level_bytes[demand->level];
	uint64_t loss = demand->level == LEVEL_RAM ? arena_footprint(victim->size)
	                                           : record_footprint(victim->size);

	if (!demand->tenant || victim->tenant == demand->tenant || victim->tenant->retired)
		return true;
	return held - loss >= share || (held > share && claim_of(demand->tenant, demand) <= share);
}

bool evict_for_room(struct store *store, const struct demand *demand)
{
	if (demand->bytes > demand->budget)
		return false;
	store->round++;
	while (store->used[demand->level] + demand->bytes > demand->budget) {
		uint64_t share;
		struct tenant *tenant = largest_claimant(store, demand, &share);

		if (!tenant)
			return false;

		struct search search = begin_search(store, tenant);

		search.spare_durable = demand->spare_durable;
		search_level(&search, demand->level);
		if (search.best.entry && is_fair(demand, search.best.entry, share))
			evict(store, &search);
		else
			tenant->exhausted_round = store->round;
	}
	return true;
}
