/* Between a ChainSet and a worker's store and prefix index. For the thread of that index. */
#pragma once

#include "model/chains.h"
#include "worker/directory/prefix_index.h"

/* Chains of one owner and layout, each named by its last block. */
struct chain_ends {
	struct store_owner owner;
	struct digest layout;
	const struct digest *keys;
	size_t count;
};

/*
 * Those blocks and all before them, with their prefix hashes; for message_free(). NULL when the
 * store has none of them. A chain begins after the last block that is missing from it, and the
 * set ends before the first chain that does not fit in it. *whole, unless NULL, counts the chains
 * that it has from their first block on.
 */
Kvy__ChainSet *chain_set_build(struct store *store, const struct prefix_index *index,
                               const struct chain_ends *ends, size_t *whole);

struct store_owner chain_set_owner(const Kvy__ChainSet *chains);
struct block_name chain_set_name(const Kvy__ChainSet *chains, size_t index);

/*
 * Sets a flag for each block that the store holds with all before it, and ties the set's prefix
 * hashes to those. The index must have followed the store up to now. Returns how many there are.
 */
size_t chain_set_adopt(struct store *store, struct prefix_index *index, const Kvy__ChainSet *chains,
                       bool *held);
