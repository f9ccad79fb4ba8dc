#include "worker/engines/replica.h"
#include "base/log.h"
#include "base/message.h"
#include "base/units.h"
#include "llama/memory_plan.h"
#include "model/budget.h"
#include "worker/engines/gpu_claim.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define NOTABLE_IDLENESS (500 * MILLISECOND)
#define LOAD_PERIOD (250 * MILLISECOND)
#define FILE_CHECK_TIMEOUT (2 * MINUTE)
#define RATE_WINDOW SECOND
#define VRAM_TIMEOUT (30 * SECOND)
#define ROOM_POLL (50 * MILLISECOND)
/* An engine that dies while it serves is started again after 0, 2 and 4 s, and then no more. */
#define MAX_RESTARTS 3
#define RESTART_STEP (2 * SECOND)
#define RESTART_MEMORY (10 * MINUTE)

static const Kvy__ModelSpec *spec_of(const struct replica *replica)
{
	return replica->order->load->spec;
}

static void announce(const struct replica *replica)
{
	const struct replica_host *host = &replica->replicas->host;

	host->changed(host->context);
}

static void enter(struct replica *replica, Kvy__Replica__Phase phase)
{
	replica->status.phase = phase;
	replica->replicas->checkpoints_stale = true;
	announce(replica);
}

static void release_files(struct replica *replica)
{
	if (replica->file_check)
		file_check_abandon(replica->file_check);
	else
		staging_release(replica->staging);
	replica->file_check = NULL;
	replica->staging = NULL;
}

static void count(const struct replica *replica, enum metric_id metric, const char *const *labels)
{
	samples_add(replica->replicas->host.samples, metric, labels, 1);
}

static void give_up(struct replica *replica)
{
	log_warn("%s", replica->failure.message);
	count(replica, METRIC_replica_failures_total, LABELS(replica_phase_name(&replica->status)));
	release_files(replica);
	enter(replica, PHASE(FAILED));
}

static void fail_to(struct replica *replica, const char *verb, const char *subject,
                    const char *cause)
{
	error_format(&replica->failure, "model %s failed to %s on node %s: %s%s",
	             replica->order->model, verb, replica->replicas->host.node, subject, cause);
	give_up(replica);
}

static void on_ready(void *context)
{
	struct replica *replica = context;

	if (replica->status.phase == PHASE(STOPPING))
		return;
	log_info("model %s is ready after %s", replica->order->model,
	         format_duration(supervisor_loading_time(replica->supervisor)).text);
	samples_observe(replica->replicas->host.samples, METRIC_load_budget_used_ratio, NULL,
	                (double)supervisor_loading_time(replica->supervisor) /
	                        fmax((double)budget_duration(&replica->budget), 1));
	replica->idle_since = clock_now();
	enter(replica, PHASE(READY));
}

static void on_staged(void *context, const char *failure)
{
	struct replica *replica = context;

	if (failure) {
		fail_to(replica, "stage", "", failure);
		return;
	}
	replica->staged = true;
	timer_once(replica->timer, 0);
}

static void stage(struct replica *replica)
{
	const struct staging_watcher watcher = {on_staged, replica};

	if (spec_of(replica)->revision.len == DIGEST_SIZE)
		replica->staging =
			download_source_stage(&replica->source, spec_of(replica), &watcher);
	else
		on_staged(replica, NULL);
	enter(replica, PHASE(STAGING));
}

static void restart_or_fail(struct replica *replica, const char *how)
{
	kvy_time now = clock_now();

	if (now - replica->last_restart > RESTART_MEMORY)
		replica->restarts = 0;
	replica->last_restart = now;
	if (replica->restarts == MAX_RESTARTS) {
		fail_to(replica, "keep running", "the engine ", how);
		return;
	}
	log_warn("restarting model %s: the engine %s", replica->order->model, how);
	count(replica, METRIC_engine_restarts_total, NULL);
	replica->needs_file_check = staging_is_in_place(replica->staging);
	timer_once(replica->timer, replica->restarts++ * RESTART_STEP);
	enter(replica, PHASE(LOADING));
}

static void fail_for_budget(struct replica *replica, const char *how)
{
	char *message = budget_expiry_message(&replica->budget, replica->order->model,
	                                      replica->replicas->host.node);

	error_format(&replica->failure, "%s. The engine %s", message, how);
	free(message);
	count(replica, METRIC_load_timeouts_total, NULL);
	give_up(replica);
}

static void on_process_ended(void *context, enum supervisor_end end, const char *how)
{
	struct replica *replica = context;
	Kvy__Replica__Phase phase = replica->status.phase;

	replica->supervisor = NULL;
	replica->status.health = KVY__REPLICA__HEALTH__HEALTHY;
	proxies_abort(&replica->proxies, "its engine has stopped");
	if (phase == PHASE(STOPPING))
		timer_once(replica->timer, 0);
	else if (phase == PHASE(INSTALLING) && end == SUPERVISOR_SUCCEEDED)
		stage(replica);
	else if (phase == PHASE(INSTALLING))
		fail_to(replica, "install", "the install command ", how);
	else if (phase == PHASE(READY))
		restart_or_fail(replica, how);
	else if (end == SUPERVISOR_EXPIRED)
		fail_for_budget(replica, how);
	else
		fail_to(replica, "load", "the engine ", how);
}

/* A record without memory_wanted has only its files' size, which is less than it will hold. */
static uint64_t memory_of(const struct replica *replica)
{
	const Kvy__ModelSpec *spec = spec_of(replica);
	uint64_t reported = replica->proxies.stats.memory;

	if (spec->memory_declared)
		return spec->memory;
	if (!spec->memory_wanted)
		return MAX(spec->memory, reported);
	return reported ? reported : replica->room.allowance;
}

static void on_reported(void *context, const struct engine_report *report)
{
	struct replica *replica = context;

	if (!engine_stats_update(&replica->proxies.stats, report, clock_now()))
		return;
	if (*report->no_reuse && !replica->warned_no_reuse)
		log_warn("model %s serves without the block store: %s", replica->order->model,
		         report->no_reuse);
	replica->warned_no_reuse = *report->no_reuse;
	replica->status.memory = memory_of(replica);
	announce(replica);
}

static void on_health_changed(void *context, Kvy__Replica__Health health)
{
	struct replica *replica = context;
	const char *model = replica->order->model;

	if (health == KVY__REPLICA__HEALTH__SILENT)
		log_warn("model %s: the engine does not answer at %s and shows no work, so "
		         "requests go to other replicas",
		         model, supervisor_launch(replica->supervisor)->ready_path);
	else if (replica->status.health == KVY__REPLICA__HEALTH__SILENT)
		log_info("model %s: the engine works again", model);
	replica->status.health = health;
	announce(replica);
}

static struct launch_order launch_order_of(const struct replica *replica)
{
	struct replicas *replicas = replica->replicas;

	return (struct launch_order){
		.launcher = &replicas->launcher,
		.blocks = replicas->host.blocks,
		.resources = &replicas->resources.message,
		.spec = spec_of(replica),
		.staged = replica->staging,
		.devices = replica->status.devices | replica->status.shared_devices,
		.allowance = replica->room.allowance,
	};
}

static bool start_process(struct replica *replica, struct launch *launch, kvy_duration deadline,
                          struct error *error)
{
	const struct supervisor_spec spec = {
		.loop = replica->replicas->host.loop,
		.http = replica->replicas->http,
		.logs = replica->logs,
		.traffic = &replica->proxies.traffic,
		.deadline = deadline,
		.stall = duration_of_ms(spec_of(replica)->stall_ms),
		.ready = on_ready,
		.reported = on_reported,
		.health_changed = on_health_changed,
		.ended = on_process_ended,
		.context = replica,
	};

	replica->supervisor = supervisor_start(&spec, launch, error);
	return replica->supervisor != NULL;
}

static void install(struct replica *replica)
{
	const struct launch_order order = launch_order_of(replica);
	struct launch launch = {0};
	struct error error;

	launch_install(&launch, &order);
	if (start_process(replica, &launch, duration_of_ms(order.spec->server->install_timeout_ms),
	                  &error))
		enter(replica, PHASE(INSTALLING));
	else
		fail_to(replica, "install", "", error.message);
}

static void load(struct replica *replica)
{
	const struct launch_order order = launch_order_of(replica);
	struct launch launch = {0};
	struct error error;

	replica->budget = *replica->order->budget;
	if (!launch_engine(&launch, &order, &error))
		launch_finish(&launch);
	else if (start_process(replica, &launch, budget_duration(&replica->budget), &error))
		replica->room.needs_freed_room = false;
	if (!replica->supervisor) {
		fail_to(replica, "load", "", error.message);
		return;
	}
	char *budget = budget_describe(&replica->budget);
	log_info("loading model %s with a budget of %s", replica->order->model, budget);
	free(budget);
	enter(replica, PHASE(LOADING));
}

static bool awaits_freed_room(const struct replica *replica)
{
	const struct replica *other;

	DL_FOREACH (replica->replicas->list, other)
		if (other->status.phase == PHASE(STOPPING) && other->supervisor &&
		    (replica->room.needs_freed_room ||
		     (other->status.devices &
		      (replica->status.devices | replica->status.shared_devices))))
			return true;
	return false;
}

bool replicas_claim_vram(struct replicas *replicas)
{
	const struct replica *replica;
	uint64_t claims[MAX_GPUS] = {0};

	DL_FOREACH (replicas->list, replica)
		if (replica->staged && (replica->supervisor || replica_is_live(&replica->status)))
			gpu_claim_add(claims, &replicas->resources, spec_of(replica),
			              &replica->status);
	return block_service_claim_vram(replicas->host.blocks, claims);
}

static bool awaits_vram(struct replica *replica)
{
	if (!replica->vram_due)
		replica->vram_due = clock_now() + VRAM_TIMEOUT;
	if (!replicas_claim_vram(replica->replicas) && clock_now() < replica->vram_due)
		return true;
	replica->vram_due = 0;
	return false;
}

static void on_files_checked(void *context, const char *failure)
{
	struct replica *replica = context;

	replica->file_check = NULL;
	replica->needs_file_check = false;
	if (failure) {
		timer_stop(replica->timer);
		fail_to(replica, "load", "", failure);
	} else {
		timer_once(replica->timer, 0);
	}
}

/* Files that are used in place may have changed while the engine ran. */
static void check_files(struct replica *replica)
{
	replica->file_check = file_check_start(replica->replicas->file_checks, replica->staging,
	                                       on_files_checked, replica);
	timer_once(replica->timer, FILE_CHECK_TIMEOUT);
	if (!replica->file_check)
		on_files_checked(replica,
		                 "too many checks of files are waiting for shared storage");
}

static void advance(void *context)
{
	struct replica *replica = context;
	const struct replica_host *host = &replica->replicas->host;
	const Kvy__Server *server = spec_of(replica)->server;

	if (replica->status.phase == PHASE(STOPPING) && replica->supervisor) {
		supervisor_stop(replica->supervisor);
	} else if (replica->status.phase == PHASE(STOPPING)) {
		replica_destroy(replica);
		host->changed(host->context);
	} else if (replica->file_check) {
		fail_to(replica, "load", "the storage of its files has not answered for ",
		        format_duration(FILE_CHECK_TIMEOUT).text);
	} else if (replica->needs_file_check) {
		check_files(replica);
	} else if (replica->staged && (awaits_freed_room(replica) || awaits_vram(replica))) {
		timer_once(replica->timer, ROOM_POLL);
	} else if (replica->staged) {
		load(replica);
	} else if (server && server->n_install > 0) {
		install(replica);
	} else {
		stage(replica);
	}
}

static void report_load(void *context)
{
	struct replica *replica = context;
	const struct replica_host *host = &replica->replicas->host;

	replica->reporting_load = replica->proxies.count > 0;
	if (replica->reporting_load)
		timer_once(replica->load_timer, LOAD_PERIOD);
	if (replica->status.phase == PHASE(READY)) {
		supervisor_refresh(replica->supervisor);
		proxies_measure_capacity(&replica->proxies, replica->supervisor);
	}
	host->load_changed(host->context);
}

static void on_counted(void *context)
{
	struct replica *replica = context;
	unsigned slots = replica->proxies.stats.load.slots;
	bool wakes =
		replica->proxies.count == 1 && clock_now() - replica->idle_since > NOTABLE_IDLENESS;

	replica->idle_since = clock_now();
	/* Until the next heartbeat, a frontend would take it for idle and might evict it. */
	if (wakes)
		announce(replica);
	if (!replica->reporting_load)
		timer_once(replica->load_timer, LOAD_PERIOD);
	replica->reporting_load = true;
	if (replica->proxies.count < slots)
		replica->saturated_since = 0;
	else if (replica->proxies.count > slots && !replica->saturated_since)
		replica->saturated_since = replica->idle_since;
	if (replica->status.phase == PHASE(STOPPING) && replica->proxies.count == 0)
		timer_once(replica->timer, 0);
}

struct replica *replica_create(struct replicas *replicas, struct log_buffer *logs,
                               const struct replica_room *room)
{
	const struct replica_host *host = &replicas->host;
	struct replica *replica = xcalloc(1, sizeof(*replica));

	replica->replicas = replicas;
	replica->logs = logs;
	kvy__replica__init(&replica->status);
	replica->status.devices = room->devices;
	replica->status.shared_devices = room->shared_devices;
	replica->room = *room;
	replica->source.downloader = host->downloader;
	replica->proxies = (struct proxies){
		.host = host, .http = replicas->http, .counted = on_counted, .context = replica};
	proxies_init(&replica->proxies);
	replica->load_timer = timer_new(host->loop, report_load, replica);
	replica->timer = timer_new(host->loop, advance, replica);
	timer_once(replica->timer, 0);
	DL_APPEND(replicas->list, replica);
	return replica;
}

void replica_take_order(struct replica *replica, const Kvy__Order *order)
{
	message_free(replica->order);
	replica->order = message_clone(order);
	replica->status.model = replica->order->model;
	replica->status.spec_digest = replica->order->load->spec_digest;
	replica->status.order_revision = order->revision;
	replica->status.memory = memory_of(replica);
	replica->proxies.stats.load.slots =
		spec_of(replica)->slots ? spec_of(replica)->slots : ENGINE_DEFAULT_SLOTS;
	replica->proxies.capacity = spec_of(replica)->server && !spec_of(replica)->slots
	                                    ? UNKNOWN_CAPACITY
	                                    : replica->proxies.stats.load.slots;
	replica->source.model = replica->proxies.model = replica->order->model;
	if (!replica->staged)
		replica->budget = *order->budget;
}

void replica_stop(struct replica *replica, kvy_duration timeout)
{
	if (!replica->supervisor) {
		replica_destroy(replica);
		return;
	}
	kvy_time end = clock_now() + (replica->proxies.count ? timeout : 0);
	if (replica->status.phase == PHASE(STOPPING) && end > replica->drain_end)
		return;
	replica->status.phase = PHASE(STOPPING);
	replica->drain_end = end;
	timer_once(replica->timer, end - clock_now());
}

void replica_destroy(struct replica *replica)
{
	proxies_finish(&replica->proxies);
	timer_free(replica->load_timer);
	supervisor_destroy(replica->supervisor);
	release_files(replica);
	DL_DELETE(replica->replicas->list, replica);
	timer_free(replica->timer);
	message_free(replica->order);
	free(replica);
}

static uint64_t ms_since(kvy_time start)
{
	return (uint64_t)((clock_now() - start) / MILLISECOND);
}

static void measure_staging(struct replica *replica)
{
	Kvy__Replica *status = &replica->status;
	kvy_duration elapsed = clock_now() - replica->rate_since;

	if (elapsed < RATE_WINDOW)
		return;
	if (replica->rate_since && status->staged_bytes >= replica->rate_bytes)
		status->staging_rate =
			(uint64_t)((double)(status->staged_bytes - replica->rate_bytes) * SECOND /
		                   (double)elapsed);
	replica->rate_since += elapsed;
	replica->rate_bytes = status->staged_bytes;
}

Kvy__Replica *replica_status(struct replica *replica)
{
	Kvy__Replica *status = &replica->status;
	const char *trouble = replica->staging ? staging_trouble(replica->staging) : NULL;
	bool serving = status->phase == PHASE(READY);

	status->budget = &replica->budget;
	status->staged_bytes = replica->staging ? staging_bytes(replica->staging) : 0;
	measure_staging(replica);
	status->trouble = (char *)(trouble ? trouble : "");
	status->loading_ms =
		replica->supervisor
			? (uint64_t)(supervisor_loading_time(replica->supervisor) / MILLISECOND)
			: 0;
	status->pid = replica->supervisor ? (uint32_t)supervisor_pid(replica->supervisor) : 0;
	status->idle_ms = serving && !replica->proxies.count ? ms_since(replica->idle_since) : 0;
	status->saturated_ms = serving && replica->proxies.count && replica->saturated_since
	                               ? ms_since(replica->saturated_since)
	                               : 0;
	status->load = engine_stats_load(&replica->proxies.stats, clock_now());
	status->load->capacity = proxies_capacity(&replica->proxies);
	status->recent_tenants = replica->proxies.stats.recent_tenants;
	status->n_recent_tenants = engine_stats_count_recent(&replica->proxies.stats, clock_now());
	status->context = replica->proxies.stats.context_tokens;
	status->no_reuse = replica->proxies.stats.no_reuse;
	status->error = replica->failure.message;
	return status;
}
