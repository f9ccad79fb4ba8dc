#include "cluster/program_run.h"
#include "loop/child.h"

#define TIMEOUT MINUTE
#define MAX_LINES 256

struct program_watch {
	struct loop *loop;
	struct program_run run;
};

static void on_line(void *context, char *line)
{
	struct program_watch *watch = context;

	if (watch->run.lines.count < MAX_LINES)
		words_add(&watch->run.lines, xstrdup(line));
}

static void on_exited(void *context, bool succeeded, const char *how)
{
	struct program_watch *watch = context;
	const struct words *lines = &watch->run.lines;

	watch->run.succeeded = succeeded;
	error_format(&watch->run.how, "it %s%s%s", how, lines->count ? ": " : "",
	             lines->count ? lines->items[lines->count - 1] : "");
	loop_stop(watch->loop);
}

struct program_run program_run(char *program, char *flag)
{
	struct program_watch watch = {loop_create(), .run.how = {"it did not finish in time"}};
	const struct child_spec spec = {.argv = (char *[]){program, flag, NULL},
	                                .line = on_line,
	                                .exited = on_exited,
	                                .context = &watch};
	struct child *child = child_spawn(watch.loop, &spec, &watch.run.how);

	if (child)
		loop_run_for(watch.loop, TIMEOUT);
	child_destroy(child);
	loop_destroy(watch.loop);
	return watch.run;
}
