#include "worker/engines/process.h"
#include "base/log.h"
#include "loop/child.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PROBE_PERIOD (20 * MILLISECOND)
#define SLOW_PROBE_PERIOD (250 * MILLISECOND)
#define SLOW_LOAD (10 * SECOND)
#define PROBE_SILENCE (30 * SECOND)
#define STOP_PATIENCE (3 * SECOND)
#define TAIL_LINES 4

struct process {
	struct process_watcher watcher;
	struct http_client *http;
	struct child *child;
	char *model;
	struct engine_address address;
	char *ready_url;
	struct http_call *probe;
	struct timer *timer;
	kvy_time started, deadline, ready;
	bool expired, stopping;
	char tail[TAIL_LINES][240];
	size_t lines;
};

static void on_probed(void *context, unsigned status, const char *failure)
{
	struct process *process = context;

	process->probe = NULL;
	if (failure || status / 100 != 2)
		return;
	process->ready = clock_now();
	timer_stop(process->timer);
	process->watcher.ready(process->watcher.context);
}

static void end_probing(struct process *process)
{
	http_call_cancel(process->probe);
	process->probe = NULL;
}

static void on_timer(void *context)
{
	struct process *process = context;
	kvy_time now = clock_now();

	if (process->stopping || now >= process->deadline) {
		process->expired = !process->stopping;
		end_probing(process);
		child_signal(process->child, SIGKILL);
		return;
	}
	if (!process->probe) {
		const char *socket = process->address.unix_socket;
		const struct http_call_spec spec = {
			.url = process->ready_url,
			.unix_socket = *socket ? socket : NULL,
			.silence = PROBE_SILENCE,
			.end = on_probed,
			.context = process,
		};

		process->probe = http_call_start(process->http, &spec);
	}
	kvy_duration period = now - process->started < SLOW_LOAD ? PROBE_PERIOD : SLOW_PROBE_PERIOD;
	timer_once(process->timer,
	           process->deadline - now < period ? process->deadline - now : period);
}

static void on_line(void *context, char *line)
{
	struct process *process = context;

	log_info("engine of %s: %s", process->model, line);
	snprintf(process->tail[process->lines++ % TAIL_LINES], sizeof(*process->tail), "%s", line);
}

static void on_exited(void *context, const char *how)
{
	struct process *process = context;
	struct process_watcher watcher = process->watcher;
	size_t first = process->lines > TAIL_LINES ? process->lines - TAIL_LINES : 0;
	bool expired = process->expired;
	char story[128 + sizeof(process->tail) + 4 * TAIL_LINES];
	int length = snprintf(story, 128, "the engine %s", how);

	for (size_t i = first; i < process->lines; i++)
		length += snprintf(story + length, sizeof(story) - (size_t)length, "%s%s",
		                   i == first ? ": " : " | ", process->tail[i % TAIL_LINES]);
	process_destroy(process);
	watcher.ended(watcher.context, expired, story);
}

struct process *process_start(struct loop *loop, struct http_client *http,
                              const struct process_spec *spec,
                              const struct process_watcher *watcher, struct error *error)
{
	struct process *process = xcalloc(1, sizeof(*process));
	const struct child_spec child = {
		.argv = spec->argv,
		.environment = spec->environment,
		.directory = spec->directory,
		.link = spec->link,
		.orphan_signal = SIGKILL,
		.line = on_line,
		.exited = on_exited,
		.context = process,
	};

	process->watcher = *watcher;
	process->http = http;
	process->model = xstrdup(spec->model);
	process->address = spec->address;
	process->ready_url = xformat("%s%s", spec->address.url, spec->ready_path);
	process->timer = timer_new(loop, on_timer, process);
	process->started = clock_now();
	process->deadline = clock_after(process->started, spec->budget);
	process->child = child_spawn(loop, &child, error);
	if (!process->child) {
		process_destroy(process);
		return NULL;
	}
	timer_once(process->timer, 0);
	return process;
}

void process_stop(struct process *process)
{
	if (process->stopping)
		return;
	process->stopping = true;
	end_probing(process);
	child_signal(process->child, SIGTERM);
	timer_once(process->timer, process->ready ? STOP_PATIENCE : 0);
}

void process_destroy(struct process *process)
{
	if (!process)
		return;
	end_probing(process);
	child_destroy(process->child);
	if (*process->address.unix_socket)
		unlink(process->address.unix_socket);
	timer_free(process->timer);
	free(process->ready_url);
	free(process->model);
	free(process);
}

pid_t process_pid(const struct process *process)
{
	return child_pid(process->child);
}

const struct engine_address *process_address(const struct process *process)
{
	return &process->address;
}

kvy_duration process_loading_time(const struct process *process)
{
	return (process->ready ? process->ready : clock_now()) - process->started;
}
