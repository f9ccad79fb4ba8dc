/* The life of an entry: its state, and what it counts against. */
#include "store/internal.h"

void entry_lock_parent(struct store *store, struct store_entry *entry)
{
	struct store_shard *shard = entry_shard(store, entry);

	while (entry->parent && !shard_join(shard, entry_shard(store, entry->parent)))
		continue;
}

void entry_lock(struct store *store, struct store_entry *entry)
{
	shard_lock(entry_shard(store, entry));
	assert(entry->references > 0);
	entry_lock_parent(store, entry);
}

void entry_unlock(struct store *store, const struct store_entry *entry)
{
	shard_unlock(entry_shard(store, entry));
}

struct store_entry *entry_lock_generation(struct store *store, uint64_t generation)
{
	struct store_shard *shard = &store->shards[shard_of_generation(generation)];

	shard_lock(shard);
	struct store_entry *entry = shard_find_generation(shard, generation);
	if (entry) {
		entry_ref(store, entry);
		entry_lock_parent(store, entry);
		if (entry->generation == generation)
			return entry;
		entry_unref(store, entry);
	}
	shard_unlock(shard);
	return NULL;
}

struct store_entry *entry_get(struct store *store, struct store_tenant *tenant,
                              const struct block_name *name)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct siblings siblings;
	struct store_entry *entry = shard_find_of(shard, tenant, name, &siblings);

	if (!entry) {
		if (siblings.count >= STORE_MAX_LAYOUTS)
			return NULL;
		entry = slab_take(&store->slab, &shard->spare_entries);
		*entry = (struct store_entry){.tenant = tenant, .name = *name};
		tenant_ref(tenant);
		shard_add(shard, entry);
	}
	entry_ref(store, entry);
	return entry;
}

static void free_if_unused(struct store *store, struct store_entry *entry)
{
	struct store_shard *shard = entry_shard(store, entry);

	if (entry->generation || entry->references || entry->children)
		return;
	if (!entry->stand_in)
		shard_remove(shard, entry);
	tenant_unref(entry->tenant);
	slab_give(&store->slab, &shard->spare_entries, entry);
}

void entry_unref(struct store *store, struct store_entry *entry)
{
	assert(entry->references > 0);
	entry_update(store, entry);
	entry->references--;
	free_if_unused(store, entry);
}

void entry_unref_unchanged(struct store *store, struct store_entry *entry)
{
	assert(entry->references > 0);
	entry->references--;
	entry_refresh(store, entry);
}

void entry_unref_and_unlock(struct store *store, struct store_entry *entry)
{
	struct store_shard *shard = entry_shard(store, entry);

	entry_unref(store, entry);
	shard_unlock(shard);
}

static void set_candidate(struct store_entry *entry, enum level level, bool candidate)
{
	unsigned shard = shard_of_key(&entry->name.key);
	struct victim_candidates *candidates = &entry->tenant->candidates[shard][level];
	struct entry_list *list = &candidates->list;
	uint32_t slot = entry->candidate_slot[level];

	if (candidate == (slot != 0))
		return;
	if (candidate) {
		entry_list_append(list, entry);
		entry->candidate_slot[level] = list->count;
	} else {
		list->items[slot - 1] = list->items[--list->count];
		list->items[slot - 1]->candidate_slot[level] = slot;
		entry->candidate_slot[level] = 0;
		if (candidates->exposed == entry)
			candidates->exposed = NULL;
	}
	if (list->count == (candidate ? 1 : 0))
		entry->tenant->candidate_shards[level] ^= 1ULL << shard;
}

static void update_candidacy(struct store_entry *entry)
{
	bool elsewhere = entry->on_disk || entry_has_mirrors(entry);

	set_candidate(entry, LEVEL_RAM, entry->copy && (elsewhere || !entry->children_in_ram));
	/* A quota must be able to find the blocks that only VRAM holds, so they are listed here. */
	set_candidate(entry, LEVEL_DISK,
	              (entry->on_disk || (entry->in_vram && !entry->copy)) && !entry->children);
}

void entry_refresh(struct store *store, struct store_entry *entry)
{
	assert(shard_is_locked(entry_shard(store, entry)));
	update_candidacy(entry);
	free_if_unused(store, entry);
}

static void update_parent(struct store *store, struct store_entry *entry)
{
	struct store_entry *parent = entry->parent;
	bool in_ram = entry->copy || entry->writers;

	if (!parent)
		return;
	parent->children_in_ram += in_ram - entry->counted_in_ram;
	entry->counted_in_ram = in_ram;
	if (!entry->generation && !entry->writers) {
		assert(parent->children > 0);
		entry->parent = NULL;
		parent->children--;
	}
	entry_refresh(store, parent);
}

static enum entry_state state_of(const struct store_entry *entry)
{
	if (entry->generation)
		return STATE_COMMITTED;
	if (entry->writers)
		return STATE_WRITING;
	if (entry->quarantined)
		return STATE_QUARANTINED;
	return entry->copies ? STATE_EVICTING : STATE_ABSENT;
}

static enum store_tier tier_of(const struct store_entry *entry)
{
	if (!entry->generation || !entry->tenant->live)
		return TIER_NONE;
	return entry_tier(entry);
}

struct store_event entry_event(const struct store_entry *entry)
{
	return (struct store_event){block_hint(entry->tenant->owner.tenant_id, &entry->name.key),
	                            block_layout_tag(&entry->name.layout), tier_of(entry)};
}

void entry_update(struct store *store, struct store_entry *entry)
{
	assert(entry_is_locked(store, entry));
	entry->state = state_of(entry);
	update_candidacy(entry);
	update_parent(store, entry);
	if (store->config.changed && entry->announced != tier_of(entry)) {
		struct store_event event = entry_event(entry);

		entry->announced = event.tier;
		store->config.changed(store->config.context, &event);
	}
}

static void set_block(struct store *store, struct store_entry *entry,
                      const struct block_record *record, struct ram_copy *copy)
{
	shard_set_generation(entry_shard(store, entry), entry, record->generation);
	entry->size = record->size;
	entry->checksum = record->checksum;
	entry->copy = copy;
	entry->hits = 0;
	entry->passed_over = entry->foreseen = entry->was_hit = false;
}

/* Whoever takes an entry out of its slot gives up the slot's reference. */
static void lift_quarantine(struct store *store, struct store_entry *entry)
{
	for (size_t i = 0; entry->quarantined && i < STORE_MAX_QUARANTINED; i++) {
		struct store_entry *found = store->quarantine[i];

		if (found == entry &&
		    atomic_compare_exchange_strong(&store->quarantine[i], &found, NULL))
			entry_unref_unchanged(store, entry);
	}
	entry->quarantined = false;
}

void entry_commit(struct store *store, struct store_entry *entry, const struct block_record *record,
                  struct ram_copy *copy)
{
	if (copy)
		copy_ref(copy);
	lift_quarantine(store, entry);
	set_block(store, entry, record, copy);
	entry->tenant->blocks++;
	entry_update(store, entry);
}

void entry_set_copy(struct store *store, struct store_entry *entry, struct ram_copy *copy)
{
	struct ram_copy *old = entry->copy;

	if (copy)
		copy_ref(copy);
	entry->copy = copy;
	entry_update(store, entry);
	if (old)
		copy_unref(store, entry, old, entry->size);
}

static void count_kept(struct store *store, const struct store_entry *entry, bool adds)
{
	if (!entry->kept)
		return;
	enum level level = entry->on_disk ? LEVEL_DISK : LEVEL_RAM;
	uint64_t bytes =
		entry->on_disk ? record_footprint(entry->size) : arena_footprint(entry->size);

	store->kept_in[level] += adds ? bytes : -bytes;
	entry->tenant->kept_in[level] += adds ? bytes : -bytes;
}

static void count_file(struct store *store, struct store_entry *entry, bool on_disk)
{
	uint64_t change = on_disk ? record_footprint(entry->size) : -record_footprint(entry->size);

	if (entry->on_disk && !on_disk && !entry->tenant->retired) {
		struct block_record record = entry_record(entry);

		disk_writer_remove(store, &record);
	}
	if (entry->on_disk != on_disk) {
		store->used[LEVEL_DISK] += change;
		entry->tenant->level_bytes[LEVEL_DISK] += change;
	}
	count_kept(store, entry, false);
	entry->on_disk = on_disk;
	count_kept(store, entry, true);
	entry->durable &= on_disk;
}

void entry_set_on_disk(struct store *store, struct store_entry *entry, bool on_disk)
{
	count_file(store, entry, on_disk);
	entry->passed_over = false;
	entry_update(store, entry);
}

void entry_set_kept(struct store *store, struct store_entry *entry, bool kept)
{
	uint64_t bytes = arena_footprint(entry->size);

	if (entry->kept == kept)
		return;
	store->kept_bytes += kept ? bytes : -bytes;
	count_kept(store, entry, false);
	entry->kept = kept;
	count_kept(store, entry, true);
}

void entry_drop(struct store *store, struct store_entry *entry)
{
	struct ram_copy *copy = entry->copy;
	size_t size = entry->size;

	if (entry->kept)
		store->kept_losses++;
	entry_set_kept(store, entry, false);
	count_file(store, entry, false);
	entry->tenant->bytes -= arena_footprint(size);
	entry->tenant->blocks--;
	if (entry->queued)
		store->writeback.bytes -= arena_footprint(size);
	entry->queued = entry->in_vram = false;
	if (entry->mirrors)
		vram_forget(store->vram, entry_mirror_key(entry));
	set_block(store, entry, &(struct block_record){0}, NULL);
	entry_update(store, entry);
	if (copy)
		copy_unref(store, entry, copy, size);
}

void entry_leave_disk(struct store *store, struct store_entry *entry)
{
	if (entry->copy || entry->in_vram)
		entry_set_on_disk(store, entry, false);
	else
		entry_drop(store, entry);
}

void entry_quarantine(struct store *store, struct store_entry *entry)
{
	size_t slot = store->quarantine_next++ % STORE_MAX_QUARANTINED;

	entry_ref(store, entry);
	entry->quarantined = true;
	entry_drop(store, entry);

	struct store_entry *oldest = atomic_exchange(&store->quarantine[slot], entry);

	if (!oldest)
		return;
	entry_unlock(store, entry);
	entry_end_quarantine(store, oldest);
	entry_lock(store, entry);
}

void entry_end_quarantine(struct store *store, struct store_entry *entry)
{
	entry_lock(store, entry);
	entry->quarantined = false;
	entry_unref_and_unlock(store, entry);
}

struct block_record entry_record(const struct store_entry *entry)
{
	return (struct block_record){
		.owner = entry->tenant->owner,
		.name = entry->name,
		.parent = entry->parent ? entry->parent->name.key : (struct digest){{0}},
		.generation = entry->generation,
		.size = entry->size,
		.checksum = entry->checksum,
		.durable = entry->durable,
	};
}
