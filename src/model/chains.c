#include "model/chains.h"
#include "base/memory.h"
#include "base/message.h"

#define TENANT_ID_BYTES 16

bool chains_are_valid(const Kvy__ChainSet *chains)
{
	size_t count = chains ? chains_count(chains) : 0;
	uint64_t bytes = 0;

	if (count == 0 || count > CHAINS_MAX_BLOCKS || chains->tenant_id.len != TENANT_ID_BYTES ||
	    chains->layout.len != DIGEST_SIZE || chains->keys.len != count * DIGEST_SIZE ||
	    chains->n_sizes != count || chains->n_marks > CHAINS_MAX_MARKS ||
	    chains->n_mark_blocks != chains->n_marks)
		return false;
	for (size_t i = 0; i < count; i++) {
		if (chains->parents[i] > i)
			return false;
		bytes += chains->sizes[i];
	}
	for (size_t i = 0; i < chains->n_marks; i++)
		if (chains->mark_blocks[i] >= count)
			return false;
	return bytes == chains->bytes;
}

Kvy__ChainSet *chains_select(const Kvy__ChainSet *chains, const bool *chosen)
{
	Kvy__ChainSet *part = message_clone(chains);
	/* Numbered as parents are. */
	uint32_t *renumbered = xcalloc(chains_count(chains) + 1, sizeof(*renumbered));
	uint32_t count = 0;
	size_t marks = 0;

	part->bytes = 0;
	for (size_t i = 0; i < chains_count(chains); i++) {
		if (!chosen[i])
			continue;
		((struct digest *)part->keys.data)[count] = *chains_key(chains, i);
		part->parents[count] = renumbered[chains->parents[i]];
		part->sizes[count] = chains->sizes[i];
		part->bytes += chains->sizes[i];
		renumbered[i + 1] = ++count;
	}
	for (size_t i = 0; i < chains->n_marks; i++) {
		if (!chosen[chains->mark_blocks[i]])
			continue;
		part->marks[marks] = chains->marks[i];
		part->mark_blocks[marks++] = renumbered[chains->mark_blocks[i] + 1] - 1;
	}
	part->keys.len = (size_t)count * DIGEST_SIZE;
	part->n_parents = part->n_sizes = count;
	part->n_marks = part->n_mark_blocks = marks;
	free(renumbered);
	return part;
}
