/* The tenant table, and the removal of what it no longer names. */
#include "store/internal.h"

#include <sys/param.h>

#define PURGE_RETRY (2 * SECOND)
/* The fraction of RAM that one tenant's pins and reservations leave for the others. */
#define SPARED_FRACTION 4

static int compare_ids(const void *a, const void *b)
{
	return memcmp((*(struct store_tenant *const *)a)->owner.tenant_id,
	              (*(struct store_tenant *const *)b)->owner.tenant_id, TENANT_ID_SIZE);
}

static int compare_to_id(const void *id, const void *item)
{
	return memcmp(id, (*(struct store_tenant *const *)item)->owner.tenant_id, TENANT_ID_SIZE);
}

struct store_tenant *tenant_set_find(const struct tenant_set *tenant_set,
                                     const struct store_owner *owner)
{
	if (!tenant_set)
		return NULL;

	struct store_tenant **found = bsearch(owner->tenant_id, tenant_set->tenants,
	                                      tenant_set->count, sizeof(*found), compare_to_id);

	return found && (*found)->owner.epoch == owner->epoch ? *found : NULL;
}

struct store_tenant *store_tenant_create(struct store *store, const struct store_owner *owner)
{
	struct store_tenant *tenant = xcalloc(1, sizeof(*tenant));

	tenant->owner = *owner;
	pthread_mutex_init(&tenant->surplus_lock, NULL);
	tenant->next = store->tenants;
	store->tenants = tenant;
	return tenant;
}

void store_tenant_destroy(struct store_tenant *tenant)
{
	for (size_t shard = 0; shard < SHARD_COUNT; shard++)
		for (size_t level = 0; level < LEVEL_COUNT; level++)
			free(tenant->candidates[shard][level].list.items);
	pthread_mutex_destroy(&tenant->surplus_lock);
	free(tenant);
}

static struct store_tenant *adopt(struct store *store, const struct store_tenant_limits *wanted)
{
	struct store_tenant *tenant = tenant_set_find(store->tenant_set, &wanted->owner);

	/* Before the first table, the tenants are those whose blocks were found on disk. */
	if (!store->tenant_set)
		for (tenant = store->tenants; tenant; tenant = tenant->next)
			if (same_owner(&tenant->owner, &wanted->owner))
				break;
	if (!tenant)
		tenant = store_tenant_create(store, &wanted->owner);
	tenant->max_bytes = wanted->max_bytes ? wanted->max_bytes : INT64_MAX;
	tenant->max_pins = wanted->max_pins ? wanted->max_pins : STORE_DEFAULT_MAX_PINS;
	tenant->max_writers = wanted->max_writers ? MIN(wanted->max_writers, STORE_MAX_WRITERS)
	                                          : STORE_DEFAULT_MAX_WRITERS;
	return tenant;
}

void store_set_tenants(struct store *store, uint64_t revision,
                       const struct store_tenant_limits *tenants, size_t count)
{
	struct tenant_set *tenant_set =
		xmalloc(sizeof(*tenant_set) + count * sizeof(*tenant_set->tenants));
	uint64_t ram = store->budget[LEVEL_RAM];
	uint64_t spared = ram / SPARED_FRACTION / STORE_PAGE * STORE_PAGE;

	lock_before_shards(&store->table_lock);
	for (size_t i = 0; i < count; i++)
		tenant_set->tenants[i] = adopt(store, &tenants[i]);
	qsort(tenant_set->tenants, count, sizeof(*tenant_set->tenants), compare_ids);
	/* An id that is listed twice is served once. */
	tenant_set->count = 0;
	for (size_t i = 0; i < count; i++)
		if (i + 1 == count ||
		    compare_ids(&tenant_set->tenants[i], &tenant_set->tenants[i + 1]) != 0)
			tenant_set->tenants[tenant_set->count++] = tenant_set->tenants[i];
	store->sweep_due |= !store->tenant_set;
	for (struct store_tenant *tenant = store->tenants; tenant; tenant = tenant->next) {
		tenant->live = tenant_set_find(tenant_set, &tenant->owner) == tenant;
		store->sweep_due |= !tenant->live && !tenant->retired;
		tenant->retired = !tenant->live;
		tenant->max_claimed = tenant_set->count > 1 ? ram - spared : UINT64_MAX;
		if (tenant_set->count == 1)
			tenant->restrained_until = 0;
	}
	/* Set first, so that the disk writer settles before it writes for an owner of this table.
	 */
	store->settle_at = 0;
	for (size_t i = 0; i < SHARD_COUNT; i++) {
		shard_lock(&store->shards[i]);
		store->shards[i].tenant_set = tenant_set;
		shard_unlock(&store->shards[i]);
	}
	free(store->tenant_set);
	store->tenant_set = tenant_set;
	store->revision = revision;
	store->served = true;
	pthread_mutex_unlock(&store->table_lock);
	sem_post(&store->disk_writer_wake);
}

uint64_t store_tenants_settled(struct store *store)
{
	return store->settled;
}

bool store_is_overdrawn(struct store *store, const struct store_owner *owner)
{
	struct store_shard *any = &store->shards[(unsigned)sched_getcpu() % SHARD_COUNT];

	shard_lock(any);
	const struct store_tenant *tenant = tenant_set_find(any->tenant_set, owner);
	bool overdrawn =
		tenant && tenant_is_restrained(tenant) && tenant->claimed > tenant->restraint;
	shard_unlock(any);
	return overdrawn;
}

/* Updating each entry also announces those that were found on disk. */
static void sweep_shard(struct store *store, struct store_shard *shard)
{
	struct entry_list list = {0};
	size_t due = 0;

	shard_lock(shard);
	shard_list(shard, &list);
	for (size_t i = 0; i < list.count; i++) {
		struct store_entry *entry = list.items[i];

		bool unannounced = store->config.changed && !entry->announced;

		if (entry->generation && (entry->tenant->retired || unannounced)) {
			entry_ref(store, entry);
			list.items[due++] = entry;
		}
	}
	shard_unlock(shard);
	for (size_t i = 0; i < due; i++) {
		entry_lock(store, list.items[i]);
		if (list.items[i]->tenant->retired && list.items[i]->generation)
			entry_drop(store, list.items[i]);
		entry_unref_and_unlock(store, list.items[i]);
	}
	free(list.items);
}

/* A slot's reference is what keeps its entry alive, so the entry is taken out to be looked at. */
static void sweep_quarantine_slot(struct store *store, struct store_entry *_Atomic *slot)
{
	struct store_entry *entry = atomic_exchange(slot, NULL);
	struct store_entry *empty = NULL;

	if (!entry)
		return;
	entry_lock(store, entry);
	bool stays = entry->quarantined && !entry->tenant->retired &&
	             atomic_compare_exchange_strong(slot, &empty, entry);
	entry_unlock(store, entry);
	if (!stays)
		entry_end_quarantine(store, entry);
}

static void sweep(struct store *store)
{
	for (size_t i = 0; i < STORE_MAX_QUARANTINED; i++)
		sweep_quarantine_slot(store, &store->quarantine[i]);
	for (size_t i = 0; i < SHARD_COUNT; i++)
		sweep_shard(store, &store->shards[i]);
}

static bool purge(struct store *store, struct store_tenant *tenant)
{
	struct blockdir *disk = store->disk ? store->disk : store->dormant;

	lock_before_shards(&store->table_lock);
	const struct store_tenant *successor = tenant_set_find(store->tenant_set, &tenant->owner);
	pthread_mutex_unlock(&store->table_lock);
	/* An owner that came back after a failed purge has made the folder its own again. */
	if (!disk || (successor && successor->level_bytes[LEVEL_DISK]))
		return true;
	return blockdir_purge(disk, &tenant->owner);
}

/* An eviction may be walking the list under some shard's lock, and may reference the tenant. */
static void forget_tenant(struct store *store, struct store_tenant *tenant)
{
	struct store_tenant *_Atomic *link = &store->tenants;

	lock_before_shards(&store->table_lock);
	while (*link != tenant)
		link = &(*link)->next;
	*link = tenant->next;
	for (size_t i = 0; i < SHARD_COUNT; i++) {
		shard_lock(&store->shards[i]);
		shard_unlock(&store->shards[i]);
	}
	if (tenant->references)
		*link = tenant;
	else
		store_tenant_destroy(tenant);
	pthread_mutex_unlock(&store->table_lock);
}

/* Only this thread takes tenants off the list, so its walk needs no lock. */
void store_settle(struct store *store)
{
	bool complete = true;

	lock_before_shards(&store->table_lock);
	uint64_t revision = store->revision;
	bool sweep_due = store->sweep_due;
	/* Those of a later table have no limits yet. */
	struct store_tenant *first = store->tenants;
	store->sweep_due = false;
	store->settle_at = INT64_MAX;
	pthread_mutex_unlock(&store->table_lock);

	if (sweep_due)
		sweep(store);
	for (struct store_tenant *tenant = first, *next; tenant; tenant = next) {
		next = tenant->next;
		if (!tenant->retired) {
			evict_for_quota(store, tenant, 0);
			continue;
		}
		tenant->purged = tenant->purged || purge(store, tenant);
		complete &= tenant->purged;
		if (tenant->purged && !tenant->references)
			forget_tenant(store, tenant);
	}
	evict_for_room(store, &(struct room_demand){.level = LEVEL_DISK,
	                                            .budget = store->budget[LEVEL_DISK]});
	if (complete)
		store->settled = revision;
	else
		atomic_compare_exchange_strong(&store->settle_at, &(kvy_time){INT64_MAX},
		                               clock_now() + PURGE_RETRY);
}
