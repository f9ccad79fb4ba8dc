/* bench blocks: how fast one connection puts and gets, through libkvyard. */
#include "base/digest.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/worker_client.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_WORKING_SET (16 * GIB)
#define CALL_BYTES (64 * MIB)
#define HUGE_PAGE (2 * MIB)
#define ROUNDS 9
#define CROWDED 0.1 /* of the time, spent waiting for a CPU */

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
	kvy_duration timed, queued;        /* in all the passes; the second waiting for a CPU */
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

/* How long this thread has been ready to run with no CPU; 0 where the kernel does not count it. */
static kvy_duration time_queued(void)
{
	FILE *file = fopen("/proc/thread-self/schedstat", "re");
	char line[96];
	const char *second = file && fgets(line, sizeof(line), file) ? strchr(line, ' ') : NULL;

	if (file)
		fclose(file);
	return second ? strtoll(second, NULL, 10) : 0;
}

static kvy_status pass(struct bench_run *trial, bool put, double *gbps)
{
	size_t depth = MAX(CALL_BYTES / trial->size, 1);
	kvy_status status = KVY_OK;

	for (size_t i = 0; i < trial->count; i++)
		trial->chain[i].data = (put ? trial->sent : trial->received) + i * trial->size;
	kvy_time start = clock_now();
	kvy_duration queued = time_queued();
	for (size_t i = 0; i < trial->count && status == KVY_OK; i += depth) {
		kvy_block *blocks = trial->chain + i;
		size_t count = MIN(depth, trial->count - i);

		status = put ? kvy_put(trial->client, &patient, &identity,
		                       i ? &blocks[-1].prefix : NULL, blocks, count, 0, NULL)
		             : kvy_get(trial->client, &patient, &identity, blocks, count, NULL);
	}
	trial->queued += time_queued() - queued;
	kvy_duration taken = clock_now() - start;
	trial->timed += taken;
	*gbps = (double)(trial->count * trial->size) / (double)taken;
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

/*
 * A worker's first puts wait for the kernel to clear fresh memory, and for a while after them it
 * clears more in the background. So one round and the pause after it do not count.
 */
static kvy_status warm_up_and_measure(struct bench_run *trial)
{
	kvy_time start = clock_now();
	kvy_status status = run_round(trial, 0);

	if (status == KVY_OK)
		usleep((useconds_t)(MIN((clock_now() - start) / 2, SECOND) * 1000 / MILLISECOND));
	trial->timed = trial->queued = 0;
	for (size_t round = 0; round < ROUNDS && status == KVY_OK; round++)
		status = run_round(trial, round);
	return status;
}

static bool run_rounds(struct bench_run *trial, struct error *error)
{
	kvy_status status;

	while (is_lack_of_room(status = warm_up_and_measure(trial)) && trial->count > 1)
		trial->count /= 2;
	return worker_client_check(trial->client, status, error) &&
	       (memcmp(trial->sent, trial->received, trial->count * trial->size) == 0 ||
	        fail(error, "the worker returned other bytes than were put"));
}

static int compare(const void *left, const void *right)
{
	return (*(const double *)left > *(const double *)right) -
	       (*(const double *)left < *(const double *)right);
}

static void report(struct bench_run *trial, bool json)
{
	const double *gets = trial->gets, *puts = trial->puts;
	double queued = (double)trial->queued / (double)trial->timed;

	qsort(trial->gets, ROUNDS, sizeof(*gets), compare);
	qsort(trial->puts, ROUNDS, sizeof(*puts), compare);
	if (json) {
		cli_print_json(json_pack(
			"{sf sf s[ff] s[ff] sf sI sI}", "get_gbps", gets[ROUNDS / 2], "put_gbps",
			puts[ROUNDS / 2], "get_range", gets[0], gets[ROUNDS - 1], "put_range",
			puts[0], puts[ROUNDS - 1], "cpu_wait", queued, "size",
			(json_int_t)trial->size, "blocks", (json_int_t)trial->count));
		return;
	}
	printf("get %.3g GB/s (%.3g to %.3g), put %.3g GB/s (%.3g to %.3g), with %zu blocks of "
	       "%s\n",
	       gets[ROUNDS / 2], gets[0], gets[ROUNDS - 1], puts[ROUNDS / 2], puts[0],
	       puts[ROUNDS - 1], trial->count, format_size(trial->size).text);
	if (queued >= CROWDED)
		printf("this program waited for a CPU %.0f%% of the time: it shared a core with "
		       "the "
		       "worker or another program\n",
		       100 * queued);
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
