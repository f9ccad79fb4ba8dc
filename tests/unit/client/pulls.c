#include "relay.h"
#include "rig.h"

TestSuite(pulls, .init = rig_start, .fini = rig_stop);

#define BLOCK ((size_t)100000)

static const struct rig_holder nobody;

static struct sample_chain *held_by_w1(size_t count)
{
	struct sample_chain *sample = sample_new(1, count, BLOCK);

	sample_put(w1->alice, sample);
	return sample;
}

/* w2 is told of w1 behind a relay first, and then perhaps of w1 itself. */
static struct faulty_relay *faulty_first_holder(struct relay_fault fault, bool then_w1)
{
	struct faulty_relay *relay = relay_start(w1->data_url, fault);

	rig_set_holders(w2, (struct rig_holder){relay->url, 0},
	                (struct rig_holder){then_w1 ? w1->data_url : NULL, 0});
	return relay;
}

Test(pulls, a_chain_takes_one_locate_and_then_stays)
{
	struct sample_chain *sample = held_by_w1(32);

	assert_status(sample_lookup(w2->alice, sample, NULL), KVY_OK);
	rig_stop_worker(w1);
	sample_expect(w2->alice, sample);
	cr_assert_eq(w2->locates, 1);
}

Test(pulls, only_what_is_lacking_is_pulled)
{
	struct sample_chain *sample = held_by_w1(8);
	struct faulty_relay *relay = faulty_first_holder((struct relay_fault){0}, false);

	sample->count = 6;
	sample_put(w2->alice, sample);
	sample->count = 8;
	sample_expect(w2->alice, sample);
	cr_assert_eq(relay->from_worker / BLOCK, 2);
	relay_stop(relay);
}

Test(pulls, what_the_best_holder_lacks_is_located_again)
{
	struct sample_chain *sample = held_by_w1(8);

	rig_set_holders(w2, (struct rig_holder){w1->data_url, 3}, nobody);
	sample_expect(w2->alice, sample);
	cr_assert_eq(w2->locates, 3);
}

Test(pulls, a_stale_directory_costs_a_miss_and_a_peer_asks_nobody_else)
{
	struct sample_chain *sample = held_by_w1(2);

	rig_set_holders(w2, (struct rig_holder){w3->data_url, 0}, (struct rig_holder){"fd://0", 0});
	assert_status(sample_lookup(w2->alice, sample, NULL), KVY_MISS_ABSENT);
	cr_assert_eq(w3->locates, 0);
}

Test(pulls, a_peer_that_dies_midway_leaves_the_whole_blocks_that_came)
{
	struct sample_chain *sample = held_by_w1(8);
	struct faulty_relay *relay = faulty_first_holder(
		(struct relay_fault){.kind = FAULT_CUT, .offset = 7 * BLOCK / 2}, false);
	size_t found;

	assert_status(sample_lookup(w2->alice, sample, &found), KVY_MISS_ABSENT);
	cr_assert_eq(found, 3);
	sample->count = 3;
	sample_expect(w2->alice, sample);
	relay_stop(relay);
}

Test(pulls, a_stalled_peer_gives_way_to_the_next_and_is_left_alone)
{
	struct sample_chain *sample = held_by_w1(8);
	struct faulty_relay *relay = faulty_first_holder(
		(struct relay_fault){.kind = FAULT_STALL, .offset = 5 * BLOCK / 2}, true);

	sample_expect(w2->alice, sample);
	cr_assert(relay->struck);
	assert_status(sample_lookup(w2->alice, sample_new(2, 1, 1), NULL), KVY_MISS_ABSENT);
	cr_assert_eq(relay->connections, 1);
	relay_stop(relay);
}

Test(pulls, damaged_bytes_are_not_stored_and_the_next_holder_supplies_them)
{
	struct sample_chain *sample = held_by_w1(8);
	struct faulty_relay *relay = faulty_first_holder(
		(struct relay_fault){.kind = FAULT_FLIP, .offset = 5 * BLOCK / 2}, true);

	sample_expect(w2->alice, sample);
	cr_assert(relay->struck);
	relay_stop(relay);
}

Test(pulls, a_peer_that_restarted_is_reached_again)
{
	sample_expect(w2->alice, held_by_w1(1));
	rig_restart_worker(w1);
	sample_expect(w2->alice, held_by_w1(2));
}

Test(pulls, a_lookup_answers_with_what_it_has_by_its_deadline)
{
	struct sample_chain *sample = sample_new(1, 4, BLOCK);
	size_t found;

	sample->count = 2;
	sample_put(w2->alice, sample);
	rig.frontend_silent = true;
	/* On a loaded machine the answer may come late, and then reports nothing. */
	eventually(kvy_lookup(w2->alice, &(kvy_call){.timeout_ms = 400}, &test_id, sample->blocks,
	                      4, &found) == KVY_MISS_TIMEOUT &&
	           found == 2);
	sample_expect(w2->alice, sample);
}

static void *expect_on_w2(void *sample)
{
	sample_expect(w2->alice, sample);
	return NULL;
}

Test(pulls, concurrent_readers_share_one_pull)
{
	struct sample_chain *sample = held_by_w1(8);
	struct faulty_relay *relay = faulty_first_holder((struct relay_fault){0}, false);
	pthread_t threads[4];

	rig.frontend_silent = true;
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_create(&threads[i], NULL, expect_on_w2, sample);
	eventually(w2->locates >= (int)COUNT_OF(threads));
	rig_answer_locates(w2);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
	cr_assert_eq(relay->from_worker / BLOCK, 8);
	relay_stop(relay);
}

static void *miss_on_w2(void *sample)
{
	cr_expect_neq(sample_lookup(w2->alice, sample, NULL), KVY_OK);
	return NULL;
}

Test(pulls, a_worker_stops_cleanly_in_the_middle_of_one)
{
	struct sample_chain *sample = held_by_w1(8);
	struct faulty_relay *relay = faulty_first_holder(
		(struct relay_fault){.kind = FAULT_STALL, .offset = BLOCK / 2}, false);
	pthread_t thread;

	pthread_create(&thread, NULL, miss_on_w2, sample);
	eventually(relay->struck);
	rig_stop_worker(w2);
	pthread_join(thread, NULL);
	relay_stop(relay);
}

/* The pull stays open, since the frontend is silent. */
static void look_up_and_leave(const char *key, int locates)
{
	struct link link;

	bare_open(&link, w2->local_url);
	bare_scope(&link, key);
	bare_request(&link, FRAME_LOOKUP, LONG_MS, (struct wanted){0});
	channel_send(&link, NULL, 0, &forever);
	eventually(w2->locates == locates);
	link_finish(&link);
}

Test(pulls, a_tenant_with_all_the_pulls_it_can_have_leaves_some_for_another)
{
	rig.frontend_silent = true;
	for (int i = 1; i <= 256; i++)
		look_up_and_leave(ALICE_KEY, i);
	assert_status(sample_lookup(w2->alice, sample_new(1, 1, 1), NULL), KVY_MISS_ABSENT);
	look_up_and_leave(BOB_KEY, 257);
}

/* More of them than one tenant has threads, all located at the same moment. */
static void pull_at_once(pthread_t *threads, size_t count, void *(*reader)(void *sample))
{
	struct sample_chain *samples[MAX_SAMPLE];

	for (size_t i = 0; i < count; i++)
		sample_put(w1->alice, samples[i] = sample_new(i + 1, 2, BLOCK));
	rig.frontend_silent = true;
	for (size_t i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, reader, samples[i]);
	eventually(w2->locates >= (int)count);
	rig_answer_locates(w2);
}

Test(pulls, those_that_wait_for_a_thread_get_one)
{
	pthread_t threads[12];

	pull_at_once(threads, COUNT_OF(threads), expect_on_w2);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
}

Test(pulls, a_worker_stops_cleanly_while_some_wait_for_a_thread)
{
	struct faulty_relay *relay = faulty_first_holder(
		(struct relay_fault){.kind = FAULT_STALL, .offset = BLOCK / 2}, false);
	pthread_t threads[12];

	pull_at_once(threads, COUNT_OF(threads), miss_on_w2);
	rig_stop_worker(w2);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
	relay_stop(relay);
}
