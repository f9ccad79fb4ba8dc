/* An engine's part in a split prefill. No I/O. */
#pragma once

#include <stddef.h>

enum split_role {
	SPLIT_NONE,
	SPLIT_PREFILLER, /* it stores the prompt's blocks chunk by chunk, and generates nothing */
	SPLIT_DECODER,   /* its lookups wait for the prefiller's blocks */
	SPLIT_WARMER, /* it stores the prompt for later ones that begin alike, before it answers */
};

/* From HEADER_SPLIT, which may be NULL. */
enum split_role split_role_of(const char *header);
/* Tokens between the snapshots from which a decoder can go on if its prefiller dies. */
size_t split_snapshot_interval(size_t tokens, size_t block_bytes, size_t snapshot_bytes);
