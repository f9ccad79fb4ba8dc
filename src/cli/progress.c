#include "cli/progress.h"
#include "base/units.h"
#include "cli/admin.h"

#include <string.h>
#include <unistd.h>

#define BAR_WIDTH 20
#define LOG_PERIOD (5 * SECOND)

static void show_transfer(const struct progress *progress, uint64_t done, uint64_t total)
{
	double share = total && done < total ? (double)done / (double)total : total != 0;
	double seconds = (double)(progress->shown - progress->began) / (double)SECOND;

	fputs(" [", stderr);
	for (int i = 0; i < BAR_WIDTH; i++)
		fputc(i < share * BAR_WIDTH ? '#' : '.', stderr);
	fprintf(stderr, "] %s of %s", format_size(done).text, format_size(total).text);
	if (seconds <= 0 || done <= progress->bytes_at_start || done >= total)
		return;
	double rate = (double)(done - progress->bytes_at_start) / seconds;
	double left = (double)(total - done) / rate;
	fprintf(stderr, ", %s/s", format_size((uint64_t)rate).text);
	if (left < 1e6)
		fprintf(stderr, ", %s left",
		        format_duration(((kvy_duration)left + 1) * SECOND).text);
}

void progress_show(void *context, const json_t *report)
{
	struct progress *progress = context;
	const char *node = text_of(report, "node");
	const char *phase = text_of(report, "phase");
	bool hashing = strcmp(phase, "hashing") == 0;
	uint64_t done = count_of(report, hashing ? "hashed_bytes" : "staged_bytes");
	bool terminal = isatty(STDERR_FILENO);
	kvy_time now = clock_now();
	char heading[sizeof(progress->phase)];

	snprintf(heading, sizeof(heading), "%s%s%s", node, *node ? ": " : "", phase);
	if (strcmp(heading, progress->phase) != 0) {
		progress_finish(progress);
		*progress = (struct progress){.began = now, .bytes_at_start = done};
		memcpy(progress->phase, heading, sizeof(heading));
	} else if (!terminal && now - progress->shown < LOG_PERIOD) {
		return;
	}
	progress->shown = now;
	fprintf(stderr, "%s%s", terminal ? "\r\033[K" : "", heading);
	if (hashing || strcmp(phase, "staging") == 0)
		show_transfer(progress, done, count_of(report, "bytes"));
	else if (strcmp(phase, "loading") == 0)
		fprintf(stderr, ", %s into a budget of %s",
		        format_duration((kvy_duration)(count_of(report, "loading_ms") / 1000) *
		                        SECOND)
		                .text,
		        text_of(report, "budget"));
	progress->line_open = terminal;
	if (!terminal)
		fputc('\n', stderr);
}

void progress_finish(struct progress *progress)
{
	if (progress->line_open)
		fputc('\n', stderr);
	progress->line_open = false;
}
