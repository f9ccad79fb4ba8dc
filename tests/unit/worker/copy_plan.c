#include "worker/copies/copy_plan.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define MOST 4096

static struct block_listing blocks[MOST];
static size_t count;
static struct copy_plan plan;

static void finish(void)
{
	copy_plan_finish(&plan);
}

TestSuite(copy_plan, .fini = finish);

/* A block is named by a letter; parent is 0 for none. */
static struct block_listing *add(char name, char parent, float worth, uint32_t age)
{
	blocks[count] = (struct block_listing){.name.key = {{(uint8_t)name}},
	                                       .parent = {{(uint8_t)parent}},
	                                       .has_parent = parent != 0,
	                                       .size = 1,
	                                       .worth = worth,
	                                       .age = age};
	return &blocks[count++];
}

/* The batches' letters, with a space after each batch. */
static const char *make(uint64_t max_bytes)
{
	static char text[64];
	size_t length = 0;

	plan = copy_plan_make(blocks, count, &(struct copy_survey){.max_bytes = max_bytes});
	for (size_t i = 0; i < plan.count; i++) {
		for (size_t key = 0; key < plan.batches[i].count; key++)
			text[length++] = (char)plan.batches[i].keys[key].bytes[0];
		text[length++] = ' ';
	}
	text[length] = '\0';
	return text;
}

Test(copy_plan, of_nothing_is_empty)
{
	cr_assert_str_eq(make(UINT64_MAX), "");
}

Test(copy_plan, begins_with_the_chain_of_the_most_valuable_block)
{
	add('a', 0, 2, 0);
	add('b', 'a', 2, 0);
	add('x', 0, 1, 0);
	add('y', 'x', 3, 0);
	add('z', 'y', 1, 0);
	add('n', 0, 2, 9);
	cr_assert_str_eq(make(UINT64_MAX), "xyz ab n ");
	cr_assert_eq(plan.blocks, 6);
}

Test(copy_plan, follows_a_prefix_into_the_branch_that_was_used_last)
{
	add('a', 0, 9, 0);
	add('o', 'a', 2, 50);
	add('n', 'a', 1, 5);
	add('m', 'n', 1, 4);
	cr_assert_str_eq(make(UINT64_MAX), "anm o ");
}

Test(copy_plan, fills_a_batch_with_its_own_branches_and_with_no_others)
{
	add('a', 0, 9, 0)->size = 4 * STORE_PAGE;
	add('b', 'a', 9, 0);
	add('x', 0, 8, 0)->size = 4 * STORE_PAGE;
	add('y', 'x', 8, 0);
	add('t', 'x', 3, 9);
	add('s', 'a', 2, 9);
	add('L', 0, 1, 0)->size = 64 * 7 * STORE_PAGE; /* which makes a batch 7 pages */
	cr_assert_str_eq(make(UINT64_MAX), "abs xyt L ");
}

Test(copy_plan, never_mixes_owners_or_layouts)
{
	add('a', 0, 9, 0);
	add('b', 'a', 8, 0)->owner.epoch = 1;
	add('c', 'a', 7, 0)->name.layout.bytes[0] = 1;
	add('d', 0, 6, 0);
	add('L', 0, 1, 0)->size = 64 * 7 * STORE_PAGE;
	cr_assert_str_eq(make(UINT64_MAX), "ad b c L ");
	cr_assert_eq(plan.batches[1].owner.epoch, 1);
	cr_assert_eq(plan.batches[2].layout.bytes[0], 1);
}

Test(copy_plan, takes_each_block_of_a_loop_once)
{
	add('a', 'b', 2, 0);
	add('b', 'a', 1, 0);
	cr_assert_str_eq(make(UINT64_MAX), "ba ");
}

Test(copy_plan, adds_no_chain_past_its_limit)
{
	add('a', 0, 3, 0);
	add('b', 0, 2, 0);
	add('c', 0, 1, 0);
	cr_assert_str_eq(make(2 * STORE_PAGE), "a b ");
}

Test(copy_plan, puts_many_single_blocks_in_few_batches)
{
	for (uint32_t i = 0; i < MOST; i++)
		memcpy(add(0, 0, 1, i)->name.key.bytes, &i, sizeof(i));
	plan = copy_plan_make(blocks, count, &(struct copy_survey){.max_bytes = UINT64_MAX});
	cr_assert_eq(plan.count, 64);
	cr_assert_eq(plan.batches[1].keys[0].bytes[0], 64, "the younger come first");
}
