#include "routing_replay.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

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

struct replay_request {
	struct trace_request *given;
	kvy_time arrived, prefilled, ends; /* the last two are 0 until they are known */
	kvy_duration expected;
	struct replay_request *prev, *next;
};

static const struct store_tenant_limits tenant;
static const struct digest layout = {{LAYOUT}};

static void announce(void *context, const struct store_event *note)
{
	const struct replay_worker *worker = context;

	directory_note(worker->replay->directory,
	               &(struct directory_entry){note->hint, note->layout, worker->candidate.node,
	                                         note->tier});
}

static void on_changed(void *context, const struct store_event *note)
{
	struct replay_worker *worker = context;

	announce(worker, note);
	prefix_index_follow(worker->prefixes, note);
}

static struct block_name name_at(const struct trace_request *request, size_t index)
{
	return (struct block_name){request->keys[index], layout};
}

static size_t look_up(struct replay_worker *worker, const struct trace_request *request,
                      size_t from, size_t end)
{
	for (struct store_hit hit; from < end; from++) {
		const struct block_name name = name_at(request, from);

		if (store_lookup(worker->store, &tenant.owner, &name, &hit) != KVY_OK)
			break;
	}
	return from;
}

bool replay_put(struct replay_worker *worker, const struct block_name *name,
                const struct digest *parent)
{
	struct store_write *write;
	uint64_t generation;
	bool later;

	return store_reserve(worker->store, &tenant.owner, name, parent, 0, &write) == KVY_OK &&
	       store_commit(worker->store, write, 0, false, NULL, &generation, &later) == KVY_OK;
}

static void put(struct replay_worker *worker, const struct trace_request *request, size_t from,
                size_t end)
{
	for (size_t i = from; i < end; i++) {
		const struct block_name name = name_at(request, i);

		if (!replay_put(worker, &name, i ? &request->keys[i - 1] : NULL))
			return;
	}
}

static void pull(struct replay_worker *worker, struct trace_request *request)
{
	struct replay *replay = worker->replay;
	struct directory_holder holders[DIRECTORY_MAX_HOLDERS];
	uint16_t peers[MAX_WORKERS];
	size_t held = request->held, count = 0;
	const struct directory_chain rest = {request->hints + held, request->blocks - held,
	                                     block_layout_tag(&layout)};

	for (size_t i = 1; i < replay->worker_count; i++)
		peers[count++] = (uint16_t)((worker->candidate.node + i) % replay->worker_count);
	if (directory_locate(replay->directory, &rest, peers, count, holders) == 0)
		return;
	request->held =
		look_up(&replay->workers[holders->node], request, held, held + holders->count);
	put(worker, request, held, request->held);
}

static void bind_prefixes(struct replay_worker *worker, const struct trace_request *request)
{
	const struct prefix_hashes *prefixes = &request->prefixes;
	struct store_event chain[MAX_BLOCKS] = {0};
	uint32_t tag = block_layout_tag(&layout);

	for (size_t i = 0; i < request->blocks; i++) {
		const struct block_name name = name_at(request, i);

		chain[i] = (struct store_event){request->hints[i], tag,
		                                store_peek(worker->store, &tenant.owner, &name)};
	}
	prefix_index_bind(worker->prefixes,
	                  &(struct prompt_hashes){prefixes->hashes, prefixes->ends, prefixes->count,
	                                          prefixes->size},
	                  chain, request->blocks);
}

static void begin_prefill(struct replay_worker *worker, struct replay_request *request,
                          kvy_time now)
{
	struct trace_request *given = request->given;

	bind_prefixes(worker, given);
	size_t local = given->held = look_up(worker, given, 0, given->blocks);
	if (worker->replay->pulls)
		pull(worker, given);
	double seconds = (double)((given->held - local) * TOKEN_BYTES) / LINK_RATE +
	                 (double)(given->blocks - given->held) / PREFILL_RATE;

	given->has_begun = true;
	request->prefilled = now + (kvy_duration)(seconds * BLOCK_TOKENS * SECOND) + DECODE_TIME;
	worker->replay->hits += given->held;
	worker->prefilled_blocks += given->blocks - given->held;
}

static void end_prefill(struct replay_worker *worker, struct replay_request *request)
{
	put(worker, request->given, request->given->held, request->given->blocks);
	worker->replay->waited += (double)(request->prefilled - request->arrived) / SECOND;
	request->ends = request->prefilled + request->given->decoding;
	DL_DELETE(worker->queue, request);
	DL_APPEND(worker->decoding, request);
}

/* An engine prefills one prompt at a time, and decodes the others meanwhile. */
static void advance(struct replay_worker *worker, kvy_time now)
{
	struct replay_request *request, *next;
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
		worker->replay->in_flight--;
		free(request);
	}
	if (worker->queue && !worker->queue->prefilled && busy < SLOTS)
		begin_prefill(worker, worker->queue, now);
}

static void send_heartbeat(struct replay_worker *worker, kvy_time now)
{
	Kvy__Load load = KVY__LOAD__INIT;
	const struct replay_request *request;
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

/* Those that serve come first, and then those that can only be pulled from. */
static struct route_result route(struct replay *replay, const struct trace_request *request)
{
	struct candidate *candidates[MAX_WORKERS];
	struct routing routing = {replay->directory, &request->prefixes, candidates,
	                          .now = replay->now};

	for (size_t i = 0; i < replay->worker_count; i++)
		if (!replay->workers[i].draining)
			candidates[routing.count++] = &replay->workers[i].candidate;
	routing.serving = routing.count;
	for (size_t i = 0; i < replay->worker_count; i++)
		if (replay->workers[i].draining && !replay->workers[i].stopped)
			candidates[routing.count++] = &replay->workers[i].candidate;
	struct route_result verdict = route_by_time(&routing);
	verdict.index = candidates[verdict.index]->node;
	return verdict;
}

static size_t choose(const struct replay *replay, const struct trace_request *request,
                     size_t routed)
{
	uint32_t start;

	assert(replay->worker_count > 0);
	memcpy(&start, request->keys[request->blocks > 1].bytes, sizeof(start));
	if (strcmp(replay->policy, "round-robin") == 0)
		return replay->submitted % replay->worker_count;
	/* Whatever the load, so no hit is lost to a queue: about the most that routing can get. */
	return strcmp(replay->policy, "hashed") == 0 ? start % replay->worker_count : routed;
}

static void submit(struct replay *replay, struct trace_request *given)
{
	struct replay_request *request = xmalloc(sizeof(*request));
	struct route_result verdict = route(replay, given);

	*request = (struct replay_request){given, replay->now, .expected = verdict.prefill};
	given->worker = choose(replay, given, verdict.index);

	struct replay_worker *worker = &replay->workers[given->worker];

	candidate_begin_request(&worker->candidate, verdict.prefill, replay->now);
	DL_APPEND(worker->queue, request);
	worker->requests++;
	replay->submitted++;
	replay->in_flight++;
	replay->references += given->blocks;
}

bool replay_step(struct replay *replay)
{
	const struct trace *trace = replay->trace;

	/* While the fleet is idle, only the last heartbeat before the next request matters. */
	if (!replay->in_flight && replay->submitted < trace->count)
		replay->now = MAX(replay->now, trace->requests[replay->submitted].arrives /
		                                       HEARTBEAT_PERIOD * HEARTBEAT_PERIOD);
	for (size_t i = 0; i < replay->worker_count; i++) {
		advance(&replay->workers[i], replay->now);
		if (replay->now % HEARTBEAT_PERIOD == 0)
			send_heartbeat(&replay->workers[i], replay->now);
	}
	while (replay->submitted < trace->count &&
	       trace->requests[replay->submitted].arrives <= replay->now)
		submit(replay, &trace->requests[replay->submitted]);
	replay->now += TICK;
	return replay->submitted < trace->count || replay->in_flight;
}

void replay_stop_worker(struct replay_worker *worker)
{
	worker->stopped = true;
	directory_forget_node(worker->replay->directory, worker->candidate.node);
}

static void start_worker(struct replay *replay, uint16_t number, uint64_t blocks)
{
	struct replay_worker *worker = &replay->workers[number];
	const struct store_config config = {
		.ram_budget = blocks * STORE_PAGE, .changed = on_changed, .context = worker};
	struct error error;

	worker->replay = replay;
	worker->candidate =
		(struct candidate){.node = number, .pull_rate = replay->pulls ? LINK_RATE : 0};
	memcpy(&worker->candidate.name, digest_of(&number, sizeof(number)).bytes, sizeof(uint64_t));
	worker->prefixes = prefix_index_create(announce, worker);
	worker->store = store_create(&config, &error);
	if (!worker->store) {
		fprintf(stderr, "%s\n", error.message);
		exit(1);
	}
	store_set_tenants(worker->store, 1, &tenant, 1);
}

struct replay *replay_create(struct trace *trace, const char *policy, size_t workers,
                             uint64_t blocks)
{
	struct replay *replay = xmalloc(sizeof(*replay));

	*replay = (struct replay){trace, policy, strcmp(policy, "pulling") == 0, directory_new(),
	                          .worker_count = workers};
	for (size_t i = 0; i < workers; i++)
		start_worker(replay, (uint16_t)i, (blocks + i) / workers);
	for (size_t i = 0; i < trace->count; i++)
		trace->requests[i].has_begun = false;
	return replay;
}

static void free_requests(struct replay_request *request)
{
	for (struct replay_request *next; request; request = next) {
		next = request->next;
		free(request);
	}
}

void replay_destroy(struct replay *replay)
{
	for (size_t i = 0; i < replay->worker_count; i++) {
		store_destroy(replay->workers[i].store);
		prefix_index_destroy(replay->workers[i].prefixes);
		free_requests(replay->workers[i].queue);
		free_requests(replay->workers[i].decoding);
	}
	directory_free(replay->directory);
	free(replay);
}

/* Each block's text is its id, padded. */
static void read_request(struct trace_request *request, const json_t *row)
{
	const json_t *ids = json_array_get(row, 2);
	size_t blocks = request->blocks = MIN(json_array_size(ids), MAX_BLOCKS);
	char *text = xcalloc(blocks, BLOCK_TEXT);

	request->arrives = json_integer_value(json_array_get(row, 0)) * MILLISECOND;
	request->decoding = json_integer_value(json_array_get(row, 1)) * DECODE_TIME;
	request->keys = xcalloc(blocks, sizeof(*request->keys));
	request->hints = xcalloc(blocks, sizeof(*request->hints));
	for (size_t i = 0; i < blocks; i++) {
		json_int_t id = json_integer_value(json_array_get(ids, i));

		request->keys[i] = digest_of(&id, sizeof(id));
		request->hints[i] = block_hint(tenant.owner.tenant_id, &request->keys[i]);
		snprintf(text + i * BLOCK_TEXT, BLOCK_TEXT, "%" JSON_INTEGER_FORMAT, id);
	}
	prefix_hash_text(&request->prefixes, &(struct digest){0}, text, blocks * BLOCK_TEXT);
	free(text);
}

struct trace trace_load(const char *path)
{
	json_t *rows = json_load_file(path, 0, NULL);
	struct trace trace = {xcalloc(json_array_size(rows) + 1, sizeof(*trace.requests)),
	                      json_array_size(rows)};

	for (size_t i = 0; i < trace.count; i++)
		read_request(&trace.requests[i], json_array_get(rows, i));
	json_decref(rows);
	return trace;
}
