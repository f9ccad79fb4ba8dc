#include "engine/hook/sharing.h"

#include <stdlib.h>

/* The generations of the leading blocks that a slot imported, and has not lost since. */
static struct imported {
	uint64_t *generations;
	uint32_t count;
} imported[HOOK_SLOTS];

/* Without the server's removals, a slot could be taken to hold what it once did. */
static bool sees_removals;

int32_t sharing_find(uint32_t index, uint64_t generation)
{
	for (int32_t slot = 1; sees_removals && slot < HOOK_SLOTS; slot++)
		if (index < imported[slot].count && imported[slot].generations[index] == generation)
			return slot;
	return SCRATCH_SLOT;
}

void sharing_note(const struct hook_memory *shared, int32_t slot, uint32_t index,
                  uint64_t generation)
{
	struct imported *list = &imported[slot];
	size_t capacity = shared->tokens_capacity / BLOCK_TOKENS + 1;

	if (!list->generations)
		list->generations = calloc(capacity, sizeof(*list->generations));
	if (list->generations && generation && index == list->count && index < capacity)
		list->generations[list->count++] = generation;
}

void sharing_forget(int32_t sequence, int32_t first)
{
	uint32_t kept = first > 0 ? (uint32_t)first / BLOCK_TOKENS : 0;

	for (int32_t slot = 1; slot < HOOK_SLOTS; slot++)
		if ((sequence < 0 || sequence == slot) && imported[slot].count > kept)
			imported[slot].count = kept;
}

bool llama_memory_seq_rm(struct llama_memory *memory, int32_t sequence, int32_t first, int32_t end)
{
	hook_attach();
	sees_removals = true;
	sharing_forget(sequence, first);
	return llama.memory_seq_rm(memory, sequence, first, end);
}
