#include "frontend/policy/dispatch.h"
#include "base/text.h"
#include "frontend/policy/features.h"
#include "frontend/policy/place.h"
#include "frontend/policy/route.h"
#include "frontend/state/roles.h"
#include "model/room.h"

#include <stdio.h>
#include <sys/param.h>

#define BACK_OFF (500 * MILLISECOND)
#define TRIED_TIMEOUT (2 * SECOND) /* after the back-off, while the other replicas are full */
#define ABSENCE_TIMEOUT (20 * SECOND)
#define URGENT_AFTER (2 * SECOND)
#define BUSY_TIMEOUT (5 * SECOND)
#define RECONNECT_TIMEOUT (2 * SECOND)
#define TROUBLE_TIMEOUT (5 * SECOND) /* most elections of a JetStream leader are shorter */
/* A request waits for the holder of its prefix at most so many times as long as that saves. */
#define HOLDER_WAIT_FACTOR 2
#define UNMEASURED_HOLDER_WAIT SECOND /* where an engine's speed is not known */
#define MIN_STANDBY_WAIT SECOND /* by when a heartbeat has told of the slots that others took */

/* A request goes to the first of these that has a replica. */
enum preference {
	PREFER_HEALTHY,
	PREFER_BUSY,
	PREFER_TRIED,
	PREFER_SILENT,
	PREFER_NEVER,
};

struct route_choice {
	struct replica_endpoint *endpoint; /* or NULL */
	struct model_revision revision;
	kvy_duration prefill;
	size_t uncached; /* bytes of text */
};

/* The replicas among which one routing chooses. */
struct route_filter {
	enum preference preference;
	bool only_open, only_with_room, only_preferred;
};

static bool has_tried(const struct dispatch *dispatch, const struct node *node)
{
	for (size_t i = 0; i < dispatch->tried_count; i++)
		if (dispatch->tried[i] == node)
			return true;
	return false;
}

/* A node where it failed may have long been idle, while it waits for room on another. */
static void forget_old_tries(struct dispatch *dispatch, kvy_time now)
{
	if (now - dispatch->retry_at >= TRIED_TIMEOUT)
		dispatch->tried_count = 0;
}

static bool is_silent(const struct replica_endpoint *endpoint)
{
	return endpoint->replica && endpoint->replica->health == KVY__REPLICA__HEALTH__SILENT;
}

bool dispatch_reaches(const struct dispatch *dispatch, const struct replica_endpoint *endpoint)
{
	return endpoint->ready && endpoint->node->online &&
	       access_allows_node(dispatch->tenant, endpoint->node);
}

static bool may_take(const struct dispatch *dispatch, const Kvy__Model *model,
                     const Kvy__ModelSpec *spec, const struct node *node)
{
	if (node->draining || !node_has_feature(node, spec, dispatch->feature))
		return false;
	return *dispatch->pinned ? strcmp(dispatch->pinned, node->name) == 0
	                         : !node_only_prefills(node, model);
}

static enum preference preference_for(const struct dispatch *dispatch, const Kvy__Model *model,
                                      const Kvy__ModelSpec *spec,
                                      const struct replica_endpoint *endpoint)
{
	const struct node *node = endpoint->node;

	if (!may_take(dispatch, model, spec, node))
		return PREFER_NEVER;
	if (is_silent(endpoint))
		return PREFER_SILENT;
	if (has_tried(dispatch, node))
		return PREFER_TRIED;
	return endpoint->replica->health == KVY__REPLICA__HEALTH__BUSY ? PREFER_BUSY
	                                                               : PREFER_HEALTHY;
}

static enum access_result check_access(const struct dispatch *dispatch, const Kvy__ModelSpec *spec)
{
	return dispatch->tenant
	               ? access_check(spec, dispatch->tenant, dispatch->path, dispatch->is_json)
	               : ACCESS_ALLOWED;
}

static size_t count_ready(const struct cluster *cluster, const Kvy__Model *model,
                          struct model_revision revision)
{
	size_t count = 0;

	ENDPOINTS_EACH (endpoint, cluster, revision.spec_digest)
		count += endpoint->ready && node_is_active(endpoint->node) &&
		         !node_only_prefills(endpoint->node, model);
	return count;
}

/*
 * Those that take the request, the preferred one first. That is the newest, so that a conversation
 * changes revision once. After a halt it is the one that most nodes were left with.
 */
static struct model_revisions list_revisions(const struct cluster *cluster,
                                             const struct dispatch *dispatch,
                                             const Kvy__Model *model)
{
	struct model_revisions all = model_revisions(model), list = {.count = 0};

	if (dispatch->insist || (model->reached && model_is_updating(model))) {
		all.count = 1;
	} else if (model_is_halted(model) && count_ready(cluster, model, all.items[1]) >=
	                                             count_ready(cluster, model, all.items[0])) {
		all.items[1] = all.items[0];
		all.items[0] = model_target(model);
	}
	for (size_t i = 0; i < all.count; i++)
		if (check_access(dispatch, all.items[i].spec) == ACCESS_ALLOWED)
			list.items[list.count++] = all.items[i];
	return list;
}

static void swap(struct candidate **list, size_t a, size_t b)
{
	struct candidate *first = list[a];

	list[a] = list[b];
	list[b] = first;
}

bool endpoint_is_unloading(const struct cluster *cluster, const struct replica_endpoint *endpoint)
{
	return job_status(cluster, endpoint->node, endpoint->replica->model).state == JOB_UNLOADING;
}

/* Jobs are slow to look up and seldom in the way, so only the winner's is. */
static struct route_choice route_within(const struct cluster *cluster,
                                        const struct dispatch *dispatch, const Kvy__Model *model,
                                        struct model_revision revision, struct route_filter filter,
                                        kvy_time now)
{
	static const struct prefix_hashes none;
	struct candidate *list[MAX_NODES];
	struct routing routing = {.directory = cluster->directory,
	                          .prefixes = dispatch->prefixes ? dispatch->prefixes : &none,
	                          .candidates = list,
	                          .now = now};

	ENDPOINTS_EACH (endpoint, cluster, revision.spec_digest) {
		if (!dispatch_reaches(dispatch, endpoint))
			continue;
		list[routing.count++] = &endpoint->candidate;
		if (preference_for(dispatch, model, revision.spec, endpoint) == filter.preference &&
		    (!filter.only_preferred ||
		     preference_matches(&dispatch->preferred, endpoint->node)) &&
		    (!filter.only_open || endpoint_is_open(endpoint, dispatch->tenant)) &&
		    (!filter.only_with_room || endpoint_has_room(endpoint)))
			swap(list, routing.serving++, routing.count - 1);
	}
	if (routing.serving > 0 && dispatch->prefixes)
		prefix_hash_set_model(dispatch->prefixes, revision.spec_digest.data);
	while (routing.serving > 0) {
		struct route_result found = revision.spec->server ? route_by_affinity(&routing)
		                                                  : route_by_time(&routing);
		struct replica_endpoint *endpoint = (struct replica_endpoint *)list[found.index];

		if (!endpoint_is_unloading(cluster, endpoint))
			return (struct route_choice){endpoint, revision, found.prefill,
			                             found.uncached};
		swap(list, found.index, --routing.serving);
	}
	return (struct route_choice){0};
}

static double occupancy(const struct replica_endpoint *endpoint)
{
	return candidate_requests(&endpoint->candidate) / endpoint->candidate.slots;
}

/* The first replica of a new revision must not get a whole fleet's requests. */
static struct route_choice route_revisions(const struct cluster *cluster,
                                           const struct dispatch *dispatch, const Kvy__Model *model,
                                           const struct model_revisions *revisions,
                                           struct route_filter filter, kvy_time now)
{
	struct route_choice best = {0};

	for (size_t i = 0; i < revisions->count; i++) {
		struct route_choice next =
			route_within(cluster, dispatch, model, revisions->items[i], filter, now);

		if (next.endpoint &&
		    (!best.endpoint || occupancy(next.endpoint) < occupancy(best.endpoint)))
			best = next;
		if (best.endpoint && occupancy(best.endpoint) < 1)
			break;
	}
	return best;
}

static bool is_full_for(const struct dispatch *dispatch, const struct replica_endpoint *endpoint)
{
	return dispatch->tenant && !endpoint_is_open(endpoint, dispatch->tenant);
}

/* The router's guess of when a slot frees can be far off, so the wait is bounded by its gain. */
static kvy_duration holder_wait(struct route_choice holder, struct route_choice open)
{
	if (holder.revision.spec->server)
		return holder.uncached < open.uncached ? UNMEASURED_HOLDER_WAIT : 0;
	return HOLDER_WAIT_FACTOR * (open.prefill - holder.prefill);
}

/* Only while a preferred replica has room, so that a request never queues for its preference. */
static bool can_keep_to_preferred(const struct cluster *cluster, const struct dispatch *dispatch,
                                  const Kvy__Model *model, const struct model_revisions *revisions,
                                  kvy_time now)
{
	const struct route_filter filter = {PREFER_HEALTHY, .only_with_room = true,
	                                    .only_preferred = true};

	return dispatch->preferred.count &&
	       route_revisions(cluster, dispatch, model, revisions, filter, now).endpoint;
}

/* A replica that is full is the result only while the request should wait. */
static struct route_choice route(const struct cluster *cluster, struct dispatch *dispatch,
                                 const Kvy__Model *model, kvy_time now)
{
	const struct model_revisions revisions = list_revisions(cluster, dispatch, model);
	struct route_filter filter = {
		.preference = PREFER_HEALTHY,
		.only_preferred = can_keep_to_preferred(cluster, dispatch, model, &revisions, now)};
	struct route_choice best =
		route_revisions(cluster, dispatch, model, &revisions, filter, now);

	while (!best.endpoint && ++filter.preference < PREFER_NEVER)
		best = route_revisions(cluster, dispatch, model, &revisions, filter, now);
	dispatch->awaited = NULL;
	if (!best.endpoint || !is_full_for(dispatch, best.endpoint))
		return best;
	filter.only_open = true;
	struct route_choice open =
		route_revisions(cluster, dispatch, model, &revisions, filter, now);
	if (!open.endpoint)
		return best;
	if (!dispatch->awaiting_since)
		dispatch->awaiting_since = now;
	if (now - dispatch->awaiting_since >= holder_wait(best, open))
		return open;
	dispatch->awaited = best.endpoint;
	return best;
}

/* A failure of an update's new revision halts the update, and the request then gets the old one. */
static bool outlasts_failure(const struct dispatch *dispatch, const Kvy__Model *model)
{
	return model_is_updating(model) && !dispatch->insist;
}

/* What became of the job that this dispatch was waiting for. */
static bool check_awaited(const struct dispatch *dispatch, const Kvy__Model *model,
                          const struct job_status *status, struct error *error)
{
	const Kvy__Job *job = status->job;

	if (!job || status->record->revision <= dispatch->since)
		return true;
	if (job_has_failed(job, model_target(model).spec_digest))
		return outlasts_failure(dispatch, model) || fail(error, "%s", job->error);
	return job->goal != GOAL_UNLOAD ||
	       fail(error, "the load of model %s on node %s was cancelled", job->model, job->node);
}

/* Thousands may wait for one load, and none of them need look at the other nodes. */
static bool awaits_running_load(const struct cluster *cluster, const struct dispatch *dispatch,
                                const Kvy__Model *model, const struct job_status *status)
{
	const struct node *node = dispatch->node;

	return node_is_active(node) && access_allows_node(dispatch->tenant, node) &&
	       status->state == JOB_LOADING &&
	       (!cluster->trouble || node_runs(node, model_target(model).spec_digest));
}

/* A node that was loading may be back, or a busy model idle, in a moment. */
static bool is_worth_waiting(const struct cluster *cluster, struct dispatch *dispatch,
                             const Kvy__Model *model, enum placement_rank rank, kvy_time now)
{
	if (dispatch->node && !dispatch->node->online &&
	    now - dispatch->node->heard < ABSENCE_TIMEOUT)
		return true;
	if (rank == RANK_UNFIT && cluster_is_known(cluster, now))
		return false;
	/* The update replaces the old replica in its turn. */
	if (dispatch->insist && model_is_updating(model))
		return true;
	if (!dispatch->busy_since)
		dispatch->busy_since = now;
	return now - dispatch->busy_since < BUSY_TIMEOUT;
}

static enum dispatch_result await_jetstream(const struct cluster *cluster,
                                            struct dispatch *dispatch, const Kvy__Model *model,
                                            kvy_time now, struct error *error)
{
	if (!dispatch->troubled_since)
		dispatch->troubled_since = cluster->trouble_since;
	if (now - dispatch->troubled_since < TROUBLE_TIMEOUT)
		return DISPATCH_PENDING;
	error_format(error, "model %s cannot be loaded now: %s", model->spec->name,
	             cluster->trouble);
	return DISPATCH_UNAVAILABLE;
}

static struct placement_request request_of(const struct dispatch *dispatch, const Kvy__Model *model,
                                           kvy_time now)
{
	return (struct placement_request){.model = model,
	                                  .now = now,
	                                  .pinned = dispatch->pinned,
	                                  .tenant = dispatch->tenant,
	                                  .preferred = &dispatch->preferred,
	                                  .feature = dispatch->feature};
}

static enum dispatch_result await_load(const struct cluster *cluster, struct dispatch *dispatch,
                                       const Kvy__Model *model, kvy_time now,
                                       struct actions *actions, struct error *error)
{
	struct placement_request request = request_of(dispatch, model, now);

	request.insist = dispatch->insist;
	request.urgent = dispatch->busy_since && now - dispatch->busy_since >= URGENT_AFTER;
	struct placement choice = placement_choose(cluster, &request);

	if (choice.rank >= RANK_BUSY) {
		if (is_worth_waiting(cluster, dispatch, model, choice.rank, now))
			return DISPATCH_PENDING;
		placement_explain(cluster, &request, error);
		return DISPATCH_UNAVAILABLE;
	}
	if (choice.rank == RANK_JUST_FAILED && !outlasts_failure(dispatch, model)) {
		error_format(error, "%s", choice.job.job->error);
		return DISPATCH_FAILED;
	}
	if (choice.rank <= RANK_COLD && dispatch->node != choice.node) {
		dispatch->since = choice.job.record ? choice.job.record->revision : 0;
		dispatch->node = choice.node;
	}
	if (cluster->trouble && !(choice.rank == RANK_LOADING &&
	                          node_runs(choice.node, model_target(model).spec_digest)))
		return await_jetstream(cluster, dispatch, model, now, error);
	placement_pursue(cluster, &request, &choice, actions);
	return DISPATCH_PENDING;
}

/* Where --max-replicas leaves room, later requests get a replica on a node that this one prefers.
 */
static void load_on_preferred(const struct cluster *cluster, const struct dispatch *dispatch,
                              const Kvy__Model *model, kvy_time now, struct actions *actions)
{
	struct placement_request request = request_of(dispatch, model, now);
	size_t count = 0;

	if (!dispatch->preferred.count || *dispatch->pinned || !model->policy->max_replicas ||
	    model->previous || cluster->trouble || !cluster_is_known(cluster, now))
		return;
	ENDPOINTS_EACH (endpoint, cluster, model->spec_digest) {
		if (!endpoint->ready || !node_is_active(endpoint->node) ||
		    node_only_prefills(endpoint->node, model))
			continue;
		if (++count == model->policy->max_replicas ||
		    preference_matches(&dispatch->preferred, endpoint->node))
			return;
	}
	request.only_preferred = request.is_optional = true;
	struct placement choice = placement_choose(cluster, &request);
	placement_pursue(cluster, &request, &choice, actions);
}

static enum dispatch_result take_route(struct dispatch *dispatch, struct route_choice choice,
                                       kvy_time now)
{
	if (has_tried(dispatch, choice.endpoint->node) && now < dispatch->retry_at)
		return DISPATCH_PENDING;
	if (is_full_for(dispatch, choice.endpoint)) {
		/* Any load that it was waiting for has ended. */
		dispatch->node = NULL;
		dispatch->busy_since = dispatch->troubled_since = 0;
		forget_old_tries(dispatch, now);
		return DISPATCH_QUEUED;
	}
	if (dispatch->prefixes)
		prefix_hash_set_model(dispatch->prefixes, choice.revision.spec_digest.data);
	dispatch->is_standby = !endpoint_has_room(choice.endpoint);
	dispatch->uncached_tokens =
		(size_t)((float)choice.uncached * choice.endpoint->candidate.byte_tokens);
	dispatch->node = choice.endpoint->node;
	dispatch->endpoint = choice.endpoint;
	dispatch->revision = choice.revision;
	dispatch->prefill = choice.prefill;
	return DISPATCH_READY;
}

enum dispatch_result dispatch_poll(const struct cluster *cluster, struct dispatch *dispatch,
                                   const Kvy__Model *model, kvy_time now, struct actions *actions,
                                   struct error *error)
{
	struct route_choice choice = route(cluster, dispatch, model, now);

	if (choice.endpoint && cluster->connected) {
		enum dispatch_result result = take_route(dispatch, choice, now);

		if (result == DISPATCH_READY)
			load_on_preferred(cluster, dispatch, model, now, actions);
		return result;
	}
	/* Before any load, so that a request which would be refused starts none. */
	dispatch->refusal = check_access(dispatch, model_target(model).spec);
	if (dispatch->refusal != ACCESS_ALLOWED)
		return DISPATCH_REFUSED;
	if (dispatch->node) {
		const struct job_status job =
			job_status(cluster, dispatch->node, model->spec->name);

		if (!check_awaited(dispatch, model, &job, error))
			return DISPATCH_FAILED;
		/* The load goes on through an outage of NATS, and so may the wait for it. */
		if (awaits_running_load(cluster, dispatch, model, &job) ||
		    (!cluster->connected && now - dispatch->node->heard < ABSENCE_TIMEOUT))
			return DISPATCH_PENDING;
	}
	if (cluster->connected)
		return await_load(cluster, dispatch, model, now, actions, error);
	error_format(error, NATS_LOST);
	return now - cluster->disconnected_since < RECONNECT_TIMEOUT ? DISPATCH_PENDING
	                                                             : DISPATCH_UNAVAILABLE;
}

bool dispatch_pin(const struct cluster *cluster, struct dispatch *dispatch, const char *name,
                  struct error *error)
{
	char *clean = text_lower(text_trimmed_copy(name));
	bool valid = !*clean || cluster_node(cluster, clean) ||
	             records_value(cluster->records, RECORD_NODE, clean, NULL);

	if (valid)
		snprintf(dispatch->pinned, sizeof(dispatch->pinned), "%s", clean);
	free(clean);
	return valid || fail(error, "there is no node named %.80s; see `kvyard node ls`", name);
}

bool dispatch_has_alternative(const struct cluster *cluster, const struct dispatch *dispatch,
                              const Kvy__Model *model)
{
	const struct model_revisions revisions = list_revisions(cluster, dispatch, model);

	if (!cluster->connected || dispatch->tried_count == DISPATCH_MAX_TRIED)
		return false;
	for (size_t i = 0; i < revisions.count; i++)
		ENDPOINTS_EACH (endpoint, cluster, revisions.items[i].spec_digest)
			if (endpoint->node != dispatch->node &&
			    dispatch_reaches(dispatch, endpoint) &&
			    preference_for(dispatch, model, revisions.items[i].spec, endpoint) <=
			            PREFER_BUSY &&
			    !endpoint_is_unloading(cluster, endpoint))
				return true;
	return false;
}

bool dispatch_is_stranded(const struct dispatch *dispatch)
{
	return !dispatch->node->online || is_silent(dispatch->endpoint);
}

bool dispatch_should_move(const struct cluster *cluster, const struct dispatch *dispatch,
                          const Kvy__Model *model, kvy_time now)
{
	const struct placement_request request = request_of(dispatch, model, now);

	return dispatch_has_alternative(cluster, dispatch, model) ||
	       (!dispatch->node->online && cluster_is_known(cluster, now) && !cluster->trouble &&
	        placement_choose(cluster, &request).rank < RANK_JUST_FAILED);
}

bool dispatch_recall(const struct cluster *cluster, struct dispatch *dispatch,
                     const Kvy__Model *model, kvy_duration waited, kvy_time now)
{
	if (waited < MIN_STANDBY_WAIT || !cluster->connected)
		return false;
	forget_old_tries(dispatch, now);
	const struct model_revisions revisions = list_revisions(cluster, dispatch, model);
	const struct route_filter filter = {
		PREFER_HEALTHY, .only_with_room = true,
		.only_preferred = can_keep_to_preferred(cluster, dispatch, model, &revisions, now)};
	struct route_choice other =
		route_revisions(cluster, dispatch, model, &revisions, filter, now);

	return other.endpoint && other.endpoint != dispatch->endpoint &&
	       waited >= HOLDER_WAIT_FACTOR * (other.prefill - dispatch->prefill) &&
	       take_route(dispatch, other, now) == DISPATCH_READY;
}

void dispatch_back_off(struct dispatch *dispatch, kvy_time now)
{
	if (!has_tried(dispatch, dispatch->node)) {
		dispatch->tried_count = MIN(dispatch->tried_count + 1, DISPATCH_MAX_TRIED);
		dispatch->tried[dispatch->tried_count - 1] = dispatch->node;
	}
	dispatch->retry_at = now + BACK_OFF;
	dispatch->busy_since = dispatch->troubled_since = 0;
	dispatch->node = NULL;
	dispatch->endpoint = NULL;
}
