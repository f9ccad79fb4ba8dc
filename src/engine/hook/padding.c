/*
 * A CPU rounds attention one way in a batch of 64 tokens or more, and another way in a smaller one.
 * Filling a prompt's short batch with tokens of the scratch sequence makes its result independent
 * of where the prompt was cut, and so of how much of it was restored.
 */
#include "engine/hook/libllama.h"

#define FULL_BATCH 64
#define FILLER_TOKEN 0
#define PROCESS_DECODE 1

/* A batch of the later kind does not tell its size. */
static _Thread_local struct {
	const struct llama_batch_ext *batch;
	int32_t count;
} latest;

static bool is_wanted(int32_t count)
{
	const struct hook_memory *shared = hook_attach();

	return shared && shared->pad_batches && count > 0 && count < FULL_BATCH;
}

static int32_t drop_filler(struct llama_context *context, int32_t result)
{
	llama.memory_seq_rm(llama.get_memory(context), SCRATCH_SLOT, -1, -1);
	return result;
}

int32_t llama_decode(struct llama_context *context, struct llama_batch batch)
{
	if (!is_wanted(batch.count) || !batch.tokens || !batch.positions || !batch.sequences ||
	    !batch.sequence_counts || !batch.outputs)
		return llama.decode(context, batch);
	int32_t tokens[FULL_BATCH], positions[FULL_BATCH], sequence_counts[FULL_BATCH];
	int32_t *sequences[FULL_BATCH];
	int8_t outputs[FULL_BATCH];
	int32_t scratch = SCRATCH_SLOT;

	for (int32_t i = 0; i < FULL_BATCH; i++) {
		bool real = i < batch.count;

		tokens[i] = real ? batch.tokens[i] : FILLER_TOKEN;
		positions[i] = real ? batch.positions[i] : i - batch.count;
		sequence_counts[i] = real ? batch.sequence_counts[i] : 1;
		sequences[i] = real ? batch.sequences[i] : &scratch;
		outputs[i] = (int8_t)(real && batch.outputs[i]);
	}
	batch = (struct llama_batch){FULL_BATCH,      tokens,    NULL,   positions,
	                             sequence_counts, sequences, outputs};
	return drop_filler(context, llama.decode(context, batch));
}

int32_t llama_batch_ext_add_token(struct llama_batch_ext *batch, int32_t sequence, int32_t token)
{
	hook_attach();
	int32_t index = llama.batch_ext_add_token(batch, sequence, token);

	latest.batch = batch;
	latest.count = index + 1;
	return index;
}

int32_t llama_process(struct llama_context *context, int type, struct llama_batch_ext *batch)
{
	int32_t count = latest.batch == batch ? latest.count : 0;

	latest.batch = NULL;
	if (!is_wanted(count) || type != PROCESS_DECODE || !llama.batch_ext_set_pos)
		return llama.process(context, type, batch);
	for (int32_t position = 0; count + position < FULL_BATCH; position++) {
		int32_t index = llama.batch_ext_add_token(batch, SCRATCH_SLOT, FILLER_TOKEN);

		if (index < 0)
			break;
		llama.batch_ext_set_pos(batch, index, &position);
	}
	return drop_filler(context, llama.process(context, type, batch));
}
