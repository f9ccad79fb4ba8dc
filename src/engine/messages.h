/* A chat's messages, checked and made safe for llama-server. No I/O. */
#pragma once

#include "engine/model.h"
#include "engine/refusal.h"

#define REQUEST_MAX_MESSAGES 65536

struct messages {
	json_t *list;
	size_t text_bytes;
	size_t media_count;
};

/* Fills zeroed messages. The caller releases the list whatever the result. */
bool messages_read(struct messages *messages, const json_t *given, const struct model *model,
                   struct refusal *refusal);
