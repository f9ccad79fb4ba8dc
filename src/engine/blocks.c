#include "engine/blocks.h"

static bool export_block(struct model *model, llama_seq_id sequence, llama_pos start,
                         uint8_t *bytes)
{
	llama_memory_t memory = llama_get_memory(model->context);

	llama_memory_seq_cp(memory, sequence, SCRATCH_SEQUENCE, start,
	                    start + (llama_pos)BLOCK_TOKENS);
	/* A sliding window that has given up some of these positions writes less. */
	size_t size = llama_state_seq_get_data(model->context, bytes, model->block_size,
	                                       SCRATCH_SEQUENCE);
	llama_memory_seq_rm(memory, SCRATCH_SEQUENCE, -1, -1);
	return size == model->block_size;
}

static bool import_block(struct model *model, llama_seq_id sequence, llama_pos start,
                         uint8_t *bytes)
{
	llama_memory_t memory = llama_get_memory(model->context);
	size_t size = llama_state_seq_set_data(model->context, bytes, model->block_size,
	                                       SCRATCH_SEQUENCE);
	bool whole = size == model->block_size &&
	             llama_memory_seq_pos_min(memory, SCRATCH_SEQUENCE) == start &&
	             llama_memory_seq_pos_max(memory, SCRATCH_SEQUENCE) ==
	                     start + (llama_pos)BLOCK_TOKENS - 1;

	if (whole)
		llama_memory_seq_cp(memory, SCRATCH_SEQUENCE, sequence, -1, -1);
	llama_memory_seq_rm(memory, SCRATCH_SEQUENCE, -1, -1);
	return whole;
}

static void copy_window(struct model *model, llama_seq_id sequence, struct window *window,
                        bool (*copy)(struct model *, llama_seq_id, llama_pos, uint8_t *))
{
	size_t done = 0;

	while (done < window->count &&
	       copy(model, sequence, (llama_pos)((window->first + done) * BLOCK_TOKENS),
	            window->bytes + done * model->block_size))
		done++;
	window->count = done;
}

void blocks_export(struct model *model, llama_seq_id sequence, struct window *window)
{
	copy_window(model, sequence, window, export_block);
}

void blocks_import(struct model *model, llama_seq_id sequence, struct window *window)
{
	copy_window(model, sequence, window, import_block);
}
