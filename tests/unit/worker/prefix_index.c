#include "worker/directory/prefix_index.h"
#include "base/resume_hash.h"

#include <criterion/criterion.h>

#define HASHES 4
#define LAYOUT 7

static struct prefix_index *prefixes;
static enum store_tier tiers[HASHES + 1]; /* as announced, by hash */
static enum store_tier resumes[HASHES + 1];
static long announced;
static const uint64_t hashes[HASHES] = {1, 2, 3, 4};
static const uint32_t ends[HASHES] = {256, 512, 768, 1024};
static const struct prompt_hashes prompt = {hashes, ends, HASHES, 1024};

static void on_announced(void *context, const struct store_event *event)
{
	(void)context;
	announced += event->tier ? 1 : -1;
	if (event->hint <= HASHES)
		tiers[event->hint] = event->tier;
	if (resume_hash(event->hint) <= HASHES)
		resumes[resume_hash(event->hint)] = event->tier;
}

static void create(void)
{
	prefixes = prefix_index_create(on_announced, NULL);
}

static void destroy(void)
{
	prefix_index_destroy(prefixes);
}

TestSuite(prefix_index, .init = create, .fini = destroy);

static void move(uint64_t block, enum store_tier tier)
{
	prefix_index_follow(prefixes, &(struct store_event){block, LAYOUT, tier});
}

Test(prefix_index, a_hash_follows_its_block_through_the_tiers_and_goes_with_it)
{
	const struct store_event chain[] = {{101, LAYOUT, TIER_RAM}, {102, LAYOUT, TIER_NONE}};

	prefix_index_bind(prefixes, &prompt, chain, 2);
	cr_assert(tiers[2] == TIER_RAM && tiers[4] == TIER_NONE);
	move(102, TIER_RAM);
	move(101, TIER_DISK);
	cr_assert(tiers[2] == TIER_DISK && tiers[4] == TIER_RAM);
	move(102, TIER_NONE);
	cr_assert(tiers[2] == TIER_DISK && tiers[4] == TIER_NONE);
	move(101, TIER_NONE);
	cr_assert_eq(prefix_index_count(prefixes), 0);
}

Test(prefix_index, the_last_three_hashes_before_a_snapshot_resume_while_it_is_held)
{
	prefix_index_bind_snapshot(prefixes, &prompt, 16, 16,
	                           &(struct store_event){201, LAYOUT, TIER_RAM});
	cr_assert(!resumes[1] && resumes[2] && resumes[3] && resumes[4] == TIER_RAM);
	cr_assert_eq(tiers[4], TIER_NONE);
	move(201, TIER_DISK);
	cr_assert_eq(resumes[2], TIER_DISK);
	move(201, TIER_NONE);
	cr_assert(!resumes[2] && !resumes[3] && !resumes[4] && prefix_index_count(prefixes) == 0);
}

Test(prefix_index, no_hash_past_a_snapshot_resumes)
{
	prefix_index_bind_snapshot(prefixes, &prompt, 0, 16,
	                           &(struct store_event){201, LAYOUT, TIER_RAM});
	prefix_index_bind_snapshot(prefixes, &prompt, 3, 16,
	                           &(struct store_event){202, LAYOUT, TIER_RAM});
	cr_assert_eq(prefix_index_count(prefixes), 0);
	prefix_index_bind_snapshot(prefixes, &prompt, 11, 16,
	                           &(struct store_event){203, LAYOUT, TIER_RAM});
	cr_assert(resumes[1] && resumes[2] && !resumes[3]);
}

Test(prefix_index, a_snapshot_that_was_only_tried_takes_no_hash_from_one_that_is_held)
{
	prefix_index_bind_snapshot(prefixes, &prompt, 8, 16,
	                           &(struct store_event){201, LAYOUT, TIER_RAM});
	prefix_index_bind_snapshot(prefixes, &prompt, 16, 16,
	                           &(struct store_event){202, LAYOUT, TIER_NONE});
	cr_assert(resumes[2] == TIER_RAM && !resumes[3]);
	move(202, TIER_DISK);
	cr_assert(resumes[2] == TIER_RAM && resumes[3] == TIER_DISK && resumes[4] == TIER_DISK);
}

Test(prefix_index, a_dump_in_pages_lists_each_held_hash_once)
{
	struct prefix_index_cursor cursor = {0};
	struct store_event notes[3];
	uint64_t sum = 0;

	prefix_index_remember(prefixes, &prompt);
	for (size_t count; (count = prefix_index_dump(prefixes, &cursor, notes, 3));)
		while (count--)
			sum += 1U << notes[count].hint * 4;
	cr_assert_eq(sum, 0x11110);
}

/* The frontend's memory is what the workers announce. */
Test(prefix_index, endless_new_prompts_announce_a_bounded_number_of_hashes)
{
	for (uint64_t hash = 1; hash <= 3 * PREFIX_INDEX_MAX_UNSTORED; hash++) {
		const struct prompt_hashes one = {&hash, ends, 1, 256};

		if (hash % 2)
			prefix_index_remember(prefixes, &one);
		else
			prefix_index_bind(prefixes, &one,
			                  &(struct store_event){~hash, LAYOUT, TIER_NONE}, 1);
	}
	cr_assert_eq(prefix_index_count(prefixes), PREFIX_INDEX_MAX_UNSTORED);
	cr_assert_eq(announced, (long)PREFIX_INDEX_MAX_UNSTORED / 2);
	cr_assert_eq(tiers[1], TIER_NONE);
}
