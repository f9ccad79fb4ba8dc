#include "worker/ties.h"
#include "base/mark.h"

#include <criterion/criterion.h>

#define MARKS 4
#define LAYOUT 7

static struct ties *ties;
static enum store_tier tiers[MARKS + 1]; /* as announced, by mark */
static enum store_tier resumes[MARKS + 1];
static long announced;
static const uint64_t marks[MARKS] = {1, 2, 3, 4};
static const uint32_t ends[MARKS] = {256, 512, 768, 1024};
static const struct prompt_marks prompt = {marks, ends, MARKS, 1024};

static void on_announced(void *context, const struct store_event *note)
{
	(void)context;
	announced += note->tier ? 1 : -1;
	if (note->hint <= MARKS)
		tiers[note->hint] = note->tier;
	if (resume_mark(note->hint) <= MARKS)
		resumes[resume_mark(note->hint)] = note->tier;
}

static void create(void)
{
	ties = ties_create(on_announced, NULL);
}

static void destroy(void)
{
	ties_destroy(ties);
}

TestSuite(ties, .init = create, .fini = destroy);

static void move(uint64_t block, enum store_tier tier)
{
	ties_follow(ties, &(struct store_event){block, LAYOUT, tier});
}

Test(ties, a_mark_follows_its_block_through_the_tiers_and_goes_with_it)
{
	const struct store_event chain[] = {{101, LAYOUT, TIER_RAM}, {102, LAYOUT, TIER_NONE}};

	ties_bind(ties, &prompt, chain, 2);
	cr_assert(tiers[2] == TIER_RAM && tiers[4] == TIER_NONE);
	move(102, TIER_RAM);
	move(101, TIER_DISK);
	cr_assert(tiers[2] == TIER_DISK && tiers[4] == TIER_RAM);
	move(102, TIER_NONE);
	cr_assert(tiers[2] == TIER_DISK && tiers[4] == TIER_NONE);
	move(101, TIER_NONE);
	cr_assert_eq(ties_count(ties), 0);
}

Test(ties, the_last_three_marks_before_a_snapshot_resume_while_it_is_held)
{
	ties_bind_snapshot(ties, &prompt, 16, 16, &(struct store_event){201, LAYOUT, TIER_RAM});
	cr_assert(!resumes[1] && resumes[2] && resumes[3] && resumes[4] == TIER_RAM);
	cr_assert_eq(tiers[4], TIER_NONE);
	move(201, TIER_DISK);
	cr_assert_eq(resumes[2], TIER_DISK);
	move(201, TIER_NONE);
	cr_assert(!resumes[2] && !resumes[3] && !resumes[4] && ties_count(ties) == 0);
}

Test(ties, no_mark_past_a_snapshot_resumes)
{
	ties_bind_snapshot(ties, &prompt, 0, 16, &(struct store_event){201, LAYOUT, TIER_RAM});
	ties_bind_snapshot(ties, &prompt, 3, 16, &(struct store_event){202, LAYOUT, TIER_RAM});
	cr_assert_eq(ties_count(ties), 0);
	ties_bind_snapshot(ties, &prompt, 11, 16, &(struct store_event){203, LAYOUT, TIER_RAM});
	cr_assert(resumes[1] && resumes[2] && !resumes[3]);
}

Test(ties, a_snapshot_that_was_only_tried_takes_no_mark_from_one_that_is_held)
{
	ties_bind_snapshot(ties, &prompt, 8, 16, &(struct store_event){201, LAYOUT, TIER_RAM});
	ties_bind_snapshot(ties, &prompt, 16, 16, &(struct store_event){202, LAYOUT, TIER_NONE});
	cr_assert(resumes[2] == TIER_RAM && !resumes[3] && ties_count(ties) == 2);
}

Test(ties, a_dump_in_pages_lists_each_held_mark_once)
{
	struct ties_cursor cursor = {0};
	struct store_event notes[3];
	uint64_t sum = 0;

	ties_remember(ties, &prompt);
	for (size_t count; (count = ties_dump(ties, &cursor, notes, 3));)
		while (count--)
			sum += 1U << notes[count].hint * 4;
	cr_assert_eq(sum, 0x11110);
}

/* The frontend's memory is what the workers announce. */
Test(ties, endless_new_prompts_announce_a_bounded_number_of_marks)
{
	for (uint64_t mark = 1; mark <= 3 * TIES_MAX_LOOSE; mark++) {
		const struct prompt_marks one = {&mark, ends, 1, 256};

		if (mark % 2)
			ties_remember(ties, &one);
		else
			ties_bind(ties, &one, &(struct store_event){~mark, LAYOUT, TIER_NONE}, 1);
	}
	cr_assert_eq(ties_count(ties), TIES_MAX_LOOSE);
	cr_assert_eq(announced, (long)TIES_MAX_LOOSE / 2);
	cr_assert_eq(tiers[1], TIER_NONE);
}
