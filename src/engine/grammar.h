/*
 * Checks a client's GBNF grammar. llama-server parses and expands one recursively, on the thread
 * that decodes for every tenant, and with no limits of its own. No I/O.
 */
#pragma once

#include "base/error.h"
#include "engine/escape.h"

#define GRAMMAR_MAX_SYMBOLS ((size_t)1 << 20) /* bytes, with each repetition written out */
#define GRAMMAR_MAX_NESTING 128
#define GRAMMAR_MAX_NAME_BYTES 256
#define GRAMMAR_MAX_CHAIN 1024         /* rules and groups, of which each starts with the next */
#define GRAMMAR_MAX_ALTERNATIVES 16384 /* that can be open at one character */
#define GRAMMAR_MAX_REPEATS 2000       /* llama-server writes out no more than this */

struct grammar_report {
	size_t symbols;
	size_t offset; /* of the fault */
};

/* The error is a clause without a subject, and quotes none of the text. */
bool grammar_check(struct span text, struct grammar_report *report, struct error *error);
