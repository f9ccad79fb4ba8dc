/* Copies ranges of a slot's state to and from the adapter, in the place of a slot's file. */
#include "engine/hook/sharing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define ALL (-1)
#define BEFORE_THE_START (-2) /* -1 would mean an empty sequence */
/* Later builds put these two words and a count before a slot's tokens. */
#define PACKED_TOKENS (-1)
#define PACKED_VERSION 1

struct call {
	struct hook_memory *shared;
	struct hook_command *command;
	struct llama_context *context;
	struct llama_memory *memory;
	int32_t slot;
};

/*
 * A partial state which, set on the scratch sequence, leaves only full attention there. An empty
 * one would not displace window cells, so it has one of its own, which is then removed. There are
 * two, since that position must lie outside the block.
 */
static struct eraser {
	void *state;
	size_t size;
	int32_t position;
} erasers[2];

static bool needs_snapshots(const struct hook_layout *layout)
{
	return layout->recurrent || layout->window;
}

static void clear_scratch(const struct call *call)
{
	llama.memory_seq_rm(call->memory, SCRATCH_SLOT, ALL, ALL);
}

/* Both sequences then refer to the same cells: nothing is copied. */
static void share_with_scratch(const struct call *call, uint32_t first, uint32_t end)
{
	llama.memory_seq_cp(call->memory, call->slot, SCRATCH_SLOT, (int32_t)first, (int32_t)end);
}

static bool scratch_spans(const struct call *call, uint32_t first, uint32_t end)
{
	return llama.memory_seq_pos_min(call->memory, SCRATCH_SLOT) == (int32_t)first &&
	       llama.memory_seq_pos_max(call->memory, SCRATCH_SLOT) == (int32_t)end - 1;
}

static uint32_t slot_length(const struct call *call)
{
	return (uint32_t)(llama.memory_seq_pos_max(call->memory, call->slot) + 1);
}

static bool set_state(const struct call *call, const void *state, size_t size, int32_t sequence,
                      uint32_t part)
{
	return llama.state_seq_set_data_ext(call->context, state, size, sequence, part) == size;
}

static bool capture_eraser(const struct call *call, struct eraser *eraser, int32_t position)
{
	size_t size = llama.state_seq_get_size_ext(call->context, SCRATCH_SLOT, STATE_PARTIAL);

	free(eraser->state);
	*eraser = (struct eraser){malloc(size), size, position};
	return eraser->state && llama.state_seq_get_data_ext(call->context, eraser->state, size,
	                                                     SCRATCH_SLOT, STATE_PARTIAL) == size;
}

static bool make_eraser(const struct call *call, struct eraser *eraser, int32_t position)
{
	const struct hook_layout *layout = &call->shared->layout;

	clear_scratch(call);
	if (!capture_eraser(call, eraser, position))
		return false;
	if (!layout->window)
		return true;
	share_with_scratch(call, position, position + 1);
	if (layout->recurrent &&
	    !set_state(call, eraser->state, eraser->size, SCRATCH_SLOT, STATE_PARTIAL))
		return false;
	return capture_eraser(call, eraser, position);
}

/* Leaves the attention of these positions, and nothing else, in the empty scratch sequence. */
static bool isolate_block(const struct call *call, uint32_t first, uint32_t end)
{
	const struct eraser *eraser =
		&erasers[erasers[0].position / BLOCK_TOKENS == (int32_t)first / BLOCK_TOKENS];

	share_with_scratch(call, first, end);
	if (!needs_snapshots(&call->shared->layout))
		return scratch_spans(call, first, end);
	return set_state(call, eraser->state, eraser->size, SCRATCH_SLOT, STATE_PARTIAL) &&
	       (!call->shared->layout.window ||
	        llama.memory_seq_rm(call->memory, SCRATCH_SLOT, eraser->position,
	                            eraser->position + 1));
}

static bool measure(const struct call *call)
{
	const struct llama_model *model = llama.get_model(call->context);
	struct hook_layout *layout = &call->shared->layout;
	bool has_attention = !llama.model_is_recurrent(model);

	layout->recurrent = !has_attention || llama.model_is_hybrid(model);
	layout->window = (uint32_t)llama.model_n_swa(model);
	snprintf(layout->ggml, sizeof(layout->ggml), "%s+%s", llama.ggml_version(),
	         llama.ggml_commit());
	if (!has_attention)
		return true;
	if (needs_snapshots(layout) && !(make_eraser(call, &erasers[0], BLOCK_TOKENS - 1) &&
	                                 make_eraser(call, &erasers[1], BLOCK_TOKENS)))
		return false;
	clear_scratch(call);
	if (!isolate_block(call, 0, BLOCK_TOKENS))
		return false;
	layout->block_bytes =
		llama.state_seq_get_size_ext(call->context, SCRATCH_SLOT, STATE_WHOLE);
	return layout->block_bytes > 0;
}

static char *data_of(const struct call *call)
{
	return (char *)call->shared + call->command->offset;
}

static bool export_blocks(const struct call *call)
{
	struct hook_command *command = call->command;
	uint64_t block_bytes = call->shared->layout.block_bytes;
	char *data = data_of(call);

	for (uint32_t first = command->first; first < command->end; first += BLOCK_TOKENS) {
		uint32_t end = MIN(first + BLOCK_TOKENS, command->end);

		if (!isolate_block(call, first, end))
			return false;
		command->size = llama.state_seq_get_data_ext(call->context, data, block_bytes,
		                                             SCRATCH_SLOT, STATE_WHOLE);
		if (!command->size || (end - first == BLOCK_TOKENS && command->size != block_bytes))
			return false;
		clear_scratch(call);
		data += command->stride;
	}
	return true;
}

/* Setting a sequence's state replaces what it had, so the scratch needs no clearing in between. */
static bool load_block(const struct call *call, const char *data, size_t size, uint32_t first,
                       uint32_t end)
{
	if (!set_state(call, data, size, SCRATCH_SLOT, STATE_WHOLE) ||
	    (!needs_snapshots(&call->shared->layout) && !scratch_spans(call, first, end)))
		return false;
	llama.memory_seq_cp(call->memory, SCRATCH_SLOT, call->slot, ALL, ALL);
	return true;
}

/* A window's cells are reused only while they have one owner, so such a model shares none. */
static bool share_block(const struct call *call, uint64_t generation, uint32_t first, uint32_t end)
{
	int32_t holder = sharing_find(first / BLOCK_TOKENS, generation);

	if (holder == SCRATCH_SLOT || holder == call->slot || call->shared->layout.window ||
	    (!call->shared->layout.recurrent &&
	     llama.memory_seq_pos_max(call->memory, holder) < (int32_t)end - 1))
		return false;
	llama.memory_seq_cp(call->memory, holder, call->slot, (int32_t)first, (int32_t)end);
	return true;
}

static bool import_blocks(const struct call *call)
{
	const struct hook_command *command = call->command;

	/* Cells that were left in the slot would be attended to beside the new ones. */
	if (command->first == 0) {
		sharing_forget(call->slot, 0);
		if (!llama.memory_seq_rm(call->memory, call->slot, ALL, ALL))
			return false;
	}
	for (uint32_t i = 0, first = command->first; first < command->end;
	     i++, first += BLOCK_TOKENS) {
		uint32_t end = MIN(first + BLOCK_TOKENS, command->end);
		size_t size =
			end == command->end ? command->size : call->shared->layout.block_bytes;
		bool is_named = i < HOOK_NAMED_BLOCKS && end - first == BLOCK_TOKENS;
		uint64_t generation = is_named ? command->generations[i] : 0;

		if (!share_block(call, generation, first, end) &&
		    !load_block(call, data_of(call) + i * command->stride, size, first, end))
			return false;
		sharing_note(call->shared, call->slot, first / BLOCK_TOKENS, generation);
	}
	return true;
}

/* A window's cache also has older cells, which no later token can see. */
static bool save_snapshot(const struct call *call)
{
	struct hook_command *command = call->command;
	uint32_t window = call->shared->layout.window;

	if (slot_length(call) != command->end)
		return false;
	if (window)
		share_with_scratch(call, command->end - MIN(command->end, window + 1),
		                   command->end);
	command->size =
		llama.state_seq_get_data_ext(call->context, data_of(call), command->size,
	                                     window ? SCRATCH_SLOT : call->slot, STATE_PARTIAL);
	return command->size > 0;
}

static bool read_tokens(const struct call *call, const int32_t *tokens, size_t count)
{
	if (count > 0 && tokens[0] == PACKED_TOKENS) {
		if (count < 3 || tokens[1] != PACKED_VERSION || (uint32_t)tokens[2] > count - 3)
			return false;
		count = (size_t)tokens[2];
		tokens += 3;
	}
	int32_t *copy = hook_tokens(call->shared, call->slot);
	uint32_t end = 0;

	count = MIN(MIN(count, slot_length(call)), call->shared->tokens_capacity);
	for (; end < count && tokens[end] >= 0; end++)
		copy[end] = tokens[end];
	call->command->end = end;
	return true;
}

static bool begin(struct call *call, struct llama_context *context, const char *path)
{
	const char *name = strrchr(path, '/');
	unsigned long slot = name ? strtoul(name + 1, NULL, 10) : SCRATCH_SLOT;
	struct hook_memory *shared = hook_attach();

	if (!shared || slot == SCRATCH_SLOT || slot >= HOOK_SLOTS)
		return false;
	*call = (struct call){shared, &shared->commands[slot], context, llama.get_memory(context),
	                      (int32_t)slot};
	return call->memory != NULL;
}

static bool perform(const struct call *call, int32_t sequence, const int32_t *tokens, size_t count)
{
	switch (call->command->operation) {
	case HOOK_MEASURE:
		return measure(call);
	case HOOK_EXPORT:
		return export_blocks(call);
	case HOOK_IMPORT:
		return import_blocks(call);
	case HOOK_SAVE_SNAPSHOT:
		return save_snapshot(call);
	case HOOK_LOAD_SNAPSHOT:
		return set_state(call, data_of(call), call->command->size, call->slot,
		                 STATE_PARTIAL);
	case HOOK_READ_TOKENS:
		return sequence == call->slot && read_tokens(call, tokens, count);
	default:
		return false;
	}
}

/* The result is the bytes of a file, where 0 is a failure. */
size_t llama_state_seq_save_file(struct llama_context *context, const char *path, int32_t sequence,
                                 const int32_t *tokens, size_t count)
{
	struct call call;

	if (!begin(&call, context, path))
		return 0;
	call.command->succeeded = perform(&call, sequence, tokens, count);
	clear_scratch(&call);
	return call.command->succeeded;
}

size_t llama_state_seq_load_file(struct llama_context *context, const char *path, int32_t sequence,
                                 int32_t *tokens, size_t capacity, size_t *count)
{
	struct call call;

	if (!begin(&call, context, path) || call.command->operation != HOOK_WRITE_TOKENS ||
	    sequence != call.slot)
		return 0;
	uint32_t end = call.command->end;

	*count = end;
	if (!tokens)
		return 1; /* it asks only how many there are */
	sharing_forget(sequence, (int32_t)end);
	if (!needs_snapshots(&call.shared->layout))
		llama.memory_seq_rm(call.memory, sequence, (int32_t)end, ALL);
	if (capacity < end || slot_length(&call) != end)
		return 0;
	memcpy(tokens, hook_tokens(call.shared, call.slot), end * sizeof(*tokens));
	call.command->succeeded = true;
	return 1;
}

/*
 * The server keeps a slot only if its oldest position lies before the window of the next token, and
 * later builds deny that of a slot which is shorter than the window and has lost nothing.
 */
int32_t llama_memory_seq_pos_min(struct llama_memory *memory, int32_t sequence)
{
	const struct hook_memory *shared = hook_attach();
	int32_t oldest = llama.memory_seq_pos_min(memory, sequence);

	return oldest == 0 && shared && shared->layout.window ? BEFORE_THE_START : oldest;
}
