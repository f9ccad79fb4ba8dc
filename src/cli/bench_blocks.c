/* bench blocks: how fast one connection puts and gets, through libkvyard. */
#include "base/digest.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/worker_client.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#define MAX_WORKING_SET (16 * GIB)
#define CALL_BYTES (64 * MIB)
#define HUGE_PAGE (2 * MIB)
#define ROUNDS 5

struct bench_blocks_options {
	const char *url;
	uint64_t size;
	uint64_t working_set;
};

#define FIELD(name) offsetof(struct bench_blocks_options, name)

static const struct flag flags[] = {
	{"url", FLAG_TEXT, FIELD(url), .help = "A worker's local_url or data_url, from `node ls`"},
	{"size", FLAG_SIZE, FIELD(size), .help = "Of each block", .fallback = "1MiB", .min = 1,
         .max = KVY_MAX_BLOCK_BYTES},
	{"working-set", FLAG_SIZE, FIELD(working_set),
         .help = "How much to put and get in a round; halved while the worker holds less",
         .fallback = "256MiB", .min = 1, .max = MAX_WORKING_SET},
	{0},
};

struct bench_run {
	kvy_client *client;
	size_t size, count;
	kvy_block *chain;
	uint8_t *sent, *received;
	double puts[ROUNDS], gets[ROUNDS]; /* in GB/s */
};

static const kvy_identity identity = {.model = "kvyard bench blocks"};
static const kvy_call patient = {.timeout_ms = 120000};

static uint8_t *noise(size_t size, struct error *error)
{
	uint8_t *bytes = aligned_alloc(HUGE_PAGE, roundup(size, HUGE_PAGE));

	if (!bytes) {
		error_format(error, "there is no memory for twice the --working-set");
		return NULL;
	}
	madvise(bytes, size, MADV_HUGEPAGE);
	for (size_t at = 0; at < size; at += CALL_BYTES)
		random_fill(bytes + at, MIN(CALL_BYTES, size - at));
	return bytes;
}

static kvy_status pass(struct bench_run *trial, bool put, double *gbps)
{
	size_t depth = MAX(CALL_BYTES / trial->size, 1);
	kvy_status status = KVY_OK;

	for (size_t i = 0; i < trial->count; i++)
		trial->chain[i].data = (put ? trial->sent : trial->received) + i * trial->size;
	kvy_time start = clock_now();
	for (size_t i = 0; i < trial->count && status == KVY_OK; i += depth) {
		kvy_block *blocks = trial->chain + i;
		size_t count = MIN(depth, trial->count - i);

		status = put ? kvy_put(trial->client, &patient, &identity,
		                       i ? &blocks[-1].prefix : NULL, blocks, count, 0, NULL)
		             : kvy_get(trial->client, &patient, &identity, blocks, count, NULL);
	}
	*gbps = (double)(trial->count * trial->size) / (double)(clock_now() - start);
	return status;
}

static bool is_lack_of_room(kvy_status status)
{
	return status == KVY_MISS_ABSENT || status == KVY_MISS_EVICTING || status == KVY_NO_SPACE ||
	       status == KVY_QUOTA_EXCEEDED;
}

/* Every round has new blocks, since the put of one that is held stores nothing. */
static kvy_status run_round(struct bench_run *trial, size_t round)
{
	for (size_t i = 0; i < trial->count; i++) {
		trial->chain[i] = (kvy_block){.size = trial->size};
		random_fill(&trial->chain[i].prefix, sizeof(kvy_prefix));
	}
	kvy_status status = pass(trial, true, &trial->puts[round]);
	if (status == KVY_OK)
		status = pass(trial, false, &trial->gets[round]);
	if (status == KVY_OK || is_lack_of_room(status))
		kvy_invalidate(trial->client, &patient, &identity, trial->chain, trial->count);
	return status;
}

static bool run_rounds(struct bench_run *trial, struct error *error)
{
	kvy_status status = KVY_OK;

	for (size_t round = 0; round < ROUNDS && status == KVY_OK;) {
		status = run_round(trial, round++);
		if (is_lack_of_room(status) && trial->count > 1) {
			trial->count /= 2;
			round = 0;
			status = KVY_OK;
		}
	}
	return worker_client_check(trial->client, status, error) &&
	       (memcmp(trial->sent, trial->received, trial->count * trial->size) == 0 ||
	        fail(error, "the worker returned other bytes than were put"));
}

static int compare(const void *left, const void *right)
{
	return (*(const double *)left > *(const double *)right) -
	       (*(const double *)left < *(const double *)right);
}

static double median(double *rates)
{
	qsort(rates, ROUNDS, sizeof(*rates), compare);
	return rates[ROUNDS / 2];
}

static void report(struct bench_run *trial, bool json)
{
	if (json)
		cli_print_json(json_pack("{sf sf sI sI}", "get_gbps", median(trial->gets),
		                         "put_gbps", median(trial->puts), "size",
		                         (json_int_t)trial->size, "blocks",
		                         (json_int_t)trial->count));
	else
		printf("get %.3g GB/s, put %.3g GB/s, with %zu blocks of %s\n", median(trial->gets),
		       median(trial->puts), trial->count, format_size(trial->size).text);
}

static bool run(struct invocation *call, struct error *error)
{
	const struct bench_blocks_options *options = call->options;
	struct bench_run trial = {
		.client = worker_client_open(options->url, &call->settings, error),
		.size = options->size,
		.count = MIN(MAX(options->working_set / options->size, 1), KVY_MAX_CHAIN),
	};

	if (!trial.client)
		return false;
	trial.chain = xcalloc(trial.count, sizeof(*trial.chain));
	trial.sent = noise(trial.count * trial.size, error);
	trial.received = noise(trial.count * trial.size, error);
	bool measured = trial.sent && trial.received && run_rounds(&trial, error);
	if (measured)
		report(&trial, call->json);
	kvy_close(trial.client);
	free(trial.chain);
	free(trial.sent);
	free(trial.received);
	return measured;
}

const struct command command_bench_blocks = {
	.name = "bench blocks",
	.summary = "Measure how fast one connection puts and gets blocks",
	.example = "kvyard bench blocks --url tcp://127.0.0.1:7000 --size 1MiB",
	.roles = ROLE_TENANT,
	.flags = flags,
	.options_size = sizeof(struct bench_blocks_options),
	.run = run,
};
