/* A put, from its reservation to its commit. */
#include "store/internal.h"

#include <utlist.h>

static kvy_status make_room(struct store *store, struct tenant *tenant, size_t size)
{
	struct demand demand = {tenant, LEVEL_RAM, arena_footprint(size),
	                        .budget = store->budget[LEVEL_RAM]};

	if (demand.bytes > demand.budget || !tenant_may_claim(tenant, size))
		return KVY_NO_SPACE;
	if (!evict_for_quota(store, tenant, demand.bytes))
		return KVY_QUOTA_EXCEEDED;
	return evict_for_room(store, &demand) ? KVY_OK : KVY_NO_SPACE;
}

static kvy_status reserve(struct store *store, struct tenant *tenant, const struct block_name *name,
                          const struct digest *parent, struct store_write *write)
{
	if (!tenant)
		return KVY_UNAUTHORIZED;
	if (tenant->writers >= tenant->max_writers)
		return KVY_QUOTA_EXCEEDED;

	struct entry *entry = entry_open(store, tenant, name);

	if (!entry)
		return KVY_QUOTA_EXCEEDED;
	/* Linked first, so that the room is not made by evicting the block's own prefix. */
	if (!entry->writers++ && !entry->generation && parent)
		entry_link(store, entry, parent);
	entry_update(store, entry);

	/* Nor by evicting the block that this put is to find held. */
	struct copy *held = entry->copy;

	if (held)
		held->references++;
	kvy_status status = make_room(store, tenant, write->size);
	if (held)
		copy_release(store, entry, held);

	if (status == KVY_OK) {
		write->entry = entry;
		write->generation = generation_for(&name->key, &store->secrets);
		write->copy = copy_create(store, entry, write->size);
		copy_claim(tenant, write->copy, write->size);
		tenant->writers++;
		tenant->bytes += arena_footprint(write->size);
	} else {
		entry->writers--;
	}
	entry_close(store, entry);
	return status;
}

kvy_status store_reserve(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, const struct digest *parent, size_t size,
                         struct store_write **write)
{
	if (size > KVY_MAX_BLOCK_BYTES)
		return KVY_TOO_LARGE;

	struct store_write *reserved = xmalloc(sizeof(*reserved));

	*reserved = (struct store_write){.size = size};
	pthread_mutex_lock(&store->lock);
	kvy_status status =
		reserve(store, roster_find(store->roster, owner), name, parent, reserved);
	pthread_mutex_unlock(&store->lock);
	if (status == KVY_OK)
		*write = reserved;
	else
		free(reserved);
	return status;
}

struct store_span store_write_payload(struct store_write *write)
{
	write->writing = true;
	return copy_span(write->copy, write->size);
}

void write_finish(struct store *store, struct store_write *write)
{
	struct entry *entry = write->entry;

	entry->tenant->writers--;
	if (write->copy) {
		copy_unclaim(entry->tenant, write->copy, write->size);
		entry->tenant->bytes -= arena_footprint(write->size);
		entry->writers--;
		entry_update(store, entry);
		copy_release(store, entry, write->copy);
	} else {
		entry_close(store, entry);
	}
	free(write);
}

struct record write_record(const struct store_write *write)
{
	struct record record = entry_record(write->entry);

	record.generation = write->generation;
	record.size = write->size;
	record.checksum = write->checksum;
	return record;
}

void write_publish(struct store *store, struct store_write *write)
{
	struct entry *entry = write->entry;
	struct record record = write_record(write);
	struct reuse_model *model = &entry->tenant->reuse;
	uint64_t hash = shard_hash(shard_for(store, &entry->name.key), &entry->name.key);
	uint32_t now = ++store->now;
	struct reuse_mark last;

	entry_set_mark(entry, reuse_recall(&store->history, hash, &last)
	                              ? reuse_again(model, last, now)
	                              : reuse_first(model, now));
	entry_commit(store, entry, &record, write->copy);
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

static void hand_to_keeper(struct store *store, struct store_write *write, bool durable,
                           const struct store_waiter *waiter, uint64_t *generation)
{
	write->durable = durable;
	write->waiter = *waiter;
	write->result = generation;
	DL_APPEND(store->waiting_writes, write);
	pthread_cond_signal(&store->keeper_wake);
}

kvy_status store_commit(struct store *store, struct store_write *write, uint32_t checksum,
                        bool durable, const struct store_waiter *waiter, uint64_t *generation,
                        bool *later)
{
	struct entry *entry = write->entry;

	write->checksum = checksum;
	pthread_mutex_lock(&store->lock);
	kvy_status status = check_commit(store, write, durable);
	*later = status == KVY_OK && (durable || (waiter && entry->generation && !entry->copy));
	if (status != KVY_OK) {
		write_finish(store, write);
	} else if (*later) {
		hand_to_keeper(store, write, durable, waiter, generation);
	} else {
		if (!entry->generation) {
			write_publish(store, write);
			backlog_offer(store, entry);
		}
		*generation = entry->generation;
		write_finish(store, write);
	}
	pthread_mutex_unlock(&store->lock);
	return status;
}

static kvy_status begin_confirming(struct store *store, struct tenant *tenant,
                                   const struct block_name *name, struct store_write **write)
{
	if (!tenant)
		return KVY_UNAUTHORIZED;
	if (!store->disk)
		return KVY_NO_SPACE;

	struct entry *entry =
		tenant->writers < tenant->max_writers ? entry_open(store, tenant, name) : NULL;

	if (!entry)
		return KVY_QUOTA_EXCEEDED;
	tenant->writers++;
	*write = xcalloc(1, sizeof(**write));
	(*write)->entry = entry;
	return KVY_OK;
}

kvy_status store_confirm(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, bool durable,
                         const struct store_waiter *waiter, uint64_t *generation)
{
	struct store_write *write;

	pthread_mutex_lock(&store->lock);
	kvy_status status =
		begin_confirming(store, roster_find(store->roster, owner), name, &write);
	if (status == KVY_OK)
		hand_to_keeper(store, write, durable, waiter, generation);
	pthread_mutex_unlock(&store->lock);
	return status;
}

void store_abort(struct store *store, struct store_write *write)
{
	pthread_mutex_lock(&store->lock);
	write_finish(store, write);
	pthread_mutex_unlock(&store->lock);
}
