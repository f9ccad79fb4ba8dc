/* Why a request gets no answer, in OpenAI's terms. */
#pragma once

#include "base/error.h"

#define INVALID "invalid_value"
#define UNSUPPORTED "unsupported_parameter"
#define TOO_LONG "context_length_exceeded"
#define ENGINE_ERROR "engine_error"

struct refusal {
	const char *code; /* NULL while there is none */
	char param[64];   /* empty for none */
	struct error error;
	bool from_server; /* llama-server said so, and goes on running */
};

void refusal_format(struct refusal *refusal, const char *code, const char *param,
                    const char *format, ...) PRINTF(4, 5);
#define refuse(...) (refusal_format(__VA_ARGS__), false)

unsigned refusal_status(const struct refusal *refusal);
