/* Replays a trace of prefix chains against a real store. */
#include "base/text.h"
#include "cli/command.h"
#include "store/store.h"

#include <inttypes.h>
#include <string.h>

#define MAX_LINE_BYTES MIB
#define MAX_CAPACITY ((uint64_t)1 << 26)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct bench_trace_options {
	uint64_t capacity_blocks;
};

static const struct flag flags[] = {
	{"capacity-blocks", FLAG_COUNT, offsetof(struct bench_trace_options, capacity_blocks),
         .help = "How many blocks the store holds", .fallback = "10000", .min = 1,
         .max = MAX_CAPACITY},
	{0},
};

struct replay {
	struct store *store;
	struct store_tenant_limits tenant;
	uint64_t requests, references, hits;
};

static struct block_name name_at(const json_t *ids, size_t index)
{
	json_int_t id = json_integer_value(json_array_get(ids, index));

	return (struct block_name){.key = digest_of(&id, sizeof(id))};
}

/* The blocks are empty, so each takes one page that is never touched. */
static bool put(struct replay *replay, const struct block_name *name, const struct digest *parent)
{
	struct store_write *write;
	uint64_t generation;
	bool later;

	return store_reserve(replay->store, &replay->tenant.owner, name, parent, 0, &write) ==
	               KVY_OK &&
	       store_commit(replay->store, write, 0, false, NULL, &generation, &later) == KVY_OK;
}

/* As an engine would: use the leading run of hits, then compute and put the rest. */
static void replay_request(struct replay *replay, const json_t *ids)
{
	struct digest parent;
	bool leading = true;

	replay->requests++;
	replay->references += json_array_size(ids);
	for (size_t i = 0; i < json_array_size(ids); i++) {
		struct block_name name = name_at(ids, i);
		struct store_hit hit;

		leading = leading &&
		          store_lookup(replay->store, &replay->tenant.owner, &name, &hit) == KVY_OK;
		replay->hits += leading;
		if (!leading && !put(replay, &name, i ? &parent : NULL))
			break;
		parent = name.key;
	}
}

static bool is_chain(const json_t *ids)
{
	for (size_t i = 0; i < json_array_size(ids); i++)
		if (!json_is_integer(json_array_get(ids, i)))
			return false;
	return json_is_array(ids);
}

static bool replay_line(struct replay *replay, char *line, struct error *error)
{
	if (strlen(line) > MAX_LINE_BYTES)
		return fail(error, "it is longer than the limit of 1 MiB");
	if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		line += strlen(BYTE_ORDER_MARK);
	line = text_trim(line);
	if (!*line)
		return true;

	json_error_t problem;
	json_t *request = json_loads(line, 0, &problem);

	if (!request) {
		text_make_printable(problem.text);
		return fail(error, "it is not JSON: %s", problem.text);
	}

	const json_t *ids = json_object_get(request, "hash_ids");
	bool valid = is_chain(ids);

	if (valid)
		replay_request(replay, ids);
	json_decref(request);
	return valid || fail(error, "it needs a list of integers, like {\"hash_ids\": [1, 2, 3]}");
}

static bool replay_file(struct replay *replay, const char *path, struct error *error)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return fail(error, "cannot open %s: %m", path);

	char *line = xmalloc(MAX_LINE_BYTES + 2);
	bool ok = true;

	for (size_t number = 1; ok && fgets(line, MAX_LINE_BYTES + 2, file); number++)
		ok = replay_line(replay, line, error) ||
		     fail_within(error, "%s, line %zu", path, number);
	if (ok && ferror(file))
		ok = fail(error, "cannot read %s: %m", path);
	free(line);
	fclose(file);
	return ok && (replay->references || fail(error, "%s refers to no blocks", path));
}

static bool run(struct invocation *call, struct error *error)
{
	const struct bench_trace_options *options = call->options;
	struct store_config config = {.ram_budget = options->capacity_blocks * STORE_PAGE};
	struct replay replay = {.store = store_create(&config, error)};

	if (!replay.store)
		return false;
	store_set_tenants(replay.store, 1, &replay.tenant, 1);

	bool ok = replay_file(&replay, call->operands[0], error);

	store_destroy(replay.store);
	if (!ok)
		return false;

	double rate = (double)replay.hits / (double)replay.references;

	if (call->json)
		cli_print_json(json_pack("{sf sI sI sI}", "hit_rate", rate, "hits",
		                         (json_int_t)replay.hits, "references",
		                         (json_int_t)replay.references, "requests",
		                         (json_int_t)replay.requests));
	else
		printf("hit rate %.4f: %" PRIu64 " of %" PRIu64 " blocks in %" PRIu64 " requests\n",
		       rate, replay.hits, replay.references, replay.requests);
	return true;
}

const struct command command_bench_trace = {
	.name = "bench trace",
	.operands = "FILE",
	.min_operands = 1,
	.max_operands = 1,
	.summary = "Measure the store's hit rate on a trace of requests",
	.example = "kvyard bench trace trace.jsonl --capacity-blocks 3000",
	.flags = flags,
	.options_size = sizeof(struct bench_trace_options),
	.run = run,
};
