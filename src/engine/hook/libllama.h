/*
 * The part of libllama's public API that the hook uses. It is looked up at run time, so that one
 * hook suits every build of llama-server.
 */
#pragma once

#include "engine/hook/protocol.h"

#include <stddef.h>

#define INTERPOSED __attribute__((visibility("default")))

#define STATE_WHOLE 0
#define STATE_PARTIAL 1 /* only what cannot be rewound: window and recurrent state */

enum token_attribute {
	TOKEN_UNKNOWN = 1 << 0,
	TOKEN_CONTROL = 1 << 3,
	TOKEN_USER_DEFINED = 1 << 4,
	TOKEN_STRIPS_LEFT = 1 << 7,
	TOKEN_STRIPS_RIGHT = 1 << 8,
};

struct llama_context;
struct llama_model;
struct llama_memory;
struct llama_vocab;
struct llama_sampler;
struct llama_batch_ext;

struct llama_batch {
	int32_t count;
	int32_t *tokens;
	float *embeddings;
	int32_t *positions;
	int32_t *sequence_counts;
	int32_t **sequences;
	int8_t *outputs;
};

struct llama_candidates {
	struct {
		int32_t token;
		float logit, probability;
	} * items;
	size_t count;
	int64_t selected;
	bool sorted;
};

/* Each is llama_NAME. */
// clang-format off
#define LLAMA_FUNCTIONS(X) \
	X(const struct llama_model *, get_model, (const struct llama_context *)) \
	X(struct llama_memory *, get_memory, (const struct llama_context *)) \
	X(bool, model_is_hybrid, (const struct llama_model *)) \
	X(bool, model_is_recurrent, (const struct llama_model *)) \
	X(int32_t, model_n_swa, (const struct llama_model *)) \
	X(bool, memory_seq_rm, (struct llama_memory *, int32_t, int32_t, int32_t)) \
	X(void, memory_seq_cp, (struct llama_memory *, int32_t, int32_t, int32_t, int32_t)) \
	X(int32_t, memory_seq_pos_min, (struct llama_memory *, int32_t)) \
	X(int32_t, memory_seq_pos_max, (struct llama_memory *, int32_t)) \
	X(size_t, state_seq_get_size_ext, (struct llama_context *, int32_t, uint32_t)) \
	X(size_t, state_seq_get_data_ext, (struct llama_context *, void *, size_t, int32_t, uint32_t)) \
	X(size_t, state_seq_set_data_ext, \
	  (struct llama_context *, const void *, size_t, int32_t, uint32_t)) \
	X(int32_t, tokenize, \
	  (const struct llama_vocab *, const char *, int32_t, int32_t *, int32_t, bool, bool)) \
	X(int32_t, vocab_n_tokens, (const struct llama_vocab *)) \
	X(int, vocab_type, (const struct llama_vocab *)) \
	X(const char *, vocab_get_text, (const struct llama_vocab *, int32_t)) \
	X(unsigned, vocab_get_attr, (const struct llama_vocab *, int32_t)) \
	X(int32_t, vocab_bos, (const struct llama_vocab *)) \
	X(int32_t, vocab_eos, (const struct llama_vocab *)) \
	X(const char *, sampler_name, (const struct llama_sampler *)) \
	X(void, sampler_reset, (struct llama_sampler *)) \
	X(void, sampler_accept, (struct llama_sampler *, int32_t)) \
	X(void, sampler_apply, (struct llama_sampler *, struct llama_candidates *)) \
	X(uint32_t, sampler_get_seed, (const struct llama_sampler *)) \
	X(int32_t, sampler_chain_n, (const struct llama_sampler *)) \
	X(struct llama_sampler *, sampler_chain_get, (struct llama_sampler *, int32_t))

/* A build decodes with the first of these, or with the others. */
#define LLAMA_BATCH_FUNCTIONS(X) \
	X(int32_t, decode, (struct llama_context *, struct llama_batch)) \
	X(int32_t, process, (struct llama_context *, int, struct llama_batch_ext *)) \
	X(int32_t, batch_ext_add_token, (struct llama_batch_ext *, int32_t, int32_t)) \
	X(bool, batch_ext_set_pos, (struct llama_batch_ext *, int32_t, const int32_t *))
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE_FUNCTION(result, name, parameters) result(*name) parameters;

/* libllama's own functions, also where the hook has one of that name. */
extern struct libllama {
	LLAMA_FUNCTIONS(DECLARE_FUNCTION)
	LLAMA_BATCH_FUNCTIONS(DECLARE_FUNCTION)
	const char *(*ggml_version)(void);
	const char *(*ggml_commit)(void);
} llama;

/*
 * Fills in `llama`, and returns the adapter's memory. NULL in a process without one, or with a
 * libllama that lacks a function: the hook then only passes calls on.
 */
struct hook_memory *hook_attach(void);

/* What the hook puts in the place of libllama's functions. */
INTERPOSED size_t llama_state_seq_save_file(struct llama_context *context, const char *path,
                                            int32_t sequence, const int32_t *tokens, size_t count);
INTERPOSED size_t llama_state_seq_load_file(struct llama_context *context, const char *path,
                                            int32_t sequence, int32_t *tokens, size_t capacity,
                                            size_t *count);
INTERPOSED bool llama_memory_seq_rm(struct llama_memory *memory, int32_t sequence, int32_t first,
                                    int32_t end);
INTERPOSED int32_t llama_memory_seq_pos_min(struct llama_memory *memory, int32_t sequence);
INTERPOSED int32_t llama_tokenize(const struct llama_vocab *vocabulary, const char *text,
                                  int32_t size, int32_t *tokens, int32_t capacity, bool add_special,
                                  bool parse_special);
INTERPOSED void llama_sampler_reset(struct llama_sampler *sampler);
INTERPOSED void llama_sampler_accept(struct llama_sampler *sampler, int32_t token);
INTERPOSED void llama_sampler_apply(struct llama_sampler *sampler,
                                    struct llama_candidates *candidates);
INTERPOSED int32_t llama_decode(struct llama_context *context, struct llama_batch batch);
INTERPOSED int32_t llama_process(struct llama_context *context, int type,
                                 struct llama_batch_ext *batch);
INTERPOSED int32_t llama_batch_ext_add_token(struct llama_batch_ext *batch, int32_t sequence,
                                             int32_t token);
