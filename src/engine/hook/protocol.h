/*
 * The memory that the adapter shares with its hook in llama-server. The adapter fills in a slot's
 * command and has the server save or restore a "file" named by that slot's number. The server calls
 * the hook for that on its decode thread, between two batches.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define HOOK_VERSION 2
#define HOOK_FD_VARIABLE "KVYARD_HOOK_FD"

#define BLOCK_TOKENS 64
#define SCRATCH_SLOT 0 /* never leased: blocks pass through its sequence */
#define HOOK_SLOTS 129
#define HOOK_MAX_CONTROLS 65536
#define HOOK_NAMED_BLOCKS 8

/*
 * After the first character of a special token's text, the mark keeps that text from becoming the
 * token. It is a noncharacter, and stands for itself where TEXT_LITERAL follows it.
 */
#define TEXT_MARK "\xef\xb7\x90"
#define TEXT_LITERAL "\xef\xb7\x91"
#define TEXT_MARK_SIZE 3

enum hook_operation {
	HOOK_MEASURE = 1,   /* fills in the layout, from a slot that holds two blocks */
	HOOK_EXPORT,        /* attention of [first, end), a block at each stride from offset */
	HOOK_IMPORT,        /* the reverse; size is that of the last block, which may be short */
	HOOK_SAVE_SNAPSHOT, /* window and recurrent state, which must be at `end` */
	HOOK_LOAD_SNAPSHOT,
	HOOK_READ_TOKENS,  /* by a save of the slot itself: its tokens up to any image; sets end */
	HOOK_WRITE_TOKENS, /* by a restore: cuts the state at end, and gives the server its tokens
	                    */
};

struct hook_command {
	uint32_t operation;
	uint32_t first, end;
	uint64_t offset, stride; /* from the start of the shared memory */
	uint64_t size;           /* for a save: the room, and then the bytes of its last piece */
	uint64_t generations[HOOK_NAMED_BLOCKS]; /* of an import's first blocks; 0 for unknown */
	bool succeeded;
};

/*
 * The seed REPLAY_SEED + N has a sampler choose the first `count` tokens of slot N's array, in
 * order. The adapter gives every other request a lower one.
 */
#define REPLAY_SEED (UINT32_MAX - HOOK_SLOTS)

struct hook_replay {
	uint32_t count, next;
};

/* A sampler does not know its slot, so the hook finds a reply by its seed. */
struct hook_reply {
	_Atomic uint32_t seed;
	atomic_bool running;
	atomic_bool dead_end; /* its grammar allowed no token, and so the hook ended it */
};

struct hook_layout {
	uint64_t block_bytes; /* 0 for a model without attention */
	uint32_t window;      /* tokens of a sliding window, or 0 */
	bool recurrent;       /* in some or all layers */
	char ggml[96];        /* its version and commit */
};

struct hook_memory {
	uint32_t version;
	uint64_t size;
	uint64_t tokens_offset, tokens_capacity; /* of an array for each slot */

	atomic_bool attached; /* the hook has seen the vocabulary */
	uint32_t control_count;
	int32_t controls[HOOK_MAX_CONTROLS]; /* libllama knows more of them than the GGUF does */
	int32_t end_token;                   /* EOS, or -1 */
	struct hook_layout layout;

	atomic_bool pad_batches; /* until the next token is sampled */
	struct hook_replay replays[HOOK_SLOTS];
	struct hook_reply replies[HOOK_SLOTS];
	struct hook_command commands[HOOK_SLOTS];
};

static inline int32_t *hook_tokens(struct hook_memory *memory, unsigned slot)
{
	return (int32_t *)((char *)memory + memory->tokens_offset) + slot * memory->tokens_capacity;
}
