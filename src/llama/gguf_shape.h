/* The sizes of a model that decide how much memory it takes. */
#pragma once

#include "llama/gguf_file.h"

#define GGUF_MAX_LAYERS 1024

/* What a model's tensors show, over all its shards. */
struct gguf_tensors {
	uint64_t bytes;
	uint64_t up_rows; /* of the widest feed-forward layer */
	bool gated, classifier, learned_positions, long_rope;
	struct {
		bool attention, recurrent;
	} layers[GGUF_MAX_LAYERS];
};

/* Sums and products are doubles, which no file can make overflow. */
struct gguf_shape {
	uint32_t embedding_length;
	uint32_t heads;
	uint32_t pooling; /* as the file numbers it; 0 for none */
	uint32_t window;  /* tokens */
	double weight_bytes;
	double merges;
	double activations;     /* elements that one token of a batch takes in the widest layer */
	double full_elements;   /* of a token's KV, in the layers that keep every token */
	double window_elements; /* likewise, in those that keep only a window */
	double state_bytes;     /* of one sequence, in recurrent layers */
};

void gguf_tensors_add(struct gguf_tensors *tensors, const struct gguf_file *file);
/* file is the first shard. */
bool gguf_shape_read(struct gguf_shape *shape, const struct gguf_file *file,
                     const struct gguf_tensors *tensors, struct error *error);
