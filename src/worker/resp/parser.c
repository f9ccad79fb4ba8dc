#include "worker/resp/parser.h"
#include "base/words.h"

#include <string.h>
#include <sys/param.h>

#define KEPT_FOOTPRINT (32 * KIB)
#define TLS_HANDSHAKE 22 /* the first byte of one */

struct resp_unread {
	const char *bytes;
	size_t size;
};

void command_finish(struct resp_command *command)
{
	free(command->arguments);
	free(command->text);
	*command = (struct resp_command){0};
}

size_t command_footprint(const struct resp_command *command)
{
	return sizeof(*command) + command->capacity +
	       command->arguments_capacity * sizeof(*command->arguments);
}

const char *command_text(const struct resp_command *command, size_t index)
{
	return command->text + command->arguments[index].start;
}

bool command_has(const struct resp_command *command, size_t index, const char *word)
{
	return index < command->count && command->arguments[index].size == strlen(word) &&
	       strcasecmp(command_text(command, index), word) == 0;
}

static bool read_number(const char *digits, size_t size, uint64_t *number)
{
	*number = 0;
	if (size < 1 || size > 18)
		return false;
	for (size_t i = 0; i < size; i++) {
		if (digits[i] < '0' || digits[i] > '9')
			return false;
		*number = *number * 10 + (uint64_t)(digits[i] - '0');
	}
	return true;
}

bool command_number(const struct resp_command *command, size_t index, uint64_t *number)
{
	return index < command->count &&
	       read_number(command_text(command, index), command->arguments[index].size, number);
}

/* Memory follows the bytes that have come: at most as much again is kept for those announced. */
static void append(struct resp_command *command, const char *bytes, size_t size, size_t announced)
{
	size_t needed = command->size + size + 1;

	if (needed > command->capacity) {
		command->capacity = needed + 64 + MIN(needed, announced + 64 * command->count);
		command->text = xreallocarray(command->text, command->capacity, 1);
	}
	memcpy(command->text + command->size, bytes, size);
	command->size += size;
	command->text[command->size] = '\0';
}

static void begin_argument(struct resp_command *command, size_t size)
{
	if (command->count == command->arguments_capacity) {
		command->arguments_capacity = MAX(2 * command->count, 4);
		command->arguments = xreallocarray(command->arguments, command->arguments_capacity,
		                                   sizeof(*command->arguments));
	}
	command->arguments[command->count++] = (struct resp_argument){command->size, size};
}

void parser_clear(struct resp_parser *parser)
{
	if (command_footprint(&parser->command) > KEPT_FOOTPRINT)
		command_finish(&parser->command);
	parser->command.count = parser->command.size = 0;
}

static const char *take(struct resp_unread *unread, size_t size)
{
	unread->bytes += size;
	unread->size -= size;
	return unread->bytes - size;
}

static enum parsed refuse(struct resp_parser *parser, const char *error)
{
	parser->state = FAILED;
	parser->error = error;
	return PARSED_ERROR;
}

static enum parsed split_inline(struct resp_parser *parser)
{
	struct resp_command *command = &parser->command;
	struct words words = {0};
	struct error error;

	parser->state = AT_START;
	if (strspn(command->text, " \t\r\n") == command->size)
		return PARSED_NOTHING;
	bool valid = strlen(command->text) == command->size &&
	             words_add_command(&words, command->text, &error) && words.count;
	command->size = 0;
	for (size_t i = 0; i < words.count; i++) {
		begin_argument(command, strlen(words.items[i]));
		append(command, words.items[i], strlen(words.items[i]) + 1, 0);
	}
	words_finish(&words);
	return valid ? PARSED_COMMAND
	             : refuse(parser, "an inline command has a NUL or lacks a quote");
}

static enum parsed read_inline(struct resp_parser *parser, struct resp_unread *unread)
{
	const char *end = memchr(unread->bytes, '\n', unread->size);
	size_t size = end ? (size_t)(end - unread->bytes) + 1 : unread->size;

	if (parser->command.size + size > MAX_ARGUMENT_BYTES)
		return refuse(parser, "an inline command is longer than 64 KiB");
	append(&parser->command, take(unread, size), size, end ? 0 : MAX_ARGUMENT_BYTES);
	return end ? split_inline(parser) : PARSED_NOTHING;
}

static enum parsed on_count(struct resp_parser *parser, uint64_t count)
{
	if (count > MAX_ARGUMENTS)
		return refuse(parser, "a command has more than 1048576 arguments");
	parser->expected = count;
	parser->state = count ? IN_LENGTH : AT_START;
	return PARSED_NOTHING;
}

static enum parsed on_length(struct resp_parser *parser, uint64_t length)
{
	struct resp_command *command = &parser->command;
	bool is_value = command->count == SET_VALUE_INDEX && command_has(command, 0, "SET");

	if (is_value && length > MAX_VALUE_BYTES)
		return refuse(parser, "a value is larger than 255 MiB");
	if (!is_value && length > MAX_ARGUMENT_BYTES)
		return refuse(parser, "an argument other than SET's value is longer than 64 KiB");
	bool handed_over = is_value && length > SMALL_VALUE_BYTES && !parser->keeps_values;
	parser->left = length;
	parser->state = handed_over ? AT_VALUE : IN_ARGUMENT;
	begin_argument(command, handed_over ? 0 : length);
	return handed_over ? PARSED_VALUE : PARSED_NOTHING;
}

/* A marker, a number and CRLF. */
static enum parsed read_header(struct resp_parser *parser, struct resp_unread *unread)
{
	char *header = parser->header;
	bool is_count = parser->state == IN_COUNT;
	size_t size = ++parser->header_size;
	uint64_t number;

	header[size - 1] = *take(unread, 1);
	if (!is_count && header[0] != '$')
		return refuse(parser, "an argument does not start with '$'");
	if (header[size - 1] != '\n' && size < sizeof(parser->header))
		return PARSED_NOTHING;
	parser->header_size = 0;
	if (size < 4 || memcmp(header + size - 2, "\r\n", 2) != 0 ||
	    !read_number(header + 1, size - 3, &number))
		return refuse(parser,
		              is_count ? "invalid multibulk length" : "invalid bulk length");
	return is_count ? on_count(parser, number) : on_length(parser, number);
}

static enum parsed read_argument(struct resp_parser *parser, struct resp_unread *unread)
{
	size_t size = MIN(parser->left, unread->size);

	parser->left -= size;
	append(&parser->command, take(unread, size), size, parser->left);
	if (!parser->left) {
		parser->command.size++; /* keeps the NUL */
		parser->state = AT_RETURN;
	}
	return PARSED_NOTHING;
}

static enum parsed read_ending(struct resp_parser *parser, struct resp_unread *unread)
{
	if (*take(unread, 1) != (parser->state == AT_RETURN ? '\r' : '\n'))
		return refuse(parser, "an argument is longer than its length says");
	if (parser->state == AT_RETURN)
		parser->state = AT_LINE_FEED;
	else
		parser->state = parser->command.count < parser->expected ? IN_LENGTH : AT_START;
	return parser->state == AT_START ? PARSED_COMMAND : PARSED_NOTHING;
}

static enum parsed advance(struct resp_parser *parser, struct resp_unread *unread)
{
	switch (parser->state) {
	case AT_START:
		if (*unread->bytes == TLS_HANDSHAKE)
			return refuse(parser, "this listener has no TLS; use redis://");
		parser_clear(parser);
		parser->state = *unread->bytes == '*' ? IN_COUNT : IN_INLINE;
		return PARSED_NOTHING;
	case IN_INLINE:
		return read_inline(parser, unread);
	case IN_COUNT:
	case IN_LENGTH:
		return read_header(parser, unread);
	case AT_VALUE:
		parser->left = 0;
		return read_argument(parser, unread);
	case IN_ARGUMENT:
		return read_argument(parser, unread);
	case AT_RETURN:
	case AT_LINE_FEED:
		return read_ending(parser, unread);
	default:
		return PARSED_ERROR;
	}
}

enum parsed parser_feed(struct resp_parser *parser, const char *bytes, size_t size, size_t *used)
{
	struct resp_unread unread = {bytes, size};
	enum parsed parsed = PARSED_NOTHING;

	while (parsed == PARSED_NOTHING && unread.size)
		parsed = advance(parser, &unread);
	*used = size - unread.size;
	return parsed;
}
