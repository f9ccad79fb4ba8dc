#include "expect.h"

#define FIELD(name) #name, offsetof(kvy_identity, name)

static const kvy_identity stored = {"acme", "d",   "m",    "c",   "t",     "a", "e",
                                    "abi",  "f16", "none", "0/1", "10000", "64"};

static const struct {
	const char *field;
	size_t offset;
	kvy_status lookup, get;
} changes[] = {
	{FIELD(tenant), KVY_MISS_ABSENT, KVY_UNAUTHORIZED},
	{FIELD(domain), KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{FIELD(model), KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{FIELD(config), KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{FIELD(tokenizer), KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{FIELD(adapter), KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{FIELD(extra), KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{FIELD(abi), KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{FIELD(dtype), KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{FIELD(quant), KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{FIELD(shard), KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{FIELD(rope), KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{FIELD(block_tokens), KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
};

static struct block_name name_of(const kvy_identity *id, const kvy_prefix *parent, uint32_t token)
{
	kvy_prefix prefix = kvy_prefix_extend(parent, &token, 1);
	struct block_scope scope;

	cr_assert(block_scope_of(id, &scope));
	return block_name_of(&scope, &prefix);
}

static void expect_refusal(const char *change, uint8_t tenant, struct block_name name,
                           uint64_t generation, kvy_status lookup, kvy_status get)
{
	struct store_owner owner = rig_owner(tenant, 0);
	struct store_hit hit = {0};
	struct store_pin *pin = NULL;
	bool later;

	cr_expect_eq(store_lookup(rig.store, &owner, &name, &hit), lookup, "%s", change);
	cr_expect_eq(store_acquire(rig.store, &owner, &name, generation, NULL, &pin, &later), get,
	             "%s", change);
	cr_expect_eq(store_invalidate(rig.store, &owner, &name, generation), get, "%s", change);
	cr_expect(!pin && !hit.generation, "%s", change);
}

static void expect_refusals(uint64_t generation)
{
	kvy_prefix parent = {{1}};

	for (size_t i = 0; i < COUNT_OF(changes); i++) {
		kvy_identity id = stored;

		*(const char **)((char *)&id + changes[i].offset) = "other";
		expect_refusal(changes[i].field, id.tenant != stored.tenant, name_of(&id, NULL, 11),
		               generation, changes[i].lookup, changes[i].get);
	}
	expect_refusal("tokens", 0, name_of(&stored, NULL, 12), generation, KVY_MISS_ABSENT,
	               KVY_INCOMPATIBLE);
	expect_refusal("prefix", 0, name_of(&stored, &parent, 11), generation, KVY_MISS_ABSENT,
	               KVY_INCOMPATIBLE);
	expect_refusal("only the tenant's id", 1, name_of(&stored, NULL, 11), generation,
	               KVY_MISS_ABSENT, KVY_UNAUTHORIZED);
}

Test(identity, each_changed_field_gets_its_exact_status_from_ram_and_disk, .fini = finish)
{
	struct store_owner owner = rig_owner(0, 0);
	struct block_name name = name_of(&stored, NULL, 11);
	struct store_write *write;
	struct store_hit hit;
	uint64_t generation;

	start(MIB, MIB);
	expect(store_reserve(rig.store, &owner, &name, NULL, 14, &write), KVY_OK);
	expect(rig_commit(&rig, (struct block){.size = 14, .durable = true}, write, &generation),
	       KVY_OK);
	expect_refusals(generation);
	rig_start(&rig);
	expect_refusals(generation);
	expect(store_lookup(rig.store, &owner, &name, &hit), KVY_OK);
	cr_assert(hit.generation == generation && hit.size == 14);
}
