#include "rig.h"

#include <sys/resource.h>
#include <sys/socket.h>

TestSuite(access, .init = rig_start, .fini = rig_stop);

struct engine_client {
	int dialer;
	kvy_client *client;
	char grant[GRANT_SIZE];
	kvy_call call;
};

static void engine_start(struct engine_client *engine, struct rig_worker *worker)
{
	struct error error;

	rig_enter();
	engine->dialer = block_service_engine_link(worker->service, &error);
	cr_assert(block_service_grant(worker->service, rig_proof(&rig.alice).tenant_id, "domain",
	                              engine->grant));
	rig_leave();
	char *url = xformat("fd://%d", engine->dialer);
	engine->client = rig_client(url, NULL);
	engine->call = (kvy_call){.timeout_ms = LONG_MS, .api_key = engine->grant};
	free(url);
}

static kvy_status put_as(kvy_client *client, const kvy_call *call, const kvy_identity *id)
{
	return kvy_put(client, call, id, NULL, sample_new(1, 1, 100)->blocks, 1, 0, NULL);
}

Test(access, only_the_engines_socket_writes_its_abi_and_its_blocks_are_pulled)
{
	const kvy_identity id = {.abi = ENGINE_ABI_PREFIX "1"};
	struct sample_chain *sample = sample_new(1, 1, 100);
	struct engine_client first, second;
	kvy_writer *writer;

	engine_start(&first, w1);
	engine_start(&second, w2);
	assert_status(put_as(w1->alice, &patient, &id), KVY_UNAUTHORIZED);
	assert_status(put_as(w1->alice, &first.call, &id), KVY_UNAUTHORIZED);
	assert_status(kvy_reserve(w1->alice, &patient, &id, NULL, sample->blocks, 0, &writer),
	              KVY_UNAUTHORIZED);
	assert_status(put_as(first.client, &first.call, &id), KVY_OK);
	assert_status(kvy_get(second.client, &second.call, &id, sample->blocks, 1, NULL), KVY_OK);
}

Test(access, the_engines_socket_takes_only_grants_and_a_grant_only_its_owner)
{
	kvy_identity id = test_id;
	struct engine_client engine;

	engine_start(&engine, w1);
	assert_status(put_as(engine.client, &(kvy_call){.api_key = ALICE_KEY}, &id),
	              KVY_UNAUTHORIZED);
	assert_status(put_as(w2->alice, &engine.call, &id), KVY_UNAUTHORIZED);
	id.domain = "another";
	assert_status(put_as(engine.client, &engine.call, &id), KVY_UNAUTHORIZED);
	id.domain = NULL;
	id.tenant = "bob";
	assert_status(put_as(engine.client, &engine.call, &id), KVY_UNAUTHORIZED);
	id.tenant = NULL;
	assert_status(put_as(engine.client, &engine.call, &id), KVY_OK);
	sample_expect(w1->alice, sample_new(1, 1, 100));
}

Test(access, a_grant_outlives_its_request_but_not_a_purge)
{
	struct engine_client engine;

	engine_start(&engine, w1);
	rig_enter();
	block_service_end_grant(w1->service, engine.grant);
	rig_leave();
	assert_status(put_as(engine.client, &engine.call, &test_id), KVY_OK);
	rig.alice.epoch++;
	rig_push_tenants();
	assert_status(put_as(engine.client, &engine.call, &test_id), KVY_UNAUTHORIZED);
}

Test(access, a_rotated_key_stops_working_on_an_open_connection)
{
	struct sample_chain *sample = sample_new(1, 1, 100);

	sample_put(w1->alice, sample);
	rig.alice.key = "a new key";
	rig_push_tenants();
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_UNAUTHORIZED);
	sample_expect(rig_client(w1->local_url, "a new key"), sample);
}

Test(access, keys_are_refused_once_the_table_is_no_longer_trusted)
{
	struct sample_chain *sample = sample_new(1, 1, 100);

	sample_put(w1->alice, sample);
	block_service_trust_until(w1->service, clock_now());
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_UNAVAILABLE);
	block_service_trust_until(w1->service, clock_now() + HOUR);
	sample_expect(w1->alice, sample);
}

Test(access, a_client_fails_over_from_a_worker_whose_table_is_no_longer_trusted)
{
	struct sample_chain *sample = sample_new(1, 2, 100);
	struct sample_chain *later = sample_new(2, 2, 100);
	char *urls = xformat("%s,%s", w1->local_url, w2->local_url);
	kvy_client *reader = rig_client(urls, ALICE_KEY);
	kvy_client *writer = rig_client(urls, ALICE_KEY);

	sample_put(writer, sample);
	sample_expect(reader, sample);
	sample_expect(w2->alice, sample);
	block_service_trust_until(w1->service, clock_now());
	sample_expect(reader, sample);
	sample_put(writer, later);
	sample_expect(rig_client(urls, ALICE_KEY), later);
	free(urls);
}

static kvy_status prove_afresh(const struct peer_proof *proof)
{
	struct link link;

	bare_open(&link, w1->data_url);
	kvy_status status = bare_prove(&link, proof);
	link_finish(&link);
	return status;
}

Test(access, a_peer_needs_the_tenants_id_epoch_and_peer_key)
{
	struct peer_proof proof = rig_proof(&rig.alice);

	assert_status(prove_afresh(&proof), KVY_OK);
	proof.epoch--;
	assert_status(prove_afresh(&proof), KVY_UNAUTHORIZED);
	proof.epoch++;
	proof.peer_key = rig_proof(&rig.bob).peer_key;
	assert_status(prove_afresh(&proof), KVY_UNAUTHORIZED);
	proof = rig_proof(&rig.alice);
	proof.tenant_id[0] ^= 1;
	assert_status(prove_afresh(&proof), KVY_UNAUTHORIZED);
}

Test(access, a_peer_can_only_read)
{
	const enum frame_type forbidden[] = {FRAME_RESERVE, FRAME_INVALIDATE, FRAME_PIN};
	struct peer_proof proof = rig_proof(&rig.alice);
	struct link link;

	bare_open(&link, w1->data_url);
	assert_status(bare_prove(&link, &proof), KVY_OK);
	for (size_t i = 0; i < COUNT_OF(forbidden); i++) {
		bare_request(&link, forbidden[i], LONG_MS, (struct wanted){.size = 1});
		assert_status(bare_status(&link), KVY_UNAUTHORIZED);
	}
	link_finish(&link);
}

/* As a frontend's relay reaches w1. It asks for shared memory, which cannot cross NATS. */
static void open_relayed(struct link *link)
{
	struct hello hello;
	enum flow flow;
	int pair[2];

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	rig_enter();
	block_service_adopt(w1->service, pair[0]);
	rig_leave();
	link_init(link, pair[1]);
	link_queue_hello(link, FEATURE_RING);
	assert_status(channel_send(link, NULL, 0, &forever), KVY_OK);
	eventually((flow = link_receive_hello(link, &hello)) != FLOW_WANT_READ);
	cr_assert(flow == FLOW_DONE && hello.features == 0);
}

Test(access, a_relayed_link_serves_only_a_peer_and_takes_no_window)
{
	const char *texts[SCOPE_TEXTS] = {ALICE_KEY};
	struct peer_proof proof = rig_proof(&rig.alice);
	char scope[256];
	struct link link;

	open_relayed(&link);
	assert_status(bare_prove(&link, &proof), KVY_OK);
	link_queue(&link, FRAME_ATTACH, KVY_OK, &(struct attachment){0}, sizeof(struct attachment));
	assert_status(bare_status(&link), KVY_UNAUTHORIZED);
	bare_request(&link, FRAME_LOOKUP, LONG_MS, (struct wanted){0});
	assert_status(bare_status(&link), KVY_MISS_ABSENT);

	for (size_t i = 0; i < IDENTITY_FIELDS; i++)
		texts[1 + i] = identity_get(&test_id, i);
	texts_encode(texts, SCOPE_TEXTS, scope);
	link_queue(&link, FRAME_SCOPE, KVY_OK, scope, texts_size(texts, SCOPE_TEXTS));
	assert_status(bare_status(&link), KVY_UNAUTHORIZED);
	link_finish(&link);
}

Test(access, a_request_before_any_key_ends_the_connection)
{
	struct link link;

	bare_open(&link, w1->data_url);
	bare_request(&link, FRAME_LOOKUP, LONG_MS, (struct wanted){0});
	assert_status(bare_status(&link), KVY_MISS_UNAVAILABLE);
}

Test(access, a_connection_that_shows_no_key_is_closed)
{
	struct link link;

	bare_open(&link, w1->data_url);
	assert_status(bare_status(&link), KVY_MISS_UNAVAILABLE);
}

Test(access, a_tenant_that_takes_every_connection_loses_its_own)
{
	struct sample_chain *sample = sample_new(1, 1, 100);
	kvy_client *bob = rig_client(w1->local_url, BOB_KEY);
	static struct link links[300];
	struct rlimit limit;
	kvy_pins *pins;
	size_t open = 0;

	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, limit.rlim_max});
	rig_restart_worker(w1);
	setrlimit(RLIMIT_NOFILE, &limit);
	sample_put(bob, sample);
	assert_status(kvy_pin(bob, &patient, &test_id, sample->blocks, 1, NULL, &pins), KVY_OK);
	for (size_t i = 0; i < COUNT_OF(links); i++) {
		bare_open(&links[i], w1->local_url);
		bare_scope(&links[i], ALICE_KEY);
		bare_request(&links[i], FRAME_RESERVE, LONG_MS, (struct wanted){.size = 1});
		assert_status(bare_status(&links[i]), KVY_OK);
	}
	sample_expect(bob, sample);
	assert_status(kvy_release(pins, &patient), KVY_OK);
	for (size_t i = 0; i < COUNT_OF(links); i++) {
		open += channel_is_idle(&links[i]);
		link_finish(&links[i]);
	}
	cr_assert(open >= 100 && open < 150, "%zu stayed open", open);
}

Test(access, an_address_off_loopback_is_refused_without_a_certificate)
{
	const struct settings settings = {.data_listen = "127.0.0.1:0",
	                                  .data_advertise = "192.0.2.1"};
	struct loop *loop = loop_create();
	struct error error;

	cr_assert_null(block_service_create(loop, &settings, &(struct block_hooks){0}, &error));
	cr_assert(strstr(error.message, "needs TLS"), "%s", error.message);
	loop_destroy(loop);
}

Test(access, connections_past_the_limit_of_shared_memory_use_the_socket_until_some_is_free)
{
	static struct link links[100];
	struct sample_chain *sample = sample_new(1, 2, MIB);
	struct engine_client engine;
	size_t shared = 0;

	for (size_t i = 0; i < COUNT_OF(links); i++) {
		bare_open(&links[i], w1->local_url);
		bare_scope(&links[i], BOB_KEY);
		shared += links[i].transport.ring != NULL;
	}
	cr_assert(shared >= 64 && shared < 80, "%zu have shared memory", shared);
	sample_put(w1->alice, sample);
	sample_expect(w1->alice, sample);

	struct link link;
	engine_start(&engine, w1);
	assert_status(channel_open(&link,
	                           &(struct address){ADDRESS_DIALER, .dialer = engine.dialer},
	                           &forever, NULL),
	              KVY_OK);
	cr_assert(link.transport.ring);
	for (size_t i = 0; i < COUNT_OF(links); i++)
		link_finish(&links[i]);
	eventually((link_finish(&link), bare_open(&link, w1->local_url), link.transport.ring));
	link_finish(&link);
}
