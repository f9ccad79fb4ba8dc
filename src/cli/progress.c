#include "cli/progress.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/admin.h"

#include <inttypes.h>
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

static void show_resolved(const json_t *report)
{
	uint64_t files = count_of(report, "files");
	const char *file = text_of(report, "file");
	char *line = xformat("Downloading %s%s%s%s: %s in %" PRIu64 " file%s, load budget %s.",
	                     text_of(report, "path"), *file ? " (" : "", file, *file ? ")" : "",
	                     format_size(count_of(report, "bytes")).text, files,
	                     files == 1 ? "" : "s", text_of(report, "budget"));

	text_make_printable(line);
	fprintf(stderr, "%s\nCtrl-C only stops waiting; `kvyard model %s` cancels it.\n", line,
	        json_is_true(json_object_get(report, "is_update")) ? "rollback" : "rm");
	free(line);
}

static const char *counter_of(const char *phase)
{
	if (strcmp(phase, "downloading") == 0)
		return "downloaded_bytes";
	if (strcmp(phase, "hashing") == 0)
		return "hashed_bytes";
	if (strcmp(phase, "handing over") == 0)
		return "handed_bytes";
	return strcmp(phase, "staging") == 0 ? "staged_bytes" : NULL;
}

void progress_show(void *context, const json_t *report)
{
	struct progress *progress = context;
	const char *node = text_of(report, "node");
	const char *phase = text_of(report, "phase");
	const char *counter = counter_of(phase);
	uint64_t done = counter ? count_of(report, counter) : 0;
	bool terminal = isatty(STDERR_FILENO);
	kvy_time now = clock_now();
	char heading[sizeof(progress->phase)];

	if (strcmp(phase, "resolved") == 0) {
		progress_finish(progress);
		show_resolved(report);
		return;
	}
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
	if (counter)
		show_transfer(progress, done, count_of(report, "bytes"));
	else if (strcmp(phase, "loading") == 0)
		fprintf(stderr, ", %s into a budget of %s",
		        format_duration((kvy_duration)(count_of(report, "loading_ms") / 1000) *
		                        SECOND)
		                .text,
		        text_of(report, "budget"));
	else if (strcmp(phase, "copying") == 0)
		fprintf(stderr, ", on %" PRIu64 " nodes and %" PRIu64 " to go",
		        count_of(report, "warm_nodes"), count_of(report, "awaited_nodes"));
	if (*text_of(report, "trouble"))
		fprintf(stderr, "; retrying: %s", text_of(report, "trouble"));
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
