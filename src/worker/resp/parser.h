/* Commands of the Redis protocol, as arrays or inline, from bytes that may be cut anywhere. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>

#define MAX_ARGUMENTS ((size_t)1 << 20)
#define MAX_ARGUMENT_BYTES (64 * KIB) /* of all but a SET's value; also of an inline command */
#define MAX_VALUE_BYTES (255 * MIB)
#define SMALL_VALUE_BYTES (16 * KIB) /* cheaper to copy than to move in place */
#define SET_VALUE_INDEX 2

struct resp_argument {
	size_t start, size;
};

struct resp_command {
	struct resp_argument *arguments;
	size_t count, arguments_capacity;
	char *text; /* each argument has a NUL after it, and may hold more */
	size_t size, capacity;
	struct resp_command *prev, *next;
};

enum parsed {
	PARSED_NOTHING, /* all the bytes are used, and more are needed */
	PARSED_COMMAND, /* it lasts until the next call */
	PARSED_VALUE,   /* the caller takes the next `left` bytes, and that argument stays empty */
	PARSED_ERROR,   /* for good */
};

/* Zeroed, it is ready. */
struct resp_parser {
	enum {
		AT_START,
		IN_INLINE,
		IN_COUNT,
		IN_LENGTH,
		IN_ARGUMENT,
		AT_VALUE,
		AT_RETURN,
		AT_LINE_FEED,
		FAILED,
	} state;
	bool keeps_values; /* so that there is no PARSED_VALUE */
	char header[16];
	size_t header_size;
	size_t expected; /* arguments */
	size_t left;     /* bytes of this one */
	struct resp_command command;
	const char *error;
};

enum parsed parser_feed(struct resp_parser *parser, const char *bytes, size_t size, size_t *used);
/* Forgets the command that was parsed last, and lets go of its memory if that is large. */
void parser_clear(struct resp_parser *parser);

void command_finish(struct resp_command *command);
size_t command_footprint(const struct resp_command *command);
const char *command_text(const struct resp_command *command, size_t index);
/* Whether there is such an argument, and it is this word in any letter case. */
bool command_has(const struct resp_command *command, size_t index, const char *word);
/* Digits only, and at most 18. */
bool command_number(const struct resp_command *command, size_t index, uint64_t *number);
