#include "relay.h"
#include "rig.h"

#include <sys/socket.h>

TestSuite(faults, .init = rig_start, .fini = rig_stop);

/* A worker's hello and its answer to a scope: what comes before the answer to a first request. */
#define GREETING_SIZE (sizeof(struct hello) + sizeof(struct frame_header) + sizeof("alice\0domain"))

static const struct relay_fault deaf = {.kind = FAULT_STALL};
static const kvy_call hasty = {.timeout_ms = 100};

static kvy_client *client_of(const char *first, const char *second)
{
	char *urls = xformat("%s , %s/\r\n", first, second);
	kvy_client *client = rig_client(urls, ALICE_KEY);

	free(urls);
	return client;
}

Test(faults, with_the_worker_down_calls_miss_and_they_hit_again_once_it_is_back)
{
	struct sample_chain *sample = sample_new(1, 1, 100);
	kvy_client *remote = rig_client(w1->data_url, ALICE_KEY);

	sample_put(w1->alice, sample);
	sample_expect(remote, sample);
	rig_stop_worker(w1);
	assert_status(sample_lookup(remote, sample, NULL), KVY_MISS_UNAVAILABLE);
	assert_status(kvy_put(w1->alice, NULL, &test_id, NULL, sample->blocks, 1, 0, NULL),
	              KVY_MISS_UNAVAILABLE);
	rig_restart_worker(w1);
	sample_put(w1->alice, sample);
	sample_expect(remote, sample);
}

Test(faults, a_silent_worker_costs_the_timeout)
{
	struct faulty_relay *relay = relay_start(w1->data_url, deaf);
	struct sample_chain *sample = sample_new(1, 1, 100);
	kvy_client *client = rig_client(relay->url, ALICE_KEY);

	assert_status(kvy_get(client, &hasty, &test_id, sample->blocks, 1, NULL), KVY_MISS_TIMEOUT);
	assert_status(kvy_put(client, &hasty, &test_id, NULL, sample->blocks, 1, 0, NULL),
	              KVY_MISS_TIMEOUT);
	relay_stop(relay);
}

struct canceller {
	struct faulty_relay *relay;
	kvy_cancel *cancel;
};

static void *cancel_when_struck(void *context)
{
	struct canceller *canceller = context;

	eventually(canceller->relay->struck);
	kvy_cancel_trigger(canceller->cancel);
	return NULL;
}

Test(faults, a_cancel_ends_a_get_in_the_middle_and_every_later_call)
{
	struct faulty_relay *relay = relay_start(
		w1->data_url, (struct relay_fault){.kind = FAULT_STALL, .offset = 150000});
	struct canceller canceller = {relay, kvy_cancel_create()};
	const kvy_call call = {.timeout_ms = KVY_MAX_WAIT_MS, .cancel = canceller.cancel};
	struct sample_chain *sample = sample_new(1, 2, 100000);
	pthread_t thread;
	size_t got;

	sample_put(w1->alice, sample);
	pthread_create(&thread, NULL, cancel_when_struck, &canceller);
	assert_status(kvy_get(rig_client(relay->url, ALICE_KEY), &call, &test_id,
	                      sample_blank(sample)->blocks, 2, &got),
	              KVY_CANCELLED);
	cr_assert(got < 2);
	pthread_join(thread, NULL);
	assert_status(kvy_lookup(w1->alice, &call, &test_id, sample->blocks, 2, NULL),
	              KVY_CANCELLED);
	kvy_cancel_destroy(canceller.cancel);
	relay_stop(relay);
}

Test(faults, a_client_fails_over_from_a_dead_worker)
{
	struct sample_chain *sample = sample_new(1, 2, 100);
	kvy_client *client = client_of(w2->local_url, w1->data_url);

	sample_put(client, sample);
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_ABSENT);
	rig_stop_worker(w2);
	sample_put(client, sample);
	sample_expect(w1->alice, sample);
}

Test(faults, a_client_fails_over_from_a_silent_worker_within_the_call)
{
	struct faulty_relay *relay = relay_start(w2->data_url, deaf);
	struct sample_chain *sample = sample_new(1, 2, 100);

	sample_put(w1->alice, sample);
	sample_expect(client_of(relay->url, w1->local_url), sample);
	cr_assert_eq(relay->connections, 1);
	relay_stop(relay);
}

Test(faults, a_get_that_is_cut_goes_on_at_the_next_worker)
{
	struct faulty_relay *relay = relay_start(
		w1->data_url, (struct relay_fault){.kind = FAULT_CUT, .offset = 250000});
	struct sample_chain *sample = sample_new(1, 4, 100000);

	sample_put(w1->alice, sample);
	sample_expect(client_of(relay->url, w1->data_url), sample);
	cr_assert(relay->struck);
	relay_stop(relay);
}

Test(faults, a_put_whose_reply_is_lost_is_unknown_and_its_retry_stores_nothing_twice)
{
	struct faulty_relay *relay = relay_start(
		w1->data_url, (struct relay_fault){.kind = FAULT_CUT, .offset = GREETING_SIZE});
	struct sample_chain *sample = sample_new(1, 2, 1000);
	struct sample_chain *seen = sample_blank(sample);
	size_t stored;

	assert_status(kvy_put(rig_client(relay->url, ALICE_KEY), &patient, &test_id, NULL,
	                      sample->blocks, 2, 0, &stored),
	              KVY_UNKNOWN);
	cr_assert_eq(stored, 0);
	assert_status(kvy_lookup(w1->alice, &patient, &test_id, seen->blocks, 2, NULL), KVY_OK);
	sample_put(client_of(relay->url, w1->data_url), sample);
	cr_assert_eq(sample->blocks[1].generation, seen->blocks[1].generation);
	cr_assert_eq(store_usage(block_service_store(w1->service)).blocks, 2);
	relay_stop(relay);
}

Test(faults, a_put_that_is_damaged_on_the_way_is_refused)
{
	struct faulty_relay *relay = relay_start(
		w1->data_url,
		(struct relay_fault){.kind = FAULT_FLIP, .to_worker = true, .offset = 5000});
	struct sample_chain *sample = sample_new(1, 1, 10000);

	assert_status(kvy_put(rig_client(relay->url, ALICE_KEY), &patient, &test_id, NULL,
	                      sample->blocks, 1, 0, NULL),
	              KVY_CHECKSUM_MISMATCH);
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_ABSENT);
	relay_stop(relay);
}

Test(faults, a_get_that_is_damaged_on_the_way_fails_and_spares_the_workers_copy)
{
	struct faulty_relay *relay = relay_start(
		w1->data_url, (struct relay_fault){.kind = FAULT_FLIP, .offset = 15000});
	struct sample_chain *sample = sample_new(1, 4, 10000);
	kvy_client *client = rig_client(relay->url, ALICE_KEY);
	size_t got;

	sample_put(w1->alice, sample);
	assert_status(kvy_get(client, &patient, &test_id, sample_blank(sample)->blocks, 4, &got),
	              KVY_CHECKSUM_MISMATCH);
	cr_assert_eq(got, 1);
	sample_expect(client, sample);
	cr_assert_eq(relay->connections, 1);
	relay_stop(relay);
}

static void flip_in_memory(const struct sample_chain *sample)
{
	struct store *store = block_service_store(w1->service);
	struct store_owner owner = {.epoch = rig.alice.epoch};
	kvy_identity id = test_id;
	struct block_scope scope;
	struct store_pin *pin;
	bool later;

	id.tenant = "alice";
	block_scope_of(&id, &scope);
	struct block_name name = block_name_of(&scope, &sample->blocks[0].prefix);
	memcpy(owner.tenant_id, rig_proof(&rig.alice).tenant_id, TENANT_ID_SIZE);
	assert_status(store_acquire(store, &owner, &name, 0, NULL, &pin, &later), KVY_OK);
	*(uint8_t *)store_pin_payload(pin).runs[0].iov_base ^= 1;
	store_release(store, pin);
}

Test(faults, damaged_memory_is_quarantined_by_its_reader_or_a_peer_and_healed_by_a_put)
{
	struct sample_chain *sample = sample_new(1, 3, 10000);

	for (int by_peer = 0; by_peer < 2; by_peer++) {
		sample_put(w1->alice, sample);
		flip_in_memory(sample);
		assert_status(kvy_get(by_peer ? w2->alice : w1->alice, &patient, &test_id,
		                      sample_blank(sample)->blocks, 3, NULL),
		              (by_peer ? KVY_MISS_ABSENT : KVY_CHECKSUM_MISMATCH));
		eventually(sample_lookup(w1->alice, sample, NULL) == KVY_MISS_QUARANTINED);
		sample_put(w1->alice, sample);
		sample_expect(w1->alice, sample);
	}
}

static void queue_any_frame(struct link *link, const struct sample_chain *sample, unsigned *seed)
{
	enum frame_type type = FRAME_LOOKUP + rand_r(seed) % (FRAME_RELEASE - FRAME_LOOKUP + 1);
	const kvy_block *block = &sample->blocks[rand_r(seed) % sample->count];
	uint32_t word = 50 + 50 * (rand_r(seed) % 3);

	if (type <= FRAME_RESERVE)
		bare_request(link, type == FRAME_INVALIDATE ? FRAME_PUT : type, LONG_MS,
		             (struct wanted){block->prefix, rand_r(seed) % 2, word});
	else
		link_queue(link, type, KVY_OK, &word, type == FRAME_RELEASE ? 0 : sizeof(word));
	channel_send(link, sample->blocks[0].data, type == FRAME_DATA ? word : 0, &forever);
}

Test(faults, frames_in_any_order_leave_the_worker_serving_and_holding_nothing_back)
{
	struct sample_chain *sample = sample_new(1, 4, 100);
	struct store *store = block_service_store(w2->service);
	unsigned seed = 1;
	struct link link;

	sample->count = 2;
	sample_put(w1->alice, sample);
	sample->count = 4;
	for (int round = 0; round < (rig.member ? 100 : 500); round++) {
		bare_open(&link, w2->local_url);
		bare_scope(&link, ALICE_KEY);
		for (int i = 0; i < 6; i++)
			queue_any_frame(&link, sample, &seed);
		shutdown(link.transport.fd, round % 2 ? SHUT_WR : SHUT_RDWR);
		while (bare_status(&link) != KVY_MISS_UNAVAILABLE)
			continue;
		link_finish(&link);
	}
	sample->count = 2;
	sample_expect(w2->alice, sample);
	assert_status(
		kvy_invalidate(w2->alice, &patient, &test_id, sample_blank(sample)->blocks, 2),
		KVY_OK);
	eventually(store_usage(store).ram_bytes == 0);
}
