/* block put, lookup and get: one block, through libkvyard. */
#include "base/file.h"
#include "base/text.h"
#include "block/identity.h"
#include "block/skv1.h"
#include "cli/command.h"
#include "cli/worker_client.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define BLANKS " \t\r\n"
#define TOKEN_SEPARATORS "," BLANKS

struct block_options {
	const char *url;
	const char *tokens;
	struct flag_list id;
	uint64_t generation;
	bool durable;
	const char *file;
	kvy_duration timeout;
};

#define FIELD(name) offsetof(struct block_options, name)

static const struct flag flags[] = {
	{"url", FLAG_TEXT, FIELD(url), .help = "A worker's local_url or data_url, from `node ls`"},
	{"tokens", FLAG_TEXT, FIELD(tokens), .help = "The block's token ids, such as 1,2,3"},
	{"id", FLAG_LIST, FIELD(id),
         .help = "FIELD=VALUE of the block's identity; may be repeated"},
	{"generation", FLAG_COUNT, FIELD(generation),
         .help = "For get: the generation to fetch; looked up if unset"},
	{"durable", FLAG_SWITCH, FIELD(durable), .help = "For put: answer once it is on disk"},
	{"file", FLAG_TEXT, FIELD(file),
         .help = "The payload, read by put and written by get; the tokens as SKV1 if unset"},
	{"timeout", FLAG_DURATION, FIELD(timeout), .help = "Deadline of each call to the worker",
         .fallback = "10s"},
	{0},
};

struct block_command {
	const struct block_options *options;
	kvy_client *client;
	kvy_call call;
	kvy_identity id;
	uint32_t *tokens;
	size_t token_count;
	kvy_block block;
	bool answered; /* there is a status to report */
	kvy_status status;
};

typedef bool action(struct block_command *task, struct error *error);

static bool parse_tokens(struct block_command *task, const char *text, struct error *error)
{
	task->tokens = xcalloc(strlen(text) / 2 + 1, sizeof(*task->tokens));
	for (const char *at = text; *(at += strspn(at, BLANKS));) {
		size_t length = strcspn(at, TOKEN_SEPARATORS);
		char *end;
		uint64_t token = strtoull(at, &end, 10);

		if (!length)
			return fail(error, "--tokens: a token id is missing before a comma");
		if (!isdigit((unsigned char)*at) || end != at + length || token > UINT32_MAX)
			return fail(error, "--tokens: '%.*s' is not a token id from 0 to %" PRIu32,
			            (int)MIN(length, 40), at, UINT32_MAX);
		task->tokens[task->token_count++] = (uint32_t)token;
		at = end + strspn(end, BLANKS);
		at += *at == ',';
	}
	if (!task->token_count)
		return fail(error, "give the block's token ids, as in --tokens 1,2,3");
	if (!task->options->file && task->token_count > SKV1_MAX_TOKENS)
		return fail(error, "--tokens: SKV1 holds at most %d ids, not %zu; give a --file",
		            SKV1_MAX_TOKENS, task->token_count);
	task->block.prefix = kvy_prefix_extend(NULL, task->tokens, task->token_count);
	return true;
}

static bool parse_field(kvy_identity *id, const char *pair, struct error *error)
{
	const char *equals = strchr(pair, '=');
	char name[32];

	if (!equals)
		return fail(error, "--id: expected FIELD=VALUE, as in --id model=llama-3");
	snprintf(name, sizeof(name), "%.*s", (int)(equals - pair), pair);
	const char *wanted = text_lower(text_trim(name));
	for (size_t i = 0; i < IDENTITY_FIELDS; i++) {
		if (strcmp(wanted, identity_fields[i].name) != 0)
			continue;
		identity_set(id, i, equals + 1);
		return strlen(equals + 1) <= KVY_MAX_FIELD_BYTES ||
		       fail(error, "--id %s: longer than the limit of %d bytes", wanted,
		            KVY_MAX_FIELD_BYTES);
	}
	return fail(error,
	            "--id: there is no field '%s'; there are tenant, domain, model, config, "
	            "tokenizer, adapter, extra, abi, dtype, quant, shard, rope and block_tokens",
	            wanted);
}

static bool prepare(struct block_command *task, const struct settings *settings,
                    struct error *error)
{
	const struct block_options *options = task->options;

	if (!parse_tokens(task, options->tokens ? options->tokens : "", error))
		return false;
	for (size_t i = 0; i < options->id.count; i++)
		if (!parse_field(&task->id, options->id.items[i], error))
			return false;
	if (options->timeout < MILLISECOND || options->timeout > KVY_MAX_WAIT_MS * MILLISECOND)
		return fail(error, "--timeout: must be between 1ms and 1h");
	task->call.timeout_ms = (uint32_t)(options->timeout / MILLISECOND);
	task->client = worker_client_open(options->url, settings, error);
	return task->client != NULL;
}

static bool answer(struct block_command *task, kvy_status status, struct error *error)
{
	task->answered = true;
	task->status = status;
	return worker_client_check(task->client, status, error);
}

static bool load_file(struct block_command *task, const char *path, struct error *error)
{
	struct stat file;

	if (stat(path, &file) == 0 && (uint64_t)file.st_size > KVY_MAX_BLOCK_BYTES)
		return answer(task, KVY_TOO_LARGE, error);
	task->block.data = file_read(path, KVY_MAX_BLOCK_BYTES, &task->block.size, error);
	return task->block.data &&
	       (task->block.size || fail(error, "%s is empty, and a block cannot be", path));
}

static bool put(struct block_command *task, struct error *error)
{
	kvy_block *block = &task->block;

	if (!task->options->file) {
		block->data = xmalloc(SKV1_MAX_SIZE);
		block->size = deterministic_recompute(task->tokens, task->token_count, block->data);
	} else if (!load_file(task, task->options->file, error)) {
		return false;
	}
	unsigned put_flags = task->options->durable ? KVY_PUT_DURABLE : 0;
	return answer(
		task,
		kvy_put(task->client, &task->call, &task->id, NULL, block, 1, put_flags, NULL),
		error);
}

static bool find(struct block_command *task, struct error *error)
{
	return answer(task, kvy_lookup(task->client, &task->call, &task->id, &task->block, 1, NULL),
	              error);
}

/* That a block is not held is a lookup's answer, not its failure. */
static bool lookup(struct block_command *task, struct error *error)
{
	return find(task, error) || task->status <= KVY_MISS_QUARANTINED;
}

/* Not by renaming: the file may be a device or a pipe. */
static bool save_file(const char *path, const kvy_block *block, struct error *error)
{
	FILE *file = fopen(path, "wbe");

	if (!file)
		return fail(error, "cannot write %s: %m", path);
	bool written = fwrite(block->data, 1, block->size, file) == block->size;
	return (fclose(file) == 0 && written) || fail(error, "cannot write %s: %m", path);
}

static bool get(struct block_command *task, struct error *error)
{
	kvy_block *block = &task->block;

	block->generation = task->options->generation;
	block->size = KVY_MAX_BLOCK_BYTES;
	if (!block->generation && !find(task, error))
		return false;
	block->data = xmalloc(block->size);
	if (!answer(task, kvy_get(task->client, &task->call, &task->id, block, 1, NULL), error))
		return false;
	if (task->options->file) {
		task->answered = save_file(task->options->file, block, error);
		return task->answered;
	}
	if (skv1_matches(block->data, block->size, task->tokens, task->token_count))
		return true;
	task->status = KVY_INCOMPATIBLE;
	return fail(error, "the block is not these tokens as SKV1; give --file to save its bytes");
}

static void report(const struct block_command *task, const char *success, bool json)
{
	bool succeeded = task->status == KVY_OK;
	const char *status = succeeded ? success : kvy_status_name(task->status);
	char generation[24];

	/* A string, because many JSON readers round 64-bit numbers. */
	snprintf(generation, sizeof(generation), "%" PRIu64, task->block.generation);
	if (json)
		cli_print_json(json_pack("{ss ss?}", "status", status, "generation",
		                         succeeded ? generation : NULL));
	else if (succeeded)
		printf("%s, generation %s\n", status, generation);
	else
		puts(status);
}

static bool run(struct invocation *call, action *act, const char *success, struct error *error)
{
	struct block_command task = {.options = call->options};
	bool done = prepare(&task, &call->settings, error) && act(&task, error);

	if (task.answered)
		report(&task, success, call->json);
	kvy_close(task.client);
	free(task.block.data);
	free(task.tokens);
	return done;
}

static bool run_put(struct invocation *call, struct error *error)
{
	return run(call, put, "OK", error);
}

static bool run_lookup(struct invocation *call, struct error *error)
{
	return run(call, lookup, "HIT", error);
}

static bool run_get(struct invocation *call, struct error *error)
{
	return run(call, get, "HIT", error);
}

#define BLOCK_COMMAND(verb, what)                                                                  \
	const struct command command_block_##verb = {                                              \
		.name = "block " #verb,                                                            \
		.summary = (what),                                                                 \
		.example = "kvyard block " #verb                                                   \
			   " --url tcp://127.0.0.1:7000 --tokens 1,2,3 --id model=demo",           \
		.roles = ROLE_TENANT,                                                              \
		.flags = flags,                                                                    \
		.options_size = sizeof(struct block_options),                                      \
		.run = run_##verb,                                                                 \
	}

BLOCK_COMMAND(put, "Store one block on a worker");
BLOCK_COMMAND(lookup, "Ask a worker for a block's generation");
BLOCK_COMMAND(get, "Fetch one block and verify it");
