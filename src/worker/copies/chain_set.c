#include "worker/copies/chain_set.h"
#include "base/message.h"
#include "base/table.h"
#include "store/listing.h"

struct set_member {
	struct digest key;
	uint32_t size;
	uint32_t number, parent; /* from 1, as a ChainSet's parents */
	bool is_whole;
	struct set_member *child; /* while its chain is being walked */
	UT_hash_handle hh;
};

struct set_draft {
	struct store *store;
	const struct chain_ends *ends;
	struct set_member *members; /* in the set's order */
	bool is_full;
};

static struct set_member *find(const struct set_draft *draft, const struct digest *key)
{
	struct set_member *member;

	HASH_FIND(hh, draft->members, key, DIGEST_SIZE, member);
	return member;
}

static void free_walk(struct set_member *first)
{
	for (struct set_member *next; first; first = next) {
		next = first->child;
		free(first);
	}
}

/* Whether the set now has that chain from its first block on. */
static bool add_chain(struct set_draft *draft, const struct digest *end)
{
	struct block_listing block = {.parent = *end, .has_parent = true};
	struct block_name name = {.layout = draft->ends->layout};
	struct set_member *first = NULL, *stem = NULL;
	size_t count = HASH_COUNT(draft->members);

	while (block.has_parent && !(stem = find(draft, &block.parent))) {
		name.key = block.parent;
		if (!store_describe(draft->store, &draft->ends->owner, &name, &block))
			break;
		if (++count > CHAINS_MAX_BLOCKS) {
			free_walk(first);
			draft->is_full = true;
			return false;
		}
		struct set_member *member = xmalloc(sizeof(*member));
		*member = (struct set_member){name.key, block.size, .child = first};
		first = member;
	}
	bool is_whole = stem ? stem->is_whole : !block.has_parent;

	for (struct set_member *member = first; member; stem = member, member = member->child) {
		member->parent = stem ? stem->number : 0;
		member->number = HASH_COUNT(draft->members) + 1;
		member->is_whole = is_whole;
		HASH_ADD(hh, draft->members, key, DIGEST_SIZE, member);
	}
	return is_whole;
}

static void add_marks(Kvy__ChainSet *chains, const struct prefix_index *index, uint32_t block)
{
	size_t added = prefix_index_hashes_of(
		index, block_hint(chains->tenant_id.data, chains_key(chains, block)),
		chains->marks + chains->n_marks, CHAINS_MAX_MARKS - chains->n_marks);

	for (; added > 0; added--)
		chains->mark_blocks[chains->n_marks++] = block;
	chains->n_mark_blocks = chains->n_marks;
}

/* Empties the draft. */
static Kvy__ChainSet *message_of(struct set_draft *draft, const struct prefix_index *index)
{
	const struct chain_ends *ends = draft->ends;
	size_t count = HASH_COUNT(draft->members);
	struct digest *keys = xreallocarray(NULL, count, sizeof(*keys));
	Kvy__ChainSet chains = KVY__CHAIN_SET__INIT;
	struct set_member *member, *next;

	chains.tenant_id = (ProtobufCBinaryData){TENANT_ID_SIZE, (uint8_t *)ends->owner.tenant_id};
	chains.epoch = ends->owner.epoch;
	chains.layout = (ProtobufCBinaryData){DIGEST_SIZE, (uint8_t *)ends->layout.bytes};
	chains.keys = (ProtobufCBinaryData){count * DIGEST_SIZE, (uint8_t *)keys};
	chains.n_parents = chains.n_sizes = count;
	chains.parents = xreallocarray(NULL, count, sizeof(*chains.parents));
	chains.sizes = xreallocarray(NULL, count, sizeof(*chains.sizes));
	chains.marks = xreallocarray(NULL, CHAINS_MAX_MARKS, sizeof(*chains.marks));
	chains.mark_blocks = xreallocarray(NULL, CHAINS_MAX_MARKS, sizeof(*chains.mark_blocks));
	TABLE_DRAIN (draft->members, member, next) {
		uint32_t i = member->number - 1;

		keys[i] = member->key;
		chains.parents[i] = member->parent;
		chains.sizes[i] = member->size;
		chains.bytes += member->size;
		add_marks(&chains, index, i);
		free(member);
	}
	Kvy__ChainSet *message = message_clone(&chains);
	free(chains.mark_blocks);
	free(chains.marks);
	free(chains.sizes);
	free(chains.parents);
	free(keys);
	return message;
}

Kvy__ChainSet *chain_set_build(struct store *store, const struct prefix_index *index,
                               const struct chain_ends *ends, size_t *whole)
{
	struct set_draft draft = {store, .ends = ends};
	size_t count = 0;

	for (size_t i = 0; i < ends->count && !draft.is_full; i++)
		count += add_chain(&draft, &ends->keys[i]);
	if (whole)
		*whole = count;
	return draft.members ? message_of(&draft, index) : NULL;
}

struct store_owner chain_set_owner(const Kvy__ChainSet *chains)
{
	struct store_owner owner = {.epoch = chains->epoch};

	memcpy(owner.tenant_id, chains->tenant_id.data, TENANT_ID_SIZE);
	return owner;
}

struct block_name chain_set_name(const Kvy__ChainSet *chains, size_t index)
{
	return (struct block_name){*chains_key(chains, index), *chains_layout(chains)};
}

size_t chain_set_adopt(struct store *store, struct prefix_index *index, const Kvy__ChainSet *chains,
                       bool *held)
{
	const struct store_owner owner = chain_set_owner(chains);
	uint32_t layout = block_layout_tag(chains_layout(chains));
	struct {
		enum store_tier tier;
		size_t position;
	} *blocks = xcalloc(chains_count(chains), sizeof(*blocks));
	size_t count = 0;

	for (size_t i = 0; i < chains_count(chains); i++) {
		const struct block_name name = chain_set_name(chains, i);
		uint32_t parent = chains->parents[i];

		blocks[i].tier = store_peek(store, &owner, &name);
		blocks[i].position = parent ? blocks[parent - 1].position + 1 : 0;
		held[i] = blocks[i].tier && (!parent || held[parent - 1]);
		count += held[i];
	}
	for (size_t i = 0; i < chains->n_marks; i++) {
		uint32_t at = chains->mark_blocks[i];
		const struct store_event block = {
			block_hint(owner.tenant_id, chains_key(chains, at)), layout,
			blocks[at].tier};

		if (held[at])
			prefix_index_adopt(index, chains->marks[i], &block, blocks[at].position);
	}
	free(blocks);
	return count;
}
