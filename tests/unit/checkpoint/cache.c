#include "rig.h"

#include <stdatomic.h>
#include <unistd.h>

static void start_with_models(void)
{
	rig_start();
	write_noise("a", MIB, 1);
	write_noise("b", MIB, 2);
	write_noise("c", MIB, 3);
	write_noise("big", 3 * MIB, 4);
}

TestSuite(cache, .init = start_with_models, .fini = rig_stop);

static bool is_here(const char *model)
{
	return access(staged_path(PATHS(model), "0"), F_OK) == 0;
}

static void assert_refused(const char *model, const char *needed, const char *available)
{
	struct staging_order order = {must_open(PATHS(model)), .release_when_done = true};

	order_start(&order);
	RUN_UNTIL(order.reports);
	assert_mentions(order.failure, needed);
	assert_mentions(order.failure, available);
	cr_assert_eq(order.asked, 1, "a chunk was asked for");
	cr_assert_not(is_here(model));
}

Test(cache, the_least_recently_used_goes_first_across_a_restart)
{
	stage(PATHS("a"));
	stage(PATHS("b"));
	stage(PATHS("a"));
	rig_reopen(2 * MIB);
	stage(PATHS("c"));

	cr_assert(is_here("a") && !is_here("b") && is_here("c"));
}

Test(cache, a_revision_in_use_is_never_collected)
{
	struct staging_order held = {.source = must_open(PATHS("a"))};

	rig_reopen(3 * MIB);
	order_start(&held);
	order_finish(&held);
	stage(PATHS("b"));
	assert_refused("big", "budget: the checkpoint needs 3 MiB (3145728 bytes)",
	               "2 MiB (2097152 bytes) is free");
	cr_assert(is_here("a") && is_here("b"), "what would not have helped was removed");

	order_release(&held);
	stage(PATHS("big"));
	cr_assert(!is_here("a") && !is_here("b"));
}

Test(cache, a_short_disk_is_found_before_the_first_chunk)
{
	rig.free_bytes = 2 * MIB;
	assert_refused("big", "disk: the checkpoint needs 3 MiB", "2 MiB (2097152 bytes) is free");
}

Test(cache, a_short_disk_collects_no_more_than_it_must)
{
	stage(PATHS("a"));
	stage(PATHS("b"));
	stage(PATHS("c"));
	cr_assert(is_here("a"));
	rig.free_bytes = 3 * MIB / 2;
	stage(PATHS("big"));

	cr_assert(!is_here("a") && !is_here("b") && is_here("c"));
}

Test(cache, room_promised_to_a_running_transfer_is_not_given_twice)
{
	struct staging_order running = {must_open(PATHS("a")), .stalls = true};

	rig.free_bytes = 7 * MIB / 2;
	order_start(&running);
	RUN_UNTIL(running.asked == 2);
	assert_refused("big", "needs 3 MiB", "2.5 MiB (2621440 bytes) is free");
	order_release(&running);
}

static struct {
	uint64_t bytes;
	_Atomic int64_t reserved;
	bool stuck;
} blocks;

static uint64_t block_bytes(UNUSED void *context)
{
	return blocks.bytes;
}

static void reserve_disk(UNUSED void *context, int64_t change)
{
	blocks.reserved += change;
}

static bool evict_blocks(UNUSED void *context)
{
	if ((uint64_t)blocks.reserved > rig.free_bytes && !blocks.stuck) {
		blocks.bytes -= blocks.reserved - rig.free_bytes;
		rig.free_bytes = blocks.reserved;
	}
	return !blocks.stuck;
}

static void fill_disk_with_blocks(uint64_t bytes)
{
	rig.free_bytes = MIB / 2;
	blocks.bytes = bytes;
	checkpoint_cache_set_evictable(
		rig.cache,
		&(struct evictable_files){block_bytes, reserve_disk, evict_blocks, NULL});
}

Test(cache, evictable_files_give_way_and_leave_room_until_the_transfer_ends)
{
	struct staging_order order = {must_open(PATHS("big")), .stalls = true};

	fill_disk_with_blocks(4 * MIB);
	order_start(&order);
	RUN_UNTIL(order.asked == 2);
	cr_assert(blocks.bytes > MIB && blocks.bytes < 3 * MIB / 2);
	cr_assert_eq(blocks.reserved, 3 * MIB);
	order_release(&order);
	RUN_UNTIL(blocks.reserved == 0);
	stage(PATHS("big"));
	RUN_UNTIL(blocks.reserved == 0);
}

Test(cache, evictable_files_that_would_not_do_are_counted_and_kept)
{
	fill_disk_with_blocks(2 * MIB);
	assert_refused("big", "needs 3 MiB", "2.5 MiB (2621440 bytes) is free");
	cr_assert(blocks.bytes == 2 * MIB && blocks.reserved == 0);
}

Test(cache, evictable_files_that_cannot_be_removed_are_named)
{
	fill_disk_with_blocks(4 * MIB);
	blocks.stuck = true;
	assert_refused("big", "needs 3 MiB", "evicting blocks from the disk did not free");
	cr_assert_eq(blocks.reserved, 0);
}

Test(cache, what_is_not_a_revision_is_left_alone)
{
	write_noise("cache/notes/files/big", 2 * MIB, 5);
	rig_reopen(MIB);
	stage(PATHS("a"));
	stage(PATHS("b"));

	cr_assert_not(is_here("a"));
	cr_assert_eq(access("cache/notes/files/big", F_OK), 0);
}

Test(cache, a_directory_takes_one_cache_at_a_time)
{
	struct error error;

	cr_assert_null(checkpoint_cache_open(rig.loop, "cache", 0, &error));
	assert_mentions(error.message, "in use");
}
