/* What the Redis listener keeps beside the store, where no client can reach or wait for it. */
#include "worker/resp/keyspace.h"

#include <criterion/criterion.h>

#define SIZE (3 * LINK_PIECE + 5)

static struct store *store;
static struct resp_keyspace *keyspace;
static struct resp_key key;

static void start(void)
{
	const struct block_scope scope = value_scope("tenant", "");
	struct error error;

	store = store_create(&(struct store_config){.ram_budget = 8 * MIB}, &error);
	store_set_tenants(store, 1, &(struct store_tenant_limits){.max_pins = 1}, 1);
	keyspace = keyspace_create(store);
	key.tenant = keyspace_tenant(keyspace, key.owner.tenant_id);
	key.name = value_name(&scope, "k", 1);
}

static void stop(void)
{
	keyspace_destroy(keyspace);
	store_destroy(store);
}

TestSuite(keyspace, .init = start, .fini = stop);

static struct store_write *write_value(struct payload *payload)
{
	static const char bytes[SIZE];
	struct store_write *write;

	cr_assert_eq(
		store_reserve(store, &key.owner, &key.name, NULL, SIZE + VALUE_OVERHEAD, &write),
		KVY_OK);
	*payload = payload_begin(write, &key.name);
	payload_write(payload, bytes, SIZE);
	return write;
}

static void set(kvy_duration lifetime)
{
	struct payload payload;
	struct store_write *write = write_value(&payload);

	cr_assert(keyspace_set(keyspace, &key, write, &payload, lifetime));
}

static void pull_from_peer(uint64_t stamp, uint64_t expiry)
{
	struct payload payload;
	struct store_write *write = write_value(&payload);

	payload_write_trailer(&payload, stamp, expiry);
	cr_assert_eq(store_commit(store, write, payload.checksum, false, NULL, &(uint64_t){0},
	                          &(bool){false}),
	             KVY_OK);
}

static struct resp_found find(bool collects)
{
	struct resp_found found;

	cr_assert_eq(keyspace_find(keyspace, &key, collects, NULL, &found), KVY_OK);
	return found;
}

static enum check_result inspect(const struct resp_found *found, struct value_check *check)
{
	enum check_result result = UNFINISHED;

	value_check_begin(check, found->value, &key.name);
	while (result == UNFINISHED)
		result = value_check_step(check, found->value);
	return result;
}

static bool get(void)
{
	struct resp_found found = find(true);
	struct value_check check;

	cr_assert_eq(inspect(&found, &check), INTACT);
	bool accepted = keyspace_accepts(keyspace, &found, &check.trailer);
	value_release(found.value);
	return accepted;
}

static void exists(kvy_time now)
{
	struct resp_found found = find(false);

	keyspace_hold(keyspace, &key, &found, now);
	value_release(found.value);
}

/* The tenant may have one pin. */
static bool is_held(void)
{
	struct store_pin *pin;
	kvy_status status =
		store_acquire(store, &key.owner, &key.name, 0, NULL, &pin, &(bool){false});

	if (status == KVY_OK)
		store_release(store, pin);
	return status == KVY_QUOTA_EXCEEDED;
}

Test(keyspace, quarantines_a_value_that_changed_in_ram_even_while_held)
{
	struct value_check check;

	set(0);
	exists(0);
	struct resp_found found = find(false);
	((char *)store_pin_payload(found.value->pin).runs->iov_base)[7] ^= 1;
	cr_assert_eq(inspect(&found, &check), DAMAGED);
	keyspace_discard(keyspace, &key, &found, true);
	value_release(found.value);
	cr_assert_eq(keyspace_find(keyspace, &key, true, NULL, &found), KVY_MISS_QUARANTINED);
	set(0);
	cr_assert(get());
}

Test(keyspace, holds_a_value_for_one_get_after_each_exists)
{
	set(0);
	exists(0);
	exists(0);
	cr_assert(get() && is_held());
	cr_assert(get() && !is_held());
}

Test(keyspace, ends_a_hold_ten_seconds_after_the_last_exists)
{
	set(0);
	exists(0);
	exists(5 * SECOND);
	keyspace_end_holds(keyspace, 15 * SECOND - 1);
	cr_assert(is_held());
	keyspace_end_holds(keyspace, 15 * SECOND);
	cr_assert(!is_held());
}

Test(keyspace, makes_no_hold_on_a_value_that_was_deleted_while_it_was_verified)
{
	set(0);
	struct resp_found found = find(false);
	cr_assert(keyspace_delete(keyspace, &key));
	keyspace_hold(keyspace, &key, &found, 0);
	value_release(found.value);
	cr_assert_eq(keyspace_find(keyspace, &key, true, NULL, &found), KVY_MISS_ABSENT);
}

Test(keyspace, serves_an_expired_value_only_to_the_get_that_was_promised_it)
{
	pull_from_peer(1, 2);
	exists(0);
	cr_assert(get());
	cr_assert(!get());
}

Test(keyspace, outdates_a_value_that_it_served_though_the_peers_clock_is_ahead)
{
	const uint64_t future = UINT64_MAX / 2;

	pull_from_peer(future, 0);
	cr_assert(get());
	keyspace_delete(keyspace, &key);
	pull_from_peer(future, 0);
	cr_assert(!get());
}

static struct digest numbered(uint64_t number)
{
	return digest_of(&number, sizeof(number));
}

Test(write_times, leave_each_tenant_its_share_of_the_most_recent)
{
	struct write_time_list early = {0}, quiet = {0}, loud = {0};
	struct digest keys[301];
	struct write_times write_times;

	write_times_init(&write_times, 90);
	write_times_add_list(&write_times, &early);
	write_times_add_list(&write_times, &quiet);
	write_times_add_list(&write_times, &loud);
	for (uint64_t i = 1; i <= 300; i++) {
		keys[i] = numbered(i);
		write_times_set(&write_times, &early, &keys[i], i);
	}
	for (uint64_t i = 1; i <= 30; i++)
		write_times_set(&write_times, &quiet, &keys[i], i);
	for (uint64_t i = 2; i <= 300; i++) {
		write_times_set(&write_times, &loud, &keys[i], i);
		write_times_set(&write_times, &loud, &keys[1], i);
	}
	cr_assert_eq(write_times.count, 90);
	for (uint64_t i = 2; i <= 300; i++) {
		cr_assert_eq(write_times_get(&write_times, &early, &keys[i]), i > 270 ? i : 0);
		cr_assert_eq(write_times_get(&write_times, &quiet, &keys[i]), i <= 30 ? i : 0);
		cr_assert_eq(write_times_get(&write_times, &loud, &keys[i]), i > 271 ? i : 0);
	}
	cr_assert_eq(write_times_get(&write_times, &loud, &keys[1]), 300);
	write_times_finish(&write_times);
}
