/* The tenant table, and the removal of what it no longer names. */
#include "store/internal.h"

#include <utlist.h>

#define PURGE_RETRY (2 * SECOND)
/* The fraction of RAM that one tenant's pins and reservations leave for the others. */
#define SPARED_FRACTION 4

static int compare_ids(const void *a, const void *b)
{
	return memcmp((*(struct tenant *const *)a)->owner.tenant_id,
	              (*(struct tenant *const *)b)->owner.tenant_id, TENANT_ID_SIZE);
}

static int compare_to_id(const void *id, const void *item)
{
	return memcmp(id, (*(struct tenant *const *)item)->owner.tenant_id, TENANT_ID_SIZE);
}

struct tenant *roster_find(const struct roster *roster, const struct store_owner *owner)
{
	if (!roster)
		return NULL;

	struct tenant **found = bsearch(owner->tenant_id, roster->tenants, roster->count,
	                                sizeof(*found), compare_to_id);

	return found && (*found)->owner.epoch == owner->epoch ? *found : NULL;
}

struct tenant *store_tenant_create(struct store *store, const struct store_owner *owner)
{
	struct tenant *tenant = xcalloc(1, sizeof(*tenant));

	tenant->owner = *owner;
	LL_PREPEND(store->tenants, tenant);
	return tenant;
}

void store_tenant_destroy(struct tenant *tenant)
{
	for (size_t level = 0; level < LEVEL_COUNT; level++)
		free(tenant->candidates[level].items);
	free(tenant);
}

static struct tenant *adopt(struct store *store, const struct store_tenant *wanted)
{
	struct tenant *tenant = roster_find(store->roster, &wanted->owner);

	/* Before the first table, the tenants are those whose blocks were found on disk. */
	if (!store->roster)
		for (tenant = store->tenants; tenant; tenant = tenant->next)
			if (same_owner(&tenant->owner, &wanted->owner))
				break;
	if (!tenant)
		tenant = store_tenant_create(store, &wanted->owner);
	tenant->max_bytes = wanted->max_bytes ? wanted->max_bytes : INT64_MAX;
	tenant->max_pins = wanted->max_pins ? wanted->max_pins : STORE_DEFAULT_MAX_PINS;
	tenant->max_writers = wanted->max_writers ? wanted->max_writers : STORE_DEFAULT_MAX_WRITERS;
	if (tenant->max_writers > STORE_MAX_WRITERS)
		tenant->max_writers = STORE_MAX_WRITERS;
	return tenant;
}

void store_set_tenants(struct store *store, uint64_t revision, const struct store_tenant *tenants,
                       size_t count)
{
	struct roster *roster = xmalloc(sizeof(*roster) + count * sizeof(*roster->tenants));
	uint64_t ram = store->budget[LEVEL_RAM];
	uint64_t spared = ram / SPARED_FRACTION / STORE_PAGE * STORE_PAGE;

	pthread_mutex_lock(&store->lock);
	for (size_t i = 0; i < count; i++)
		roster->tenants[i] = adopt(store, &tenants[i]);
	qsort(roster->tenants, count, sizeof(*roster->tenants), compare_ids);
	/* An id that is listed twice is served once. */
	roster->count = 0;
	for (size_t i = 0; i < count; i++)
		if (i + 1 == count ||
		    compare_ids(&roster->tenants[i], &roster->tenants[i + 1]) != 0)
			roster->tenants[roster->count++] = roster->tenants[i];
	store->sweep_due |= !store->roster;
	for (struct tenant *tenant = store->tenants; tenant; tenant = tenant->next) {
		tenant->live = roster_find(roster, &tenant->owner) == tenant;
		store->sweep_due |= !tenant->live && !tenant->retired;
		tenant->retired = !tenant->live;
		tenant->max_claimed = roster->count > 1 ? ram - spared : UINT64_MAX;
	}
	for (size_t i = 0; i < SHARD_COUNT; i++) {
		pthread_mutex_lock(&store->shards[i].lock);
		store->shards[i].roster = roster;
		pthread_mutex_unlock(&store->shards[i].lock);
	}
	free(store->roster);
	store->roster = roster;
	store->revision = revision;
	store->settle_at = 0;
	pthread_cond_signal(&store->keeper_wake);
	pthread_mutex_unlock(&store->lock);
}

uint64_t store_tenants_settled(struct store *store)
{
	pthread_mutex_lock(&store->lock);
	uint64_t settled = store->settled;
	pthread_mutex_unlock(&store->lock);
	return settled;
}

/* Closing each entry also announces those that were found on disk. */
static void sweep_shard(struct store *store, const struct shard *shard)
{
	struct entry_list list = {0};

	shard_list(shard, &list);
	for (size_t i = 0; i < list.count; i++)
		list.items[i]->holds++;
	for (size_t i = 0; i < list.count; i++) {
		if (list.items[i]->tenant->retired && list.items[i]->generation)
			entry_drop(store, list.items[i]);
		entry_close(store, list.items[i]);
	}
	free(list.items);
}

static void sweep(struct store *store)
{
	for (size_t i = 0; i < STORE_MAX_QUARANTINED; i++)
		if (store->quarantine[i] && store->quarantine[i]->tenant->retired) {
			entry_close(store, store->quarantine[i]);
			store->quarantine[i] = NULL;
		}
	for (size_t i = 0; i < SHARD_COUNT; i++) {
		sweep_shard(store, &store->shards[i]);
		pthread_mutex_unlock(&store->lock);
		sched_yield();
		pthread_mutex_lock(&store->lock);
	}
}

static bool purge(struct store *store, struct tenant *tenant)
{
	struct tenant *successor = roster_find(store->roster, &tenant->owner);
	struct blockdir *disk = store->disk ? store->disk : store->dormant;

	/* An owner that came back after a failed purge has made the folder its own again. */
	if (!disk || (successor && successor->level_bytes[LEVEL_DISK]))
		return true;
	pthread_mutex_unlock(&store->lock);
	bool purged = blockdir_purge(disk, &tenant->owner);
	pthread_mutex_lock(&store->lock);
	return purged;
}

/* Only this thread frees tenants and others add them at the head, so a walk may unlock. */
void store_settle(struct store *store)
{
	uint64_t revision = store->revision;
	bool complete = true;
	struct tenant *tenant;
	struct tenant *next;

	store->settle_at = INT64_MAX;
	if (store->sweep_due) {
		store->sweep_due = false;
		sweep(store);
	}
	LL_FOREACH_SAFE (store->tenants, tenant, next) {
		if (!tenant->retired) {
			evict_for_quota(store, tenant, 0);
			continue;
		}
		tenant->purged = tenant->purged || purge(store, tenant);
		complete &= tenant->purged;
		if (tenant->purged && !tenant->entries) {
			LL_DELETE(store->tenants, tenant);
			store_tenant_destroy(tenant);
		}
	}
	evict_for_room(store,
	               &(struct demand){.level = LEVEL_DISK, .budget = store->budget[LEVEL_DISK]});
	if (complete)
		store->settled = revision;
	else if (store->settle_at)
		store->settle_at = clock_now() + PURGE_RETRY;
}
