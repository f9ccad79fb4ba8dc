#include "engine/slots.h"

void slots_init(struct slots *slots, struct model *model)
{
	*slots = (struct slots){.model = model};
	for (size_t slot = 0; slot < model->slots; slot++)
		slots->generations[slot] =
			xcalloc(model->context_tokens / BLOCK_TOKENS + 1, sizeof(uint64_t));
}

void slots_finish(struct slots *slots)
{
	for (size_t slot = 0; slot < slots->model->slots; slot++)
		free(slots->generations[slot]);
}

static void clear_sequence(struct model *model, llama_seq_id sequence)
{
	llama_memory_seq_rm(llama_get_memory(model->context), sequence, -1, -1);
}

/* Both sequences then refer to the same cells; no KV is copied. */
static void share_block(struct model *model, llama_seq_id from, llama_seq_id to, size_t index)
{
	llama_memory_seq_cp(llama_get_memory(model->context), from, to,
	                    (llama_pos)(index * BLOCK_TOKENS),
	                    (llama_pos)((index + 1) * BLOCK_TOKENS));
}

void slots_clear(struct slots *slots, size_t slot)
{
	clear_sequence(slots->model, sequence_of(slot));
	slots->imported[slot] = 0;
}

static bool export_block(struct slots *slots, size_t slot, size_t index, const kvy_block *block)
{
	struct model *model = slots->model;

	share_block(model, sequence_of(slot), SCRATCH_SEQUENCE, index);
	/* A sliding window that has given up some of these positions writes less. */
	size_t size = llama_state_seq_get_data(model->context, block->data, block->size,
	                                       SCRATCH_SEQUENCE);
	clear_sequence(model, SCRATCH_SEQUENCE);
	return size == block->size;
}

/*
 * A batch attends over every cell in use, so requests with a common prefix run faster on one copy
 * of it. The store gave both the same generation, which proves that they have the same owner.
 */
static bool borrow_block(struct slots *slots, size_t slot, size_t index, uint64_t generation)
{
	if (llama_model_n_swa(slots->model->weights) > 0)
		return false;
	for (size_t other = 0; other < slots->model->slots; other++) {
		if (index < slots->imported[other] &&
		    slots->generations[other][index] == generation) {
			share_block(slots->model, sequence_of(other), sequence_of(slot), index);
			return true;
		}
	}
	return false;
}

static bool load_block(struct model *model, size_t slot, size_t index, const kvy_block *block)
{
	llama_memory_t memory = llama_get_memory(model->context);
	llama_pos start = (llama_pos)(index * BLOCK_TOKENS);
	size_t size = llama_state_seq_set_data(model->context, block->data, block->size,
	                                       SCRATCH_SEQUENCE);
	bool whole = size == block->size &&
	             llama_memory_seq_pos_min(memory, SCRATCH_SEQUENCE) == start &&
	             llama_memory_seq_pos_max(memory, SCRATCH_SEQUENCE) ==
	                     start + (llama_pos)BLOCK_TOKENS - 1;

	if (whole)
		share_block(model, SCRATCH_SEQUENCE, sequence_of(slot), index);
	clear_sequence(model, SCRATCH_SEQUENCE);
	return whole;
}

static bool import_block(struct slots *slots, size_t slot, size_t index, const kvy_block *block)
{
	if (!borrow_block(slots, slot, index, block->generation) &&
	    !load_block(slots->model, slot, index, block))
		return false;
	slots->generations[slot][slots->imported[slot]++] = block->generation;
	return true;
}

static void move_window(struct slots *slots, size_t slot, struct window *window,
                        bool (*move)(struct slots *, size_t, size_t, const kvy_block *))
{
	size_t done = 0;

	while (done < window->count &&
	       move(slots, slot, window->first + done, &window->blocks[done]))
		done++;
	window->count = done;
}

void slots_export(struct slots *slots, size_t slot, struct window *window)
{
	move_window(slots, slot, window, export_block);
}

void slots_import(struct slots *slots, size_t slot, struct window *window)
{
	move_window(slots, slot, window, import_block);
}
