#include "worker/engines/log_buffer.h"
#include "base/text.h"
#include "base/words.h"

#include "control.pb-c.h"

#define TAIL_LINES 5

void log_buffer_add(struct log_buffer *logs, const char *line)
{
	char **slot = &logs->lines[logs->count++ % LOG_BUFFER_LINES];

	free(*slot);
	*slot = xstrdup(line);
	text_make_printable(*slot);
}

void log_buffer_finish(struct log_buffer *logs)
{
	for (size_t i = 0; i < LOG_BUFFER_LINES; i++)
		free(logs->lines[i]);
}

static size_t latest(const struct log_buffer *logs, uint64_t first, size_t most, char **lines)
{
	size_t count = 0;

	if (logs->count - first > most)
		first = logs->count - most;
	for (; first < logs->count; first++)
		lines[count++] = logs->lines[first % LOG_BUFFER_LINES];
	return count;
}

char *log_buffer_tail(const struct log_buffer *logs, uint64_t first)
{
	char *lines[TAIL_LINES];
	size_t count = latest(logs, first, TAIL_LINES, lines);
	struct words cut = {0};

	for (size_t i = 0; i < count; i++)
		words_add(&cut, xformat("%.200s", lines[i]));
	char *tail = words_join(cut.items, cut.count, " | ");
	words_finish(&cut);
	return tail;
}

void log_buffer_send(const struct log_buffer *logs, uint64_t after, struct stream *stream)
{
	Kvy__LogLines reply = KVY__LOG_LINES__INIT;
	char *lines[LOG_BUFFER_LINES];

	if (logs) {
		reply.lines = lines;
		reply.n_lines =
			latest(logs, after <= logs->count ? after : 0, LOG_BUFFER_LINES, lines);
		reply.after = logs->count;
	}
	stream_send_message(stream, &reply);
	stream_end(stream, NULL);
}
