/* Which of a tenant's blocks goes. A search locks one shard at a time. */
#include "store/internal.h"

#define SAMPLES 32
/* Shards must compete, or their sizes would drift apart. */
#define SAMPLES_A_SHARD 8
/* How many candidates are tried when every sampled one is being read. */
#define MAX_SCAN 65536
/* The newest blocks, up to this fraction of a tenant's, wait for their first reader and child. */
#define PROBATION_FRACTION 16
#define SEARCHES_PER_UPDATE 256

struct victim_search {
	struct store *store;
	const struct victim_filter *filter;
	uint32_t probation; /* an age */
	bool disk_keeps_up;
	uint64_t random;
	uint32_t now; /* as of the shard that is locked */
	struct victim best;
};

static struct victim_search begin_search(struct store *store, const struct victim_filter *filter)
{
	/* Past half of RAM, waiting for writeback would evict hot blocks. */
	return (struct victim_search){store, filter, filter->tenant->blocks / PROBATION_FRACTION,
	                              store->writeback.bytes <= store->budget[LEVEL_RAM] / 2,
	                              .best.class = IMPOSSIBLE};
}

static bool is_being_read(const struct victim_search *search, const struct store_entry *entry,
                          uint32_t own_references)
{
	/* Writeback keeps a copy's memory in use, but has no claim on a quota. */
	if (entry->copy)
		return entry->copy->references >
		       1U + (search->filter->whole && entry->copy == search->store->saving);
	/* Any other reference to a block that is only on disk is a load or a put of it. */
	return entry->references > own_references;
}

/* One that a full or failed disk has refused goes last, if such could take over RAM. */
static enum victim_class class_of_unsaved_kept(const struct store *store,
                                               const struct store_entry *entry)
{
	bool may_crowd = store->kept_bytes > store->budget[LEVEL_RAM] / KEPT_FRACTION;

	return may_crowd && entry->passed_over && !entry->children_in_ram ? WOULD_STRAND
	                                                                  : IMPOSSIBLE;
}

static enum victim_class class_of(const struct victim_search *search,
                                  const struct store_entry *entry, enum level level)
{
	const struct victim_filter *filter = search->filter;

	if ((filter->whole && entry->children) || (filter->spare_durable && entry->durable))
		return IMPOSSIBLE;
	if (level == LEVEL_DISK && !filter->whole && !entry->on_disk)
		return IMPOSSIBLE;
	if (entry->kept && (filter->whole || level == LEVEL_DISK))
		return IMPOSSIBLE;
	if (entry->kept && !entry->on_disk)
		return class_of_unsaved_kept(search->store, entry);
	if (level == LEVEL_RAM && !filter->whole) {
		bool mirrored = entry_has_mirrors(entry);

		if (!entry->on_disk && entry->children && !mirrored)
			return entry->children_in_ram ? IMPOSSIBLE : WOULD_STRAND;
		if (!entry->on_disk && entry->queued && search->disk_keeps_up)
			return ABOUT_TO_BE_SAVED;
		if (mirrored)
			return MIRRORED;
	}
	return search->now - entry->used_at <= search->probation ? ON_PROBATION : WILLING;
}

static bool goes_before(const struct victim *a, const struct victim *b)
{
	if (a->class != b->class)
		return a->class < b->class;
	if (a->class == WILLING && a->worth != b->worth)
		return a->worth < b->worth;
	return a->age > b->age;
}

static void consider(struct victim_search *search, const struct store_entry *entry,
                     enum level level)
{
	struct victim victim = {
		.entry = entry,
		.level = level,
		.class = class_of(search, entry, level),
		.worth =
			reuse_worth(&search->filter->tenant->reuse, entry_mark(entry), search->now),
		.age = search->now - entry->used_at,
	};

	/* The last test costs a cache miss. */
	if (victim.class == IMPOSSIBLE || !goes_before(&victim, &search->best) ||
	    is_being_read(search, entry, 0))
		return;
	victim.shard = shard_of_key(&entry->name.key);
	victim.slot = entry->candidate_slot[level];
	victim.size = entry->size;
	search->best = victim;
}

/* SplitMix64, whose streams from neighbouring seeds are unrelated. */
static size_t random_below(struct victim_search *search, size_t bound)
{
	uint64_t value = search->random += 0x9e3779b97f4a7c15U;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
	value = (value ^ value >> 27) * 0x94d049bb133111ebU;
	return (value >> 32) * bound >> 32;
}

static struct victim_candidates *enter_shard(struct victim_search *search, unsigned shard,
                                             enum level level)
{
	shard_lock(&search->store->shards[shard]);
	search->now = search->store->now;
	return &search->filter->tenant->candidates[shard][level];
}

/* Returns how many it tried. */
static size_t search_list(struct victim_search *search, const struct entry_list *list,
                          enum level level)
{
	struct store_entry *sample[SAMPLES_A_SHARD];
	size_t count = list->count < SAMPLES_A_SHARD ? list->count : SAMPLES_A_SHARD;

	for (size_t i = 0; i < count; i++) {
		sample[i] =
			list->items[count == list->count ? i : random_below(search, list->count)];
		__builtin_prefetch(&sample[i]->used_at);
		__builtin_prefetch(&sample[i]->children);
	}
	for (size_t i = 0; i < count; i++)
		consider(search, sample[i], level);
	if (count == list->count)
		return count;
	for (size_t at = random_below(search, list->count), end = at + list->count;
	     at < end && count < MAX_SCAN && search->best.class >= WOULD_STRAND; at++, count++)
		consider(search, list->items[at % list->count], level);
	return count;
}

static void search_level(struct victim_search *search, enum level level)
{
	const struct store_tenant *tenant = search->filter->tenant;
	uint64_t occupied = tenant->candidate_shards[level];
	unsigned shard = tenant->exposed_shard[level];
	const struct store_entry *exposed = enter_shard(search, shard, level)->exposed;

	/* A long dead chain shows only its end, so chance alone would find it too seldom. */
	if (exposed)
		consider(search, exposed, level);
	shard_unlock(&search->store->shards[shard]);

	/* An odd stride visits each shard once. */
	unsigned stride = 2 * random_below(search, SHARD_COUNT / 2) + 1;

	shard = random_below(search, SHARD_COUNT);
	for (size_t i = 0, tried = 0; i < SHARD_COUNT && tried < MAX_SCAN; i++) {
		if (tried >= SAMPLES && search->best.class < WOULD_STRAND)
			break;
		shard = (shard + stride) % SHARD_COUNT;
		if (!(occupied >> shard & 1))
			continue;
		tried += search_list(search, &enter_shard(search, shard, level)->list, level);
		shard_unlock(&search->store->shards[shard]);
	}
}

bool victim_find(struct store *store, const struct victim_filter *filter, struct victim *victim)
{
	struct victim_search search = begin_search(store, filter);

	search.random = filter->tenant->searches++;
	if (search.random % SEARCHES_PER_UPDATE == 0)
		reuse_learn(&filter->tenant->reuse, filter->tenant->blocks);
	for (enum level level = 0; level < LEVEL_COUNT; level++)
		if (filter->whole || level == filter->level)
			search_level(&search, level);
	*victim = search.best;
	return victim->entry != NULL;
}

static void drop_and_remember(struct store *store, struct store_entry *entry)
{
	struct store_shard *shard = entry_shard(store, entry);
	size_t span = reuse_history_span(shard->generations.count * SHARD_COUNT) / SHARD_COUNT;

	reuse_remember(&shard->history, span, shard_hash(shard, &entry->name.key),
	               entry_mark(entry), store->now);
	entry_drop(store, entry);
}

static void evict(struct store *store, struct store_entry *entry, enum level level, bool whole)
{
	struct store_entry *parent = entry->parent;

	(whole ? store->quota_evictions : store->space_evictions)[level]++;
	if (parent)
		entry_ref(store, parent);
	if (!whole && level == LEVEL_RAM && (entry->in_vram || entry_has_mirrors(entry)))
		entry->in_vram = vram_keep(store->vram, entry_mirror_key(entry));
	if (whole || (!entry->in_vram && (!entry->copy || !entry->on_disk)))
		drop_and_remember(store, entry);
	else if (level == LEVEL_RAM)
		entry_set_copy(store, entry, NULL);
	else
		entry_set_on_disk(store, entry, false);
	if (!parent)
		return;
	if (parent->candidate_slot[level]) {
		unsigned shard = shard_of_key(&parent->name.key);

		parent->tenant->candidates[shard][level].exposed = parent;
		parent->tenant->exposed_shard[level] = shard;
	}
	entry_unref_unchanged(store, parent);
}

void victim_evict(struct store *store, const struct victim_filter *filter,
                  const struct victim *victim)
{
	struct victim_search search = begin_search(store, filter);
	const struct entry_list *list = &enter_shard(&search, victim->shard, victim->level)->list;

	if (victim->slot > list->count || list->items[victim->slot - 1] != victim->entry) {
		shard_unlock(&store->shards[victim->shard]);
		return;
	}

	struct store_entry *entry = list->items[victim->slot - 1];

	entry_ref(store, entry);
	entry_lock_parent(store, entry);
	search.now = store->now;
	if (entry->candidate_slot[victim->level] && entry->size == victim->size &&
	    class_of(&search, entry, victim->level) <= victim->class &&
	    !is_being_read(&search, entry, 1))
		evict(store, entry, victim->level, filter->whole);
	entry_unref_and_unlock(store, entry);
}
