#include "worker/engines/journal.h"
#include "base/text.h"
#include "base/words.h"

#include "control.pb-c.h"

#define TAIL_LINES 5

void journal_add(struct journal *journal, const char *line)
{
	char **slot = &journal->lines[journal->count++ % JOURNAL_LINES];

	free(*slot);
	*slot = xstrdup(line);
	text_make_printable(*slot);
}

void journal_finish(struct journal *journal)
{
	for (size_t i = 0; i < JOURNAL_LINES; i++)
		free(journal->lines[i]);
}

static size_t latest(const struct journal *journal, uint64_t first, size_t most, char **lines)
{
	size_t count = 0;

	if (journal->count - first > most)
		first = journal->count - most;
	for (; first < journal->count; first++)
		lines[count++] = journal->lines[first % JOURNAL_LINES];
	return count;
}

char *journal_tail(const struct journal *journal, uint64_t first)
{
	char *lines[TAIL_LINES];
	size_t count = latest(journal, first, TAIL_LINES, lines);
	struct words cut = {0};

	for (size_t i = 0; i < count; i++)
		words_add(&cut, xformat("%.200s", lines[i]));
	char *tail = words_join(cut.items, cut.count, " | ");
	words_finish(&cut);
	return tail;
}

void journal_send(const struct journal *journal, uint64_t after, struct stream *stream)
{
	Kvy__LogLines reply = KVY__LOG_LINES__INIT;
	char *lines[JOURNAL_LINES];

	if (journal) {
		reply.lines = lines;
		reply.n_lines =
			latest(journal, after <= journal->count ? after : 0, JOURNAL_LINES, lines);
		reply.after = journal->count;
	}
	stream_send_message(stream, &reply);
	stream_end(stream, NULL);
}
