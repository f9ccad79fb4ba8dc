/* Readers against writers, eviction, invalidation and purges, for ThreadSanitizer to watch. */
#include "rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define THREADS 5
#define IDS 48
#define MIN_HITS 4000
#define MIN_PURGES 6

static struct rig rig;
static atomic_uint_fast64_t epoch;
static atomic_uint hits, notes;
static atomic_bool over;

static void count_note(UNUSED void *context, UNUSED const struct store_note *note)
{
	atomic_fetch_add_explicit(&notes, 1, memory_order_relaxed);
}

static void read_block(struct block block)
{
	uint64_t generation;

	if (rig_lookup(&rig, block, &generation) == KVY_OK &&
	    rig_get(&rig, block, generation) == KVY_OK)
		atomic_fetch_add_explicit(&hits, 1, memory_order_relaxed);
}

static void inspect(struct block block)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name name = rig_name(block);

	store_suspect(rig.store, &owner, &name, 0);
	rig_tier(&rig, block);
	store_usage(rig.store);
}

/* The counters are relaxed so that they order nothing, which would hide races. */
static void *work(void *seed)
{
	while (!atomic_load_explicit(&over, memory_order_relaxed)) {
		uint32_t id = rig_random(seed, IDS);
		uint32_t dice = rig_random(seed, 100);
		struct block block = {id, id % 8 ? 1 + 300 * id : 70000, rig_random(seed, 2),
		                      .follows = id % 3, .durable = dice == 0};

		block.epoch = block.tenant ? atomic_load_explicit(&epoch, memory_order_relaxed) : 0;
		if (dice < 25)
			rig_put(&rig, block, NULL);
		else if (dice < 94)
			read_block(block);
		else if (dice < 98)
			rig_invalidate(&rig, block);
		else
			inspect(block);
	}
	return NULL;
}

static void purge_second_tenant(void)
{
	struct store_tenant tenants[] = {{rig_owner(0, 0), .max_bytes = 100 * PAGE},
	                                 {.owner = rig_owner(1, ++epoch)}};

	rig_set_tenants(&rig, tenants, COUNT_OF(tenants));
}

static void run(uint64_t disk_budget)
{
	pthread_t threads[THREADS];
	uint64_t seeds[THREADS];

	rig.config = (struct store_config){100 * PAGE, disk_budget, .changed = count_note};
	hits = 0;
	over = false;
	rig_open(&rig);
	purge_second_tenant();
	for (size_t i = 0; i < THREADS; i++) {
		seeds[i] = i + 1;
		if (pthread_create(&threads[i], NULL, work, &seeds[i]) != 0)
			abort();
	}
	for (unsigned purges = 1; purges <= MIN_PURGES; purges++) {
		AWAIT(hits >= purges * MIN_HITS / MIN_PURGES);
		purge_second_tenant();
	}
	over = true;
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);

	rig_set_tenants(&rig, NULL, 0);

	struct store_usage left = store_usage(rig.store);

	printf("%u hits, %u notes\n", hits, notes);
	if (left.blocks || left.ram_bytes || left.disk_bytes) {
		fputs("a store without tenants still counts blocks or bytes\n", stderr);
		abort();
	}
	rig_finish(&rig);
}

int main(void)
{
	run(0);
	run(150 * PAGE);
	return 0;
}
