/* Chain sets, surveys and the share of second copies, on real stores. */
#include "../store/rig.h"
#include "base/message.h"
#include "worker/copies/chain_set.h"
#include "worker/copies/copy_plan.h"
#include "worker/copies/copy_share.h"

#include <criterion/criterion.h>

#define STORE_PAGES 100

static struct store_rig source, target;
static struct prefix_index *source_index, *target_index;
static uint64_t announced[8];
static size_t announced_count;

static void on_announced(void *context, const struct store_event *event)
{
	if (context)
		announced[announced_count++] = event->hint;
}

static void start(void)
{
	source.config.ram_budget = target.config.ram_budget = STORE_PAGES * PAGE;
	rig_start(&source);
	rig_start(&target);
	source_index = prefix_index_create(on_announced, NULL);
	target_index = prefix_index_create(on_announced, announced);
}

static void finish(void)
{
	prefix_index_destroy(source_index);
	prefix_index_destroy(target_index);
	rig_finish(&source);
	rig_finish(&target);
}

TestSuite(copies, .init = start, .fini = finish);

/* Chains begin at multiples of 100. */
static struct block block_of(uint32_t id)
{
	return (struct block){.id = id, .size = 10, .follows = id % 100 != 0};
}

static void put_run(struct store_rig *rig, uint32_t first, uint32_t count)
{
	for (uint32_t id = first; id < first + count; id++)
		cr_assert_eq(rig_put(rig, block_of(id), NULL), KVY_OK);
}

static Kvy__ChainSet *chain_to(uint32_t id, size_t *whole)
{
	const struct block_name name = rig_name(block_of(id));

	return chain_set_build(source.store, source_index,
	                       &(struct chain_ends){rig_owner(0, 0), name.layout, &name.key, 1},
	                       whole);
}

static void mark(uint64_t hash, uint32_t id)
{
	const struct block_name name = rig_name(block_of(id));
	const struct store_event block = {block_hint(rig_owner(0, 0).tenant_id, &name.key),
	                                  block_layout_tag(&name.layout), TIER_RAM};

	prefix_index_adopt(source_index, hash, &block, id % 100);
}

Test(copies, a_set_has_the_blocks_before_its_end_and_only_those_held_announce_their_hashes)
{
	bool held[3];
	size_t whole;

	put_run(&source, 100, 4);
	for (uint32_t i = 0; i < 4; i++)
		mark(70 + i, 100 + i);
	Kvy__ChainSet *chains = chain_to(102, &whole);
	cr_assert(chains_are_valid(chains));
	cr_assert(whole == 1 && chains_count(chains) == 3 && chains->bytes == 30);
	cr_assert_arr_eq(chains->parents, ((uint32_t[]){0, 1, 2}), 3 * sizeof(uint32_t));
	cr_assert_eq(chains->n_marks, 3);

	put_run(&target, 100, 1);
	put_run(&target, 102, 1);
	cr_assert_eq(chain_set_adopt(target.store, target_index, chains, held), 1);
	cr_assert(held[0] && !held[1] && !held[2]);
	cr_assert(announced_count == 1 && announced[0] == 70);
	message_free(chains);
}

Test(copies, a_chain_with_a_gap_begins_after_it_and_is_not_whole)
{
	size_t whole;

	put_run(&source, 100, 4);
	cr_assert_eq(rig_invalidate(&source, block_of(101)), KVY_OK);
	cr_assert_null(chain_to(101, &whole));
	Kvy__ChainSet *chains = chain_to(103, &whole);
	cr_assert(whole == 0 && chains_count(chains) == 2);
	message_free(chains);
}

Test(copies, a_part_of_a_set_is_valid_and_a_damaged_one_is_not)
{
	put_run(&source, 100, 2);
	put_run(&source, 200, 2);
	mark(7, 101);
	mark(8, 201);
	const struct block_name a = rig_name(block_of(101)), b = rig_name(block_of(201));
	const struct chain_ends ends = {rig_owner(0, 0), a.layout, (struct digest[]){a.key, b.key},
	                                2};
	Kvy__ChainSet *chains = chain_set_build(source.store, source_index, &ends, NULL);
	Kvy__ChainSet *part = chains_select(chains, (bool[]){false, false, true, true});

	cr_assert(chains_are_valid(part) && chains_count(part) == 2 && part->parents[1] == 1);
	cr_assert_arr_eq(chains_key(part, 1), &b.key, DIGEST_SIZE);
	cr_assert(part->n_marks == 1 && part->marks[0] == 8 && part->mark_blocks[0] == 1);
	uint32_t *fields[] = {&part->parents[1], &part->mark_blocks[0], &part->sizes[0]};
	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		++*fields[i];
		cr_assert_not(chains_are_valid(part));
		--*fields[i];
	}
	size_t *lengths[] = {&part->keys.len, &part->layout.len, &part->tenant_id.len,
	                     &part->n_sizes, &part->n_mark_blocks};
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		--*lengths[i];
		cr_assert_not(chains_are_valid(part));
		++*lengths[i];
	}
	message_free(part);
	message_free(chains);
}

static uint64_t count_hot(const struct digest *skipped_layout)
{
	struct copy_plan plan = copy_plan_survey(
		source.store, &(struct copy_survey){3, skipped_layout, .max_bytes = UINT64_MAX});
	uint64_t blocks = plan.blocks;

	copy_plan_finish(&plan);
	return blocks;
}

static void hit(struct store_rig *rig, uint32_t id, int times)
{
	for (uint64_t generation; times > 0; times--)
		cr_assert_eq(rig_lookup(rig, block_of(id), &generation), KVY_OK);
}

Test(copies, a_block_is_hot_once_for_so_many_hits)
{
	const struct block_name name = rig_name(block_of(100));

	put_run(&source, 100, 2);
	hit(&source, 100, 2);
	cr_assert_eq(count_hot(NULL), 0);
	hit(&source, 100, 1);
	cr_assert_eq(count_hot(NULL), 1);
	cr_assert_eq(count_hot(NULL), 0);
	hit(&source, 100, 2 * STORE_MAX_HITS + 2);
	cr_assert_eq(count_hot(&name.layout), 0);
}

static bool take(struct copy_share *share, uint32_t first, uint32_t count, kvy_time now)
{
	put_run(&source, first, count);
	Kvy__ChainSet *chains = chain_to(first + count - 1, NULL);
	bool admitted = copy_share_admit(share, chains, now);

	if (admitted)
		put_run(&target, first, count);
	copy_share_settle(share, chains);
	message_free(chains);
	return admitted;
}

Test(copies, second_copies_stay_within_their_share_and_give_way_when_they_are_old_and_unused)
{
	struct copy_share *share = copy_share_create(target.store, 10);

	put_run(&target, 100, 2); /* its own, which do not count */
	cr_assert(take(share, 100, 6, 0));
	cr_assert(take(share, 200, 6, 0));
	cr_assert_eq(copy_share_room(share, 0), 0);
	cr_assert_not(take(share, 300, 1, COPY_SHARE_TENURE - 1));

	put_run(&target, 1000, STORE_PAGES - 13); /* which leaves one page */
	hit(&target, 200, 1);
	cr_assert(take(share, 300, 2, COPY_SHARE_TENURE));
	cr_assert(rig_tier(&target, block_of(103)) && !rig_tier(&target, block_of(104)));
	cr_assert(take(share, 400, 8, COPY_SHARE_TENURE));
	cr_assert(rig_tier(&target, block_of(101)) && !rig_tier(&target, block_of(102)));
	cr_assert(rig_tier(&target, block_of(200)) && !rig_tier(&target, block_of(201)));
	cr_assert_eq(copy_share_used(share), 10 * PAGE);
	copy_share_destroy(share);
}

Test(copies, an_old_second_copy_stays_while_the_store_has_room_or_it_is_kept)
{
	struct copy_share *share = copy_share_create(target.store, 2);
	const struct block_name leaf = rig_name(block_of(201));
	const struct store_owner owner = rig_owner(0, 0);

	cr_assert(take(share, 100, 2, 0));
	cr_assert(take(share, 200, 2, COPY_SHARE_TENURE));
	cr_assert(rig_tier(&target, block_of(101)));
	cr_assert_eq(copy_share_used(share), 2 * PAGE);

	struct store_keep *keep = store_keep(target.store, &owner, &leaf, 1);
	put_run(&target, 1000, STORE_PAGES - 4);
	cr_assert(take(share, 300, 2, 2 * COPY_SHARE_TENURE));
	cr_assert(store_keep_is_whole(target.store, keep));
	store_unkeep(target.store, keep);
	copy_share_destroy(share);
}

Test(copies, a_second_copy_that_never_came_takes_no_room)
{
	struct copy_share *share = copy_share_create(target.store, 10);

	put_run(&source, 100, 4);
	Kvy__ChainSet *chains = chain_to(103, NULL);
	cr_assert(copy_share_admit(share, chains, 0));
	cr_assert_eq(copy_share_room(share, 0), 6 * PAGE);
	put_run(&target, 100, 1);
	copy_share_settle(share, chains);
	cr_assert_eq(copy_share_room(share, 0), 9 * PAGE);
	message_free(chains);
	copy_share_destroy(share);
}
