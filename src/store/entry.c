/* The life of an entry: its state, its place in a chain, and what it counts against. */
#include "store/internal.h"

static void lock_shard(struct store *store, const struct entry *entry)
{
	pthread_mutex_lock(&shard_for(store, &entry->name.key)->lock);
}

static void unlock_shard(struct store *store, const struct entry *entry)
{
	pthread_mutex_unlock(&shard_for(store, &entry->name.key)->lock);
}

struct reuse_mark entry_mark(const struct entry *entry)
{
	return (struct reuse_mark){atomic_load_explicit(&entry->used_at, memory_order_relaxed),
	                           atomic_load_explicit(&entry->rank, memory_order_relaxed)};
}

void entry_set_mark(struct entry *entry, struct reuse_mark mark)
{
	atomic_store_explicit(&entry->used_at, mark.time, memory_order_relaxed);
	atomic_store_explicit(&entry->rank, mark.rank, memory_order_relaxed);
}

struct entry *entry_open(struct store *store, struct tenant *tenant, const struct block_name *name)
{
	struct shard *shard = shard_for(store, &name->key);
	struct siblings siblings;
	struct entry *entry = shard_find_of(shard, tenant, name, &siblings);

	if (!entry) {
		if (siblings.count >= STORE_MAX_LAYOUTS)
			return NULL;
		entry = slab_take(&store->slab);
		*entry = (struct entry){.tenant = tenant, .name = *name};
		tenant->entries++;
		lock_shard(store, entry);
		shard_add(shard, entry);
		unlock_shard(store, entry);
	}
	entry->holds++;
	return entry;
}

static void free_if_unused(struct store *store, struct entry *entry)
{
	if (entry->generation || entry->holds || entry->children)
		return;
	if (!entry->stand_in) {
		lock_shard(store, entry);
		shard_remove(shard_for(store, &entry->name.key), entry);
		unlock_shard(store, entry);
	}
	entry->tenant->entries--;
	slab_give(&store->slab, entry);
}

void entry_close(struct store *store, struct entry *entry)
{
	entry->holds--;
	entry_update(store, entry);
	free_if_unused(store, entry);
}

static void set_candidate(struct entry *entry, enum level level, bool candidate)
{
	struct tenant *tenant = entry->tenant;
	struct entry_list *list = &tenant->candidates[level];
	uint32_t slot = entry->candidate_slot[level];

	if (candidate && !slot) {
		entry_list_append(list, entry);
		entry->candidate_slot[level] = list->count;
	} else if (!candidate && slot) {
		list->items[slot - 1] = list->items[--list->count];
		list->items[slot - 1]->candidate_slot[level] = slot;
		entry->candidate_slot[level] = 0;
		if (tenant->exposed[level] == entry)
			tenant->exposed[level] = NULL;
	}
}

static void update_candidacy(struct entry *entry)
{
	set_candidate(entry, LEVEL_RAM, entry->copy && (entry->on_disk || !entry->children_in_ram));
	set_candidate(entry, LEVEL_DISK, entry->on_disk && !entry->children);
}

static void update_parent(struct store *store, struct entry *entry)
{
	struct entry *parent = entry->parent;
	bool in_ram = entry->copy || entry->writers;

	if (!parent)
		return;
	parent->children_in_ram += in_ram - entry->counted_in_ram;
	entry->counted_in_ram = in_ram;
	if (!entry->generation && !entry->writers) {
		entry->parent = NULL;
		parent->children--;
	}
	update_candidacy(parent);
	free_if_unused(store, parent);
}

static enum entry_state state_of(const struct entry *entry)
{
	if (entry->generation)
		return STATE_COMMITTED;
	if (entry->writers)
		return STATE_WRITING;
	if (entry->quarantined)
		return STATE_QUARANTINED;
	return entry->copies ? STATE_EVICTING : STATE_ABSENT;
}

static enum store_tier tier_of(const struct entry *entry)
{
	if (!entry->generation || !entry->tenant->live)
		return TIER_NONE;
	return entry->copy ? TIER_RAM : TIER_DISK;
}

struct store_note entry_note(const struct entry *entry)
{
	return (struct store_note){block_hint(entry->tenant->owner.tenant_id, &entry->name.key),
	                           block_layout_tag(&entry->name.layout), tier_of(entry)};
}

void entry_update(struct store *store, struct entry *entry)
{
	if (entry->state != state_of(entry)) {
		lock_shard(store, entry);
		entry->state = state_of(entry);
		unlock_shard(store, entry);
	}
	update_candidacy(entry);
	update_parent(store, entry);
	if (store->config.changed && entry->announced != tier_of(entry)) {
		struct store_note note = entry_note(entry);

		entry->announced = note.tier;
		store->config.changed(store->config.context, &note);
	}
}

/* Blocks in a loop would protect each other for ever. A chain too deep to check counts as one. */
static bool closes_loop(const struct entry *entry, const struct entry *parent, size_t max_depth)
{
	if (!entry->children)
		return parent == entry;
	for (size_t depth = 0; parent && parent != entry && depth < max_depth; depth++)
		parent = parent->parent;
	return parent != NULL;
}

static bool link_within(struct store *store, struct entry *entry, const struct digest *parent_key,
                        size_t max_depth)
{
	struct block_name name = {*parent_key, entry->name.layout};
	struct entry *parent = entry_open(store, entry->tenant, &name);

	if (!parent)
		return false;
	if (!closes_loop(entry, parent, max_depth)) {
		entry->parent = parent;
		parent->children++;
		shard_note_heir(shard_for(store, &entry->name.key), parent, entry);
	}
	entry_close(store, parent);
	return entry->parent != NULL;
}

void entry_link(struct store *store, struct entry *entry, const struct digest *parent_key)
{
	link_within(store, entry, parent_key, KVY_MAX_CHAIN);
}

/*
 * The check walks only the part of a chain that has been found so far, and only where two parts
 * meet: n log n steps in all for a listing in hash order.
 */
void entry_relink(struct store *store, struct entry *entry, const struct digest *parent_key)
{
	if (link_within(store, entry, parent_key, SIZE_MAX))
		return;
	entry->parent = slab_take(&store->slab);
	*entry->parent = (struct entry){.tenant = entry->tenant,
	                                .name = {*parent_key, entry->name.layout},
	                                .stand_in = true,
	                                .children = 1};
	entry->tenant->entries++;
}

/* Changes what readers see in one step. */
static void publish(struct store *store, struct entry *entry, const struct record *record,
                    struct copy *copy)
{
	lock_shard(store, entry);
	shard_set_generation(shard_for(store, &entry->name.key), entry, record->generation);
	entry->size = record->size;
	entry->checksum = record->checksum;
	entry->copy = copy;
	entry->state = state_of(entry);
	unlock_shard(store, entry);
}

static void lift_quarantine(struct store *store, struct entry *entry)
{
	for (size_t i = 0; entry->quarantined && i < STORE_MAX_QUARANTINED; i++)
		if (store->quarantine[i] == entry) {
			store->quarantine[i] = NULL;
			entry->quarantined = false;
			entry->holds--;
		}
}

void entry_commit(struct store *store, struct entry *entry, const struct record *record,
                  struct copy *copy)
{
	if (copy)
		copy->references++;
	lift_quarantine(store, entry);
	entry->passed_over = false;
	publish(store, entry, record, copy);
	entry->tenant->bytes += arena_footprint(entry->size);
	entry->tenant->blocks++;
	store->blocks++;
	entry_update(store, entry);
}

void entry_set_copy(struct store *store, struct entry *entry, struct copy *copy)
{
	struct copy *old = entry->copy;

	if (copy)
		copy->references++;
	lock_shard(store, entry);
	entry->copy = copy;
	unlock_shard(store, entry);
	entry_update(store, entry);
	if (old)
		copy_release(store, entry, old);
}

static void count_file(struct store *store, struct entry *entry, bool on_disk)
{
	uint64_t change = on_disk ? record_footprint(entry->size) : -record_footprint(entry->size);

	if (entry->on_disk && !on_disk && !entry->tenant->retired) {
		struct record record = entry_record(entry);

		keeper_remove(store, &record);
	}
	if (entry->on_disk != on_disk) {
		store->used[LEVEL_DISK] += change;
		entry->tenant->level_bytes[LEVEL_DISK] += change;
	}
	entry->on_disk = on_disk;
	entry->durable &= on_disk;
}

void entry_set_on_disk(struct store *store, struct entry *entry, bool on_disk)
{
	count_file(store, entry, on_disk);
	entry->passed_over = false;
	entry_update(store, entry);
}

void entry_drop(struct store *store, struct entry *entry)
{
	struct copy *copy = entry->copy;

	entry->holds++;
	count_file(store, entry, false);
	entry->tenant->bytes -= arena_footprint(entry->size);
	entry->tenant->blocks--;
	store->blocks--;
	if (entry->queued)
		store->backlog.bytes -= arena_footprint(entry->size);
	entry->queued = false;
	publish(store, entry, &(struct record){0}, NULL);
	if (copy)
		copy_release(store, entry, copy);
	entry_close(store, entry);
}

void entry_quarantine(struct store *store, struct entry *entry)
{
	struct entry **slot = &store->quarantine[store->quarantine_next++ % STORE_MAX_QUARANTINED];

	entry->holds++;
	if (*slot) {
		(*slot)->quarantined = false;
		entry_close(store, *slot);
	}
	*slot = entry;
	entry->quarantined = true;
	entry_drop(store, entry);
}

struct record entry_record(const struct entry *entry)
{
	return (struct record){
		.owner = entry->tenant->owner,
		.name = entry->name,
		.parent = entry->parent ? entry->parent->name.key : (struct digest){{0}},
		.generation = entry->generation,
		.size = entry->size,
		.checksum = entry->checksum,
		.durable = entry->durable,
	};
}

struct copy *copy_create(struct store *store, struct entry *entry, size_t size)
{
	size_t count;
	const struct iovec *runs = arena_take(store->arena, size, &count);
	struct copy *copy = xmalloc(sizeof(*copy) + count * sizeof(*runs));

	atomic_init(&copy->references, 1);
	atomic_init(&copy->claims, 0);
	copy->run_count = count;
	memcpy(copy->runs, runs, count * sizeof(*runs));
	store->used[LEVEL_RAM] += arena_footprint(size);
	entry->tenant->level_bytes[LEVEL_RAM] += arena_footprint(size);
	entry->copies++;
	entry->holds++;
	return copy;
}

static void copy_destroy(struct store *store, struct entry *entry, struct copy *copy)
{
	size_t footprint = 0;

	for (size_t i = 0; i < copy->run_count; i++)
		footprint += arena_footprint(copy->runs[i].iov_len);
	if (store->vram)
		vram_forget(store->vram, copy);
	arena_give(store->arena, copy->runs, copy->run_count);
	free(copy);
	store->used[LEVEL_RAM] -= footprint;
	entry->tenant->level_bytes[LEVEL_RAM] -= footprint;
	entry->copies--;
	entry_close(store, entry);
}

void copy_release(struct store *store, struct entry *entry, struct copy *copy)
{
	if (--copy->references == 0)
		copy_destroy(store, entry, copy);
}

void copy_release_unlocked(struct store *store, struct entry *entry, struct copy *copy)
{
	if (--copy->references > 0)
		return;
	pthread_mutex_lock(&store->lock);
	copy_destroy(store, entry, copy);
	pthread_mutex_unlock(&store->lock);
}
