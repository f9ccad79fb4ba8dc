#include "cluster.h"
#include "chance.h"
#include "check/check.h"
#include "fake/bucket.h"
#include "fake/loop.h"
#include "frontend/frontend.h"
#include "trace.h"
#include "worker/worker.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define RESTART_DELAY (2 * SECOND)
#define EXIT_POLL (20 * MILLISECOND)
#define ENGINE_EXIT_TIMEOUT (15 * SECOND)

struct join_file {
	char user[32], key[32];
};

/* Does what the two run.c do around a frontend or a worker. */
struct sim_process {
	struct sim_host *host;
	size_t node;
	enum {
		PROCESS_DOWN,
		PROCESS_SERVING,
		PROCESS_DRAINING,
		PROCESS_LEAVING
	} state;
	struct loop loop;
	struct settings settings;
	struct join_file file;
	struct join join;
	struct frontend *frontend;
	struct worker *worker;
	struct sim_event start, exit_poll;
	kvy_time deadline;
	kvy_duration downtime;
};

static struct sim_process processes[HOSTS];
static struct join_file join_files[NODES];
static kvy_time last_change;

static void configure(struct sim_process *process)
{
	struct settings *settings = &process->settings;
	struct error error;
	int first_operand;

	if (!flags_parse(&(struct flag_set){settings_table, settings}, 1, ~0U, 1,
	                 (char *[]){"kvyard", NULL}, &first_operand, &error))
		abort();
	settings->dir = "/state";
	settings->load_wait = LOAD_WAIT;
	settings->drain_timeout = DRAIN_TIMEOUT;
	settings->staging_over = "nats";
}

static bool start_frontend(struct sim_process *process, struct error *error)
{
	process->join = (struct join){
		.name = JOIN_FRONTEND,
		.login = {"nats://127.0.0.1:4222", .seed = "frontend"},
		.identity.authority = "authority",
		.admin_key = ADMIN_KEY,
		.nats_secret = "secret",
		.document = process->join.document
	                            ? process->join.document
	                            : json_pack("{s:s}", "nats_url", "nats://127.0.0.1:4222"),
	};
	process->frontend =
		frontend_create(&process->loop, &process->settings, &process->join, error);
	if (process->frontend && !frontend_serve(process->frontend, -1, false, error))
		abort();
	return process->frontend != NULL;
}

static bool start_worker(struct sim_process *process, struct error *error)
{
	const struct sim_node *node = &nodes[process->node];

	process->file = join_files[process->node];
	process->join = (struct join){.name = node->name, .login.seed = process->file.user};
	process->settings.labels = node->label;
	process->settings.model_memory = node->memory;
	const struct worker_host host = {
		.pid = 1 + (uint32_t)chance_below(1000),
		.instance = (uint64_t)process->host->clock_offset,
		.public_key = {strlen(process->file.key), (uint8_t *)process->file.key},
	};

	process->worker =
		worker_create(&process->loop, &process->settings, &process->join, &host, error);
	return process->worker != NULL;
}

static void start_later(struct sim_process *process, kvy_duration delay)
{
	if (process->host != duplicate_host())
		sim_schedule(&process->start, delay);
}

static void start(void *context)
{
	struct sim_process *process = context;
	struct sim_host *host = process->host;
	struct sim_host *earlier = sim_enter(host);
	struct error error;

	assert(process->state == PROCESS_DOWN);
	if (is_frontend(host) ? start_frontend(process, &error) : start_worker(process, &error)) {
		trace(host, "has started");
		process->state = PROCESS_SERVING;
		process->downtime = RESTART_DELAY;
		last_change = sim_now();
	} else {
		trace(host, "cannot start: %s", error.message);
		start_later(process, RESTART_DELAY);
	}
	sim_enter(earlier);
}

static void end(struct sim_process *process)
{
	struct sim_host *host = process->host;
	struct sim_host *earlier = sim_enter(host);

	process->state = PROCESS_LEAVING;
	if (process->frontend)
		frontend_destroy(process->frontend);
	worker_destroy(process->worker);
	process->frontend = NULL;
	process->worker = NULL;
	process->state = PROCESS_DOWN;
	sim_cancel(&process->exit_poll);
	sim_cancel(&process->loop.stopped);
	trace(host, "has ended");
	if (process->loop.timers)
		check_fail("leftovers", "%s ended with %zu timers", host->name,
		           process->loop.timers);
	check_process_ended(host, host->crashed);
	host->crashed = false;
	last_change = sim_now();
	start_later(process, process->downtime);
	sim_enter(earlier);
}

static void leave(void *context)
{
	struct sim_process *process = context;

	if (!process->worker) {
		end(process);
	} else if (process->state != PROCESS_LEAVING) {
		process->state = PROCESS_LEAVING;
		process->deadline = sim_now() + ENGINE_EXIT_TIMEOUT;
		check_worker_leaves(process->host);
		worker_leave(process->worker);
		sim_schedule(&process->exit_poll, 0);
	}
}

static size_t count_work(const struct sim_process *process)
{
	if (process->frontend)
		return frontend_count_requests(process->frontend);
	return process->state == PROCESS_DRAINING ? !worker_is_drained(process->worker)
	                                          : worker_count_replicas(process->worker);
}

static void poll_exit(void *context)
{
	struct sim_process *process = context;

	if (process->state == PROCESS_SERVING) {
		process->state = PROCESS_DRAINING;
		process->deadline = sim_now() + DRAIN_TIMEOUT;
		if (process->frontend)
			frontend_drain(process->frontend);
		else
			worker_drain(process->worker, clock_now() + DRAIN_TIMEOUT);
	}
	if (count_work(process) && sim_now() < process->deadline)
		sim_schedule(&process->exit_poll, EXIT_POLL);
	else if (process->state == PROCESS_DRAINING)
		leave(process);
	else
		end(process);
}

void cluster_start(void)
{
	for (size_t i = 0; i < HOSTS; i++) {
		struct sim_process *process = &processes[i];
		struct sim_host *host = &hosts[i];

		*process = (struct sim_process){
			.host = host,
			.node = i,
			.loop = {host, .stopped = {host, leave, .context = process}},
			.start = {.task = start, .context = process},
			.exit_poll = {host, poll_exit, .context = process},
		};
		configure(process);
		if (is_frontend(host))
			start(process);
	}
}

void cluster_stop(void)
{
	for (size_t i = 0; i < HOSTS; i++) {
		if (processes[i].state != PROCESS_DOWN)
			end(&processes[i]);
		sim_cancel(&processes[i].start);
	}
}

void cluster_give_join(size_t node, const char *user, const char *key)
{
	snprintf(join_files[node].user, sizeof(join_files[node].user), "%s", user);
	snprintf(join_files[node].key, sizeof(join_files[node].key), "%s", key);
	if (processes[node].state == PROCESS_DOWN)
		start_later(&processes[node], chance_between(0, 300 * MILLISECOND));
}

void cluster_duplicate(size_t node)
{
	struct sim_process *process = &processes[duplicate_host()->number];

	if (process->state != PROCESS_DOWN)
		return;
	process->node = node;
	start(process);
}

void cluster_crash(struct sim_host *host, kvy_duration downtime)
{
	if (!cluster_is_running(host))
		return;
	host->crashed = true;
	processes[host->number].downtime = downtime;
	end(&processes[host->number]);
	sim_resume(host);
}

void cluster_terminate(struct sim_host *host, kvy_duration downtime)
{
	struct sim_process *process = &processes[host->number];

	process->downtime = downtime;
	if (process->state == PROCESS_SERVING)
		sim_schedule(&process->exit_poll, 0);
}

void cluster_hurry(void)
{
	for (struct sim_process *process = processes; process < processes + HOSTS; process++) {
		process->downtime = RESTART_DELAY;
		if (sim_is_pending(&process->start))
			start_later(process, chance_between(0, SECOND));
	}
}

bool cluster_is_running(const struct sim_host *host)
{
	return processes[host->number].state != PROCESS_DOWN;
}

bool cluster_is_ending(const struct sim_host *host)
{
	return processes[host->number].state > PROCESS_SERVING;
}

kvy_time cluster_last_change(void)
{
	for (size_t i = 0; i < HOSTS; i++)
		if (cluster_is_ending(&hosts[i]))
			return sim_now();
	return cluster_is_running(duplicate_host()) ? sim_now() : last_change;
}

size_t cluster_node_of(const struct sim_host *host)
{
	return processes[host->number].node;
}

bool cluster_has_member(size_t node)
{
	const Kvy__Node *record = jetstream_value(RECORD_NODE, nodes[node].name, NULL);

	return processes[node].state == PROCESS_SERVING && record && !record->removed &&
	       strcmp(record->nats_user, processes[node].file.user) == 0;
}

bool cluster_awaits_worker(size_t node)
{
	const Kvy__Node *record = jetstream_value(RECORD_NODE, nodes[node].name, NULL);

	return record && !record->removed &&
	       strcmp(record->nats_user, join_files[node].user) == 0 && !cluster_has_member(node);
}

const struct frontend *cluster_frontend(const struct sim_host *host)
{
	return processes[host->number].frontend;
}
