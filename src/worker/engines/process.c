#include "worker/engines/process.h"
#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/*
 * The kernel can kill only the direct child of a worker that dies, so each process has a watchdog.
 * It reads a line from the worker once the process has ended, and an end of file if the worker
 * goes first. Its arguments are the group and the stop command, which the shell never parses.
 */
static const char watchdog_script[] =
	"read -r _ <&3 || { exec >/dev/null 2>&1; kill -s KILL -- \"-$0\"; }\n"
	"[ $# = 0 ] || exec timeout -s KILL 60 \"$@\" 3<&-";

struct engine_process {
	struct process_watcher watcher;
	struct child *child;
	struct child *watchdog;
	int lifeline;
	struct timer *timeout;
	bool succeeded;
	char how[96]; /* empty while it runs */
};

static void on_line(void *context, char *line)
{
	struct engine_process *process = context;

	process->watcher.line(process->watcher.context, line);
}

static void conclude(struct engine_process *process)
{
	struct engine_process ended = *process;

	if (!*process->how || process->watchdog)
		return;
	process_destroy(process);
	ended.watcher.ended(ended.watcher.context, ended.succeeded, ended.how);
}

static void on_exited(void *context, bool succeeded, const char *how)
{
	struct engine_process *process = context;

	process->succeeded = succeeded;
	snprintf(process->how, sizeof(process->how), "%s", how);
	if (process->watchdog && write(process->lifeline, "\n", 1) != 1)
		child_signal(process->watchdog, SIGKILL);
	conclude(process);
}

static void on_watchdog_exited(void *context, bool succeeded, const char *how)
{
	struct engine_process *process = context;

	if (!succeeded) {
		char *line = xformat("kvyard: the stop command %s", how);

		on_line(process, line);
		free(line);
	}
	child_destroy(process->watchdog);
	process->watchdog = NULL;
	conclude(process);
}

static bool start_watchdog(struct engine_process *process, struct loop *loop,
                           const struct command_line *command, struct error *error)
{
	struct words argv = {0};
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) != 0)
		return fail(error, "cannot create a pipe: %m");
	process->lifeline = ends[1];
	words_add(&argv, xstrdup("/bin/sh"));
	words_add(&argv, xstrdup("-c"));
	words_add(&argv, xstrdup(watchdog_script));
	words_add(&argv, xformat("%d", child_pid(process->child)));
	for (size_t i = 0; i < command->stop.count; i++)
		words_add(&argv, xstrdup(command->stop.items[i]));
	const struct child_spec spec = {
		.user = command->user,
		.argv = argv.items,
		.environment = command->environment.items,
		.directory = command->directory,
		.link = ends[0],
		.line = on_line,
		.exited = on_watchdog_exited,
		.context = process,
	};
	process->watchdog = child_spawn(loop, &spec, error);
	close(ends[0]);
	words_finish(&argv);
	return process->watchdog != NULL;
}

static void on_timeout(void *context)
{
	struct engine_process *process = context;

	child_signal(process->child, SIGKILL);
}

struct engine_process *process_start(struct loop *loop, const struct command_line *command,
                                     const struct process_watcher *watcher, struct error *error)
{
	struct engine_process *process = xcalloc(1, sizeof(*process));
	const struct child_spec spec = {
		.user = command->user,
		.argv = command->argv.items,
		.environment = command->environment.items,
		.directory = command->directory,
		.link = command->link,
		.orphan_signal = SIGKILL,
		.line = on_line,
		.exited = on_exited,
		.context = process,
	};

	process->watcher = *watcher;
	process->lifeline = -1;
	process->timeout = timer_new(loop, on_timeout, process);
	process->child = child_spawn(loop, &spec, error);
	if (process->child && start_watchdog(process, loop, command, error))
		return process;
	process_destroy(process);
	return NULL;
}

void process_stop(struct engine_process *process, kvy_duration timeout)
{
	child_signal(process->child, timeout ? SIGTERM : SIGKILL);
	timer_once(process->timeout, timeout);
}

void process_destroy(struct engine_process *process)
{
	if (!process)
		return;
	child_destroy(process->watchdog);
	child_destroy(process->child);
	if (process->lifeline >= 0)
		close(process->lifeline);
	timer_free(process->timeout);
	free(process);
}

pid_t process_pid(const struct engine_process *process)
{
	return child_pid(process->child);
}

bool process_is_running(const struct engine_process *process)
{
	return child_is_running(process->child);
}

static long long ticks_of(pid_t pid)
{
	/* Counted from the field after the command's name: see proc(5). */
	enum {
		FIRST_TIME = 11,
		LAST_TIME = 14
	};
	char path[32];
	struct error error;
	long long ticks = 0;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	char *stat = file_read(path, 4096, NULL, &error);
	char *at = stat ? strrchr(stat, ')') : NULL;
	for (int field = 0; at && (at = strchr(at + 1, ' ')) && field <= LAST_TIME; field++)
		ticks += field >= FIRST_TIME ? strtoll(at, NULL, 10) : 0;
	free(stat);
	return ticks;
}

/* It runs each second for an engine that does not answer, so it opens no other process's files. */
kvy_duration process_cpu_time(const struct engine_process *process)
{
	DIR *processes = opendir("/proc");
	long long ticks = 0;

	if (!processes)
		return 0;
	for (const struct dirent *entry; (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && getpgid(pid) == process_pid(process))
			ticks += ticks_of(pid);
	}
	closedir(processes);
	return ticks * (SECOND / sysconf(_SC_CLK_TCK));
}
