#include "worker/resp/keyspace.h"
#include "base/table.h"

#include <pthread.h>
#include <sys/param.h>
#include <time.h>

struct resp_hold_name {
	struct store_owner owner;
	struct digest key;
};

struct resp_hold {
	struct resp_hold_name name;
	struct resp_value *value;
	size_t reads; /* that have yet to come */
	kvy_time end;
	UT_hash_handle hh;
};

struct resp_keyspace {
	struct store *store;
	pthread_mutex_t lock;
	struct resp_tenant *tenants;
	struct write_times write_times;
	struct resp_hold *holds; /* the first to end comes first */
	_Atomic uint64_t latest; /* of the stamps made or served here */
};

struct resp_keyspace *keyspace_create(struct store *store)
{
	struct resp_keyspace *keyspace = xcalloc(1, sizeof(*keyspace));

	keyspace->store = store;
	pthread_mutex_init(&keyspace->lock, NULL);
	write_times_init(&keyspace->write_times, MAX_WRITE_TIMES);
	return keyspace;
}

void keyspace_destroy(struct resp_keyspace *keyspace)
{
	struct resp_tenant *tenant, *next;

	keyspace_end_holds(keyspace, INT64_MAX);
	write_times_finish(&keyspace->write_times);
	TABLE_DRAIN (keyspace->tenants, tenant, next)
		free(tenant);
	pthread_mutex_destroy(&keyspace->lock);
	free(keyspace);
}

struct resp_tenant *keyspace_tenant(struct resp_keyspace *keyspace,
                                    const uint8_t tenant_id[TENANT_ID_SIZE])
{
	struct resp_tenant *tenant;

	pthread_mutex_lock(&keyspace->lock);
	HASH_FIND(hh, keyspace->tenants, tenant_id, TENANT_ID_SIZE, tenant);
	if (!tenant) {
		tenant = xcalloc(1, sizeof(*tenant));
		memcpy(tenant->tenant_id, tenant_id, TENANT_ID_SIZE);
		HASH_ADD(hh, keyspace->tenants, tenant_id, TENANT_ID_SIZE, tenant);
		write_times_add_list(&keyspace->write_times, &tenant->write_times);
	}
	pthread_mutex_unlock(&keyspace->lock);
	return tenant;
}

static struct resp_hold *find_hold(struct resp_keyspace *keyspace, const struct resp_key *key)
{
	const struct resp_hold_name name = {key->owner, key->name.key};
	struct resp_hold *hold;

	HASH_FIND(hh, keyspace->holds, &name, sizeof(name), hold);
	return hold;
}

/* Safe on NULL. */
static void end_hold(struct resp_keyspace *keyspace, struct resp_hold *hold)
{
	if (!hold)
		return;
	HASH_DEL(keyspace->holds, hold);
	value_release(hold->value);
	free(hold);
}

static uint64_t write_time_of(const struct resp_keyspace *keyspace, const struct resp_key *key)
{
	return write_times_get(&keyspace->write_times, &key->tenant->write_times, &key->name.key);
}

void keyspace_hold(struct resp_keyspace *keyspace, const struct resp_key *key,
                   const struct resp_found *found, kvy_time now)
{
	pthread_mutex_lock(&keyspace->lock);
	/* A write since the value was found would have ended the hold. */
	if (write_time_of(keyspace, key) <= found->written) {
		struct resp_hold *hold = find_hold(keyspace, key);

		if (hold) {
			HASH_DEL(keyspace->holds, hold);
		} else {
			hold = xmalloc(sizeof(*hold));
			*hold = (struct resp_hold){.name = {key->owner, key->name.key},
			                           .value = value_share(found->value)};
		}
		hold->reads++;
		hold->end = now + HOLD_TIME;
		HASH_ADD(hh, keyspace->holds, name, sizeof(hold->name), hold);
	}
	pthread_mutex_unlock(&keyspace->lock);
}

void keyspace_end_holds(struct resp_keyspace *keyspace, kvy_time now)
{
	for (bool due = true; due;) {
		pthread_mutex_lock(&keyspace->lock);
		due = keyspace->holds && keyspace->holds->end <= now;
		if (due)
			end_hold(keyspace, keyspace->holds);
		pthread_mutex_unlock(&keyspace->lock);
	}
}

kvy_status keyspace_find(struct resp_keyspace *keyspace, const struct resp_key *key, bool collects,
                         const struct store_waiter *waiter, struct resp_found *found)
{
	kvy_status status = KVY_OK;
	struct store_pin *pin;
	bool later;

	pthread_mutex_lock(&keyspace->lock);
	struct resp_hold *hold = find_hold(keyspace, key);
	uint64_t written = write_time_of(keyspace, key);
	if (hold) {
		*found = (struct resp_found){value_share(hold->value), false, collects, written};
		if (collects && --hold->reads == 0)
			end_hold(keyspace, hold);
	} else {
		status = store_acquire(keyspace->store, &key->owner, &key->name, 0, waiter, &pin,
		                       &later);
	}
	pthread_mutex_unlock(&keyspace->lock);
	if (!hold && status == KVY_OK)
		*found = (struct resp_found){value_create(keyspace->store, pin), later, false,
		                             written};
	return status;
}

static uint64_t wall_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* Later stamps are then above this one, even where it came from a clock that is ahead. */
static void witness(struct resp_keyspace *keyspace, uint64_t stamp)
{
	uint64_t latest = keyspace->latest;

	while (latest < stamp && !atomic_compare_exchange_weak(&keyspace->latest, &latest, stamp))
		continue;
}

bool keyspace_accepts(struct resp_keyspace *keyspace, const struct resp_found *found,
                      const struct value_trailer *trailer)
{
	witness(keyspace, trailer->stamp);
	return trailer->stamp >= found->written &&
	       (found->promised || !trailer->expiry || wall_clock() < trailer->expiry);
}

void keyspace_discard(struct resp_keyspace *keyspace, const struct resp_key *key,
                      const struct resp_found *found, bool damaged)
{
	uint64_t generation = store_pin_generation(found->value->pin);

	if (damaged)
		store_suspect(keyspace->store, &key->owner, &key->name, generation);
	else
		store_invalidate(keyspace->store, &key->owner, &key->name, generation);
	pthread_mutex_lock(&keyspace->lock);
	struct resp_hold *hold = find_hold(keyspace, key);
	if (hold && hold->value == found->value)
		end_hold(keyspace, hold);
	pthread_mutex_unlock(&keyspace->lock);
}

/* Under the lock. Removes the key's value, and outdates every copy that was made before now. */
static bool clear(struct resp_keyspace *keyspace, const struct resp_key *key, uint64_t *stamp)
{
	witness(keyspace, wall_clock());
	*stamp = ++keyspace->latest;
	write_times_set(&keyspace->write_times, &key->tenant->write_times, &key->name.key, *stamp);
	end_hold(keyspace, find_hold(keyspace, key));
	return store_invalidate(keyspace->store, &key->owner, &key->name, 0) == KVY_OK;
}

bool keyspace_set(struct resp_keyspace *keyspace, const struct resp_key *key,
                  struct store_write *write, struct payload *payload, kvy_duration lifetime)
{
	uint64_t expiry = lifetime ? wall_clock() + (uint64_t)lifetime : 0;
	uint64_t stamp, generation;
	bool later;

	pthread_mutex_lock(&keyspace->lock);
	clear(keyspace, key, &stamp);
	payload_write_trailer(payload, stamp, expiry);
	kvy_status status = store_commit(keyspace->store, write, payload->checksum, false, NULL,
	                                 &generation, &later);
	pthread_mutex_unlock(&keyspace->lock);
	return status == KVY_OK;
}

bool keyspace_delete(struct resp_keyspace *keyspace, const struct resp_key *key)
{
	uint64_t stamp;

	pthread_mutex_lock(&keyspace->lock);
	bool held = clear(keyspace, key, &stamp);
	pthread_mutex_unlock(&keyspace->lock);
	return held;
}
