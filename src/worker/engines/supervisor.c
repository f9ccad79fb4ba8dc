#include "worker/engines/supervisor.h"
#include "base/units.h"
#include "worker/engines/health.h"

#include <string.h>
#include <sys/param.h>

#define PROBE_PERIOD (20 * MILLISECOND)
#define SLOW_PROBE_PERIOD (250 * MILLISECOND)
#define SLOW_LOAD (10 * SECOND)
#define PROBE_SILENCE (30 * SECOND)
#define STOP_TIMEOUT (5 * SECOND)
#define STALL_CHECKS 8
#define MAX_REPORT (8 * KIB)

enum supervisor_state {
	RUNNING,
	STOPPED,
	EXPIRED,
	STALLED,
};

/* What one of the periodic checks has seen since its last turn. */
struct progress_check {
	struct idle_counter idle;
	uint64_t pieces;
	bool answered;
};

struct supervisor {
	struct supervisor_spec spec;
	struct launch launch;
	struct engine_process *process; /* NULL for a server that someone else runs */
	enum supervisor_state state;
	struct timer *timer; /* checks the load, and then for a stall */
	kvy_time started, ready;
	uint64_t first_line;

	struct http_call *probe;
	char reply[MAX_REPORT];
	size_t reply_size;
	struct error last_probe;

	struct timer *health_timer;
	struct progress_check for_health, for_stall;
	unsigned unanswered; /* health checks in a row */
	Kvy__Replica__Health health;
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

static void terminate(struct supervisor *supervisor, enum supervisor_state state,
                      kvy_duration timeout)
{
	supervisor->state = state;
	http_call_cancel(supervisor->probe);
	supervisor->probe = NULL;
	timer_stop(supervisor->timer);
	timer_stop(supervisor->health_timer);
	if (supervisor->process)
		process_stop(supervisor->process, timeout);
	else
		timer_once(supervisor->timer, 0);
}

static void update_health(struct supervisor *supervisor)
{
	Kvy__Replica__Health health =
		health_of(supervisor->unanswered, &supervisor->for_health.idle);

	if (health == supervisor->health)
		return;
	supervisor->health = health;
	supervisor->spec.health_changed(supervisor->spec.context, health);
}

static void become_ready(struct supervisor *supervisor)
{
	supervisor->ready = clock_now();
	if (supervisor->launch.ops->ready)
		supervisor->launch.ops->ready(&supervisor->launch, supervisor->spec.logs);
	timer_stop(supervisor->timer);
	if (supervisor->spec.stall)
		timer_every(supervisor->timer, supervisor->spec.stall / STALL_CHECKS);
	timer_every(supervisor->health_timer, HEALTH_PERIOD);
	supervisor->spec.ready(supervisor->spec.context);
}

/* Also after each of its requests, however that went: it is no test of the engine. */
static void warm_up(void *context, UNUSED unsigned status, UNUSED const char *failure)
{
	struct supervisor *supervisor = context;
	struct launch *launch = &supervisor->launch;
	char *body = launch->ops->warm_up ? launch->ops->warm_up(launch) : NULL;

	supervisor->probe = NULL;
	if (!body) {
		become_ready(supervisor);
		return;
	}
	const struct http_call_spec spec = {.body = body,
	                                    .body_size = strlen(body),
	                                    .silence = PROBE_SILENCE,
	                                    .end = warm_up,
	                                    .context = supervisor};
	supervisor->probe = launch_call(launch, supervisor->spec.http, "/v1/completions", spec);
	free(body);
}

static void on_probe_data(void *context, const char *data, size_t size)
{
	struct supervisor *supervisor = context;

	size = MIN(size, sizeof(supervisor->reply) - supervisor->reply_size);
	memcpy(supervisor->reply + supervisor->reply_size, data, size);
	supervisor->reply_size += size;
}

static void on_probed(void *context, unsigned status, const char *failure)
{
	struct supervisor *supervisor = context;
	const struct engine_ops *ops = supervisor->launch.ops;
	bool succeeded = status / 100 == 2;
	struct engine_report report;

	supervisor->probe = NULL;
	if (failure || !(supervisor->ready ? health_accepts(status) : succeeded)) {
		if (status)
			error_format(&supervisor->last_probe, "answered %u at %s", status,
			             supervisor->launch.ready_path);
		return;
	}
	supervisor->for_health.answered = true;
	/* An engine may answer probes from one thread while another hangs on its requests. */
	supervisor->for_stall.answered |= !supervisor->spec.traffic->waiting;
	supervisor->unanswered = 0;
	update_health(supervisor);
	if (succeeded && ops->read_report &&
	    ops->read_report(supervisor->reply, supervisor->reply_size, &report))
		supervisor->spec.reported(supervisor->spec.context, &report);
	if (!supervisor->ready)
		warm_up(supervisor, status, NULL);
}

static void probe(struct supervisor *supervisor)
{
	const struct launch *launch = &supervisor->launch;
	const struct http_call_spec spec = {
		.silence = PROBE_SILENCE,
		.data = on_probe_data,
		.end = on_probed,
		.context = supervisor,
	};

	if (supervisor->probe || !launch->url)
		return;
	supervisor->reply_size = 0;
	supervisor->probe = launch_call(launch, supervisor->spec.http, launch->ready_path, spec);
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
	timer_once(supervisor->timer, MIN(left, period));
}

/* A busy engine may ignore probes, so its bytes and its CPU count too. */
static void check_progress(const struct supervisor *supervisor, struct progress_check *check,
                           kvy_duration period)
{
	uint64_t pieces = supervisor->spec.traffic->pieces;

	if (check->answered || pieces != check->pieces)
		idle_counter_reset(&check->idle);
	else
		idle_counter_add(&check->idle,
		                 supervisor->process ? process_cpu_time(supervisor->process) : 0,
		                 period);
	check->pieces = pieces;
	check->answered = false;
}

static void check_health(void *context)
{
	struct supervisor *supervisor = context;

	supervisor->unanswered += !supervisor->for_health.answered;
	check_progress(supervisor, &supervisor->for_health, HEALTH_PERIOD);
	update_health(supervisor);
	probe(supervisor);
}

static void check_stall(struct supervisor *supervisor)
{
	check_progress(supervisor, &supervisor->for_stall, supervisor->spec.stall / STALL_CHECKS);
	if (supervisor->for_stall.idle.checks > STALL_CHECKS)
		terminate(supervisor, STALLED, 0);
	else if (!supervisor->spec.traffic->waiting)
		probe(supervisor); /* the stall timeout may be shorter than HEALTH_PERIOD */
}

static void on_timer(void *context)
{
	struct supervisor *supervisor = context;

	if (supervisor->state != RUNNING)
		end(supervisor, false, "was given up");
	else if (supervisor->ready)
		check_stall(supervisor);
	else
		check_loading(supervisor);
}

static void on_line(void *context, char *line)
{
	struct supervisor *supervisor = context;
	struct launch *launch = &supervisor->launch;
	struct engine_report report;

	if (launch->ops->read_line && launch->ops->read_line(launch, line, &report)) {
		if (supervisor->state == RUNNING)
			supervisor->spec.reported(supervisor->spec.context, &report);
		if (!*line)
			return;
	}
	bool is_probe =
		supervisor->ready &&
		(health_is_probe_line(line, launch->ready_path) ||
	         (launch->ops->gauges && health_is_probe_line(line, launch->ops->gauges->path)));

	/* At one a second, they would soon push all else out of the buffer. */
	if (!is_probe)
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
	supervisor->health_timer = timer_new(spec->loop, check_health, supervisor);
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
	launcher_close(&command->link);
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
	timer_free(supervisor->health_timer);
	free(supervisor);
}

void supervisor_refresh(struct supervisor *supervisor)
{
	if (supervisor->state == RUNNING && supervisor->launch.ops->read_report)
		probe(supervisor);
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
