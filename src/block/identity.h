/* From an identity and a token prefix to the digests that name a block. */
#pragma once

#include "base/digest.h"

#include <kvyard/kvyard.h>

#define TENANT_ID_SIZE 16

#define IDENTITY_FIELDS 13

/* In the order of kvy_identity, which is also their order on the wire. */
extern const struct identity_field {
	const char *name;
	size_t offset;
} identity_fields[IDENTITY_FIELDS];

/* Never NULL. */
const char *identity_get(const kvy_identity *id, size_t field);
void identity_set(kvy_identity *id, size_t field, const char *value);

/* An identity in two digests. */
struct block_scope {
	struct digest logical; /* owner, model, config, tokenizer, adapter, extra */
	struct digest layout;  /* abi, dtype, quant, shard, rope, block_tokens */
};

struct block_name {
	struct digest key; /* the logical digest and the prefix */
	struct digest layout;
};

/* The built-in engine's abi starts with this; no other client may write it. */
#define ENGINE_ABI_PREFIX "kvyard-llama/"

/* id->tenant must be filled in. False when a field is longer than KVY_MAX_FIELD_BYTES. */
bool block_scope_of(const kvy_identity *id, struct block_scope *scope);
struct block_name block_name_of(const struct block_scope *scope, const kvy_prefix *prefix);

/* The short forms by which the directory knows a block. A collision there costs one miss. */
uint64_t block_hint(const uint8_t tenant_id[TENANT_ID_SIZE], const struct digest *key);
uint32_t block_layout_tag(const struct digest *layout);
