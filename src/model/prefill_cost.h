/*
 * Whether a node should fetch a run of KV from another node, or prefill it itself. The router, a
 * worker's pulls and split prefill all decide with this.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In seconds, bytes and bytes a second. */
struct prefill_costs {
	double local;  /* to prefill it here */
	double remote; /* until the other node has all of it; 0 when that node holds it already */
	double fixed;  /* of a fetch, and overlapped by nothing: latency, the import */
	double bytes;
	double link_rate; /* 0 when it is not measured */
};

struct prefill_choice {
	bool fetches;
	double seconds;
};

/*
 * The remote prefill and the transfer overlap. A link that is not measured is tried if it could
 * pay, and promises no saving.
 */
struct prefill_choice prefill_choose(struct prefill_costs costs);
/* The tokens that a prefiller of this speed computes between two saves. */
size_t prefill_chunk_tokens(double tokens_per_second);
