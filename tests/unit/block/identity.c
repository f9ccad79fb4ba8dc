#include "block/identity.h"
#include "base/text.h"
#include "block/checksum.h"
#include "block/skv1.h"

#include <criterion/criterion.h>

static void expect_hex(const uint8_t bytes[DIGEST_SIZE], const char *expected)
{
	char hex[2 * DIGEST_SIZE + 1];

	text_write_hex(hex, bytes, DIGEST_SIZE);
	cr_expect_str_eq(hex, expected);
}

/* Those of docs/link.md. */
static const struct vector {
	kvy_identity id;
	uint32_t blocks[2][2];
	size_t count;
	const char *prefix, *key, *layout;
	uint32_t checksum;
} vectors[] = {
	{{.tenant = "default"},
         {{11, 22}},
         1,
         "2b6cd1dac500f7a6db26f2d4e13bd401e489f0054c83de5198cb10428338d654",
         "4bdc42f2c7fb4822378d96482fbdd077da5f1a108ec32ba546bf58db7e5d010d",
         "a2cf149bc0daef9372b0861a3bdc5d2e064aa7d3d17128afdd05f21496fea529",
         0x524e2cce},
	{{"acme", "équipe", "m1", "c1", "t1", "a1:0.5", "x1", "demo/1", "f16", "none", "0/1", "r1",
          "2"},
         {{1, 2}, {3, UINT32_MAX}},
         2,
         "e5140003c3b1e8ae875fd87b4fde8b4403aaf06e1199c5e31145ff7021893205",
         "f3ba9cef54a0b11a9b81d0cb0f30a7970ae8876ef487914e864d70dfea3bffe7",
         "183ed61f35a48fbed8b4e696681b892e5b1eb1a559af56d7f6d067c0371d80c2",
         0x48d07be9},
};

Test(identity, matches_the_published_vectors)
{
	for (const struct vector *vector = vectors; vector < vectors + 2; vector++) {
		uint8_t payload[SKV1_MAX_SIZE];
		struct block_name name;
		kvy_prefix prefix;
		kvy_key key;

		for (size_t i = 0; i < vector->count; i++)
			prefix = kvy_prefix_extend(i ? &prefix : NULL, vector->blocks[i], 2);
		cr_assert_eq(kvy_key_derive(&vector->id, &prefix, &key), KVY_OK);
		expect_hex(prefix.bytes, vector->prefix);
		expect_hex(key.logical, vector->key);
		expect_hex(key.layout, vector->layout);
		memcpy(&name, &key, sizeof(name));
		size_t size =
			deterministic_recompute(vector->blocks[vector->count - 1], 2, payload);
		cr_expect_eq(checksum_extend(checksum_begin(&name), payload, size),
		             vector->checksum);
	}
}

Test(identity, no_two_ways_to_split_a_text_among_fields_share_a_name)
{
	static struct block_scope scopes[IDENTITY_FIELDS * IDENTITY_FIELDS];
	size_t count = 0;

	for (size_t first = 0; first < IDENTITY_FIELDS; first++) {
		for (size_t second = first; second < IDENTITY_FIELDS; second++) {
			kvy_identity id = {0};

			identity_set(&id, first, "a");
			identity_set(&id, second, first == second ? "ab" : "b");
			cr_assert(block_scope_of(&id, &scopes[count]));
			for (size_t i = 0; i < count; i++)
				cr_assert(memcmp(&scopes[i], &scopes[count], sizeof(*scopes)) != 0);
			count++;
		}
	}
}

Test(identity, a_prefix_depends_on_its_parent_and_on_where_blocks_are_cut)
{
	const uint32_t tokens[] = {1, 2, 3};
	const kvy_prefix one = kvy_prefix_extend(NULL, tokens, 1);
	const kvy_prefix two = kvy_prefix_extend(NULL, tokens, 2);
	const kvy_prefix prefixes[] = {
		kvy_prefix_extend(NULL, tokens, 3),
		kvy_prefix_extend(&one, tokens + 1, 2),
		kvy_prefix_extend(&two, tokens + 2, 1),
		kvy_prefix_extend(&one, tokens + 2, 1),
		kvy_prefix_extend(NULL, tokens + 2, 1),
		kvy_prefix_extend(&(kvy_prefix){{0}}, tokens + 2, 1),
	};

	for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++)
		for (size_t j = 0; j < i; j++)
			cr_assert_arr_neq(&prefixes[i], &prefixes[j], sizeof(kvy_prefix));
}

Test(identity, a_key_needs_a_tenant)
{
	kvy_key key;

	cr_assert_eq(kvy_key_derive(&(kvy_identity){.model = "m"}, &(kvy_prefix){{0}}, &key),
	             KVY_INVALID_ARGUMENT);
}

Test(checksum, is_crc32c_however_the_bytes_are_split)
{
	const char digits[] = "123456789";

	for (size_t cut = 0; cut <= 9; cut++)
		cr_assert_eq(
			checksum_extend(checksum_extend(0, digits, cut), digits + cut, 9 - cut),
			0xe3069283);
}
