#include "expect.h"

#define LENGTH 8

TestSuite(eviction, .fini = finish);

static struct block link_of(uint32_t chain, uint32_t depth)
{
	return (struct block){chain * 100 + depth, 14, .follows = depth > 0};
}

/* Uses the leading hits, which it returns, and puts the rest. */
static uint32_t request(uint32_t chain, uint32_t length)
{
	uint32_t hits = 0;

	while (hits < length && rig_get(&rig, link_of(chain, hits), 0) == KVY_OK)
		hits++;
	for (uint32_t depth = hits; depth < length; depth++)
		if (rig_put(&rig, link_of(chain, depth), NULL) != KVY_OK)
			break;
	return hits;
}

/* The parent is looked up first, since the disk's writer may evict both between two lookups. */
static void expect_none_stranded(uint32_t chains)
{
	for (uint32_t chain = 0; chain < chains; chain++)
		for (uint32_t depth = 1; depth < LENGTH; depth++)
			if (rig_lookup(&rig, link_of(chain, depth - 1), NULL) != KVY_OK)
				cr_assert_neq(rig_lookup(&rig, link_of(chain, depth), NULL),
				              KVY_OK);
}

static void churn_chains(void)
{
	uint64_t seed = 7;

	for (int step = 0; step < 600; step++) {
		request(rig_random(&seed, 60), 1 + rig_random(&seed, LENGTH));
		if (step % 10 == 0)
			expect_none_stranded(60);
	}
}

Test(eviction, never_strands_a_block_in_ram)
{
	start(150 * PAGE, 0);
	churn_chains();
	cr_assert_eq(store_usage(rig.store).blocks, 150);
}

Test(eviction, never_strands_a_block_across_two_tiers)
{
	start(50 * PAGE, 100 * PAGE);
	churn_chains();
	rig_start(&rig);
	cr_assert_gt(store_usage(rig.store).blocks, 0);
	expect_none_stranded(60);
}

Test(eviction, a_chain_longer_than_the_store_keeps_its_start)
{
	start(5 * PAGE, 0);
	request(0, LENGTH);
	expect(rig_put(&rig, link_of(0, 5), NULL), KVY_NO_SPACE);
	cr_assert_eq(request(0, LENGTH), 5);
}

Test(eviction, a_parent_that_is_put_after_its_child_is_protected_too)
{
	start(3 * PAGE, 0);
	expect(rig_put(&rig, link_of(0, 2), NULL), KVY_OK);
	expect(rig_put(&rig, link_of(0, 1), NULL), KVY_OK);
	expect(rig_put(&rig, link_of(0, 0), NULL), KVY_OK);
	expect(rig_get(&rig, link_of(0, 2), 0), KVY_OK);
	request(1, 1);
	expect(rig_get(&rig, link_of(0, 2), 0), KVY_MISS_ABSENT);
	cr_assert_eq(request(0, 2), 2);
}

Test(eviction, blocks_that_name_each_other_as_parents_can_still_be_evicted)
{
	struct store_owner owner = rig_owner(0, 0);
	const uint32_t parents[] = {1, 0, 2};

	start(3 * PAGE, 0);
	for (uint32_t id = 0; id < COUNT_OF(parents); id++) {
		struct block_name name = rig_name((struct block){.id = id});
		struct block_name parent = rig_name((struct block){.id = parents[id]});
		struct store_write *write;

		expect(store_reserve(rig.store, &owner, &name, &parent.key, 1, &write), KVY_OK);
		expect(rig_commit(&rig, (struct block){id, .size = 1}, write, NULL), KVY_OK);
	}
	expect(rig_put(&rig, (struct block){9, .size = 3 * PAGE}, NULL), KVY_OK);
}

Test(eviction, with_nothing_learnt_the_oldest_unpinned_block_goes)
{
	struct store_pin *pin;

	start(4 * PAGE, 0);
	request(0, 1);
	expect(rig_pin(&rig, link_of(0, 0), 0, &pin), KVY_OK);
	for (uint32_t chain = 1; chain < 5; chain++)
		request(chain, 1);
	for (uint32_t chain = 0; chain < 5; chain++)
		expect(rig_lookup(&rig, link_of(chain, 0), NULL),
		       chain == 1 ? KVY_MISS_ABSENT : KVY_OK);
	store_release(rig.store, pin);
}

/* LRU would score nothing: 480 blocks pass between two uses of a prompt. */
Test(eviction, one_off_prompts_do_not_displace_those_that_return)
{
	uint32_t one_off = 1000;
	uint32_t hits = 0;

	start(200 * PAGE, 0);
	for (uint32_t step = 0; step < 600; step++) {
		uint32_t found = request(step % 15, LENGTH);

		hits += step >= 300 ? found : 0;
		for (int i = 0; i < 3; i++)
			request(one_off++, LENGTH);
	}
	cr_assert_geq(hits, 300 * LENGTH * 95 / 100, "%u hits", hits);
}

Test(eviction, a_new_working_set_displaces_one_that_was_hot)
{
	uint32_t one_off = 1000;
	uint32_t hits = 0;

	start(200 * PAGE, 0);
	for (uint32_t step = 0; step < 1200; step++) {
		uint32_t found = request(step / 600 * 20 + step % 20, LENGTH);

		hits += step >= 700 ? found : 0;
		request(one_off++, 1);
	}
	cr_assert_geq(hits, 500 * LENGTH * 95 / 100, "%u hits", hits);
}
