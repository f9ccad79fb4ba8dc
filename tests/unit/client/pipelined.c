/* A get has each block of a pull as soon as it is here, however long the chain. */
#include "relay.h"
#include "rig.h"

#include <string.h>

TestSuite(pipelined, .init = rig_start, .fini = rig_stop);

/* The chain is longer than a ring or a socket holds, and four times the small store. */
#define BLOCK ((size_t)250000)
#define BLOCKS 64
#define SMALL_STORE (4 * MIB)

static const struct rig_holder nobody;

static struct sample_chain *held_by_w1(size_t count)
{
	struct sample_chain *sample = sample_new(1, count, BLOCK);

	sample_put(w1->alice, sample);
	return sample;
}

static void shrink_w2(void)
{
	w2->settings.ram_budget = SMALL_STORE;
	rig_restart_worker(w2);
}

/* Asks w2 for the whole chain, and reads nothing. */
static void begin_get(struct link *link, const struct sample_chain *sample)
{
	bare_open(link, w2->local_url);
	bare_scope(link, ALICE_KEY);
	struct link_request *request = link_compose(
		link, FRAME_GET, KVY_OK, sizeof(*request) + sample->count * sizeof(struct wanted));
	*request = (struct link_request){.timeout_ms = LONG_MS};
	for (size_t i = 0; i < sample->count; i++)
		request->blocks[i] = (struct wanted){sample->blocks[i].prefix, 0, BLOCK};
	link_seal(link, request);
	assert_status(channel_send(link, NULL, 0, &forever), KVY_OK);
}

static void expect_blocks(struct link *link, const struct sample_chain *sample, size_t first,
                          size_t end)
{
	static uint8_t bytes[BLOCK];
	struct block_head head;

	for (size_t i = first; i < end; i++) {
		struct payload payload = {.runs = &(struct iovec){bytes, BLOCK}, .left = BLOCK};

		assert_status(channel_receive_head(link, BLOCK, &head, &forever), KVY_OK);
		assert_status(channel_receive_payload(link, &payload, &forever), KVY_OK);
		cr_assert(memcmp(bytes, sample->blocks[i].data, BLOCK) == 0, "block %zu", i);
	}
}

static uint64_t pins_on_w2(void)
{
	return store_usage(block_service_store(w2->service)).pins;
}

Test(pipelined, a_reader_has_the_first_blocks_while_the_pull_is_still_open)
{
	struct sample_chain *sample = held_by_w1(8);
	struct link link;

	rig_set_holders(w2, (struct rig_holder){w1->data_url, 3}, nobody);
	w2->unanswered_locate = 2;
	begin_get(&link, sample);
	expect_blocks(&link, sample, 0, 3);
	eventually(w2->locates == 2);
	rig_answer_locates(w2);
	expect_blocks(&link, sample, 3, 8);
	link_finish(&link);
}

Test(pipelined, readers_have_each_block_whoever_brings_it)
{
	struct sample_chain *sample = sample_new(1, 4, BLOCK);
	struct sample_chain part = *sample;
	struct link links[3];

	rig.frontend_silent = true;
	for (size_t i = 0; i < COUNT_OF(links); i++)
		begin_get(&links[i], sample);
	eventually(w2->locates == COUNT_OF(links));
	link_finish(&links[2]);
	for (part.count = 1; part.count <= sample->count; part.count++) {
		sample_put(w2->alice, &part);
		expect_blocks(&links[0], sample, part.count - 1, part.count);
		expect_blocks(&links[1], sample, part.count - 1, part.count);
	}
	link_finish(&links[0]);
	link_finish(&links[1]);
}

Test(pipelined, a_reader_that_takes_nothing_holds_up_nobody_and_loses_nothing)
{
	struct sample_chain *sample = held_by_w1(BLOCKS);
	struct link link;

	begin_get(&link, sample);
	eventually(w2->locates == 1);
	sample_expect(w2->alice, sample);
	/* As if they were evicted before it came to them. */
	assert_status(kvy_invalidate(w2->alice, &patient, &test_id,
	                             sample_blank(sample)->blocks + BLOCKS - 4, 4),
	              KVY_OK);
	expect_blocks(&link, sample, 0, BLOCKS);
	link_finish(&link);
}

Test(pipelined, a_chain_longer_than_the_store_is_read_whole_and_its_start_stays)
{
	struct sample_chain *sample = held_by_w1(BLOCKS);

	shrink_w2();
	sample_expect(w2->alice, sample);
	sample_expect(w2->alice, sample);
	eventually(pins_on_w2() == 0);
	rig_stop_worker(w1);
	sample->count = SMALL_STORE / BLOCK * 3 / 4;
	sample_expect(w2->alice, sample);
}

Test(pipelined, a_reader_that_leaves_a_long_chain_gives_its_room_back)
{
	struct sample_chain *sample = held_by_w1(BLOCKS);
	struct link link;

	shrink_w2();
	begin_get(&link, sample);
	expect_blocks(&link, sample, 0, BLOCKS / 3);
	link_finish(&link);
	eventually(pins_on_w2() == 0);
}

Test(pipelined, a_block_larger_than_the_store_is_a_miss)
{
	struct sample_chain *sample = sample_new(1, 1, SMALL_STORE + 1);

	sample_put(w1->alice, sample);
	shrink_w2();
	assert_status(kvy_get(w2->alice, &patient, &test_id, sample_blank(sample)->blocks, 1, NULL),
	              KVY_MISS_ABSENT);
}

Test(pipelined, damage_past_the_end_of_the_store_is_made_good_by_the_next_holder)
{
	struct sample_chain *sample = held_by_w1(BLOCKS);
	/* The first connection ends where the store is full, before it comes this far. */
	struct faulty_relay *relay = relay_start(
		w1->data_url, (struct relay_fault){.kind = FAULT_FLIP, .offset = 81 * BLOCK / 2});

	shrink_w2();
	rig_set_holders(w2, (struct rig_holder){relay->url, 0},
	                (struct rig_holder){w1->data_url, 0});
	sample_expect(w2->alice, sample);
	cr_assert(relay->struck);
	relay_stop(relay);
}

Test(pipelined, a_get_ends_with_the_last_whole_block_of_a_peer_that_dies)
{
	struct sample_chain *sample = held_by_w1(8);
	struct sample_chain *copy = sample_blank(sample);
	struct faulty_relay *relay = relay_start(
		w1->data_url, (struct relay_fault){.kind = FAULT_CUT, .offset = 7 * BLOCK / 2});
	size_t got;

	rig_set_holders(w2, (struct rig_holder){relay->url, 0}, nobody);
	assert_status(kvy_get(w2->alice, &patient, &test_id, copy->blocks, 8, &got),
	              KVY_MISS_ABSENT);
	cr_assert_eq(got, 3);
	cr_assert(memcmp(copy->blocks[0].data, sample->blocks[0].data, 3 * BLOCK) == 0);
	relay_stop(relay);
}
