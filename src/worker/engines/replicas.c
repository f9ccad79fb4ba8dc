#include "worker/engines/replicas.h"
#include "base/message.h"
#include "worker/engines/replica.h"

#include <strings.h>
#include <unistd.h>
#include <utlist.h>

#define UNLOAD_TIMEOUT (30 * SECOND)
#define ROLLOVER_TIMEOUT (10 * MINUTE)
#define EXIT_TIMEOUT (15 * SECOND)

/* What outlives a model's replicas. */
struct model_history {
	char *model;
	uint64_t revision; /* of the latest order */
	struct log_buffer logs;
	struct model_history *next;
};

static struct model_history *find_history(const struct replicas *replicas, const char *model)
{
	struct model_history *history;

	LL_FOREACH (replicas->histories, history)
		if (strcasecmp(history->model, model) == 0)
			break;
	return history;
}

static struct replica *find_replica(const struct replicas *replicas,
                                    ProtobufCBinaryData spec_digest)
{
	struct replica *replica;

	DL_FOREACH (replicas->list, replica)
		if (replica->status.phase != PHASE(STOPPING) &&
		    bytes_equal(replica->order->load->spec_digest, spec_digest))
			break;
	return replica;
}

/* Whether the order ends this replica. A newer order retries a failed one. */
static bool displaces(const Kvy__Order *order, const struct replica *replica)
{
	ProtobufCBinaryData digest = replica->order->load->spec_digest;

	if (strcasecmp(order->model, replica->order->model) != 0)
		return false;
	if (!order->load ||
	    (replica->status.phase == PHASE(FAILED) && order->revision > replica->order->revision))
		return true;
	return !bytes_equal(digest, order->load->spec_digest) &&
	       !bytes_equal(digest, order->load->previous_digest);
}

/* Finds room for a new replica, before a byte is staged. */
static bool admit(const struct replicas *replicas, const Kvy__Order *order,
                  struct replica_room *room, struct error *error)
{
	const Kvy__Resources *resources = &replicas->resources.message;
	const Kvy__ModelSpec *spec = order->load->spec;
	struct room now = {.resources = resources};
	struct room soon = now;
	const struct replica *replica;
	size_t count = 0;

	DL_FOREACH (replicas->list, replica) {
		count++;
		if (replica->status.phase != PHASE(FAILED))
			room_take(&now, &replica->status);
		if (replica_is_live(&replica->status) && !displaces(order, replica))
			room_take(&soon, &replica->status);
	}
	if (count >= MAX_REPLICAS)
		return fail(error, "has its limit of %d models; unload one", MAX_REPLICAS);
	if (!resources_suit(resources, order->load, error))
		return false;
	room->needs_freed_room = !room_fits(&now, spec, &room->devices, error);
	room->shared_devices = room_shared_devices(&soon, spec);
	if (room->needs_freed_room && !room_fits(&soon, spec, &room->devices, error))
		return false;
	room->allowance = room_allowance(room->needs_freed_room ? &soon : &now, spec,
	                                 room->devices | room->shared_devices);
	return true;
}

bool replicas_order(struct replicas *replicas, const Kvy__Order *order, const char *frontend,
                    struct error *error)
{
	struct model_history *history = find_history(replicas, order->model);
	const Kvy__Model *model = order->load;
	struct replica *replica, *next;
	struct replica_room room = {0};

	if (history && order->revision < history->revision)
		return fail(error, "node %s has a newer order for model %s", replicas->host.node,
		            order->model);
	if (model && (!model->spec || !model->policy || !order->budget ||
	              model->spec_digest.len != DIGEST_SIZE))
		return fail(error, "the order is malformed");
	/*
	 * A repeated order changes nothing, and a new owner adopts a load with its clock running.
	 */
	struct replica *wanted = model ? find_replica(replicas, model->spec_digest) : NULL;
	if (wanted && displaces(order, wanted))
		wanted = NULL;
	if (model && !wanted && !admit(replicas, order, &room, error))
		return fail_within(error, "model %s cannot run on node %s", order->model,
		                   replicas->host.node);
	if (!history) {
		history = xcalloc(1, sizeof(*history));
		history->model = xstrdup(order->model);
		LL_PREPEND(replicas->histories, history);
	}
	history->revision = order->revision;
	DL_FOREACH_SAFE (replicas->list, replica, next)
		if (displaces(order, replica))
			replica_stop(replica, model ? ROLLOVER_TIMEOUT : UNLOAD_TIMEOUT);
	if (model && !wanted)
		wanted = replica_create(replicas, &history->logs, &room);
	if (wanted)
		replica_take_order(wanted, order, frontend);
	return true;
}

void replicas_serve(struct replicas *replicas, struct stream *stream, const void *data, size_t size)
{
	Kvy__InferRequest *request = message_unpack(&kvy__infer_request__descriptor, data, size);
	struct replica *replica = request ? find_replica(replicas, request->spec_digest) : NULL;

	if (replica && replica->status.phase == PHASE(READY) &&
	    supervisor_is_up(replica->supervisor))
		proxy_start(&replica->proxies, supervisor_launch(replica->supervisor), stream,
		            request);
	else
		stream_end(stream, NULL); /* no reply at all: it is not loaded here */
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

/* Asked at each heartbeat, so that installing what is missing needs no restart. */
static bool has_builtin(const struct replicas *replicas)
{
	const char *engine = replicas->launcher.builtin;
	struct error ignored;

	return access(engine, X_OK) == 0 &&
	       resources_check_llama_server(replicas->host.settings, engine, &ignored);
}

bool replicas_report(struct replicas *replicas, Kvy__Heartbeat *heartbeat,
                     Kvy__Replica *list[MAX_REPLICAS])
{
	struct replica *replica;
	bool starting = false;

	if (replicas->checkpoints_stale)
		replicas->checkpoint_count = checkpoint_cache_list(
			downloader_cache(replicas->host.downloader), replicas->checkpoints,
			COUNT_OF(replicas->checkpoints));
	replicas->checkpoints_stale = false;
	replicas->resources.message.has_builtin = has_builtin(replicas);
	heartbeat->resources = &replicas->resources.message;
	heartbeat->checkpoints = replicas->checkpoints;
	heartbeat->n_checkpoints = replicas->checkpoint_count;
	heartbeat->replicas = list;
	DL_FOREACH (replicas->list, replica) {
		list[heartbeat->n_replicas++] = replica_status(replica);
		starting |= replica_is_starting(&replica->status);
	}
	/* Every change of phase is reported at once, so this gives it back in time. */
	replicas_borrow_vram(replicas);
	return starting;
}

struct replicas *replicas_create(const struct replica_host *host, struct error *error)
{
	struct replicas *replicas = xcalloc(1, sizeof(*replicas));

	replicas->host = *host;
	replicas->http = http_client_create(host->loop);
	replicas->checkpoints_stale = true;
	if (resources_find(&replicas->resources, host->settings, host->node, ram_measure(""),
	                   error) &&
	    launcher_init(&replicas->launcher, &replicas->host, &replicas->resources.message,
	                  error))
		return replicas;
	replicas_destroy(replicas);
	return NULL;
}

void replicas_destroy(struct replicas *replicas)
{
	kvy_time deadline = clock_now() + EXIT_TIMEOUT;
	struct replica *replica, *next;
	struct model_history *history, *following;

	if (!replicas)
		return;
	DL_FOREACH_SAFE (replicas->list, replica, next)
		replica_stop(replica, 0);
	while (replicas->list && clock_now() < deadline)
		loop_run_for(replicas->host.loop, 10 * MILLISECOND);
	DL_FOREACH_SAFE (replicas->list, replica, next)
		replica_destroy(replica);
	LL_FOREACH_SAFE (replicas->histories, history, following) {
		log_buffer_finish(&history->logs);
		free(history->model);
		free(history);
	}
	launcher_finish(&replicas->launcher);
	resources_finish(&replicas->resources);
	http_client_destroy(replicas->http);
	free(replicas);
}
