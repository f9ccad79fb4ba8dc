#include "rig.h"

TestSuite(identity, .init = rig_start, .fini = rig_stop);

static const struct change {
	const char *field; /* or "key", or "tokens" */
	const char *value;
	kvy_status lookup, get;
} changes[] = {
	{"key", BOB_KEY, KVY_MISS_ABSENT, KVY_UNAUTHORIZED},
	{"key", "nobody's key", KVY_UNAUTHORIZED, KVY_UNAUTHORIZED},
	{"key", "", KVY_UNAUTHORIZED, KVY_UNAUTHORIZED},
	{"tenant", "bob", KVY_UNAUTHORIZED, KVY_UNAUTHORIZED},
	{"domain", "other", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"domain", "", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"model", "Model", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"config", "other", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"tokenizer", "other", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"adapter", "other", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"extra", "other", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"tokens", "", KVY_MISS_ABSENT, KVY_INCOMPATIBLE},
	{"abi", "test/2", KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{"dtype", "bf16", KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{"quant", "q8", KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{"shard", "1/2", KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{"rope", "yarn", KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
	{"block_tokens", "32", KVY_MISS_INCOMPATIBLE, KVY_INCOMPATIBLE},
};

/* With a generation of 0, a get answers as a lookup does. */
static void expect_refusals(kvy_client *client, const struct sample_chain *sample,
                            uint64_t generation)
{
	for (const struct change *change = changes; change < changes + COUNT_OF(changes);
	     change++) {
		struct sample_chain *blank = sample_blank(sample);
		kvy_identity id = test_id;
		kvy_call call = patient;
		size_t found = 1;
		size_t got = 1;

		for (size_t i = 0; i < IDENTITY_FIELDS; i++)
			if (strcmp(identity_fields[i].name, change->field) == 0)
				identity_set(&id, i, change->value);
		if (strcmp(change->field, "key") == 0)
			call.api_key = change->value;
		if (strcmp(change->field, "tokens") == 0)
			blank->blocks[0].prefix = kvy_prefix_extend(NULL, (uint32_t[]){7}, 1);

		kvy_status lookup = kvy_lookup(client, &call, &id, blank->blocks, 1, &found);
		blank->blocks[0].generation = generation;
		kvy_status get = kvy_get(client, &call, &id, blank->blocks, 1, &got);
		cr_expect(lookup == change->lookup && get == (generation ? change->get : lookup),
		          "%s=%s: lookup %s, get %s", change->field, change->value,
		          kvy_status_name(lookup), kvy_status_name(get));
		cr_expect(!found && !got && sample_is_blank(blank), "%s", change->field);
	}
}

Test(identity, each_changed_field_gets_its_status_and_no_byte_on_the_same_worker)
{
	struct sample_chain *sample = sample_new(1, 1, 1000);

	sample_put(w1->alice, sample);
	expect_refusals(w1->alice, sample, sample->blocks[0].generation);
	expect_refusals(w1->alice, sample, 0);
	sample_expect(w1->alice, sample);
}

Test(identity, each_changed_field_gets_its_status_and_no_byte_from_a_peer)
{
	struct sample_chain *sample = sample_new(1, 1, 1000);

	sample_put(w1->alice, sample);
	expect_refusals(w2->alice, sample, 0);
	cr_assert_eq(store_usage(block_service_store(w2->service)).blocks, 0);

	assert_status(kvy_lookup(w2->alice, &patient, &test_id, sample->blocks, 1, NULL), KVY_OK);
	expect_refusals(w2->alice, sample, sample->blocks[0].generation);
	sample_expect(w2->alice, sample);
}

Test(identity, the_keys_own_tenant_may_be_named_in_any_case)
{
	struct sample_chain *sample = sample_new(1, 1, 1000);
	kvy_identity id = test_id;

	sample_put(w1->alice, sample);
	id.tenant = "ALICE";
	assert_status(kvy_get(w1->alice, &patient, &id, sample_blank(sample)->blocks, 1, NULL),
	              KVY_OK);
}

Test(identity, layouts_of_one_key_coexist)
{
	struct sample_chain *first = sample_new(1, 1, 1000);
	struct sample_chain *second = sample_new(1, 1, 500);
	struct sample_chain *blank = sample_blank(first);
	kvy_identity id = test_id;

	id.dtype = "f8";
	sample_put(w1->alice, first);
	assert_status(kvy_put(w1->alice, &patient, &id, NULL, second->blocks, 1, 0, NULL), KVY_OK);
	sample_expect(w2->alice, first);
	assert_status(kvy_get(w2->alice, &patient, &id, blank->blocks, 1, NULL), KVY_OK);
	cr_assert_eq(blank->blocks[0].size, 500);
}
