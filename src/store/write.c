/* A put, from its reservation to its commit. */
#include "store/internal.h"

#include <sys/param.h>

/* Under the name's shard. Counts a writer against the tenant, and references the entry. */
static kvy_status open_write(struct store *store, const struct store_owner *owner,
                             const struct block_name *name, struct store_write **write)
{
	struct store_tenant *tenant =
		tenant_set_find(shard_for(store, &name->key)->tenant_set, owner);

	if (!tenant)
		return KVY_UNAUTHORIZED;

	struct store_entry *entry =
		++tenant->writers <= tenant->max_writers ? entry_get(store, tenant, name) : NULL;

	if (!entry) {
		tenant->writers--;
		return KVY_QUOTA_EXCEEDED;
	}
	*write = xmalloc(sizeof(**write));
	**write = (struct store_write){.entry = entry};
	return KVY_OK;
}

static kvy_status make_room(struct store *store, struct store_write *write)
{
	struct store_tenant *tenant = write->entry->tenant;

	if (!copy_is_possible(store, tenant, write->size))
		return KVY_NO_SPACE;
	if (!evict_for_quota(store, tenant, arena_footprint(write->size)))
		return KVY_QUOTA_EXCEEDED;
	write->copy = copy_create(store, tenant, write->size);
	if (write->copy)
		return KVY_OK;
	tenant->bytes -= arena_footprint(write->size);
	return KVY_NO_SPACE;
}

/* Under the entry's shard, which it unlocks. The write's reference passes to its copy. */
static kvy_status reserve(struct store *store, struct store_write *write,
                          const struct digest *parent)
{
	struct store_entry *entry = write->entry;

	write->generation = generation_for(&entry->name.key, &entry_shard(store, entry)->secrets);
	/* Linked first, so that the room is not made by evicting the block's own prefix. */
	chain_add_writer(store, entry, parent);
	entry->copies++;

	/* Nor by evicting the block that this put is to find held. */
	struct ram_copy *held = entry->copy;
	size_t held_size = entry->size;

	if (held)
		copy_ref(held);
	entry_unlock(store, entry);
	kvy_status status = make_room(store, write);
	if (held)
		copy_unref_unlocked(store, entry, held, held_size);
	if (status != KVY_OK) {
		entry_lock(store, entry);
		entry->copies--;
		entry->writers--;
		write_finish(store, write);
	}
	return status;
}

kvy_status store_reserve(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, const struct digest *parent, size_t size,
                         struct store_write **write)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct store_write *opened;

	if (size > KVY_MAX_BLOCK_BYTES)
		return KVY_TOO_LARGE;
	shard_lock(shard);
	kvy_status status = open_write(store, owner, name, &opened);
	if (status != KVY_OK) {
		shard_unlock(shard);
		return status;
	}
	opened->size = size;
	status = reserve(store, opened, parent);
	if (status == KVY_OK)
		*write = opened;
	return status;
}

bool store_may_reserve_ahead(const struct store *store, const struct store_write *write,
                             size_t size)
{
	const struct store_tenant *tenant = write->entry->tenant;
	uint64_t room = MIN(tenant->max_claimed, store->budget[LEVEL_RAM]);

	room = MIN(room, tenant->max_bytes);
	return tenant->claimed + arena_footprint(size) <= room / 4 &&
	       tenant->writers < tenant->max_writers / 4;
}

struct store_span store_write_payload(struct store_write *write)
{
	write->writing = true;
	return copy_span(write->copy, write->size);
}

void write_finish(struct store *store, struct store_write *write)
{
	struct store_entry *entry = write->entry;

	entry->tenant->writers--;
	if (write->copy) {
		if (entry->mirrors && entry->generation != write->generation)
			vram_forget(store->vram, (struct mirror_key){entry, write->generation});
		copy_unclaim(entry->tenant, write->copy, write->size);
		if (!write->published)
			entry->tenant->bytes -= arena_footprint(write->size);
		assert(entry->writers > 0);
		entry->writers--;
		entry_ref(store, entry);
		copy_unref(store, entry, write->copy, write->size);
	}
	entry_unref_and_unlock(store, entry);
	free(write);
}

struct block_record write_record(const struct store_write *write)
{
	struct block_record record = entry_record(write->entry);

	record.generation = write->generation;
	record.size = write->size;
	record.checksum = write->checksum;
	return record;
}

void write_publish(struct store *store, struct store_write *write)
{
	struct store_entry *entry = write->entry;
	struct block_record record = write_record(write);
	struct reuse_model *model = &entry->tenant->reuse;
	struct store_shard *shard = entry_shard(store, entry);
	uint64_t hash = shard_hash(shard, &entry->name.key);
	uint32_t now = ++store->now;
	struct reuse_mark last;

	entry_set_mark(entry, reuse_recall(&shard->history, hash, &last)
	                              ? reuse_again(model, last, now)
	                              : reuse_first(model, now));
	entry_commit(store, entry, &record, write->copy);
	/* A durable block that is dropped before its put ends is put again. */
	if (write->published)
		entry->tenant->bytes += arena_footprint(write->size);
	write->published = true;
}

static kvy_status check_commit(const struct store *store, const struct store_write *write,
                               bool durable)
{
	if (!write->entry->tenant->live)
		return KVY_UNAUTHORIZED;
	/* Its pages still hold whatever was there before. */
	if (!write->writing && write->size)
		return KVY_INVALID_ARGUMENT;
	return durable && !store->disk ? KVY_NO_SPACE : KVY_OK;
}

static void hand_to_disk_writer(struct store *store, struct store_write *write, bool durable,
                                const struct store_waiter *waiter, uint64_t *generation)
{
	write->durable = durable;
	write->waiter = *waiter;
	write->result = generation;
	DISK_WRITER_PUSH(store, &store->waiting_writes, write, next);
}

kvy_status store_commit(struct store *store, struct store_write *write, uint32_t checksum,
                        bool durable, const struct store_waiter *waiter, uint64_t *generation,
                        bool *later)
{
	struct store_entry *entry = write->entry;

	write->checksum = checksum;
	entry_lock(store, entry);
	kvy_status status = check_commit(store, write, durable);
	*later = status == KVY_OK && (durable || (waiter && entry->on_disk && !entry->copy));
	if (*later) {
		entry_unlock(store, entry);
		hand_to_disk_writer(store, write, durable, waiter, generation);
		return KVY_OK;
	}
	if (status == KVY_OK && !entry->generation) {
		write_publish(store, write);
		writeback_offer(store, entry);
	}
	if (status == KVY_OK)
		*generation = entry->generation;
	write_finish(store, write);
	return status;
}

kvy_status store_confirm(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, bool durable,
                         const struct store_waiter *waiter, uint64_t *generation)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct store_write *write;

	shard_lock(shard);
	kvy_status status = store->disk || !tenant_set_find(shard->tenant_set, owner)
	                            ? open_write(store, owner, name, &write)
	                            : KVY_NO_SPACE;
	shard_unlock(shard);
	if (status == KVY_OK)
		hand_to_disk_writer(store, write, durable, waiter, generation);
	return status;
}

void store_abort(struct store *store, struct store_write *write)
{
	entry_lock(store, write->entry);
	write_finish(store, write);
}
