/* The reply to a request in OpenAI's shapes, whole or as events. For the loop. */
#pragma once

#include "engine/delta.h"
#include "engine/request.h"
#include "http/server.h"

struct usage {
	size_t prompt, cached, completion;
};

/* Where the time to a first token went. The rest of it is prefill. */
struct prefill_timing {
	kvy_duration queue, restore;
	const char *miss; /* why nothing was restored, if so; static */
};

struct choice {
	struct delta *unsent;
	const char *finish_reason;
	bool begun;
	size_t sent_characters; /* of the tokens whose log-probabilities have gone out */
};

struct answer {
	struct http_request *http; /* NULL once the client has left, or has its reply */
	const struct request *request;
	const char *model;
	struct choice *choices;
	size_t choice_count;
	char id[48];
	int64_t created;
	bool begun;
	kvy_time first_token; /* 0 before it */
	struct usage prefill;
	kvy_time arrived;
	struct prefill_timing timing; /* its owner sets both, the second before the first token */
};

json_t *usage_json(struct usage usage);

/* The request is parsed, and outlives the answer. */
void answer_init(struct answer *answer, const struct request *request, const char *model,
                 size_t choice_count);
void answer_finish(struct answer *answer);

/* Takes over the delta, and streams it. A reader that lags gets it later, in one piece. */
void answer_add(struct answer *answer, size_t index, struct delta *delta, struct usage prefill);
/* Each choice has its finish_reason by now. */
void answer_end(struct answer *answer, struct usage usage);
void answer_refuse(struct answer *answer, const struct refusal *refusal);
