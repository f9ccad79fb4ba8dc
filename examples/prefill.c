/*
 * Prefills a prompt through the cache, as an engine would. Run it twice: the second run reuses
 * the blocks of the first. With no worker it still succeeds.
 *
 *   cc prefill.c $(pkg-config --cflags --libs kvyard) -o prefill
 *   KVYARD_API_KEY=... ./prefill unix:///path/to/blocks.sock
 */
#include <kvyard/kvyard.h>

#include <stdio.h>
#include <stdlib.h>

#define BLOCKS 4
#define BLOCK_TOKENS 16

struct sequence {
	uint32_t tokens[BLOCKS][BLOCK_TOKENS];
	float state[BLOCKS][BLOCK_TOKENS];
};

/* Stands in for a forward pass: each token's state depends on all before it. */
static int compute(void *context, size_t index, kvy_block *block)
{
	struct sequence *sequence = context;
	float sum = index ? sequence->state[index - 1][BLOCK_TOKENS - 1] : 0;

	for (size_t i = 0; i < BLOCK_TOKENS; i++) {
		sum += (float)sequence->tokens[index][i];
		sequence->state[index][i] = sum;
	}
	block->size = sizeof(sequence->state[index]);
	return 0;
}

int main(int argc, char **argv)
{
	const kvy_identity id = {
		.model = "running-sum-1", .abi = "example/1", .dtype = "f32", .block_tokens = "16"};
	struct sequence sequence;
	kvy_block chain[BLOCKS];
	kvy_outcome outcome;
	kvy_client *client;

	if (argc != 2 || kvy_open(argv[1], getenv("KVYARD_API_KEY"), &client) != KVY_OK) {
		fputs("usage: prefill URL[,URL...]\n", stderr);
		return 2;
	}
	for (uint32_t b = 0; b < BLOCKS; b++) {
		for (uint32_t i = 0; i < BLOCK_TOKENS; i++)
			sequence.tokens[b][i] = b * BLOCK_TOKENS + i;
		chain[b] = (kvy_block){
			.prefix = kvy_prefix_extend(b ? &chain[b - 1].prefix : NULL,
		                                    sequence.tokens[b], BLOCK_TOKENS),
			.data = sequence.state[b],
			.size = sizeof(sequence.state[b]),
		};
	}
	int failure = kvy_get_or_recompute(client, NULL, &id, NULL, chain, BLOCKS, 0, compute,
	                                   &sequence, &outcome);
	kvy_close(client);
	if (failure)
		return 1;
	printf("reused %zu of %d blocks (%s), last state %.0f\n", outcome.reused, BLOCKS,
	       kvy_status_name(outcome.get), sequence.state[BLOCKS - 1][BLOCK_TOKENS - 1]);
	return 0;
}
