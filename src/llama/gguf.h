/* What a GGUF file says of itself. Only its header and a few samples are read, and none is trusted.
 */
#pragma once

#include "base/error.h"

#define GGUF_MAX_TOKENS (1U << 21) /* of a vocabulary */
#define GGUF_MAX_SHARDS 1024

enum gguf_task {
	GGUF_GENERATE,
	GGUF_EMBED,
	GGUF_RERANK,
};

struct gguf_token {
	const char *text; /* not terminated */
	uint32_t size;
	bool control; /* of the type CONTROL or UNKNOWN */
};

struct gguf_model {
	char *path; /* the file, or the first shard */
	char *architecture;
	enum gguf_task task;
	bool causal;      /* a token attends only to earlier ones, so there is a KV cache */
	bool has_pooling; /* it names its pooling type */
	bool has_chat_template;
	bool learned_positions; /* its context ends with its table of positions */
	bool long_rope;         /* it has one set of factors for each side of original_context */
	uint64_t trained_context;
	uint64_t original_context; /* before RoPE scaling; 0 when it gives none */
	struct gguf_token *tokens;
	size_t token_count;
	struct gguf_shape *shape; /* for memory_plan() */
	struct gguf_file *file;   /* it holds the tokens' texts */
};

/*
 * path is a GGUF, the first shard of one, or a directory with one model. Refuses what llama-server
 * cannot serve as text, embeddings or ranks.
 */
struct gguf_model *gguf_model_open(const char *path, struct error *error);
void gguf_model_close(struct gguf_model *model); /* safe on NULL */

/* The projector in the model's directory that fits it, for the caller to free; or NULL. */
char *gguf_find_projector(const struct gguf_model *model);
/* That the model can have a context of so many tokens. */
bool gguf_check_context(const struct gguf_model *model, uint64_t context, struct error *error);
/* That it is a whole multimodal projector. */
bool gguf_check_projector(const char *path, struct error *error);
/* That it is a LoRA adapter which applies to every token. */
bool gguf_check_adapter(const char *path, struct error *error);
