/* The prefiller's half of an attempt that is split. Whatever becomes of it, the decoder answers. */
#pragma once

#include "frontend/api/cached_limit.h"
#include "frontend/policy/split.h"
#include "http/token_meter.h"

struct inference;

/* Zero for an attempt that is not split. */
struct prefill_call {
	struct replica_endpoint *endpoint; /* valid while there is a stream */
	struct stream *stream;
	const char *node;
	kvy_time started;
	unsigned status; /* 0 until the prefiller answers */
	struct token_meter meter;
	bool has_result; /* from the decoder */
	struct cached_limit limit;
};

/* The request and the body are the decoder's, which is being sent them. */
void prefill_call_start(struct inference *inference, const struct split_plan *plan,
                        Kvy__InferRequest request, const char *body, size_t size);
/* The decoder needs the prefiller no more. */
void prefill_call_take_result(struct inference *inference, const Kvy__SplitResult *result);
/* At the end of any attempt. */
void prefill_call_finish(struct inference *inference);
