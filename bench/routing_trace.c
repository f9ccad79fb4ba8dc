/*
 * Replays requests on a simulated fleet. The prefix hashes, router, directory, stores and indexes
 * are the real ones; engines, links and the clock are not.
 *
 * Usage: bench-routing-trace REQUESTS POLICY WORKERS BLOCKS_IN_ALL
 * REQUESTS is a JSON list of [milliseconds, output tokens, [block ids]].
 */
#include "frontend/policy/route.h"
#include "worker/directory/prefix_index.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define MAX_WORKERS 64
#define MAX_BLOCKS 1024 /* of a request; later ones are left out */
#define BLOCK_TOKENS 512
#define BLOCK_TEXT 2048
#define TOKEN_BYTES (128 * KIB)
#define PREFILL_RATE 10000 /* tokens a second */
#define LINK_RATE 3e9F     /* bytes a second */
#define DECODE_TIME (25 * MILLISECOND)
#define SLOTS 16
#define TICK (10 * MILLISECOND)
#define HEARTBEAT_PERIOD (250 * MILLISECOND)
#define LAYOUT 1

struct request {
	const json_t *ids;
	size_t blocks, held;
	struct prefix_hashes prefixes;
	kvy_time arrived, prefilled, ends; /* the last two are 0 until they are known */
	kvy_duration expected, decoding;
	struct request *prev, *next;
};

struct worker {
	struct candidate candidate;
	struct store *store;
	struct prefix_index *prefixes;
	struct request *queue, *decoding;
	size_t requests, prefilled_blocks;
};

static const struct store_tenant_limits tenant;
static struct directory *directory;
static struct worker workers[MAX_WORKERS];
static struct candidate *candidates[MAX_WORKERS];
static size_t worker_count, in_flight, references, hits;
static double waited;
static const char *policy;
static bool pulls;

static void announce(void *context, const struct store_event *note)
{
	const struct worker *worker = context;

	directory_note(directory, &(struct directory_entry){note->hint, note->layout,
	                                                    worker->candidate.node, note->tier});
}

static void on_changed(void *context, const struct store_event *note)
{
	struct worker *worker = context;

	announce(worker, note);
	prefix_index_follow(worker->prefixes, note);
}

static struct block_name name_at(const struct request *request, size_t index)
{
	json_int_t id = json_integer_value(json_array_get(request->ids, index));

	return (struct block_name){digest_of(&id, sizeof(id)), {{LAYOUT}}};
}

static size_t look_up(struct worker *worker, const struct request *request, size_t from, size_t end)
{
	for (struct store_hit hit; from < end; from++) {
		const struct block_name name = name_at(request, from);

		if (store_lookup(worker->store, &tenant.owner, &name, &hit) != KVY_OK)
			break;
	}
	return from;
}

static void put(struct worker *worker, const struct request *request, size_t from, size_t end)
{
	for (size_t i = from; i < end; i++) {
		const struct block_name name = name_at(request, i);
		const struct block_name parent = name_at(request, i ? i - 1 : 0);
		struct store_write *write;
		uint64_t generation;
		bool later;

		if (store_reserve(worker->store, &tenant.owner, &name, i ? &parent.key : NULL, 0,
		                  &write) != KVY_OK ||
		    store_commit(worker->store, write, 0, false, NULL, &generation, &later) !=
		            KVY_OK)
			return;
	}
}

static void pull(struct worker *worker, struct request *request, const struct store_event *chain)
{
	struct directory_holder holders[DIRECTORY_MAX_HOLDERS];
	uint64_t hints[MAX_BLOCKS];
	uint16_t peers[MAX_WORKERS];
	size_t held = request->held, count = 0;
	const struct directory_chain rest = {hints, request->blocks - held, chain->layout};

	for (size_t i = 0; i < rest.length; i++)
		hints[i] = chain[held + i].hint;
	for (size_t i = 1; i < worker_count; i++)
		peers[count++] = (uint16_t)((worker->candidate.node + i) % worker_count);
	if (directory_locate(directory, &rest, peers, count, holders) == 0)
		return;
	request->held = look_up(&workers[holders->node], request, held, held + holders->count);
	put(worker, request, held, request->held);
}

static void begin_prefill(struct worker *worker, struct request *request, kvy_time now)
{
	const struct prefix_hashes *prefixes = &request->prefixes;
	struct store_event chain[MAX_BLOCKS] = {0};

	for (size_t i = 0; i < request->blocks; i++) {
		const struct block_name name = name_at(request, i);

		chain[i] = (struct store_event){block_hint(tenant.owner.tenant_id, &name.key),
		                                block_layout_tag(&name.layout),
		                                store_peek(worker->store, &tenant.owner, &name)};
	}
	prefix_index_bind(worker->prefixes,
	                  &(struct prompt_hashes){prefixes->hashes, prefixes->ends, prefixes->count,
	                                          prefixes->size},
	                  chain, request->blocks);
	size_t local = request->held = look_up(worker, request, 0, request->blocks);
	if (pulls)
		pull(worker, request, chain);
	double seconds = (double)((request->held - local) * TOKEN_BYTES) / LINK_RATE +
	                 (double)(request->blocks - request->held) / PREFILL_RATE;

	request->prefilled = now + (kvy_duration)(seconds * BLOCK_TOKENS * SECOND) + DECODE_TIME;
	hits += request->held;
	worker->prefilled_blocks += request->blocks - request->held;
}

static void end_prefill(struct worker *worker, struct request *request)
{
	put(worker, request, request->held, request->blocks);
	waited += (double)(request->prefilled - request->arrived) / SECOND;
	request->ends = request->prefilled + request->decoding;
	DL_DELETE(worker->queue, request);
	DL_APPEND(worker->decoding, request);
}

/* An engine prefills one prompt at a time, and decodes the others meanwhile. */
static void advance(struct worker *worker, kvy_time now)
{
	struct request *request, *next;
	size_t busy = 0;

	if (worker->queue && worker->queue->prefilled && worker->queue->prefilled <= now)
		end_prefill(worker, worker->queue);
	DL_FOREACH_SAFE (worker->decoding, request, next) {
		if (request->ends > now) {
			busy++;
			continue;
		}
		DL_DELETE(worker->decoding, request);
		candidate_end_request(&worker->candidate);
		in_flight--;
		free(request);
	}
	if (worker->queue && !worker->queue->prefilled && busy < SLOTS)
		begin_prefill(worker, worker->queue, now);
}

static void send_heartbeat(struct worker *worker, kvy_time now)
{
	Kvy__Load load = KVY__LOAD__INIT;
	const struct request *request;
	kvy_duration backlog = 0;

	DL_FOREACH (worker->queue, request)
		backlog += request->prefilled ? request->prefilled - now : request->expected;
	load.requests = worker->candidate.own;
	load.slots = SLOTS;
	load.backlog_ms = (uint32_t)(backlog / MILLISECOND);
	load.tokens_per_second = PREFILL_RATE;
	load.tokens_per_byte = (float)BLOCK_TOKENS / BLOCK_TEXT;
	load.token_bytes = TOKEN_BYTES;
	candidate_hear(&worker->candidate, &load, now);
}

/* Each block's text is its id, padded. */
static void hash_prefixes(struct request *request)
{
	char *text = xcalloc(request->blocks, BLOCK_TEXT);

	for (size_t i = 0; i < request->blocks; i++)
		snprintf(text + i * BLOCK_TEXT, BLOCK_TEXT, "%" JSON_INTEGER_FORMAT,
		         json_integer_value(json_array_get(request->ids, i)));
	prefix_hash_text(&request->prefixes, &(struct digest){0}, text,
	                 request->blocks * BLOCK_TEXT);
	free(text);
}

static size_t choose(const struct request *request, size_t number, size_t routed)
{
	uint32_t start;

	memcpy(&start, name_at(request, request->blocks > 1).key.bytes, sizeof(start));
	if (strcmp(policy, "round-robin") == 0)
		return number % worker_count;
	/* Whatever the load, so no hit is lost to a queue: about the most that routing can get. */
	return strcmp(policy, "hashed") == 0 ? start % worker_count : routed;
}

static void submit(const json_t *row, size_t number, kvy_time now)
{
	struct request *request = xcalloc(1, sizeof(*request));

	request->ids = json_array_get(row, 2);
	request->blocks = MIN(json_array_size(request->ids), MAX_BLOCKS);
	request->arrived = now;
	request->decoding = json_integer_value(json_array_get(row, 1)) * DECODE_TIME;
	hash_prefixes(request);
	struct route_result verdict = route_by_time(&(struct routing){
		directory, &request->prefixes, candidates, worker_count, worker_count, now});
	struct worker *worker = &workers[choose(request, number, verdict.index)];

	request->expected = verdict.prefill;
	candidate_begin_request(&worker->candidate, verdict.prefill, now);
	DL_APPEND(worker->queue, request);
	worker->requests++;
	in_flight++;
	references += request->blocks;
}

static void replay(const json_t *rows)
{
	size_t next = 0;

	for (kvy_time now = 0; next < json_array_size(rows) || in_flight; now += TICK) {
		for (size_t i = 0; i < worker_count; i++) {
			advance(&workers[i], now);
			if (now % HEARTBEAT_PERIOD == 0)
				send_heartbeat(&workers[i], now);
		}
		for (const json_t *row;
		     (row = json_array_get(rows, next)) &&
		     json_integer_value(json_array_get(row, 0)) * MILLISECOND <= now;)
			submit(row, next++, now);
	}
}

static bool start_worker(uint16_t number, uint64_t blocks, struct error *error)
{
	struct worker *worker = &workers[number];
	const struct store_config config = {
		.ram_budget = blocks * STORE_PAGE, .changed = on_changed, .context = worker};

	candidates[number] = &worker->candidate;
	worker->candidate = (struct candidate){.node = number, .pull_rate = pulls ? LINK_RATE : 0};
	memcpy(&worker->candidate.name, digest_of(&number, sizeof(number)).bytes, sizeof(uint64_t));
	worker->prefixes = prefix_index_create(announce, worker);
	worker->store = store_create(&config, error);
	if (worker->store)
		store_set_tenants(worker->store, 1, &tenant, 1);
	return worker->store != NULL;
}

static void report(size_t requests)
{
	size_t most_requests = 0, most_prefilled = 0;

	for (size_t i = 0; i < worker_count; i++) {
		most_requests = MAX(most_requests, workers[i].requests);
		most_prefilled = MAX(most_prefilled, workers[i].prefilled_blocks);
	}
	printf("{\"hit_rate\": %f, \"requests\": %f, \"prefill\": %f, \"first_token\": %f}\n",
	       (double)hits / (double)references,
	       (double)(most_requests * worker_count) / (double)requests,
	       (double)(most_prefilled * worker_count) / (double)(references - hits),
	       waited / (double)requests);
}

int main(int argc, char **argv)
{
	json_t *rows = argc == 5 ? json_load_file(argv[1], 0, NULL) : NULL;
	struct error error;

	worker_count = rows ? strtoul(argv[3], NULL, 10) : 0;
	if (worker_count == 0 || worker_count > MAX_WORKERS) {
		fputs("usage: REQUESTS routed|pulling|hashed|round-robin WORKERS BLOCKS\n", stderr);
		return 2;
	}
	uint64_t blocks = strtoull(argv[4], NULL, 10);
	policy = argv[2];
	pulls = strcmp(policy, "pulling") == 0;
	directory = directory_new();
	for (size_t i = 0; i < worker_count; i++) {
		if (!start_worker((uint16_t)i, (blocks + i) / worker_count, &error)) {
			fprintf(stderr, "%s\n", error.message);
			return 1;
		}
	}
	replay(rows);
	report(json_array_size(rows));
	return 0;
}
