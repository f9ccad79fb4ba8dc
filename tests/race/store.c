/* Readers against writers, eviction, invalidation and purges, for ThreadSanitizer to watch. */
#include "block/checksum.h"
#include "rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define THREADS 5
#define IDS 48
#define TANGLED_IDS 6
#define MIN_HITS 4000
#define MIN_PURGES 6

static struct store_rig rig;
static atomic_uint_fast64_t epoch;
static atomic_uint hits, events;
static atomic_bool over;

static void require(bool condition, const char *otherwise)
{
	if (condition)
		return;
	fprintf(stderr, "%s\n", otherwise);
	abort();
}

static void count_note(UNUSED void *context, UNUSED const struct store_event *event)
{
	atomic_fetch_add_explicit(&events, 1, memory_order_relaxed);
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

	struct store_usage usage = store_usage(rig.store);

	require(usage.ram_bytes <= rig.config.ram_budget &&
	                usage.disk_bytes <= rig.config.disk_budget,
	        "a tier is over its budget");
}

static void read_chain(struct block block)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name names[3];
	struct store_hit found[3];
	kvy_status status;

	for (size_t i = 0; i < COUNT_OF(names); i++, block.id++) {
		names[i] = rig_name(block);
		rig_read_ahead(&rig, block);
	}
	store_lookup_chain(rig.store, &owner, names, COUNT_OF(names), found, &status);
}

/*
 * Its parent may be any block, so links cross and would close loops. With a bad checksum it is
 * quarantined.
 */
static void put_tangled(struct block block, uint32_t parent_id, bool damaged)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name name = rig_name(block);
	struct store_write *write;
	uint64_t generation;
	bool later;

	block.id = parent_id;

	struct block_name parent = rig_name(block);

	if (store_reserve(rig.store, &owner, &name, &parent.key, 0, &write) == KVY_OK &&
	    store_commit(rig.store, write, checksum_begin(&name) + damaged, false, NULL,
	                 &generation, &later) == KVY_OK)
		store_suspect(rig.store, &owner, &name, generation);
}

static void tangle(struct block block, uint64_t *seed)
{
	block.id = IDS + rig_random(seed, TANGLED_IDS);
	if (rig_random(seed, 3))
		put_tangled(block, IDS + rig_random(seed, TANGLED_IDS), !rig_random(seed, 8));
	else
		rig_invalidate(&rig, block);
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
		else if (dice < 35)
			tangle(block, seed);
		else if (dice < 40)
			read_chain(block);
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
	struct store_tenant_limits tenants[] = {{rig_owner(0, 0), .max_bytes = 100 * PAGE},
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

	/* A loop, a stray pin or a miscounted byte would leave no room for this. */
	rig_set_tenants(&rig,
	                &(struct store_tenant_limits){rig_owner(0, 0), .max_bytes = 100 * PAGE}, 1);
	AWAIT(rig_put(&rig, (struct block){1000, .size = 100 * PAGE}, NULL) == KVY_OK);
	rig_set_tenants(&rig, NULL, 0);

	struct store_usage left = store_usage(rig.store);

	printf("%u hits, %u events\n", hits, events);
	require(!left.blocks && !left.ram_bytes && !left.disk_bytes,
	        "a store without tenants still counts blocks or bytes");
	rig_finish(&rig);
}

int main(void)
{
	run(0);
	run(150 * PAGE);
	return 0;
}
