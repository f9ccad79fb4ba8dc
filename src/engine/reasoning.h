/*
 * Parts reasoning from the answer, for models whose template does not tell llama-server how. It
 * looks only at the start of a reply. No I/O.
 */
#pragma once

#include "engine/delta.h"
#include "engine/escape.h"

/* Zeroed, it is at the start of a reply. */
struct reasoning_splitter {
	enum {
		SPLIT_START,
		SPLIT_REASONING,
		SPLIT_GAP,
		SPLIT_ANSWER,
	} state;
	const char *closing;
	char held[96]; /* what may yet become a marker */
	size_t held_size;
};

/* Whether a token of this text can open reasoning. */
bool reasoning_opens_with(struct span token);
/* A new list of the markers that a completion must show, if they are control tokens. */
json_t *reasoning_tokens(void);
/* Moves what is reasoning out of the delta's content. `last` gives up what is held back. */
void reasoning_split(struct reasoning_splitter *splitter, struct delta *delta, bool last);
