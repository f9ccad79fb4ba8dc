#include "engine/output.h"
#include "base/memory.h"

#include <string.h>
#include <sys/param.h>

bool output_append(struct output *output, struct span piece)
{
	size_t searched = output->size;

	if (piece.size == 0)
		return false;
	if (output->size + piece.size > output->capacity) {
		output->capacity = 2 * (output->size + piece.size);
		output->text = xreallocarray(output->text, output->capacity, 1);
	}
	memcpy(output->text + output->size, piece.bytes, piece.size);
	output->size += piece.size;

	size_t end = output->size;
	for (size_t i = 0; i < output->stop_count; i++) {
		struct span stop = output->stops[i];
		size_t from = searched - MIN(searched, stop.size - 1);
		const char *found =
			memmem(output->text + from, output->size - from, stop.bytes, stop.size);

		if (found)
			end = MIN(end, (size_t)(found - output->text));
	}
	bool stopped = end < output->size;
	output->size = end;
	return stopped;
}

static size_t unfinished_character(struct span text)
{
	for (size_t length = 1; length <= MIN(text.size, 3); length++) {
		unsigned char byte = text.bytes[text.size - length];
		size_t width = 1 + (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);

		if ((byte & 0xc0) != 0x80)
			return width > length ? length : 0;
	}
	return 0;
}

static size_t unfinished_stop(struct span text, struct span stop)
{
	size_t length = MIN(text.size, stop.size - 1);

	while (length > 0 && memcmp(text.bytes + text.size - length, stop.bytes, length) != 0)
		length--;
	return length;
}

struct span output_take(struct output *output, bool last)
{
	if (output->taken == output->size)
		return (struct span){"", 0};

	struct span text = {output->text + output->taken, output->size - output->taken};
	size_t held = last ? 0 : unfinished_character(text);
	for (size_t i = 0; !last && i < output->stop_count; i++)
		held = MAX(held, unfinished_stop(text, output->stops[i]));
	text.size -= held;
	output->taken += text.size;
	return text;
}

void output_finish(struct output *output)
{
	free(output->text);
}
