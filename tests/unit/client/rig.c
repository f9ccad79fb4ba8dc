#include "rig.h"
#include "loop/mailbox.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>

#define MAX_KEPT 1024

struct client_rig rig;
struct rig_worker *const w1 = &rig.workers[0];
struct rig_worker *const w2 = &rig.workers[1];
struct rig_worker *const w3 = &rig.workers[2];
const kvy_call patient = {.timeout_ms = LONG_MS, .lease_ms = LONG_MS};
const struct link_timeout forever = {.deadline = INT64_MAX, .stall = MINUTE};
const kvy_identity test_id = {"",        "domain", "model",  "config", "tokenizer",
                              "adapter", "extra",  "test/1", "f16",    "none",
                              "0/1",     "rope",   "64"};

static char directory[] = "/tmp/kvyard-rig-XXXXXX";
static char *ca_path;
static struct loop *control;
static struct mailbox *mailbox;
static pthread_t thread;
static sem_t entered, left;
static uint64_t revision;
static struct locate *unanswered[MAX_KEPT];
static kvy_client *clients[MAX_KEPT];
static struct sample_chain *samples[MAX_KEPT];
static atomic_size_t unanswered_count, client_count, sample_count;

static void stand_still(UNUSED void *context)
{
	sem_post(&entered);
	sem_wait(&left);
}

void rig_enter(void)
{
	mailbox_post(mailbox, stand_still, NULL);
	sem_wait(&entered);
}

void rig_leave(void)
{
	sem_post(&left);
}

static void answer_locate(const struct rig_worker *worker, struct locate *locate)
{
	Kvy__Holder holders[COUNT_OF(worker->holders)];
	Kvy__Holder *list[COUNT_OF(holders)];
	Kvy__Holders answer = KVY__HOLDERS__INIT;

	answer.holders = list;
	for (const struct rig_holder *holder = worker->holders; holder->url; holder++) {
		Kvy__Holder *made = list[answer.n_holders] = &holders[answer.n_holders];

		kvy__holder__init(made);
		made->data_url = (char *)holder->url;
		made->count = holder->count ? holder->count : KVY_MAX_CHAIN;
		answer.n_holders++;
	}
	block_service_located(locate, &answer);
}

static void on_locate(void *context, struct locate *locate, UNUSED const Kvy__Locate *question)
{
	struct rig_worker *worker = context;

	if (++worker->locates == worker->unanswered_locate || rig.frontend_silent)
		unanswered[unanswered_count++] = locate;
	else
		answer_locate(worker, locate);
}

void rig_answer_locates(const struct rig_worker *worker)
{
	rig_enter();
	rig.frontend_silent = false;
	while (unanswered_count)
		answer_locate(worker, unanswered[--unanswered_count]);
	rig_leave();
}

struct peer_proof rig_proof(const struct rig_tenant *tenant)
{
	struct peer_proof proof = {.epoch = tenant->epoch};

	memset(proof.tenant_id, *tenant->name, TENANT_ID_SIZE);
	proof.peer_key = digest_of(tenant->name, strlen(tenant->name));
	return proof;
}

static void push_tenants(struct rig_worker *worker)
{
	const struct rig_tenant *given[] = {&rig.alice, &rig.bob};
	struct peer_proof proofs[2];
	struct digest keys[2];
	Kvy__Tenant tenants[2];
	Kvy__TenantTable table = KVY__TENANT_TABLE__INIT;

	for (size_t i = 0; i < 2; i++) {
		proofs[i] = rig_proof(given[i]);
		keys[i] = digest_of(given[i]->key, strlen(given[i]->key));
		kvy__tenant__init(&tenants[i]);
		tenants[i].name = (char *)given[i]->name;
		tenants[i].id = (ProtobufCBinaryData){TENANT_ID_SIZE, proofs[i].tenant_id};
		tenants[i].key_digest = (ProtobufCBinaryData){DIGEST_SIZE, keys[i].bytes};
		tenants[i].peer_key = (ProtobufCBinaryData){DIGEST_SIZE, proofs[i].peer_key.bytes};
		tenants[i].epoch = given[i]->epoch;
		tenants[i].max_bytes = given[i]->max_bytes;
		tenants[i].max_pins = given[i]->max_pins;
		tenants[i].max_writers = given[i]->max_writers;
	}
	table.revision = ++revision;
	table.n_tenants = 2;
	table.tenants = (Kvy__Tenant *[]){&tenants[0], &tenants[1]};
	block_service_set_tenants(worker->service, &table);
}

void rig_push_tenants(void)
{
	rig_enter();
	for (size_t i = 0; i < RIG_WORKERS; i++)
		if (rig.workers[i].service)
			push_tenants(&rig.workers[i]);
	rig_leave();
}

void rig_set_holders(struct rig_worker *worker, struct rig_holder first, struct rig_holder second)
{
	rig_enter();
	worker->holders[0] = first;
	worker->holders[1] = second;
	rig_leave();
}

void rig_stop_worker(struct rig_worker *worker)
{
	rig_enter();
	while (unanswered_count)
		block_service_located(unanswered[--unanswered_count], NULL);
	block_service_destroy(worker->service);
	worker->service = NULL;
	rig_leave();
}

static bool link_is(const char *kind)
{
	const char *chosen = getenv("RIG_LINK");

	return chosen && strcmp(chosen, kind) == 0;
}

void rig_restart_worker(struct rig_worker *worker)
{
	const struct block_hooks hooks = {.locate = on_locate, .context = worker};
	struct error error;

	rig_stop_worker(worker);
	rig_enter();
	worker->service = block_service_create(control, &worker->settings, &hooks, &error);
	cr_assert(worker->service, "%s", error.message);
	push_tenants(worker);
	if (!worker->data_url) {
		char *local_url = xstrdup(block_service_local_url(worker->service));

		worker->peer_url = xstrdup(block_service_data_url(worker->service));
		worker->settings.data_listen = worker->peer_url + strlen("tcp://");
		worker->local_url =
			xstrdup(link_is("tcp") || link_is("tls") ? worker->peer_url : local_url);
		worker->data_url = link_is("shared") ? worker->local_url : worker->peer_url;
		free(local_url);
	}
	rig_leave();
}

static void *run_control(UNUSED void *context)
{
	loop_run(control);
	return NULL;
}

static void create_authority(void)
{
	struct error error;

	authority_init(&rig.authority);
	rig.member = authority_admit(&rig.authority, &rig.authority, "node", -1, 1);
	ca_path = xformat("%s/ca.pem", directory);
	cr_assert(file_replace(ca_path, rig.authority.pem, strlen(rig.authority.pem), &error));
}

void rig_start(void)
{
	cr_assert(mkdtemp(directory));
	if (link_is("tls"))
		create_authority();
	rig.alice = (struct rig_tenant){.name = "alice", .key = ALICE_KEY, .epoch = 1};
	rig.bob = (struct rig_tenant){.name = "bob", .key = BOB_KEY, .epoch = 1};
	sem_init(&entered, 0, 0);
	sem_init(&left, 0, 0);
	control = loop_create();
	mailbox = mailbox_create(control);
	cr_assert_eq(pthread_create(&thread, NULL, run_control, NULL), 0);
	for (size_t i = 0; i < RIG_WORKERS; i++) {
		struct rig_worker *worker = &rig.workers[i];

		/* Longer than a socket address, and with what a list of URLs is split at. */
		worker->settings =
			(struct settings){.dir = xformat("%s/wörker, %0120zu", directory, i),
		                          .data_listen = "127.0.0.1:0",
		                          .encryption = rig.member ? "always" : "auto",
		                          .tls = rig.member,
		                          .ram_budget = RIG_RAM};
		worker->holders[0].url = i ? w1->peer_url : NULL;
		rig_restart_worker(worker);
		worker->alice = rig_client(worker->local_url, ALICE_KEY);
	}
}

void rig_stop(void)
{
	while (client_count)
		kvy_close(clients[--client_count]);
	while (sample_count) {
		free(samples[--sample_count]->blocks[0].data);
		free(samples[sample_count]);
	}
	for (size_t i = 0; i < RIG_WORKERS; i++)
		rig_stop_worker(&rig.workers[i]);
	loop_stop(control);
	pthread_join(thread, NULL);
	mailbox_destroy(mailbox);
	loop_destroy(control);
	directory_remove(directory);
}

kvy_client *rig_client(const char *urls, const char *key)
{
	kvy_client *client;

	assert_status(kvy_open(urls, key, &client), KVY_OK);
	if (ca_path)
		assert_status(kvy_set_ca(client, ca_path), KVY_OK);
	return clients[client_count++] = client;
}

struct sample_chain *sample_blank(const struct sample_chain *sample)
{
	struct sample_chain *blank = samples[sample_count++] = xmalloc(sizeof(*blank));
	uint8_t *bytes = xcalloc(sample->count, sample->size);

	*blank = (struct sample_chain){.count = sample->count, .size = sample->size};
	for (size_t i = 0; i < sample->count; i++)
		blank->blocks[i] = (kvy_block){sample->blocks[i].prefix, 0,
		                               bytes + i * sample->size, sample->size};
	return blank;
}

struct sample_chain *sample_new(uint32_t seed, size_t count, size_t size)
{
	struct sample_chain *sample =
		sample_blank(&(struct sample_chain){.count = count, .size = size});
	uint8_t *bytes = sample->blocks[0].data;
	uint64_t state = seed;

	for (size_t at = 0; at < count * size; at += 7) {
		state = state * 6364136223846793005U + 1442695040888963407U;
		bytes[at] = (uint8_t)(state >> 56) | 1;
	}
	for (uint32_t i = 0; i < count; i++)
		sample->blocks[i].prefix = kvy_prefix_extend(
			i ? &sample->blocks[i - 1].prefix : NULL, (uint32_t[]){seed, i}, 2);
	return sample;
}

bool sample_is_blank(const struct sample_chain *sample)
{
	const uint8_t *bytes = sample->blocks[0].data;

	return !bytes[0] && memcmp(bytes, bytes + 1, sample->count * sample->size - 1) == 0;
}

void sample_put(kvy_client *client, struct sample_chain *sample)
{
	size_t stored;

	assert_status(kvy_put(client, &patient, &test_id, NULL, sample->blocks, sample->count, 0,
	                      &stored),
	              KVY_OK);
	cr_assert_eq(stored, sample->count);
}

kvy_status sample_lookup(kvy_client *client, const struct sample_chain *sample, size_t *found)
{
	struct sample_chain copy = *sample;

	return kvy_lookup(client, &patient, &test_id, copy.blocks, copy.count, found);
}

void sample_expect(kvy_client *client, const struct sample_chain *sample)
{
	struct sample_chain *copy = sample_blank(sample);
	size_t got;

	assert_status(kvy_get(client, &patient, &test_id, copy->blocks, copy->count, &got), KVY_OK);
	cr_assert_eq(got, sample->count);
	for (size_t i = 0; i < got; i++)
		cr_assert(copy->blocks[i].generation && copy->blocks[i].size == sample->size);
	cr_assert(memcmp(copy->blocks[0].data, sample->blocks[0].data, got * sample->size) == 0);
}

struct address rig_address(const char *url)
{
	struct address address;

	cr_assert(address_parse(url, strlen(url), &address));
	address.tls = rig.member;
	return address;
}

void bare_open(struct link *link, const char *url)
{
	struct address address = rig_address(url);

	assert_status(channel_open(link, &address, &forever, NULL), KVY_OK);
}

kvy_status bare_status(struct link *link)
{
	struct frame frame;
	kvy_status status = channel_receive(link, &frame, &forever);

	return status == KVY_OK ? frame.status : status;
}

kvy_status bare_prove(struct link *link, const struct peer_proof *proof)
{
	link_queue(link, FRAME_PEER, KVY_OK, proof, sizeof(*proof));
	return bare_status(link);
}

void bare_scope(struct link *link, const char *key)
{
	const char *texts[SCOPE_TEXTS] = {key};

	for (size_t i = 0; i < IDENTITY_FIELDS; i++)
		texts[1 + i] = identity_get(&test_id, i);
	char *body = link_compose(link, FRAME_SCOPE, KVY_OK, texts_size(texts, SCOPE_TEXTS));
	texts_encode(texts, SCOPE_TEXTS, body);
	link_seal(link, body);
	assert_status(bare_status(link), KVY_OK);
}

void bare_request(struct link *link, enum frame_type type, uint32_t timeout_ms, struct wanted block)
{
	struct link_request *request =
		link_compose(link, type, KVY_OK, sizeof(*request) + sizeof(block));

	*request = (struct link_request){.timeout_ms = timeout_ms, .lease_ms = timeout_ms};
	request->blocks[0] = block;
	link_seal(link, request);
}
