/* Measures the store alone. Each mode is a process of its own and prints one JSON object. */
#include "rig.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHAIN 16
#define LOOKUPS 2000000
#define PUTS 80000 /* a thread */
#define PUT_BYTES (64 * KIB)
#define DISK_BLOCK_BYTES 3000
#define PULL_BLOCK_BYTES 1474560 /* 64 tokens of a 135M model */
#define PULL_BLOCKS 32

static struct store_rig rig;

static void require(kvy_status status)
{
	if (status != KVY_OK) {
		fprintf(stderr, "bench-store: unexpected %s\n", kvy_status_name(status));
		exit(1);
	}
}

static double seconds_on(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A line of /proc/self/status, in bytes. */
static double memory(const char *field)
{
	FILE *file = fopen("/proc/self/status", "re");
	char line[256];
	double bytes = 0;

	while (file && fgets(line, sizeof(line), file))
		if (strncmp(line, field, strlen(field)) == 0)
			bytes = strtod(line + strlen(field), NULL) * 1024;
	if (!file || fclose(file) != 0 || bytes == 0)
		require(KVY_IO_ERROR);
	return bytes;
}

static void start(uint64_t ram_budget, uint64_t disk_budget)
{
	rig.config.ram_budget = ram_budget;
	rig.config.disk_budget = disk_budget;
	rig_start(&rig);
}

/* Empty blocks touch no page, so all that is resident is index. Churn fills the history too. */
static void measure_index(uint32_t count)
{
	start(count * PAGE, 0);

	double before = memory("RssAnon:");
	double began = seconds_on(CLOCK_THREAD_CPUTIME_ID);

	for (uint32_t id = 0; id < 3 * count; id++)
		require(rig_put(&rig, (struct block){.id = id}, NULL));
	printf("{\"bytes\": %.1f, \"put_ns\": %.0f}\n", (memory("RssAnon:") - before) / count,
	       (seconds_on(CLOCK_THREAD_CPUTIME_ID) - began) * 1e9 / 3 / count);
}

/* Hits on chains drawn at random from all that are held. */
static void measure_lookup(uint32_t count)
{
	struct block_name *names = xcalloc(LOOKUPS, sizeof(*names));
	struct store_owner owner = rig_owner(0, 0);
	struct store_hit hits[CHAIN];
	kvy_status status;
	uint64_t seed = 1;

	start(count * PAGE, 0);
	/* Depth by depth, so that a chain's entries lie apart, as they would after churn. */
	for (uint32_t depth = 0; depth < CHAIN; depth++)
		for (uint32_t id = depth; id < count; id += CHAIN)
			require(rig_put(&rig, (struct block){id, .follows = depth}, NULL));
	for (uint32_t i = 0, id = 0; i < LOOKUPS; i++) {
		id = i % CHAIN ? id + 1 : rig_random(&seed, count / CHAIN) * CHAIN;
		names[i] = rig_name((struct block){.id = id});
	}

	double began = seconds_on(CLOCK_THREAD_CPUTIME_ID);

	for (uint32_t i = 0; i < LOOKUPS; i += CHAIN) {
		store_lookup_chain(rig.store, &owner, &names[i], CHAIN, hits, &status);
		require(status);
	}
	printf("{\"ns\": %.1f}\n", (seconds_on(CLOCK_THREAD_CPUTIME_ID) - began) * 1e9 / LOOKUPS);
	free(names);
}

/* The rig's hashing and filling would cost more than the store does. */
static void *put_chains(void *first)
{
	struct store_owner owner = rig_owner(0, 0);
	struct block_name name = {0};
	uint64_t seed = 1 + *(uint32_t *)first;

	for (uint32_t i = 0; i < PUTS; i++) {
		struct digest parent = name.key;
		uint32_t words[] = {rig_random(&seed, UINT32_MAX), *(uint32_t *)first + i};
		struct store_write *write;
		uint64_t generation;
		bool later;

		memcpy(&name.key, words, sizeof(words));
		require(store_reserve(rig.store, &owner, &name, i % CHAIN ? &parent : NULL,
		                      PUT_BYTES, &write));

		struct store_span span = store_write_payload(write);

		for (size_t run = 0; run < span.count; run++)
			memset(span.runs[run].iov_base, 1, span.runs[run].iov_len);
		require(store_commit(rig.store, write, 0, false, NULL, &generation, &later));
	}
	return NULL;
}

/* Each thread puts chains of its own into one tenant of a full store, so every put evicts. */
static void measure_puts(uint32_t thread_count)
{
	pthread_t *threads = xcalloc(thread_count, sizeof(*threads));
	uint32_t *firsts = xcalloc(thread_count, sizeof(*firsts));

	start(PUTS / 16 * PUT_BYTES, 0);
	put_chains(&(uint32_t){0});

	double began = seconds_on(CLOCK_MONOTONIC);

	for (uint32_t i = 0; i < thread_count; i++) {
		firsts[i] = (i + 1) * PUTS;
		if (pthread_create(&threads[i], NULL, put_chains, &firsts[i]) != 0)
			require(KVY_IO_ERROR);
	}
	for (uint32_t i = 0; i < thread_count; i++)
		pthread_join(threads[i], NULL);
	printf("{\"per_ms\": %.1f}\n",
	       thread_count * PUTS / (seconds_on(CLOCK_MONOTONIC) - began) / 1e3);
	free(firsts);
	free(threads);
}

/* Sizes from 4 KiB to 64 MiB, in phases that favour one end and then the other. */
static void measure_churn(uint32_t mebibytes)
{
	uint64_t budget = mebibytes * MIB;
	uint64_t seed = 1;
	uint64_t most_blocks = 0;

	start(budget, 0);

	double idle = memory("VmRSS:");

	for (uint64_t id = 0, total = 0; total < 12 * budget; id++) {
		uint32_t doublings = total / budget % 3 == 1 ? 4 : 14;
		size_t floor = PAGE << rig_random(&seed, doublings);
		struct block block = {id, .size = floor + rig_random(&seed, floor + 1)};
		uint64_t blocks = store_usage(rig.store).blocks;

		require(rig_put(&rig, block, NULL));
		total += block.size;
		most_blocks = blocks > most_blocks ? blocks : most_blocks;
	}
	printf("{\"idle\": %.0f, \"peak\": %.0f, \"blocks\": %zu}\n", idle, memory("VmHWM:"),
	       (size_t)most_blocks);
}

static struct block disk_block(uint32_t id)
{
	return (struct block){id, DISK_BLOCK_BYTES, .follows = id % CHAIN};
}

static void fill_disk(uint32_t count)
{
	start(count * PAGE, 8 * GIB);
	for (uint32_t id = 0; id < count; id++)
		require(rig_put(&rig, disk_block(id), NULL));
	for (uint64_t done = 0; done < count * PAGE; done = store_usage(rig.store).disk_bytes)
		AWAIT(store_usage(rig.store).disk_bytes > done);
	puts("{}");
}

/* Until every block is a hit and a sample of them has been read. */
static void measure_start(uint32_t count)
{
	double began = seconds_on(CLOCK_MONOTONIC);

	start(GIB, 8 * GIB);
	for (uint32_t id = 0; id < count; id++)
		require(id % 1000 ? rig_lookup(&rig, disk_block(id), NULL)
		                  : rig_get(&rig, disk_block(id), 0));
	printf("{\"seconds\": %.3f}\n", seconds_on(CLOCK_MONOTONIC) - began);
}

static double time_pull(uint32_t first)
{
	double began = seconds_on(CLOCK_MONOTONIC);

	for (uint32_t id = first; id < first + PULL_BLOCKS; id++) {
		struct store_write *write;
		uint64_t generation;
		bool later;

		require(rig_reserve(&rig, (struct block){id, .size = PULL_BLOCK_BYTES}, &write));

		struct store_span span = store_write_payload(write);

		for (size_t i = 0; i < span.count; i++)
			memset(span.runs[i].iov_base, 1, span.runs[i].iov_len);
		require(store_commit(rig.store, write, 0, false, NULL, &generation, &later));
	}
	return (seconds_on(CLOCK_MONOTONIC) - began) * 1e3;
}

/* A peer pull's worth of blocks: into a new store, again after a pause, and into reused pages. */
static void measure_fill(uint32_t mebibytes)
{
	uint32_t id = 2 * PULL_BLOCKS;

	start(mebibytes * MIB, 0);

	double first = time_pull(0);

	sleep(1);

	double second = time_pull(PULL_BLOCKS);

	for (; (uint64_t)id * PULL_BLOCK_BYTES < 2 * MIB * mebibytes; id += PULL_BLOCKS)
		time_pull(id);
	printf("{\"first_ms\": %.2f, \"second_ms\": %.2f, \"reused_ms\": %.2f}\n", first, second,
	       time_pull(id));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(uint32_t amount);
	} modes[] = {{"index", measure_index}, {"lookup", measure_lookup}, {"churn", measure_churn},
	             {"fill", measure_fill},   {"fill-disk", fill_disk},   {"start", measure_start},
	             {"puts", measure_puts}};

	for (size_t i = 0; argc == 4 && i < COUNT_OF(modes); i++)
		if (strcmp(argv[1], modes[i].name) == 0) {
			rig.config.directory = argv[3];
			modes[i].run(strtoul(argv[2], NULL, 10));
			store_destroy(rig.store);
			return 0;
		}
	fputs("usage: bench-store MODE AMOUNT DIRECTORY; bench/store.py runs it\n", stderr);
	return 2;
}
