/* The router and the directory alone, with 1,000 replicas of one model and 10 million blocks. */
#include "base/memory.h"
#include "frontend/policy/route.h"

#include <malloc.h>
#include <stdio.h>
#include <time.h>

#define WORKERS 1000
#define CONVERSATIONS 100 /* on each */
#define BLOCKS 100        /* of each */
#define TEXT (64 * KIB)
#define SHARED_TEXT (8 * KIB) /* a system prompt, which every worker holds */
#define DECISIONS 5000
#define LAYOUT 1

static struct directory *directory;
static struct candidate fleet[WORKERS], *candidates[WORKERS];
static uint16_t nodes[WORKERS];
static struct prefix_hashes common;

static uint64_t hint_of(uint64_t conversation, uint64_t index)
{
	uint64_t mixed = (conversation << 16 | index) * 0x9e3779b97f4a7c15U;

	mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15U;
	return mixed ^ mixed >> 32;
}

static struct prefix_hashes prefixes_for(uint64_t conversation)
{
	struct prefix_hashes prefixes = common;

	for (size_t i = 0; i < prefixes.count; i++)
		if (prefixes.ends[i] > SHARED_TEXT)
			prefixes.hashes[i] = hint_of(conversation, BLOCKS + i);
	return prefixes;
}

static void hold(uint16_t node, uint64_t conversation, unsigned short *seed)
{
	const struct prefix_hashes prefixes = prefixes_for(conversation);
	uint8_t tier = (uint8_t)(2 + nrand48(seed) % 2);

	for (size_t i = 0; i < BLOCKS; i++)
		directory_note(directory, &(struct directory_entry){hint_of(conversation, i),
		                                                    LAYOUT, node, tier});
	for (size_t i = 0; i < prefixes.count; i++)
		directory_note(directory,
		               &(struct directory_entry){prefixes.hashes[i], 0, node, tier});
}

static void add_worker(uint16_t node, unsigned short *seed)
{
	Kvy__Load load = KVY__LOAD__INIT;

	load.slots = 16;
	load.requests = (uint32_t)nrand48(seed) % 8;
	load.backlog_ms = (uint32_t)nrand48(seed) % 500;
	load.tokens_per_second = (float)(500 + nrand48(seed) % 20000);
	load.token_bytes = 128 * KIB;
	fleet[node] = (struct candidate){.node = node, .name = hint_of(node, 0), .pull_rate = 3e9F};
	candidate_hear(&fleet[node], &load, 0);
	candidates[node] = &fleet[node];
	nodes[node] = node;
	for (uint64_t i = 0; i < CONVERSATIONS; i++)
		hold(node, (uint64_t)node * CONVERSATIONS + i, seed);
}

static void by_time(uint64_t conversation)
{
	const struct prefix_hashes prefixes = prefixes_for(conversation);

	route_by_time(&(struct routing){directory, &prefixes, candidates, WORKERS, WORKERS, 0});
}

static void by_affinity(uint64_t conversation)
{
	const struct prefix_hashes prefixes = prefixes_for(conversation);

	route_by_affinity(&(struct routing){directory, &prefixes, candidates, WORKERS, WORKERS, 0});
}

static void locate(uint64_t conversation)
{
	struct directory_holder holders[DIRECTORY_MAX_HOLDERS];
	uint64_t hints[BLOCKS];

	for (size_t i = 0; i < BLOCKS; i++)
		hints[i] = hint_of(conversation, i);
	directory_locate(directory, &(struct directory_chain){hints, BLOCKS, LAYOUT}, nodes,
	                 WORKERS, holders);
}

static int by_duration(const void *a, const void *b)
{
	kvy_duration left = *(const kvy_duration *)a, right = *(const kvy_duration *)b;

	return (left > right) - (left < right);
}

static kvy_duration cpu_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* Half of the prompts go on with a conversation that some worker holds. */
static void time_calls(const char *name, void (*call)(uint64_t), unsigned short *seed)
{
	static kvy_duration times[DECISIONS];

	for (size_t i = 0; i < DECISIONS; i++) {
		kvy_duration start = cpu_time();

		call((uint64_t)nrand48(seed) % ((uint64_t)2 * WORKERS * CONVERSATIONS));
		times[i] = cpu_time() - start;
	}
	qsort(times, DECISIONS, sizeof(*times), by_duration);
	kvy_duration median = times[DECISIONS / 2], tail = times[DECISIONS - DECISIONS / 100];
	printf("\"%s_median\": %f, \"%s_p99\": %f, ", name, (double)median / MILLISECOND, name,
	       (double)tail / MILLISECOND);
}

int main(void)
{
	static const char text[TEXT];
	unsigned short seed[3] = {1, 2, 3};

	directory = directory_new();
	prefix_hash_text(&common, &(struct digest){0}, text, sizeof(text));
	for (uint16_t node = 0; node < WORKERS; node++)
		add_worker(node, seed);
	struct mallinfo2 heap = mallinfo2();
	printf("{");
	time_calls("time", by_time, seed);
	time_calls("affinity", by_affinity, seed);
	time_calls("locate", locate, seed);
	printf("\"entries\": %zu, \"blocks\": %d, \"bytes\": %zu}\n", directory_size(directory),
	       WORKERS * CONVERSATIONS * BLOCKS, heap.arena + heap.hblkhd);
	return 0;
}
