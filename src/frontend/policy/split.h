/* Chooses a prefiller for a request whose decoder has been found. */
#pragma once

#include "frontend/policy/dispatch.h"

struct split_plan {
	struct replica_endpoint *prefiller; /* NULL when the decoder is as quick alone */
	kvy_duration prefiller_work, decoder_work;
	kvy_duration start, patience;          /* as in Kvy__Split */
	size_t cached_tokens, uncached_tokens; /* on the prefiller, as expected */
};

/* For a dispatch that is DISPATCH_READY, of a request that generates from its prompt. */
struct split_plan split_choose(const struct cluster *cluster, const struct dispatch *dispatch,
                               const Kvy__Model *model, kvy_time now);
