#include "block/checksum.h"
#include "expect.h"

TestSuite(states, .fini = finish);

static const struct block one = {.id = 1, .size = 14};

Test(states, only_a_committed_block_is_served)
{
	struct store_write *write;
	uint64_t committed;
	uint64_t found;

	start(MIB, 0);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_ABSENT);
	expect(rig_reserve(&rig, one, &write), KVY_OK);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_NOT_COMMITTED);
	store_write_payload(write);
	expect(rig_get(&rig, one, 0), KVY_MISS_NOT_COMMITTED);
	expect(rig_commit(&rig, one, write, &committed), KVY_OK);
	expect(rig_lookup(&rig, one, &found), KVY_OK);
	cr_assert(found == committed && found != 0);
	expect(rig_get(&rig, one, found), KVY_OK);
	expect(rig_get(&rig, one, found ^ 1), KVY_MISS_ABSENT);
}

Test(states, a_chain_lookup_gives_the_leading_hits_and_why_they_end)
{
	struct store_owner owner = rig_owner(0, 0);
	struct block_name names[40];
	struct store_hit hits[40];
	uint64_t generations[40];
	struct store_write *write;
	kvy_status status;

	start(MIB, 0);
	for (uint32_t id = 0; id < COUNT_OF(names); id++) {
		names[id] = rig_name((struct block){.id = id});
		if (id != 35)
			expect(rig_put(&rig, (struct block){id, .size = id}, &generations[id]),
			       KVY_OK);
	}
	expect(rig_reserve(&rig, (struct block){.id = 35}, &write), KVY_OK);
	cr_assert_eq(store_lookup_chain(rig.store, &owner, names, 40, hits, &status), 35);
	expect(status, KVY_MISS_NOT_COMMITTED);
	expect(rig_commit(&rig, (struct block){35, .size = 0}, write, &generations[35]), KVY_OK);
	cr_assert_eq(store_lookup_chain(rig.store, &owner, names, 40, hits, &status), 40);
	expect(status, KVY_OK);
	for (uint32_t id = 0; id < COUNT_OF(names); id++)
		cr_assert_eq(hits[id].generation, generations[id]);
}

Test(states, an_abort_leaves_nothing)
{
	struct store_write *write;

	start(MIB, 0);
	expect(rig_reserve(&rig, (struct block){1, 5000, .follows = true}, &write), KVY_OK);
	cr_assert_eq(store_usage(rig.store).ram_bytes, 2 * PAGE);
	store_abort(rig.store, write);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_ABSENT);
	cr_assert_eq(store_usage(rig.store).ram_bytes, 0);
}

Test(states, a_reservation_that_was_never_written_cannot_be_committed)
{
	struct store_write *write;
	uint64_t generation;
	bool later;

	start(MIB, 0);
	expect(rig_reserve(&rig, one, &write), KVY_OK);
	expect(store_commit(rig.store, write, 0, false, NULL, &generation, &later),
	       KVY_INVALID_ARGUMENT);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_ABSENT);
}

Test(states, the_first_commit_wins)
{
	struct block rival = {.id = 1, .size = 9000, .version = 1};
	struct store_write *early;
	uint64_t winner;
	uint64_t loser;

	start(MIB, 0);
	expect(rig_reserve(&rig, rival, &early), KVY_OK);
	expect(rig_put(&rig, one, &winner), KVY_OK);
	expect(rig_commit(&rig, rival, early, &loser), KVY_OK);
	cr_assert_eq(loser, winner);
	expect(rig_get(&rig, one, winner), KVY_OK);
	cr_assert_eq(store_usage(rig.store).ram_bytes, PAGE);
}

Test(states, layouts_of_one_key_coexist_up_to_a_limit)
{
	struct block block = one;
	struct store_owner owner = rig_owner(0, 0);
	struct block_name extra = rig_name(one);
	struct store_write *write;

	start(4 * MIB, 0);
	for (unsigned layout = 0; layout < STORE_MAX_LAYOUTS; layout++) {
		block.layout = layout;
		expect(rig_lookup(&rig, block, NULL),
		       layout ? KVY_MISS_INCOMPATIBLE : KVY_MISS_ABSENT);
		expect(rig_put(&rig, block, NULL), KVY_OK);
	}
	for (unsigned layout = 0; layout < STORE_MAX_LAYOUTS; layout++) {
		block.layout = layout;
		expect(rig_get(&rig, block, 0), KVY_OK);
	}
	extra.layout.bytes[2] = 1;
	expect(store_reserve(rig.store, &owner, &extra, NULL, 1, &write), KVY_QUOTA_EXCEEDED);
}

Test(states, a_removed_block_keeps_its_memory_until_its_reader_is_done)
{
	struct block successor = {.id = 1, .size = 14, .version = 1};
	struct store_pin *pin;

	start(2 * PAGE, 0);
	expect(rig_put(&rig, one, NULL), KVY_OK);
	expect(rig_pin(&rig, one, 0, &pin), KVY_OK);
	expect(rig_invalidate(&rig, one), KVY_OK);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_EVICTING);
	expect(rig_put(&rig, successor, NULL), KVY_OK);
	expect(rig_get(&rig, successor, 0), KVY_OK);
	expect(rig_put(&rig, (struct block){2, .size = 2 * PAGE}, NULL), KVY_NO_SPACE);
	cr_assert(rig_matches(pin, one));
	store_release(rig.store, pin);
	expect(rig_put(&rig, (struct block){2, .size = 2 * PAGE}, NULL), KVY_OK);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_ABSENT);
}

Test(states, a_suspected_block_is_quarantined_only_if_it_is_bad_and_a_put_heals_it)
{
	struct store_owner owner = rig_owner(0, 0);
	struct block_name name = rig_name(one);
	struct store_pin *pin;
	uint64_t generation;

	start(MIB, 0);
	expect(rig_put(&rig, one, &generation), KVY_OK);
	store_suspect(rig.store, &owner, &name, generation);
	expect(rig_pin(&rig, one, generation, &pin), KVY_OK);
	*(uint8_t *)store_pin_payload(pin).runs[0].iov_base ^= 1;
	store_release(rig.store, pin);
	store_suspect(rig.store, &owner, &name, generation);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_QUARANTINED);
	expect(rig_get(&rig, one, generation), KVY_MISS_QUARANTINED);
	expect(rig_put(&rig, one, NULL), KVY_OK);
	expect(rig_get(&rig, one, 0), KVY_OK);
	expect(rig_get(&rig, one, generation), KVY_MISS_ABSENT);
}

Test(states, only_the_latest_quarantines_are_remembered)
{
	struct store_owner owner = rig_owner(0, 0);

	start(MIB, 0);
	for (uint32_t id = 0; id <= STORE_MAX_QUARANTINED; id++) {
		struct block_name name = rig_name((struct block){.id = id});
		struct store_write *write;
		uint64_t generation;
		bool later;

		expect(store_reserve(rig.store, &owner, &name, NULL, 0, &write), KVY_OK);
		expect(store_commit(rig.store, write, ~checksum_begin(&name), false, NULL,
		                    &generation, &later),
		       KVY_OK);
		store_suspect(rig.store, &owner, &name, generation);
	}
	expect(rig_lookup(&rig, (struct block){.id = 0}, NULL), KVY_MISS_ABSENT);
	expect(rig_lookup(&rig, (struct block){.id = 1}, NULL), KVY_MISS_QUARANTINED);
	cr_assert_eq(store_usage(rig.store).ram_bytes, 0);
}

Test(states, blocks_of_no_bytes_to_256_mib_work_in_both_tiers_and_larger_ones_are_refused)
{
	const size_t sizes[] = {0, 1, 4097, 64 * KIB - 1, 64 * KIB, MIB + 14, KVY_MAX_BLOCK_BYTES};

	start(300 * MIB, GIB);
	expect(rig_put(&rig, (struct block){.size = KVY_MAX_BLOCK_BYTES + 1}, NULL), KVY_TOO_LARGE);
	for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
		expect(rig_put(&rig, (struct block){i, sizes[i], .durable = true}, NULL), KVY_OK);
		expect(rig_get(&rig, (struct block){i, .size = sizes[i]}, 0), KVY_OK);
	}
	rig_start(&rig);
	for (uint32_t i = 0; i < COUNT_OF(sizes); i++)
		expect(rig_get(&rig, (struct block){i, .size = sizes[i]}, 0), KVY_OK);
}

Test(states, a_put_that_can_never_fit_evicts_nothing)
{
	start(MIB, 0);
	expect(rig_put(&rig, one, NULL), KVY_OK);
	expect(rig_put(&rig, (struct block){2, .size = MIB + 1}, NULL), KVY_NO_SPACE);
	expect(rig_get(&rig, one, 0), KVY_OK);
}

Test(states, a_durable_put_needs_a_disk)
{
	start(MIB, 0);
	expect(rig_put(&rig, (struct block){1, 14, .durable = true}, NULL), KVY_NO_SPACE);
	expect(rig_lookup(&rig, one, NULL), KVY_MISS_ABSENT);
}

Test(states, a_dump_lists_each_block_once_while_the_index_grows)
{
	enum {
		OLD = 500
	};
	uint64_t hints[OLD];
	unsigned seen[OLD] = {0};
	uint64_t cursor = 0;
	struct store_event events[3];
	uint32_t id = 0;

	start(64 * MIB, 0);
	for (; id < OLD; id++) {
		struct block_name name = rig_name((struct block){.id = id});

		hints[id] = block_hint(rig_owner(0, 0).tenant_id, &name.key);
		expect(rig_put(&rig, (struct block){id, .size = 1}, NULL), KVY_OK);
	}
	for (size_t count; (count = store_dump(rig.store, &cursor, events, COUNT_OF(events)));) {
		for (size_t i = 0; i < count * OLD; i++)
			seen[i % OLD] += events[i / OLD].hint == hints[i % OLD];
		for (int i = 0; i < 50 && id < 6000; i++)
			expect(rig_put(&rig, (struct block){id++, .size = 1}, NULL), KVY_OK);
	}
	for (size_t i = 0; i < OLD; i++)
		cr_assert_eq(seen[i], 1);
}
