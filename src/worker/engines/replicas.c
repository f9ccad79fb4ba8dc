#include "worker/engines/replicas.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "base/message.h"
#include "worker/engines/replica.h"

#include <strings.h>
#include <utlist.h>

#define UNLOAD_TIMEOUT (30 * SECOND)
#define ROLLOVER_TIMEOUT (10 * MINUTE)
#define MAX_HISTORIES (2 * MAX_KEPT_REPLICAS)
#define BUILTIN_CHECK_PERIOD (500 * MILLISECOND)
/* More than can be opened between two checks. */
#define AMPLE_DESCRIPTORS 512
#define DESCRIPTORS_CHECK_PERIOD (5 * MILLISECOND)
#define WARNING_PERIOD MINUTE

/* What outlives a model's replicas. The list has the model that was ordered last at its end. */
struct model_history {
	char *model;
	uint64_t revision; /* of the latest order */
	struct log_buffer logs;
	struct model_history *prev, *next;
};

static struct model_history *find_history(const struct replicas *replicas, const char *model)
{
	struct model_history *history;

	DL_FOREACH (replicas->histories, history)
		if (strcasecmp(history->model, model) == 0)
			break;
	return history;
}

static void history_destroy(struct replicas *replicas, struct model_history *history)
{
	DL_DELETE(replicas->histories, history);
	replicas->history_count--;
	log_buffer_finish(&history->logs);
	free(history->model);
	free(history);
}

static bool has_replica(const struct replicas *replicas, const struct model_history *history)
{
	const struct replica *replica;

	DL_FOREACH (replicas->list, replica)
		if (replica->logs == &history->logs)
			return true;
	return false;
}

static struct model_history *history_create(struct replicas *replicas, const char *model)
{
	struct model_history *history, *next;

	DL_FOREACH_SAFE (replicas->histories, history, next)
		if (replicas->history_count >= MAX_HISTORIES && !has_replica(replicas, history))
			history_destroy(replicas, history);
	history = xcalloc(1, sizeof(*history));
	history->model = xstrdup(model);
	DL_APPEND(replicas->histories, history);
	replicas->history_count++;
	return history;
}

static struct model_history *record_order(struct replicas *replicas, struct model_history *history,
                                          const Kvy__Order *order)
{
	if (history) {
		DL_DELETE(replicas->histories, history);
		DL_APPEND(replicas->histories, history);
	} else {
		history = history_create(replicas, order->model);
	}
	history->revision = order->revision;
	return history;
}

size_t replicas_count(const struct replicas *replicas)
{
	const struct replica *replica;
	size_t count;

	DL_COUNT(replicas->list, replica, count);
	return count;
}

void replicas_list(struct replicas *replicas, struct replica_list *list)
{
	struct replica *replica;

	list->count = 0;
	DL_FOREACH (replicas->list, replica)
		list->items[list->count++] = replica_status(replica);
}

static Kvy__FreeMemory *measure_memory(struct replicas *replicas)
{
	const struct store_usage usage = store_usage(block_service_store(replicas->host.blocks));

	return free_memory_measure(&replicas->free_memory, usage.vram_reserved);
}

static bool find_room(struct replicas *replicas, const Kvy__Order *order, struct replica_room *room,
                      struct error *error)
{
	struct replica_list list;

	replicas_list(replicas, &list);
	return order_find_room(order, &replicas->resources.message, measure_memory(replicas), &list,
	                       room, error) ||
	       fail_within(error, "model %s cannot run on node %s", order->model,
	                   replicas->host.node);
}

/* A failed replica holds only its error, so the oldest give way to a new replica. */
static void forget_failures(struct replicas *replicas)
{
	size_t count = replicas_count(replicas);
	struct replica *replica, *next;

	DL_FOREACH_SAFE (replicas->list, replica, next) {
		if (count >= MAX_REPLICAS && replica->status.phase == PHASE(FAILED)) {
			replica_destroy(replica);
			count--;
		}
	}
}

bool replicas_order(struct replicas *replicas, const Kvy__Order *order, const char *frontend,
                    struct error *error)
{
	struct model_history *history = find_history(replicas, order->model);
	struct replica *wanted, *replica, *next;
	struct replica_room room = {0};

	if (history && order->revision < history->revision)
		return fail(error, "node %s has a newer order for model %s", replicas->host.node,
		            order->model);
	if (!order_is_valid(order))
		return fail(error, "the order is malformed");
	/* A repeated order changes nothing, and a new owner adopts a running load. */
	DL_FOREACH (replicas->list, wanted)
		if (order_adopts(order, &wanted->status))
			break;
	if (order->load && !wanted && !find_room(replicas, order, &room, error))
		return false;
	history = record_order(replicas, history, order);
	DL_FOREACH_SAFE (replicas->list, replica, next)
		if (order_displaces(order, &replica->status))
			replica_stop(replica, order->load ? ROLLOVER_TIMEOUT : UNLOAD_TIMEOUT);
	if (order->load && !wanted) {
		forget_failures(replicas);
		wanted = replica_create(replicas, &history->logs, &room);
	}
	if (wanted)
		replica_take_order(wanted, order);
	/* The previous revision may be staging too, from a frontend that has gone. */
	DL_FOREACH (replicas->list, replica)
		if (replica->logs == &history->logs)
			download_source_set_frontend(&replica->source, frontend);
	return true;
}

/* A request takes a connection to its engine, and may bring one to the block service. */
static bool has_descriptors(struct replicas *replicas, size_t requests, struct error *error)
{
	if (clock_now() < replicas->descriptors_check_due)
		return true;
	if (descriptors_available(requests + AMPLE_DESCRIPTORS, error))
		replicas->descriptors_check_due = clock_now() + DESCRIPTORS_CHECK_PERIOD;
	if (descriptors_available(requests + 1, error))
		return true;
	if (clock_now() >= replicas->warning_due) {
		log_warn("refusing requests: %s", error->message);
		replicas->warning_due = clock_now() + WARNING_PERIOD;
	}
	return false;
}

void replicas_serve(struct replicas *replicas, struct stream *stream, const void *data, size_t size)
{
	Kvy__InferRequest *request = message_unpack(&kvy__infer_request__descriptor, data, size);
	struct replica *replica, *serving = NULL;
	size_t requests = 0;
	struct error error;

	DL_FOREACH (replicas->list, replica) {
		requests += replica->proxies.count;
		if (request && replica->status.phase == PHASE(READY) &&
		    bytes_equal(replica->status.spec_digest, request->spec_digest))
			serving = replica;
	}
	if (!serving || !supervisor_is_up(serving->supervisor)) {
		stream_end(stream, NULL); /* no reply at all: it is not loaded here */
	} else if (!has_descriptors(replicas, requests, &error)) {
		stream_end(stream, error.message);
	} else {
		proxy_start(&serving->proxies, serving->supervisor, stream, request);
		return;
	}
	message_free(request);
}

void replicas_send_logs(struct replicas *replicas, struct stream *stream, const void *data,
                        size_t size)
{
	Kvy__LogQuery *query = message_unpack(&kvy__log_query__descriptor, data, size);
	const struct model_history *history = query ? find_history(replicas, query->model) : NULL;

	log_buffer_send(history ? &history->logs : NULL, query ? query->after : 0, stream);
	message_free(query);
}

bool replicas_take_labels(struct replicas *replicas, const Kvy__TenantTable *table)
{
	if (table->labels_revision <= replicas->resources.message.labels_revision)
		return false;
	replicas->resources.message.labels_revision = table->labels_revision;
	resources_set_labels(&replicas->resources, table->labels, table->n_labels);
	return true;
}

/* Asked again and again, so that installing what is missing needs no restart. */
static void check_builtin(struct replicas *replicas)
{
	if (clock_now() < replicas->builtin_check_due)
		return;
	replicas->builtin_check_due = clock_now() + BUILTIN_CHECK_PERIOD;
	replicas->resources.message.has_builtin = launcher_has_builtin(&replicas->launcher);
}

bool replicas_report(struct replicas *replicas, Kvy__Heartbeat *heartbeat,
                     struct replica_list *list)
{
	bool starting = false;

	if (replicas->checkpoints_stale)
		replicas->checkpoint_count = checkpoint_cache_list(
			downloader_cache(replicas->host.downloader), replicas->checkpoints,
			COUNT_OF(replicas->checkpoints));
	replicas->checkpoints_stale = false;
	check_builtin(replicas);
	replicas_list(replicas, list);
	replica_list_trim(list);
	heartbeat->resources = &replicas->resources.message;
	heartbeat->checkpoints = replicas->checkpoints;
	heartbeat->n_checkpoints = replicas->checkpoint_count;
	heartbeat->replicas = list->items;
	heartbeat->n_replicas = list->count;
	heartbeat->free_memory = measure_memory(replicas);
	speeds_report(&replicas->speeds, heartbeat);
	for (size_t i = 0; i < list->count; i++)
		starting |= replica_is_starting(list->items[i]);
	/* Every change of phase is reported at once, so this gives it back in time. */
	replicas_claim_vram(replicas);
	return starting;
}

struct replicas *replicas_create(const struct replica_host *host, struct error *error)
{
	struct replicas *replicas = xcalloc(1, sizeof(*replicas));
	const struct ram ram = ram_measure("");

	replicas->host = *host;
	replicas->http = http_client_create(host->loop);
	replicas->file_checks = pool_create(host->loop, 1, MAX_KEPT_REPLICAS);
	replicas->checkpoints_stale = true;
	if (resources_find(&replicas->resources, host->settings, host->node, ram, error) &&
	    launcher_init(&replicas->launcher, host->settings, error)) {
		free_memory_init(&replicas->free_memory, &replicas->resources, host->settings,
		                 GPU_METER_LIBRARY);
		return replicas;
	}
	replicas_destroy(replicas);
	return NULL;
}

void replicas_stop(struct replicas *replicas)
{
	struct replica *replica, *next;

	DL_FOREACH_SAFE (replicas->list, replica, next)
		replica_stop(replica, 0);
}

void replicas_destroy(struct replicas *replicas)
{
	struct replica *replica, *next;
	struct model_history *history, *following;

	if (!replicas)
		return;
	DL_FOREACH_SAFE (replicas->list, replica, next)
		replica_destroy(replica);
	pool_destroy(replicas->file_checks);
	DL_FOREACH_SAFE (replicas->histories, history, following)
		history_destroy(replicas, history);
	launcher_finish(&replicas->launcher);
	free_memory_finish(&replicas->free_memory);
	resources_finish(&replicas->resources);
	http_client_destroy(replicas->http);
	free(replicas);
}
