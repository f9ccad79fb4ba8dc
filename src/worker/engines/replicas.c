#include "worker/engines/replicas.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/units.h"
#include "checkpoint/budget.h"
#include "worker/engines/builtin.h"
#include "worker/engines/proxy.h"
#include "worker/engines/supplier.h"

#include <string.h>
#include <strings.h>
#include <utlist.h>

#define PHASE(name) KVY__REPLICA__PHASE__##name
#define DRAIN_PATIENCE (30 * SECOND)
/* An engine that dies while it serves is started again, unless it keeps doing so. */
#define MAX_RESTARTS 3
#define RESTART_MEMORY (10 * MINUTE)

struct replica {
	struct replicas *replicas;
	Kvy__Order *order; /* the latest; kept after an unload, to refuse older ones */
	Kvy__Replica status;
	bool present;
	Kvy__Budget budget; /* of the load that was last started */
	struct supplier supplier;
	struct staging *staging;
	struct process *process;
	struct proxies proxies;
	struct timer *drain;
	struct error failure;
	unsigned restarts;
	kvy_time last_restart;
	struct replica *prev, *next;
};

struct replicas {
	struct replica_host host;
	struct builtin builtin;
	struct http_client *http;
	struct replica *list;
};

static void enter(struct replica *replica, Kvy__Replica__Phase phase)
{
	const struct replica_host *host = &replica->replicas->host;

	replica->status.phase = phase;
	host->changed(host->context);
}

static void release_checkpoint(struct replica *replica)
{
	staging_release(replica->staging);
	replica->staging = NULL;
}

static void give_up(struct replica *replica)
{
	log_warn("%s", replica->failure.message);
	release_checkpoint(replica);
	enter(replica, PHASE(FAILED));
}

static void fail_to(struct replica *replica, const char *verb, const char *cause)
{
	error_format(&replica->failure, "model %s failed to %s on node %s: %s",
	             replica->order->model, verb, replica->replicas->host.node, cause);
	give_up(replica);
}

static void on_ready(void *context)
{
	struct replica *replica = context;

	log_info("model %s is ready after %s", replica->order->model,
	         format_duration(process_loading_time(replica->process)).text);
	enter(replica, PHASE(READY));
}

static void on_ended(void *context, bool expired, const char *how);

static void load(struct replica *replica)
{
	struct replicas *replicas = replica->replicas;
	const struct process_watcher watcher = {on_ready, on_ended, replica};
	struct error error;

	replica->budget = *replica->order->budget;
	replica->process =
		builtin_start(&replicas->builtin, replica->order->load->spec, replica->staging,
	                      budget_duration(&replica->budget), &watcher, &error);
	if (!replica->process) {
		fail_to(replica, "load", error.message);
		return;
	}
	char *budget = budget_describe(&replica->budget);
	log_info("loading model %s with a budget of %s", replica->order->model, budget);
	free(budget);
	enter(replica, PHASE(LOADING));
}

static void on_staged(void *context, const char *failure)
{
	if (failure)
		fail_to(context, "stage", failure);
	else
		load(context);
}

/* Carries out the latest order, now that no engine runs. */
static void obey(struct replica *replica)
{
	const Kvy__Order *order = replica->order;
	const struct staging_watcher watcher = {on_staged, replica};

	release_checkpoint(replica);
	replica->present = order->load != NULL;
	replica->failure.message[0] = '\0';
	replica->restarts = 0;
	if (order->load) {
		replica->budget = *order->budget;
		replica->staging = supplier_stage(&replica->supplier, order->load->spec, &watcher);
	}
	enter(replica, PHASE(STAGING));
}

static bool may_restart(struct replica *replica)
{
	kvy_time now = clock_now();

	if (now - replica->last_restart > RESTART_MEMORY)
		replica->restarts = 0;
	replica->last_restart = now;
	return ++replica->restarts <= MAX_RESTARTS;
}

static void on_ended(void *context, bool expired, const char *how)
{
	struct replica *replica = context;
	Kvy__Replica__Phase phase = replica->status.phase;
	struct error error;

	replica->process = NULL;
	timer_stop(replica->drain);
	if (phase == PHASE(STOPPING)) {
		obey(replica);
	} else if (expired) {
		char *message = budget_expiry_message(&replica->budget, replica->order->model,
		                                      replica->replicas->host.node);

		error_format(&replica->failure, "%s", message);
		free(message);
		give_up(replica);
	} else if (phase == PHASE(READY) && may_restart(replica)) {
		log_warn("restarting model %s: %s", replica->order->model, how);
		if (staging_is_intact(replica->staging, &error))
			load(replica);
		else
			fail_to(replica, "restart", error.message);
	} else {
		fail_to(replica, phase == PHASE(READY) ? "keep running" : "load", how);
	}
}

static void stop_engine(void *context)
{
	struct replica *replica = context;

	if (replica->process && replica->status.phase == PHASE(STOPPING))
		process_stop(replica->process);
}

static struct replica *find(struct replicas *replicas, const char *model)
{
	struct replica *replica;

	DL_FOREACH (replicas->list, replica)
		if (strcasecmp(replica->order->model, model) == 0)
			break;
	return replica;
}

static struct replica *add(struct replicas *replicas)
{
	const struct replica_host *host = &replicas->host;
	struct replica *replica = xcalloc(1, sizeof(*replica));

	replica->replicas = replicas;
	kvy__replica__init(&replica->status);
	replica->supplier.supply = host->supply;
	replica->proxies = (struct proxies){
		.host = host, .http = replicas->http, .idle = stop_engine, .context = replica};
	replica->drain = timer_new(host->loop, stop_engine, replica);
	DL_APPEND(replicas->list, replica);
	return replica;
}

static bool runs(const struct replica *replica, ProtobufCBinaryData spec_digest)
{
	const Kvy__Model *model = replica->present ? replica->order->load : NULL;

	return model && bytes_equal(model->spec_digest, spec_digest);
}

static bool check_order(struct replicas *replicas, const struct replica *replica,
                        const Kvy__Order *order, struct error *error)
{
	const Kvy__Model *model = order->load;
	struct replica_report report;

	if (replica && order->revision < replica->order->revision)
		return fail(error, "node %s has a newer order for model %s", replicas->host.node,
		            order->model);
	if (!model)
		return true;
	if (!model->spec || !order->budget || model->spec->revision.len != DIGEST_SIZE ||
	    model->spec_digest.len != DIGEST_SIZE)
		return fail(error, "the order is malformed");
	replicas_report(replicas, &report);
	if (report.count == MAX_REPLICAS && !(replica && replica->present))
		return fail(error, "node %s has its limit of %d models; unload one",
		            replicas->host.node, MAX_REPLICAS);
	return true;
}

bool replicas_order(struct replicas *replicas, const Kvy__Order *order, const char *frontend,
                    struct error *error)
{
	struct replica *replica = find(replicas, order->model);

	if (!check_order(replicas, replica, order, error))
		return false;
	if (!replica)
		replica = add(replicas);
	Kvy__Replica__Phase phase = replica->status.phase;
	/* A repeated order changes nothing, and a new owner adopts a load with its clock running.
	 */
	bool adopts = order->load && runs(replica, order->load->spec_digest) &&
	              (phase != PHASE(FAILED) || order->revision == replica->order->revision);
	message_free(replica->order);
	replica->order = message_clone(order);
	replica->supplier.model = replica->order->model;
	supplier_direct(&replica->supplier, frontend);
	if (adopts)
		return true;
	if (!replica->process) {
		obey(replica);
	} else if (phase != PHASE(STOPPING)) {
		replica->status.phase = PHASE(STOPPING);
		timer_once(replica->drain, replica->proxies.list ? DRAIN_PATIENCE : 0);
	}
	return true;
}

void replicas_serve(struct replicas *replicas, struct stream *stream, const void *data, size_t size)
{
	Kvy__InferRequest *request = message_unpack(&kvy__infer_request__descriptor, data, size);
	struct replica *replica = request ? find(replicas, request->model) : NULL;

	if (replica && runs(replica, request->spec_digest) && replica->status.phase == PHASE(READY))
		proxy_start(&replica->proxies, process_address(replica->process), stream, request);
	else
		stream_end(stream, "the model is not loaded there");
	message_free(request);
}

static Kvy__Replica *status_of(struct replica *replica)
{
	const Kvy__Model *model = replica->order->load;
	Kvy__Replica *status = &replica->status;

	status->model = replica->order->model;
	status->spec_digest = model ? model->spec_digest : (ProtobufCBinaryData){0};
	status->order_revision = replica->order->revision;
	status->budget = &replica->budget;
	status->staged_bytes = replica->staging ? staging_bytes(replica->staging) : 0;
	status->loading_ms =
		replica->process ? (uint64_t)(process_loading_time(replica->process) / MILLISECOND)
				 : 0;
	status->pid = replica->process ? (uint32_t)process_pid(replica->process) : 0;
	status->error = replica->failure.message;
	return status;
}

void replicas_report(struct replicas *replicas, struct replica_report *report)
{
	struct replica *replica;

	*report = (struct replica_report){.has_engine = builtin_is_installed(&replicas->builtin)};
	DL_FOREACH (replicas->list, replica) {
		if (!replica->present)
			continue;
		report->replicas[report->count++] = status_of(replica);
		report->changing |= replica->status.phase <= PHASE(LOADING);
	}
}

struct replicas *replicas_create(const struct replica_host *host, struct error *error)
{
	struct replicas *replicas = xcalloc(1, sizeof(*replicas));

	replicas->host = *host;
	replicas->http = http_client_create(host->loop);
	if (builtin_init(&replicas->builtin, &replicas->host, replicas->http, error))
		return replicas;
	replicas_destroy(replicas);
	return NULL;
}

void replicas_destroy(struct replicas *replicas)
{
	struct replica *replica, *next;

	if (!replicas)
		return;
	DL_FOREACH_SAFE (replicas->list, replica, next) {
		process_destroy(replica->process);
		staging_release(replica->staging);
		timer_free(replica->drain);
		message_free(replica->order);
		free(replica);
	}
	builtin_finish(&replicas->builtin);
	http_client_destroy(replicas->http);
	free(replicas);
}
