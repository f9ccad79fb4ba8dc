#include "block/skv1.h"
#include "relay.h"
#include "rig.h"

#include <fcntl.h>
#include <glob.h>

TestSuite(calls, .init = rig_start, .fini = rig_stop);

Test(calls, a_hit_returns_the_bytes_that_were_put_at_every_size_and_on_both_sockets)
{
	const size_t sizes[] = {1, 4095, 4096, 4097, 65537, LINK_PIECE, 3 * MIB + 1};
	kvy_client *remote = rig_client(w1->data_url, ALICE_KEY);

	for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
		struct sample_chain *sample = sample_new(i, 3, sizes[i]);

		sample_put(i % 2 ? remote : w1->alice, sample);
		sample_expect(w1->alice, sample);
		sample_expect(remote, sample);
	}
}

Test(calls, a_lookup_gives_the_longest_prefix_with_its_generations)
{
	struct sample_chain *sample = sample_new(1, 5, 100);
	struct sample_chain *asked = sample_blank(sample);
	size_t found;

	sample_put(w1->alice, sample);
	assert_status(kvy_invalidate(w1->alice, &patient, &test_id, sample->blocks + 3, 1), KVY_OK);
	assert_status(kvy_invalidate(w1->alice, &patient, &test_id, sample->blocks + 3, 1), KVY_OK);
	assert_status(kvy_lookup(w1->alice, &patient, &test_id, asked->blocks, 5, &found),
	              KVY_MISS_ABSENT);
	cr_assert_eq(found, 3);
	for (size_t i = 0; i < found; i++)
		cr_assert_eq(asked->blocks[i].generation, sample->blocks[i].generation);
	assert_status(kvy_get(w1->alice, &patient, &test_id, asked->blocks, 5, &found),
	              KVY_MISS_ABSENT);
	cr_assert_eq(found, 3);
}

Test(calls, the_first_put_wins_and_a_later_one_returns_its_generation)
{
	struct sample_chain *first = sample_new(1, 2, 100000);
	struct sample_chain *later = sample_blank(first);

	sample_put(w1->alice, first);
	later->blocks[1].size = 10;
	sample_put(w1->alice, later);
	cr_assert_eq(later->blocks[1].size, 10);
	cr_assert_eq(later->blocks[1].generation, first->blocks[1].generation);
	sample_expect(w1->alice, first);
}

Test(calls, a_buffer_that_is_too_small_gets_no_byte)
{
	struct sample_chain *sample = sample_new(1, 1, 100);
	struct sample_chain *blank = sample_blank(sample);

	sample_put(w1->alice, sample);
	blank->blocks[0].size = 99;
	assert_status(kvy_get(w1->alice, &patient, &test_id, blank->blocks, 1, NULL),
	              KVY_TOO_LARGE);
	cr_assert(sample_is_blank(blank));
}

Test(calls, a_put_stops_at_the_first_block_that_is_refused)
{
	struct sample_chain *sample = sample_new(1, 3, 2 * MIB);
	size_t stored;

	rig.alice.max_bytes = MIB;
	rig_push_tenants();
	sample->blocks[0].size = sample->blocks[2].size = 100;
	assert_status(kvy_put(w1->alice, &patient, &test_id, NULL, sample->blocks, 3, 0, &stored),
	              KVY_QUOTA_EXCEEDED);
	cr_assert_eq(stored, 1);
	assert_status(kvy_lookup(w1->alice, &patient, &test_id, sample->blocks + 2, 1, NULL),
	              KVY_MISS_ABSENT);
}

Test(calls, a_block_of_256_mib_is_put_and_got)
{
	struct sample_chain *sample = sample_new(1, 1, KVY_MAX_BLOCK_BYTES);

	w1->settings.ram_budget = 512 * MIB;
	rig_restart_worker(w1);
	sample_put(w1->alice, sample);
	sample_expect(w1->alice, sample);
}

Test(calls, what_is_past_a_limit_is_refused_before_any_byte_is_sent)
{
	struct faulty_relay *relay = relay_start(w1->data_url, (struct relay_fault){0});
	kvy_client *client = rig_client(relay->url, ALICE_KEY);
	kvy_block *chain = xcalloc(KVY_MAX_CHAIN + 1, sizeof(*chain));
	kvy_block huge = {.data = "", .size = KVY_MAX_BLOCK_BYTES + 1};
	kvy_identity id = {.extra = xformat("%0*d", KVY_MAX_FIELD_BYTES + 1, 0)};
	kvy_writer *writer;

	assert_status(kvy_put(client, NULL, &test_id, NULL, &huge, 1, 0, NULL), KVY_TOO_LARGE);
	assert_status(kvy_reserve(client, NULL, &test_id, NULL, &huge, 0, &writer), KVY_TOO_LARGE);
	assert_status(kvy_lookup(client, NULL, &test_id, chain, KVY_MAX_CHAIN + 1, NULL),
	              KVY_TOO_LARGE);
	assert_status(kvy_lookup(client, NULL, &id, chain, 1, NULL), KVY_TOO_LARGE);
	assert_status(kvy_put(client, NULL, &test_id, NULL, chain, 1, 0, NULL),
	              KVY_INVALID_ARGUMENT);
	assert_status(kvy_lookup(client, &(kvy_call){.timeout_ms = KVY_MAX_WAIT_MS + 1}, &test_id,
	                         chain, 1, NULL),
	              KVY_INVALID_ARGUMENT);
	cr_assert_eq(relay->connections, 0);
	relay_stop(relay);
	free((char *)id.extra);
	free(chain);
}

Test(calls, the_longest_chain_with_the_longest_fields_is_put_and_pulled)
{
	kvy_block *chain = xcalloc(KVY_MAX_CHAIN, sizeof(*chain));
	char *field = xformat("%0*d", KVY_MAX_FIELD_BYTES, 0);
	kvy_identity id = {0};
	size_t count;

	w1->settings.ram_budget = w2->settings.ram_budget = 256 * MIB;
	rig_restart_worker(w1);
	rig_restart_worker(w2);
	for (size_t i = 1; i < IDENTITY_FIELDS; i++)
		identity_set(&id, i, field);
	for (uint32_t i = 0; i < KVY_MAX_CHAIN; i++)
		chain[i] = (kvy_block){kvy_prefix_extend(i ? &chain[i - 1].prefix : NULL, &i, 1), 0,
		                       field, 10};
	assert_status(kvy_put(w1->alice, &patient, &id, NULL, chain, KVY_MAX_CHAIN, 0, &count),
	              KVY_OK);
	assert_status(kvy_lookup(w2->alice, &patient, &id, chain, KVY_MAX_CHAIN, &count), KVY_OK);
	cr_assert_eq(count, KVY_MAX_CHAIN);
	free(field);
	free(chain);
}

static void *put_and_get(void *sample)
{
	for (int round = 0; round < 8; round++) {
		sample_put(w1->alice, sample);
		sample_expect(w1->alice, sample);
	}
	return NULL;
}

Test(calls, threads_share_a_client)
{
	pthread_t threads[8];

	for (uint32_t i = 0; i < COUNT_OF(threads); i++)
		pthread_create(&threads[i], NULL, put_and_get, sample_new(i, 4, 50000 + i));
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
}

static int recompute_until_two(void *calls, size_t index, kvy_block *block)
{
	++*(int *)calls;
	block->size = deterministic_recompute((uint32_t[]){(uint32_t)index}, 1, block->data);
	return index == 2 ? 42 : 0;
}

Test(calls, only_the_missing_blocks_are_recomputed_and_a_failed_recompute_stores_nothing)
{
	struct sample_chain *sample = sample_new(1, 4, SKV1_MAX_SIZE);
	kvy_outcome outcome;
	size_t found;
	int calls = 0;

	sample->count = 1;
	sample_put(w1->alice, sample);
	cr_assert_eq(kvy_get_or_recompute(w1->alice, &patient, &test_id, NULL, sample->blocks, 4, 0,
	                                  recompute_until_two, &calls, &outcome),
	             42);
	cr_assert(calls == 2 && outcome.reused == 1);
	sample->count = 4;
	assert_status(sample_lookup(w1->alice, sample, &found), KVY_MISS_ABSENT);
	cr_assert_eq(found, 1);
}

static void add_disk(void)
{
	w1->settings.disk_budget = 16 * MIB;
	rig_restart_worker(w1);
}

static uint64_t put_one(struct sample_chain *sample, size_t index, unsigned flags)
{
	kvy_block block = sample->blocks[index];

	assert_status(kvy_put(w1->alice, &patient, &test_id, NULL, &block, 1, flags, NULL), KVY_OK);
	return block.generation;
}

Test(calls, repeating_a_durable_put_needs_no_room)
{
	struct sample_chain *three = sample_new(1, 3, 300000);
	struct sample_chain *large = sample_new(2, 1, 700000);
	uint64_t generation = 0;

	add_disk();
	rig.alice.max_bytes = MIB;
	rig_push_tenants();
	for (size_t i = 0; i < three->count; i++)
		generation = put_one(three, i, KVY_PUT_DURABLE);
	cr_assert_eq(put_one(three, 2, KVY_PUT_DURABLE), generation);
	sample_expect(w1->alice, three);
	generation = put_one(large, 0, 0);
	cr_assert_eq(put_one(large, 0, KVY_PUT_DURABLE), generation);
	rig_restart_worker(w1);
	cr_assert_eq(put_one(large, 0, KVY_PUT_DURABLE), generation);
	cr_assert_eq(put_one(large, 0, 0), generation);
	sample_expect(w1->alice, large);
}

Test(calls, a_put_heals_a_damaged_file_that_nobody_has_read)
{
	add_disk();

	struct sample_chain *sample = sample_new(1, 1, 1000);
	uint64_t generation = put_one(sample, 0, KVY_PUT_DURABLE);
	char *pattern = xformat("%s/blocks/*/*.durable", w1->settings.dir);
	glob_t found;

	cr_assert_eq(glob(pattern, 0, NULL, &found), 0);

	int fd = open(found.gl_pathv[0], O_WRONLY);

	cr_assert_eq(pwrite(fd, "damage", 6, 500), 6);
	close(fd);
	globfree(&found);
	free(pattern);
	rig_restart_worker(w1);
	cr_assert_neq(put_one(sample, 0, 0), generation);
	sample_expect(w1->alice, sample);
}
