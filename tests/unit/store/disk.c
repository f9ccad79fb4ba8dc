#include "base/file.h"
#include "expect.h"
#include "faults.h"
#include "store/internal.h"

#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(disk, .fini = finish);

static const struct block cached = {.id = 1, .size = 100000};
static const struct block durable = {.id = 1, .size = 100000, .durable = true};

Test(disk, adds_capacity_beyond_ram_and_a_hit_promotes)
{
	struct block block = cached;

	start(MIB, 16 * MIB);
	for (block.id = 0; block.id < 40; block.id++) {
		expect(rig_put(&rig, block, NULL), KVY_OK);
		AWAIT(rig_count_files(&rig) + 1 >= block.id);
	}
	cr_assert_eq(rig_tier(&rig, cached), TIER_DISK);
	expect(rig_get(&rig, cached, 0), KVY_OK);
	cr_assert_eq(rig_tier(&rig, cached), TIER_RAM);
	for (block.id = 0; block.id < 40; block.id++)
		expect(rig_get(&rig, block, 0), KVY_OK);
	cr_assert_leq(store_usage(rig.store).ram_bytes, MIB);
}

Test(disk, past_the_allowance_for_wear_only_a_block_that_is_used_again_is_written)
{
	struct block marker = {.id = 2, .size = cached.size};

	start(MIB / 2, MIB);
	rig.store->writeback.wear_budget = -(double)GIB;
	expect(rig_put(&rig, cached, NULL), KVY_OK);
	expect(rig_put(&rig, marker, NULL), KVY_OK);
	AWAIT(rig_lookup(&rig, cached, NULL) == KVY_OK && rig_count_files(&rig) == 1);
	rig_start(&rig);
	expect(rig_get(&rig, cached, 0), KVY_OK);
	expect(rig_get(&rig, marker, 0), KVY_MISS_ABSENT);
}

Test(disk, a_durable_chain_may_be_longer_than_ram)
{
	start(3 * PAGE, MIB);
	for (uint32_t id = 0; id < 20; id++)
		expect(rig_put(&rig, (struct block){id, 14, .follows = id, .durable = true}, NULL),
		       KVY_OK);
	for (uint32_t id = 0; id < 20; id++)
		expect(rig_get(&rig, (struct block){id, .size = 14}, 0), KVY_OK);
}

Test(disk, keeps_its_budget_and_shrinks_to_a_smaller_one)
{
	start(MIB, 10 * PAGE);
	for (uint32_t id = 0; id < 30; id++)
		expect(rig_put(&rig, (struct block){id, 14, .durable = true}, NULL), KVY_OK);
	expect(rig_put(&rig, (struct block){99, 10 * PAGE, .durable = true}, NULL), KVY_NO_SPACE);
	cr_assert_eq(rig_count_files(&rig), 10);
	start(MIB, 4 * PAGE);
	cr_assert_eq(store_usage(rig.store).disk_bytes, 4 * PAGE);
	AWAIT(rig_count_files(&rig) == 4);
}

static void count_note(void *context, const struct store_event *event)
{
	((atomic_int *)context)[event->tier]++;
}

Test(disk, a_restart_counts_announces_and_serves_with_the_same_generation)
{
	static atomic_int events[TIER_DISK + 1];
	uint64_t generation;

	start(MIB, MIB);
	expect(rig_put(&rig, durable, &generation), KVY_OK);

	uint64_t bytes = store_usage(rig.store).disk_bytes;

	rig.config.changed = count_note;
	rig.config.context = events;
	rig_start(&rig);
	cr_assert(bytes > durable.size && store_usage(rig.store).disk_bytes == bytes);
	cr_assert(events[TIER_DISK] == 1 && events[TIER_RAM] == 0);
	expect(rig_get(&rig, durable, generation), KVY_OK);
	cr_assert_eq(events[TIER_RAM], 1);
	expect(rig_invalidate(&rig, durable), KVY_OK);
	cr_assert_eq(events[TIER_NONE], 1);
	rig_start(&rig);
	expect(rig_get(&rig, durable, 0), KVY_MISS_ABSENT);
}

static void *put_durable(void *generation)
{
	expect(rig_put(&rig, durable, generation), KVY_OK);
	return NULL;
}

Test(disk, a_durable_put_is_invisible_until_synced_and_loses_to_an_earlier_commit)
{
	struct block rival = {.id = 1, .size = 14, .version = 1};
	uint64_t generation = 0;
	uint64_t winner;
	pthread_t thread;

	start(MIB, MIB);
	faults_stall = true;
	pthread_create(&thread, NULL, put_durable, &generation);
	AWAIT(faults_stalled);
	expect(rig_get(&rig, durable, 0), KVY_MISS_NOT_COMMITTED);
	expect(rig_put(&rig, rival, &winner), KVY_OK);
	faults_stall = false;
	pthread_join(thread, NULL);
	cr_assert_eq(generation, winner);
	cr_assert_eq(rig_count_files(&rig), 1);
	rig_start(&rig);
	expect(rig_get(&rig, rival, winner), KVY_OK);
}

static void expect_made_durable(uint64_t generation)
{
	struct block other_bytes = {.id = 1, .size = 14, .version = 1, .durable = true};
	uint64_t acknowledged;

	expect(rig_put(&rig, other_bytes, &acknowledged), KVY_OK);
	cr_assert_eq(acknowledged, generation);

	char *path = rig_file(&rig, cached);

	cr_assert(path && strstr(path, ".durable"));
	free(path);
	rig_start(&rig);
	expect(rig_get(&rig, cached, generation), KVY_OK);
}

Test(disk, a_durable_put_of_a_block_held_in_ram_makes_that_block_durable)
{
	uint64_t generation;

	start(MIB, MIB);
	expect(rig_put(&rig, cached, &generation), KVY_OK);
	expect_made_durable(generation);
}

Test(disk, a_durable_put_of_a_block_that_was_written_behind_makes_that_block_durable)
{
	uint64_t generation;

	start(MIB / 2, MIB);
	expect(rig_put(&rig, cached, &generation), KVY_OK);
	AWAIT(store_usage(rig.store).disk_bytes);
	rig_start(&rig);
	expect_made_durable(generation);
}

Test(disk, reads_and_writes_that_come_back_short_are_continued)
{
	faults_dribble = true;
	start(MIB, MIB);
	expect(rig_put(&rig, durable, NULL), KVY_OK);
	rig_start(&rig);
	expect(rig_get(&rig, durable, 0), KVY_OK);
}

Test(disk, a_block_that_no_longer_fits_in_ram_is_refused_but_kept)
{
	start(MIB, MIB);
	expect(rig_put(&rig, durable, NULL), KVY_OK);
	start(PAGE, MIB);
	expect(rig_get(&rig, durable, 0), KVY_NO_SPACE);
	start(MIB, MIB);
	expect(rig_get(&rig, durable, 0), KVY_OK);
}

Test(disk, a_second_store_on_the_directory_is_refused)
{
	struct error error;

	start(MIB, MIB);
	cr_assert_null(store_create(&rig.config, &error));
	cr_assert(strstr(error.message, "in use"), "%s", error.message);
}

Test(disk, a_start_leaves_other_versions_alone)
{
	struct error error;

	start(MIB, MIB);

	char *folder = xformat("%s/v2-tenant", rig.config.directory);
	char *file = xformat("%s/block", folder);

	cr_assert(directory_create(folder, &error) && file_replace(file, "x", 1, &error));
	rig_start(&rig);
	cr_assert_eq(access(file, F_OK), 0);
	cr_assert_eq(store_usage(rig.store).blocks, 0);
	free(file);
	free(folder);
}

/* A start reads only names, so the file is empty. */
static void plant_name(uint32_t id, uint32_t parent)
{
	static struct random_pool secrets;
	struct block_record record = {.owner = rig_owner(0, 0),
	                              .name = rig_name((struct block){.id = id}),
	                              .parent = rig_name((struct block){.id = parent}).key,
	                              .durable = true};

	record.generation = generation_for(&record.name.key, &secrets);

	char *path = xformat("%s/%s", rig.config.directory, record_path(&record).text);

	if (mknod(path, S_IFREG | 0600, 0) != 0)
		cr_assert_fail("cannot create %s", path);
	free(path);
}

Test(disk, a_restart_keeps_every_block_of_a_very_long_chain)
{
	const uint32_t length = 4 * KVY_MAX_CHAIN;

	start(MIB, GIB);
	expect(rig_put(&rig, (struct block){0, 14, .durable = true}, NULL), KVY_OK);
	for (uint32_t id = 1; id < length; id++)
		plant_name(id, id - 1);
	rig_open(&rig);
	cr_assert_eq(store_usage(rig.store).blocks, length);
}

Test(disk, a_restart_keeps_blocks_that_name_each_other_and_can_evict_them)
{
	start(MIB, MIB);
	expect(rig_put(&rig, (struct block){0, 14, .durable = true}, NULL), KVY_OK);
	plant_name(1, 2);
	plant_name(2, 1);
	rig_open(&rig);
	cr_assert_eq(store_usage(rig.store).blocks, 3);
	start(MIB, 1);
	AWAIT(rig_count_files(&rig) == 0);
}

static bool shard_has_parked(struct block block)
{
	struct block_name name = rig_name(block);
	struct store_shard *shard = shard_for(rig.store, &name.key);

	shard_lock(shard);
	bool parked = shard->parked != NULL;
	shard_unlock(shard);
	return parked;
}

static void *pin_durable(void *pin)
{
	expect(rig_pin(&rig, durable, 0, pin), KVY_OK);
	return NULL;
}

Test(disk, two_readers_of_one_block_share_one_read)
{
	struct store_pin *pins[2];
	pthread_t threads[2];

	start(MIB, MIB);
	expect(rig_put(&rig, durable, NULL), KVY_OK);
	rig_start(&rig);
	faults_stall_reads = true;
	for (size_t i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, pin_durable, &pins[i]);
	AWAIT(faults_stalled && shard_has_parked(durable));
	cr_assert_eq(faults_stalled, 1);
	faults_stall_reads = false;
	for (size_t i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	cr_assert_eq(store_usage(rig.store).ram_bytes, arena_footprint(durable.size));
	for (size_t i = 0; i < 2; i++) {
		cr_assert(rig_matches(pins[i], durable));
		store_release(rig.store, pins[i]);
	}
}

Test(disk, reading_ahead_loads_blocks_side_by_side_and_each_only_once)
{
	struct block block = durable;

	start(4 * MIB, 4 * MIB);
	for (block.id = 0; block.id < 4; block.id++)
		expect(rig_put(&rig, block, NULL), KVY_OK);
	rig_start(&rig);
	faults_stall_reads = true;
	for (uint32_t i = 0; i < 8; i++)
		rig_read_ahead(&rig, (struct block){.id = i % 4});
	AWAIT(faults_stalled == 4);
	fault_arm(CALL_READV, 0, 100, EIO);
	faults_stall_reads = false;
	for (block.id = 0; block.id < 4; block.id++)
		expect(rig_get(&rig, block, 0), KVY_OK);
}

Test(disk, a_damaged_block_that_is_read_ahead_is_quarantined)
{
	start(MIB, MIB);
	expect(rig_put(&rig, durable, NULL), KVY_OK);
	rig_start(&rig);
	fault_arm(CALL_READV, 0, 1, EIO);
	rig_read_ahead(&rig, durable);
	expect(rig_get(&rig, durable, 0), KVY_MISS_QUARANTINED);
	AWAIT(store_usage(rig.store).ram_bytes == 0);
}
