/* Checks the regular expression in a JSON schema, which llama-server makes a grammar of. No I/O. */
#pragma once

#include "engine/grammar.h"

#define PATTERN_MAX_BYTES 16384

/* Of a JSON string. Sets the size of that grammar. The error is a clause without a subject. */
bool pattern_check(const json_t *string, size_t *symbols, struct error *error);
