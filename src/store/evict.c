/* Making room, and which tenant gives way for it. Many threads may do so at once. */
#include "store/internal.h"

#include <sys/param.h>

#define RESTRAINT_TIME MINUTE
#define REMINDER_PERIOD (10 * MILLISECOND)

/* A tenant's place in the order of giving way: the highest goes first. */
struct tenant_rank {
	struct store_tenant *tenant;
	bool retired;
	uint64_t claim;
};

/*
 * Adds what fits of *missing to a counter, and says whether that was all. A large put keeps each
 * part as it comes free, or small ones could take the room as fast as it is made.
 */
static bool gather(_Atomic uint64_t *used, uint64_t limit, uint64_t *missing)
{
	uint64_t before = *used;
	uint64_t part;

	do {
		if (before > limit)
			return false;
		part = limit - before < *missing ? limit - before : *missing;
	} while (part && !atomic_compare_exchange_weak(used, &before, before + part));
	*missing -= part;
	return !*missing;
}

bool evict_for_quota(struct store *store, struct store_tenant *tenant, uint64_t bytes)
{
	const struct victim_filter filter = {tenant, .whole = true};
	uint64_t missing = bytes;
	bool found = true;

	if (bytes > tenant->max_bytes)
		return false;
	while (!gather(&tenant->bytes, tenant->max_bytes, &missing)) {
		struct victim victim;

		if (!found) {
			tenant->bytes -= bytes - missing;
			return false;
		}
		found = victim_find(store, &filter, &victim);
		if (found)
			victim_evict(store, &filter, &victim);
	}
	return true;
}

/*
 * Kept blocks that cannot leave a level lie outside its fair shares. With a disk, those beyond
 * their fraction of RAM can leave it.
 */
static uint64_t set_aside(const struct store *store, enum level level)
{
	uint64_t kept = store->kept_in[level];

	return level == LEVEL_RAM && store->disk ? MIN(kept, store->budget[level] / KEPT_FRACTION)
	                                         : kept;
}

/* Less its part of what is set aside. */
static uint64_t held_by(const struct store *store, const struct store_tenant *tenant,
                        enum level level)
{
	uint64_t held = tenant->level_bytes[level], kept = tenant->kept_in[level];

	if (!kept)
		return held;
	uint64_t all = store->kept_in[level], aside = set_aside(store, level);
	if (aside < all)
		kept = (uint64_t)((double)kept * (double)aside / (double)all);
	return held - MIN(held, kept);
}

/* What a tenant would hold once the demand is met. */
static uint64_t claim_of(const struct store *store, const struct store_tenant *tenant,
                         const struct room_demand *demand)
{
	return held_by(store, tenant, demand->level) +
	       (tenant == demand->tenant ? demand->bytes : 0);
}

static bool is_above(const struct tenant_rank *a, const struct tenant_rank *b)
{
	if (a->retired != b->retired)
		return a->retired;
	if (a->claim != b->claim)
		return a->claim > b->claim;
	return (uintptr_t)a->tenant > (uintptr_t)b->tenant;
}

/* The highest below `spent`, with a reference. *share is the open budget split evenly. */
static struct tenant_rank next_claimant(struct store *store, const struct room_demand *demand,
                                        const struct tenant_rank *spent, uint64_t *share)
{
	struct store_shard *any = &store->shards[(unsigned)sched_getcpu() % SHARD_COUNT];
	struct tenant_rank highest = {0};
	size_t claimants = 0;

	shard_lock(any);
	for (struct store_tenant *tenant = store->tenants; tenant; tenant = tenant->next) {
		struct tenant_rank rank = {tenant, tenant->retired,
		                           claim_of(store, tenant, demand)};

		if (!rank.claim)
			continue;
		claimants += !rank.retired;
		if (is_above(spent, &rank) && is_above(&rank, &highest))
			highest = rank;
	}
	if (highest.tenant)
		tenant_ref(highest.tenant);
	shard_unlock(any);
	uint64_t aside = set_aside(store, demand->level);
	*share = (demand->budget - MIN(demand->budget, aside)) / (claimants ? claimants : 1);
	return highest;
}

/* Another tenant gives up only what it has above its share, unless the asker is within its own. */
static bool is_fair(const struct store *store, const struct room_demand *demand,
                    const struct store_tenant *loser, size_t size, uint64_t share)
{
	uint64_t held = held_by(store, loser, demand->level);
	uint64_t loss = demand->level == LEVEL_RAM ? arena_footprint(size) : record_footprint(size);

	return held >= share + loss ||
	       (held > share && claim_of(store, demand->tenant, demand) <= share);
}

/* False when the tenant has nothing to give. */
static bool take_from(struct store *store, const struct room_demand *demand,
                      struct store_tenant *tenant, uint64_t share)
{
	const struct victim_filter filter = {tenant, demand->level,
	                                     .spare_durable = demand->spare_durable};
	struct victim victim;

	if (!victim_find(store, &filter, &victim))
		return false;
	if (!demand->tenant || tenant == demand->tenant || tenant->retired) {
		victim_evict(store, &filter, &victim);
		return true;
	}
	lock_before_shards(&tenant->surplus_lock);
	bool fair = is_fair(store, demand, tenant, victim.size, share);
	if (fair)
		victim_evict(store, &filter, &victim);
	pthread_mutex_unlock(&tenant->surplus_lock);
	return fair;
}

/*
 * For an asker that must evict its own blocks or be refused. If that is because another tenant has
 * more than a share pinned or reserved, the one with most is held to a share for a while.
 */
static void restrain_claims(struct store *store, const struct room_demand *demand, uint64_t share)
{
	struct store_shard *any = &store->shards[(unsigned)sched_getcpu() % SHARD_COUNT];
	struct store_tenant *worst = NULL;
	uint64_t most = share;

	if (demand->level != LEVEL_RAM || claim_of(store, demand->tenant, demand) > share)
		return;
	shard_lock(any);
	for (struct store_tenant *tenant = store->tenants; tenant; tenant = tenant->next) {
		uint64_t claimed = tenant->claimed;

		if (tenant != demand->tenant && tenant->live && claimed > most) {
			worst = tenant;
			most = claimed;
		}
	}
	kvy_time until = worst ? clock_now() + RESTRAINT_TIME : 0;
	bool is_news = worst && (worst->restraint != share ||
	                         until - worst->restrained_until >= REMINDER_PERIOD);
	if (is_news) {
		worst->restraint = share;
		worst->restrained_until = until;
	}
	shard_unlock(any);
	if (is_news && store->config.overdrawn)
		store->config.overdrawn(store->config.overdrawn_context);
}

/* Tenants from *spent up have been searched in vain. */
static bool take_one(struct store *store, const struct room_demand *demand,
                     struct tenant_rank *spent)
{
	for (;;) {
		uint64_t share;
		struct tenant_rank next = next_claimant(store, demand, spent, &share);

		if (demand->tenant && (!next.tenant || next.tenant == demand->tenant))
			restrain_claims(store, demand, share);
		/* Its other puts may have lifted the asker past the search. */
		if (!next.tenant)
			return demand->tenant && take_from(store, demand, demand->tenant, share);

		bool taken = take_from(store, demand, next.tenant, share);

		tenant_unref(next.tenant);
		if (taken)
			return true;
		*spent = next;
	}
}

static bool is_met(struct store *store, const struct room_demand *demand, uint64_t *missing)
{
	if (demand->level == LEVEL_RAM)
		return gather(&store->used[LEVEL_RAM], demand->budget, missing);
	return store->used[LEVEL_DISK] + demand->bytes <= demand->budget;
}

bool evict_for_room(struct store *store, const struct room_demand *demand)
{
	struct tenant_rank spent = {.retired = true, .claim = UINT64_MAX};
	uint64_t missing = demand->bytes;
	bool taken = true;

	if (demand->bytes > demand->budget)
		return false;
	while (!is_met(store, demand, &missing)) {
		if (!taken) {
			store->used[demand->level] -= demand->bytes - missing;
			return false;
		}
		taken = take_one(store, demand, &spent);
	}
	return true;
}
