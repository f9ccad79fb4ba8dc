/*
 * Usage: recompute URLS TIMEOUT_MS cached|durable BLOCK...   where a block is ids like 1,2,3.
 * Gets or recomputes that chain as SKV1 through the shared libkvyard. Prints "ready", after which
 * SIGINT cancels; then the outcome; then each block in hexadecimal.
 */
#include "block/skv1.h"

#include <kvyard/kvyard.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BLOCKS 16
#define FIRST_BLOCK 4

static uint32_t tokens[MAX_BLOCKS][SKV1_MAX_TOKENS];
static size_t counts[MAX_BLOCKS];
static uint8_t payloads[MAX_BLOCKS][SKV1_MAX_SIZE];
static kvy_call call;

static void on_interrupt(int number)
{
	(void)number;
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is async-signal-safe */
	kvy_cancel_trigger(call.cancel);
}

static int recompute(void *context, size_t index, kvy_block *block)
{
	(void)context;
	block->size = deterministic_recompute(tokens[index], counts[index], block->data);
	return !block->size;
}

static int print_blocks(const kvy_block *chain, size_t count)
{
	for (size_t b = 0; b < count; b++) {
		if (!skv1_matches(chain[b].data, chain[b].size, tokens[b], counts[b]))
			return 1;
		for (size_t i = 0; i < chain[b].size; i++)
			printf("%02x", payloads[b][i]);
		putchar('\n');
	}
	return 0;
}

int main(int argc, char **argv)
{
	size_t count = (size_t)argc - FIRST_BLOCK;
	kvy_block chain[MAX_BLOCKS];
	kvy_outcome outcome;
	kvy_client *client;

	if (count > MAX_BLOCKS || kvy_open(argv[1], getenv("KVYARD_API_KEY"), &client) != KVY_OK)
		return 2;
	for (size_t b = 0; b < count; b++) {
		for (char *rest = argv[FIRST_BLOCK + b]; rest && counts[b] < SKV1_MAX_TOKENS;)
			tokens[b][counts[b]++] = (uint32_t)strtoul(strsep(&rest, ","), NULL, 10);
		chain[b] = (kvy_block){
			kvy_prefix_extend(b ? &chain[b - 1].prefix : NULL, tokens[b], counts[b]), 0,
			payloads[b], SKV1_MAX_SIZE};
	}
	call = (kvy_call){.timeout_ms = (uint32_t)strtoul(argv[2], NULL, 10),
	                  .cancel = kvy_cancel_create()};
	signal(SIGINT, on_interrupt);
	puts("ready");
	fflush(stdout);

	unsigned flags = strcmp(argv[3], "durable") == 0 ? KVY_PUT_DURABLE : 0;
	int failure = kvy_get_or_recompute(client, &call, &(kvy_identity){0}, NULL, chain, count,
	                                   flags, recompute, NULL, &outcome);
	signal(SIGINT, SIG_IGN);
	kvy_cancel_destroy(call.cancel);
	kvy_close(client);
	printf("%zu %s %s\n", outcome.reused, kvy_status_name(outcome.get),
	       kvy_status_name(outcome.put));
	return failure || print_blocks(chain, count);
}
