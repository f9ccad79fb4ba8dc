#include "worker/engines/supervisor.h"
#include "base/units.h"

#include <unistd.h>

#define PROBE_PERIOD (20 * MILLISECOND)
#define SLOW_PROBE_PERIOD (250 * MILLISECOND)
#define SLOW_LOAD (10 * SECOND)
#define PROBE_SILENCE (30 * SECOND)
#define STOP_TIMEOUT (5 * SECOND)
#define STALL_CHECKS 8
#define BUSY_CPU_SHARE 50 /* more than one part in this many of a core is work, not polling */

struct supervisor {
	struct supervisor_spec spec;
	struct launch launch;
	struct engine_process *process; /* NULL for a server that someone else runs */
	struct http_call *probe;
	struct error last_probe;
	struct timer *timer;
	kvy_time started, ready;
	uint64_t first_line;
	enum {
		RUNNING,
		STOPPED,
		EXPIRED,
		STALLED
	} state;

	unsigned quiet_checks;
	uint64_t pieces;
	kvy_duration cpu_time;
};

static void end(void *context, bool succeeded, const char *how)
{
	struct supervisor *supervisor = context;
	struct supervisor_spec spec = supervisor->spec;
	enum supervisor_end result = supervisor->state == EXPIRED ? SUPERVISOR_EXPIRED
	                             : succeeded                  ? SUPERVISOR_SUCCEEDED
	                                                          : SUPERVISOR_FAILED;
	/* Once it has served, its output may hold a tenant's prompt. */
	char *tail = supervisor->ready ? xstrdup("")
	                               : log_buffer_tail(spec.logs, supervisor->first_line);
	struct error cause;

	supervisor->process = NULL;
	if (supervisor->state == STALLED)
		error_format(&cause, "made no progress for %s", format_duration(spec.stall).text);
	else
		error_format(&cause, "%s%s%s",
		             supervisor->state == EXPIRED ? supervisor->last_probe.message : how,
		             *tail ? "; its last output: " : "", tail);
	free(tail);
	supervisor_destroy(supervisor);
	spec.ended(spec.context, result, cause.message);
}

static void terminate(struct supervisor *supervisor, int state, kvy_duration timeout)
{
	supervisor->state = state;
	http_call_cancel(supervisor->probe);
	supervisor->probe = NULL;
	timer_stop(supervisor->timer);
	if (supervisor->process)
		process_stop(supervisor->process, timeout);
	else
		timer_once(supervisor->timer, 0);
}

static void on_probed(void *context, unsigned status, const char *failure)
{
	struct supervisor *supervisor = context;

	supervisor->probe = NULL;
	if (failure || status / 100 != 2) {
		if (status)
			error_format(&supervisor->last_probe, "answered %u at %s", status,
			             supervisor->launch.ready_path);
		return;
	}
	supervisor->quiet_checks = 0;
	if (supervisor->ready)
		return;
	supervisor->ready = clock_now();
	connector_settle(&supervisor->launch.connector, supervisor->spec.logs);
	timer_stop(supervisor->timer);
	if (supervisor->spec.stall)
		timer_every(supervisor->timer, supervisor->spec.stall / STALL_CHECKS);
	supervisor->spec.ready(supervisor->spec.context);
}

static void probe(struct supervisor *supervisor)
{
	if (supervisor->probe || !supervisor->launch.url)
		return;
	char *url = xformat("%s%s", supervisor->launch.url, supervisor->launch.ready_path);
	const struct http_call_spec spec = {
		.url = url,
		.unix_socket = supervisor->launch.unix_socket,
		.headers = (const char *[]){supervisor->launch.authorization, NULL},
		.silence = PROBE_SILENCE,
		.end = on_probed,
		.context = supervisor,
	};
	supervisor->probe = http_call_start(supervisor->spec.http, &spec);
	free(url);
}

static void check_loading(struct supervisor *supervisor)
{
	kvy_duration spent = clock_now() - supervisor->started;
	kvy_duration left = supervisor->spec.deadline - spent;
	kvy_duration period = spent < SLOW_LOAD ? PROBE_PERIOD : SLOW_PROBE_PERIOD;

	if (left <= 0) {
		terminate(supervisor, EXPIRED, 0);
		return;
	}
	probe(supervisor);
	timer_once(supervisor->timer, left < period ? left : period);
}

/* A busy engine may ignore probes, so one with requests is judged by its bytes and its CPU. */
static void check_serving(struct supervisor *supervisor)
{
	const struct engine_traffic *traffic = supervisor->spec.traffic;
	kvy_duration cpu_time = supervisor->process ? process_cpu_time(supervisor->process) : 0;
	bool works = cpu_time - supervisor->cpu_time >
	             supervisor->spec.stall / STALL_CHECKS / BUSY_CPU_SHARE;

	supervisor->quiet_checks =
		works || traffic->pieces != supervisor->pieces ? 0 : supervisor->quiet_checks + 1;
	supervisor->pieces = traffic->pieces;
	supervisor->cpu_time = cpu_time;
	if (supervisor->quiet_checks > STALL_CHECKS)
		terminate(supervisor, STALLED, 0);
	else if (!traffic->waiting)
		probe(supervisor);
}

static void on_timer(void *context)
{
	struct supervisor *supervisor = context;

	if (supervisor->state != RUNNING)
		end(supervisor, false, "was given up");
	else if (supervisor->ready)
		check_serving(supervisor);
	else
		check_loading(supervisor);
}

static void on_line(void *context, char *line)
{
	struct supervisor *supervisor = context;

	connector_hear(&supervisor->launch.connector, line);
	log_buffer_add(supervisor->spec.logs, line);
}

struct supervisor *supervisor_start(const struct supervisor_spec *spec, struct launch *launch,
                                    struct error *error)
{
	struct supervisor *supervisor = xcalloc(1, sizeof(*supervisor));
	struct command_line *command = &supervisor->launch.command;
	const struct process_watcher watcher = {on_line, end, supervisor};

	supervisor->spec = *spec;
	supervisor->launch = *launch;
	supervisor->timer = timer_new(spec->loop, on_timer, supervisor);
	supervisor->started = clock_now();
	supervisor->first_line = spec->logs->count;
	if (launch->url)
		error_format(&supervisor->last_probe, "never answered at %s", launch->ready_path);
	else
		error_format(&supervisor->last_probe, "did not finish within %s",
		             format_duration(spec->deadline).text);
	if (command->argv.count > 0 &&
	    !(supervisor->process = process_start(spec->loop, command, &watcher, error))) {
		supervisor_destroy(supervisor);
		return NULL;
	}
	if (command->link)
		close(command->link);
	command->link = 0;
	timer_once(supervisor->timer, 0);
	return supervisor;
}

void supervisor_stop(struct supervisor *supervisor)
{
	if (supervisor->state == RUNNING)
		terminate(supervisor, STOPPED, supervisor->ready ? STOP_TIMEOUT : 0);
}

void supervisor_destroy(struct supervisor *supervisor)
{
	if (!supervisor)
		return;
	http_call_cancel(supervisor->probe);
	process_destroy(supervisor->process);
	launch_finish(&supervisor->launch);
	timer_free(supervisor->timer);
	free(supervisor);
}

const struct launch *supervisor_launch(const struct supervisor *supervisor)
{
	return &supervisor->launch;
}

pid_t supervisor_pid(const struct supervisor *supervisor)
{
	return supervisor->process ? process_pid(supervisor->process) : 0;
}

bool supervisor_is_up(const struct supervisor *supervisor)
{
	return !supervisor->process || process_is_running(supervisor->process);
}

kvy_duration supervisor_loading_time(const struct supervisor *supervisor)
{
	return (supervisor->ready ? supervisor->ready : clock_now()) - supervisor->started;
}
