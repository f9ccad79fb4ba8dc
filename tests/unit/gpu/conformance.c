/* The block contract, whichever tier holds a block and whatever memory its reader has. */
#include "sample.h"

#define BLOCKS 3
#define BLOCK_SIZE (BLOCK_PAGES * 9 * KIB)

#define RAM_BUDGET MIB

static enum store_tier tier;
static bool leaves_ram; /* so that VRAM alone holds the blocks */
static enum memory_kind kind;
static struct gpu_sample held;

/* Leaves the sample with this tier as its fastest. */
static void store(const struct gpu_sample *sample)
{
	struct store_usage before = worker_usage();

	sample_put(sample, kind, tier == TIER_DISK ? KVY_PUT_DURABLE : 0);
	if (tier == TIER_DISK) {
		worker_restart();
		check(worker_usage().ram_bytes == 0 && worker_usage().disk_bytes > 0);
	}
	if (tier == TIER_GPU) {
		sample_expect(sample, MEMORY_DEVICE);
		check(worker_usage().vram_bytes >=
		      before.vram_bytes + sample->count * sample->size);
	}
	if (leaves_ram)
		empty_ram(RAM_BUDGET);
}

static kvy_status look_up(const struct kv *kv, size_t index)
{
	kvy_block block = {.prefix = kv->chain[index].prefix};

	return kvy_lookup(alice, &patient, &test_id, &block, 1, NULL);
}

static void a_hit_returns_the_bytes_that_were_put(void)
{
	struct gpu_sample odd = sample_new(2, 2, BLOCK_PAGES * 1001);

	store(&odd);
	uint64_t hits = worker_usage().vram_hits;
	sample_expect(&held, kind);
	check(worker_usage().vram_hits - hits ==
	      (tier == TIER_GPU && kind != MEMORY_HOST ? BLOCKS : 0));
	sample_expect(&odd, kind);
	for (enum memory_kind other = 0; other < MEMORY_KINDS; other++)
		sample_expect(&held, other);
	free(odd.bytes);
}

static void a_longer_chain_gets_its_prefix(void)
{
	struct kv *kv =
		kv_blank(kind, &(struct gpu_sample){held.seed, BLOCKS + 2, BLOCK_SIZE, NULL});

	check(kv_get(kv, alice, &patient, &test_id) == KVY_MISS_ABSENT && kv->done == BLOCKS);
	check(kv_holds(kv, &held, BLOCKS));
	kv_free(kv);
}

static void another_identity_gets_no_byte(void)
{
	const kvy_call bob = {.timeout_ms = patient.timeout_ms, .api_key = BOB_KEY};
	kvy_identity own_tenant = test_id, other_model = test_id, other_layout = test_id;
	struct kv *kv = kv_blank(kind, &held);

	own_tenant.tenant = NULL;
	other_model.model = "other";
	other_layout.dtype = "bf16";
	check(kv_get(kv, alice, &bob, &own_tenant) == KVY_MISS_ABSENT);
	check(kv_get(kv, alice, &bob, &test_id) == KVY_UNAUTHORIZED);
	check(kv_get(kv, alice, &patient, &other_model) == KVY_MISS_ABSENT);
	check(kv_get(kv, alice, &patient, &other_layout) == KVY_MISS_INCOMPATIBLE);
	check(kvy_lookup(alice, &patient, &test_id, kv->chain, BLOCKS, NULL) == KVY_OK);
	check(kv_get(kv, alice, &bob, &own_tenant) == KVY_UNAUTHORIZED);
	check(kv_get(kv, alice, &patient, &other_model) == KVY_INCOMPATIBLE);
	check(kv->done == 0 && kv_holds(kv, &held, 0));
	kv_free(kv);
}

static void too_little_room_gets_no_byte(void)
{
	struct kv *kv =
		kv_blank(kind, &(struct gpu_sample){held.seed, BLOCKS, BLOCK_SIZE / 2, NULL});

	check(kv_get(kv, alice, &patient, &test_id) == KVY_TOO_LARGE);
	check(kv->done == 0 && kv_holds(kv, &held, 0));
	kv_free(kv);
}

static void the_first_put_wins(void)
{
	struct gpu_sample rival = sample_new(held.seed, BLOCKS + 1, BLOCK_SIZE);

	sample_put(&rival, kind, 0);
	memcpy(rival.bytes, held.bytes, BLOCKS * BLOCK_SIZE);
	sample_expect(&rival, kind);
	free(rival.bytes);
}

static void an_invalidated_block_leaves_nothing_for_its_successor(void)
{
	struct gpu_sample next = sample_new(held.seed, BLOCKS, BLOCK_SIZE);
	struct kv *kv = kv_blank(kind, &held);

	check(kvy_invalidate(alice, &patient, &test_id, kv->chain, BLOCKS) == KVY_OK);
	eventually(kv_get(kv, alice, &patient, &test_id) == KVY_MISS_ABSENT);
	check(kv_holds(kv, &held, 0));
	eventually(worker_usage().vram_bytes == 0);
	store(&next);
	sample_expect(&next, kind);
	kv_free(kv);
	free(next.bytes);
}

static bool is_empty(struct store_usage usage)
{
	return !usage.blocks && !usage.vram_bytes && !usage.ram_bytes && !usage.disk_bytes;
}

static void a_purge_empties_every_tier(void)
{
	struct kv *kv = kv_blank(kind, &held);

	worker_purge();
	check(kv_get(kv, alice, &patient, &test_id) == KVY_MISS_ABSENT && kv_holds(kv, &held, 0));
	eventually(is_empty(worker_usage()));
	kv_free(kv);
}

static void a_damaged_block_is_quarantined_until_it_is_put_again(void)
{
	struct gpu_sample large = sample_new(2, 1, 4 * BLOCK_SIZE);
	struct kv *kv = kv_blank(kind, &large);

	store(&large);
	if (leaves_ram)
		sample_expect(&large, MEMORY_HOST);
	if (tier == TIER_DISK)
		worker_damage_files(large.size);
	else
		worker_damage_ram(&kv->chain->prefix);
	if (tier == TIER_GPU) {
		/* The copy in VRAM is still good. Its successor will not be. */
		sample_expect(&large, MEMORY_DEVICE);
		worker_release_vram(true);
		worker_release_vram(false);
	}
	check(kv_get(kv, alice, &patient, &test_id) != KVY_OK && kv->done == 0);
	check(look_up(kv, 0) == KVY_MISS_QUARANTINED);
	sample_put(&large, kind, 0);
	sample_expect(&large, kind);
	kv_free(kv);
	free(large.bytes);
}

static const struct test_case cases[] = {
	CASE(a_hit_returns_the_bytes_that_were_put),
	CASE(a_longer_chain_gets_its_prefix),
	CASE(another_identity_gets_no_byte),
	CASE(too_little_room_gets_no_byte),
	CASE(the_first_put_wins),
	CASE(an_invalidated_block_leaves_nothing_for_its_successor),
	CASE(a_purge_empties_every_tier),
	CASE(a_damaged_block_is_quarantined_until_it_is_put_again),
	{0},
};

static void run_each_case(const char *title)
{
	/*
	 * The disk tier is under a VRAM tier too, so that its blocks also take that way to a GPU.
	 */
	const struct budgets budgets = {RAM_BUDGET, tier == TIER_DISK ? 64 * MIB : 0,
	                                tier == TIER_RAM ? NULL : "8MiB"};

	for (const struct test_case *each = cases; each->name; each++) {
		worker_start(budgets);
		held = sample_new(1, BLOCKS, BLOCK_SIZE);
		store(&held);
		run_cases(title, (struct test_case[]){*each, {0}});
		free(held.bytes);
		worker_stop();
	}
}

static void run_on(const char *title, const char *tier_name)
{
	const char *const kinds[] = {"host", "device", "paged"};

	for (kind = 0; kind < MEMORY_KINDS; kind++) {
		char *line = xformat("%s, %s, %s memory", title, tier_name, kinds[kind]);

		run_each_case(line);
		free(line);
	}
}

void run_conformance(const char *title, bool has_vram)
{
	const char *const tiers[] = {[TIER_GPU] = "VRAM and RAM tiers",
	                             [TIER_RAM] = "RAM tier",
	                             [TIER_DISK] = "disk tier"};

	tier = TIER_GPU;
	leaves_ram = has_vram;
	if (has_vram)
		run_on(title, "VRAM tier");
	leaves_ram = false;
	for (tier = has_vram ? TIER_GPU : TIER_RAM; tier <= TIER_DISK; tier++)
		run_on(title, tiers[tier]);
}
