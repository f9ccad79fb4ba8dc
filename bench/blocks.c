/*
 * Usage: bench-blocks MEASURE SIZE BLOCKS CONNECTIONS ROUNDS [KIND URL SECRET CA DEPTH]...
 * The entrants take turns, and each round prints a line with a figure for each.
 *
 *   get, put   GB/s of all the blocks, DEPTH a call
 *   pull       the same for gets of what only the next entrant holds, another worker's client
 *   keep, read the same in two runs: a durable put, and a get of what that left
 *   lookup     median microseconds for a chain of 512 small blocks
 *   busy       their 99th percentile; every second entrant gets the blocks, as load for the first
 */
#include "blocks.h"
#include "base/clock.h"
#include "base/digest.h"

#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_CONNECTIONS 8
#define MAX_ENTRANTS 16
#define ENTRANT_WORDS 5
#define CHAIN 512
#define LOOKUPS 500
#define BUSY_TIME (2 * SECOND)
#define PAUSE_US 500
#define DIRECTORY_US 100000 /* for it to hear of a put or a removal */

typedef void operation(void *connection, kvy_block *blocks, size_t count);

struct entrant {
	const struct contender *contender;
	void *connections[MAX_CONNECTIONS];
	size_t depth;
	kvy_block *blocks;
};

/* One connection's part of a pass. */
struct share {
	operation *run;
	void *connection;
	kvy_block *blocks;
	size_t count, depth;
	pthread_t thread;
};

static struct {
	const char *measure;
	size_t size, count, connections;
	uint8_t *sent, *received;
	atomic_bool streaming;
} bench;

static const kvy_identity identity = {.model = "bench"};
static const kvy_call patient = {.timeout_ms = 120000};

static bool measures(const char *name)
{
	return strcmp(bench.measure, name) == 0;
}

static void require(kvy_client *client, kvy_status status)
{
	char cause[512];

	if (status == KVY_OK)
		return;
	kvy_last_error(client, cause, sizeof(cause));
	errx(1, "kvyard: %s %s", kvy_status_name(status), cause);
}

static void *kvyard_open(const char *url, const char *key, const char *ca, UNUSED size_t size)
{
	kvy_client *client;

	require(NULL, kvy_open(url, key, &client));
	if (*ca)
		require(client, kvy_set_ca(client, ca));
	return client;
}

static void kvyard_put(void *client, kvy_block *blocks, size_t count)
{
	require(client, kvy_put(client, &patient, &identity, NULL, blocks, count,
	                        measures("keep") ? KVY_PUT_DURABLE : 0, NULL));
}

static void kvyard_get(void *client, kvy_block *blocks, size_t count)
{
	require(client, kvy_get(client, &patient, &identity, blocks, count, NULL));
}

static void kvyard_look_up(void *client, kvy_block *blocks, size_t count)
{
	require(client, kvy_lookup(client, &patient, &identity, blocks, count, NULL));
}

static void kvyard_drop(void *client, kvy_block *blocks, size_t count)
{
	require(client, kvy_invalidate(client, &patient, &identity, blocks, count));
}

static const struct contender kvyard_contender = {kvyard_open, kvyard_put, kvyard_get,
                                                  kvyard_look_up, kvyard_drop};

uint8_t *warm_memory(size_t size)
{
	uint8_t *memory = aligned_alloc(2 * MIB, roundup(size, 2 * MIB));

	if (!memory)
		err(1, "cannot allocate");
	madvise(memory, size, MADV_HUGEPAGE);
	explicit_bzero(memory, size);
	return memory;
}

static void *run_share(void *context)
{
	const struct share *share = context;

	do {
		for (size_t i = 0; i < share->count; i += share->depth)
			share->run(share->connection, share->blocks + i,
			           MIN(share->depth, share->count - i));
	} while (bench.streaming);
	return NULL;
}

static void start_pass(const struct entrant *entrant, operation *run, struct share *shares)
{
	size_t each = bench.count / bench.connections;
	uint8_t *memory = run == entrant->contender->put ? bench.sent : bench.received;

	for (size_t i = 0; i < bench.count; i++)
		entrant->blocks[i] = (kvy_block){entrant->blocks[i].prefix, 0,
		                                 memory + i * bench.size, bench.size};
	for (size_t i = 0; i < bench.connections; i++) {
		shares[i] = (struct share){run, entrant->connections[i], entrant->blocks + i * each,
		                           each, .depth = entrant->depth};
		if (pthread_create(&shares[i].thread, NULL, run_share, &shares[i]) != 0)
			errx(1, "cannot start a thread");
	}
}

static void end_pass(const struct share *shares)
{
	for (size_t i = 0; i < bench.connections; i++)
		pthread_join(shares[i].thread, NULL);
}

static double pass(const struct entrant *entrant, operation *run)
{
	struct share shares[MAX_CONNECTIONS];
	kvy_time start = clock_now();

	if (!run)
		return 0;
	start_pass(entrant, run, shares);
	end_pass(shares);
	return (double)(bench.count * bench.size) / (double)(clock_now() - start);
}

static double checked_get(const struct entrant *entrant)
{
	memset(bench.received, 0, bench.count * bench.size);
	double rate = pass(entrant, entrant->contender->get);
	if (memcmp(bench.sent, bench.received, bench.count * bench.size) != 0)
		errx(1, "a get returned other bytes than were put");
	return rate;
}

static int compare(const void *left, const void *right)
{
	return (*(const kvy_duration *)left > *(const kvy_duration *)right) -
	       (*(const kvy_duration *)left < *(const kvy_duration *)right);
}

/* With a streamer it goes on for a fixed time, and rests between lookups as an engine would. */
static double time_lookups(const struct entrant *entrant, const struct entrant *streamer)
{
	static kvy_duration times[BUSY_TIME / (PAUSE_US * 1000) + LOOKUPS];
	const struct contender *contender = entrant->contender;
	struct share shares[MAX_CONNECTIONS];
	kvy_block chain[CHAIN];
	size_t count = 0;

	for (size_t i = 0; i < CHAIN; i++) {
		chain[i] = (kvy_block){.data = bench.sent, .size = KIB};
		random_fill(&chain[i].prefix, sizeof(kvy_prefix));
	}
	contender->put(entrant->connections[0], chain, CHAIN);
	bench.streaming = streamer != NULL;
	if (streamer)
		start_pass(streamer, contender->get, shares);
	for (kvy_time end = clock_now() + BUSY_TIME;
	     streamer ? clock_now() < end : count < LOOKUPS;) {
		kvy_time start = clock_now();

		contender->look_up(entrant->connections[0], chain, CHAIN);
		times[count++] = clock_now() - start;
		if (streamer)
			usleep(PAUSE_US);
	}
	bench.streaming = false;
	if (streamer)
		end_pass(shares);
	contender->drop(entrant->connections[0], chain, CHAIN);
	qsort(times, count, sizeof(*times), compare);
	return (double)times[streamer ? count * 99 / 100 : count / 2] / 1000;
}

static double time_pull(const struct entrant *entrant, long round)
{
	usleep(DIRECTORY_US);
	double rate = round ? pass(entrant, entrant->contender->get) : checked_get(entrant);
	pass(entrant, entrant->contender->drop);
	return rate;
}

static double take_turn(const struct entrant *entrant, long round)
{
	const struct contender *contender = entrant->contender;

	if (measures("lookup") || measures("busy"))
		return time_lookups(entrant, measures("busy") ? entrant + 1 : NULL);
	if (measures("pull"))
		return time_pull(entrant, round);
	if (measures("get") || measures("read"))
		return round ? pass(entrant, contender->get) : checked_get(entrant);
	double rate = pass(entrant, contender->put);
	if (!round)
		checked_get(entrant);
	if (measures("put"))
		pass(entrant, contender->drop);
	return rate;
}

static size_t number(const char *text, size_t most)
{
	size_t value = strtoul(text, NULL, 10);

	if (!value || value > most)
		errx(2, "'%s' is not a number from 1 to %zu", text, most);
	return value;
}

static void enter(struct entrant *entrant, char **words)
{
	entrant->contender = strcmp(words[0], "redis") == 0  ? &redis_contender
	                     : strcmp(words[0], "bare") == 0 ? &bare_contender
	                                                     : &kvyard_contender;
	entrant->depth = number(words[4], KVY_MAX_CHAIN);
	entrant->blocks = xcalloc(bench.count, sizeof(*entrant->blocks));
	for (size_t i = 0; i < bench.count; i++)
		memcpy(&entrant->blocks[i].prefix, (size_t[]){i, bench.size}, 2 * sizeof(size_t));
	for (size_t i = 0; i < bench.connections; i++)
		entrant->connections[i] = entrant->contender->open(words[1], words[2], words[3],
		                                                   bench.count * bench.size);
}

int main(int argc, char **argv)
{
	static struct entrant entrants[MAX_ENTRANTS];
	size_t count = argc < 6 ? 0 : (size_t)(argc - 6) / ENTRANT_WORDS;

	if (!count || count > MAX_ENTRANTS)
		errx(2, "usage: bench-blocks MEASURE SIZE BLOCKS CONNECTIONS ROUNDS "
		        "[KIND URL SECRET CA DEPTH]...");
	bench.measure = argv[1];
	bench.size = number(argv[2], KVY_MAX_BLOCK_BYTES);
	bench.count = number(argv[3], KVY_MAX_CHAIN);
	bench.connections = number(argv[4], MAX_CONNECTIONS);
	bench.sent = warm_memory(bench.count * bench.size);
	bench.received = warm_memory(bench.count * bench.size);
	for (uint64_t i = 0; i < bench.count * bench.size / sizeof(i); i++)
		((uint64_t *)bench.sent)[i] = (i + 1) * 0x9e3779b97f4a7c15;

	size_t stride = measures("busy") || measures("pull") ? 2 : 1;
	bool fills = measures("get") || stride == 2;
	for (size_t i = 0; i < count; i++) {
		enter(&entrants[i], argv + 6 + i * ENTRANT_WORDS);
		if (fills && i % stride == stride - 1)
			pass(&entrants[i], entrants[i].contender->put);
	}
	for (long round = 0; round < (long)number(argv[5], 1000); round++)
		for (size_t i = 0; i + stride <= count; i += stride)
			printf("%f%c", take_turn(&entrants[i], round),
			       i + stride < count ? ' ' : '\n');
	for (size_t i = stride - 1; fills && i < count; i += stride)
		pass(&entrants[i], entrants[i].contender->drop);
	return 0;
}
