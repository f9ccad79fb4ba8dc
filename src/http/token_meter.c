#include "http/token_meter.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void count_events(struct token_meter *meter, const char *data, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\n') {
			meter->events += !meter->line_has_text;
			meter->line_has_text = false;
		} else if (data[i] != '\r') {
			meter->line_has_text = true;
		}
	}
}

void token_meter_add(struct token_meter *meter, const char *data, size_t size)
{
	size_t taken = MIN(size, TOKEN_METER_TAIL);
	size_t kept = MIN(meter->tail_size, TOKEN_METER_TAIL - taken);

	if (meter->is_events)
		count_events(meter, data, size);
	meter->bytes += size;
	memmove(meter->tail, meter->tail + meter->tail_size - kept, kept);
	memcpy(meter->tail + kept, data + size - taken, taken);
	meter->tail_size = kept + taken;
	meter->tail[meter->tail_size] = '\0';
}

/* The last number of a JSON member, if any. In generated text its quotes would be escaped. */
static void read_last(const char *text, const char *member, uint64_t *number)
{
	while ((text = strstr(text, member))) {
		text += strlen(member);
		text += strspn(text, " ");
		if (isdigit((unsigned char)*text))
			*number = MIN(strtoull(text, NULL, 10), UINT32_MAX);
	}
}

struct token_usage token_meter_read(const struct token_meter *meter)
{
	struct token_usage usage = meter->usage;

	usage.completion = meter->events;
	read_last(meter->tail, "\"prompt_tokens\":", &usage.prompt);
	read_last(meter->tail, "\"cached_tokens\":", &usage.cached);
	read_last(meter->tail, "\"completion_tokens\":", &usage.completion);
	usage.cached = MIN(usage.cached, usage.prompt);
	return usage;
}
