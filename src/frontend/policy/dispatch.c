#include "frontend/policy/dispatch.h"
#include "base/text.h"
#include "frontend/control/job_run.h"
#include "frontend/policy/access.h"
#include "frontend/policy/place.h"

#define BACK_OFF (500 * MILLISECOND)
#define ABSENCE_TIMEOUT (20 * SECOND)
#define BUSY_TIMEOUT (5 * SECOND)

const Kvy__ModelSpec *serving_spec(const Kvy__Model *model)
{
	return model->previous ? model->previous : model->spec;
}

ProtobufCBinaryData serving_digest(const Kvy__Model *model)
{
	return model->previous ? model->previous_digest : model->spec_digest;
}

static struct replica_endpoint *endpoint_of(struct candidate *candidate)
{
	return (struct replica_endpoint *)candidate;
}

static void swap(struct candidate **list, size_t a, size_t b)
{
	struct candidate *first = list[a];

	list[a] = list[b];
	list[b] = first;
}

/* Lists the replicas that the tenant may use, those that may take the request first. */
static void gather(struct routing *routing, struct candidate **list,
                   struct replica_endpoint *endpoints, const struct dispatch *dispatch)
{
	for (struct replica_endpoint *endpoint = endpoints; endpoint; endpoint = endpoint->next) {
		const struct node *node = endpoint->node;

		if (!endpoint->ready || !node->online ||
		    !access_allows_node(dispatch->tenant, node))
			continue;
		list[routing->count++] = &endpoint->candidate;
		if (!node->draining &&
		    (!*dispatch->pinned || strcmp(dispatch->pinned, node->name) == 0))
			swap(list, routing->serving++, routing->count - 1);
	}
}

/* Jobs are slow to look up and seldom in the way, so only the winner's is. */
static struct replica_endpoint *route(const struct frontend *frontend, struct dispatch *dispatch,
                                      const Kvy__Model *model)
{
	static const struct prefix_hashes none;
	struct candidate *list[MAX_NODES];
	struct routing routing = {.directory = frontend->directory,
	                          .prefixes = dispatch->prefixes ? dispatch->prefixes : &none,
	                          .candidates = list,
	                          .now = clock_now()};
	struct replica_endpoint *last_resort = NULL;

	gather(&routing, list,
	       replica_set_endpoints(frontend,
	                             dispatch->insist ? model->spec_digest : serving_digest(model)),
	       dispatch);
	while (routing.serving > 0) {
		struct route_result found = serving_spec(model)->server
		                                    ? route_by_affinity(&routing)
		                                    : route_by_time(&routing);
		struct replica_endpoint *endpoint = endpoint_of(list[found.index]);

		swap(list, found.index, --routing.serving);
		if (jobs_state(endpoint->node, model->spec->name, NULL) == JOB_UNLOADING)
			continue;
		dispatch->prefill = found.prefill;
		if (endpoint->node != dispatch->avoided)
			return endpoint;
		last_resort = endpoint;
	}
	return last_resort;
}

/* What became of the job that this dispatch was waiting for. */
static bool check_awaited(const struct dispatch *dispatch, const Kvy__Model *model,
                          struct error *error)
{
	const struct record *record;

	jobs_state(dispatch->node, model->spec->name, &record);
	const Kvy__Job *job = record && record->revision > dispatch->since ? record->value : NULL;
	if (job && *job->error && bytes_equal(job->spec_digest, model->spec_digest))
		return fail(error, "%s", job->error);
	if (job && job->goal == GOAL_UNLOAD)
		return fail(error, "the load of model %s on node %s was cancelled", job->model,
		            job->node);
	return true;
}

/* A node that was loading may be back, or a busy model idle, in a moment. */
static bool is_worth_waiting(const struct frontend *frontend, struct dispatch *dispatch,
                             enum placement_rank rank)
{
	kvy_time now = clock_now();

	if (dispatch->node && !dispatch->node->online &&
	    now - dispatch->node->heard < ABSENCE_TIMEOUT)
		return true;
	if (rank == RANK_UNFIT)
		return !fleet_is_known(frontend) && bus_is_connected(frontend->bus);
	if (!dispatch->busy_since)
		dispatch->busy_since = now;
	return now - dispatch->busy_since < BUSY_TIMEOUT;
}

/* Thousands may wait for one load, and none of them need look at the other nodes. */
static bool awaits_running_load(const struct dispatch *dispatch, const Kvy__Model *model)
{
	const struct node *node = dispatch->node;

	return node && node->online && !node->draining &&
	       access_allows_node(dispatch->tenant, node) &&
	       jobs_state(node, model->spec->name, NULL) == JOB_LOADING;
}

static enum dispatch_result await_load(struct frontend *frontend, struct dispatch *dispatch,
                                       const Kvy__Model *model, struct error *error)
{
	const struct placement_request request = {model, dispatch->pinned, dispatch->insist, false,
	                                          dispatch->tenant};
	struct placement choice = placement_choose(frontend, &request);

	if (choice.rank == RANK_JUST_FAILED) {
		error_format(error, "%s", ((const Kvy__Job *)choice.job->value)->error);
		return DISPATCH_FAILED;
	}
	if (choice.rank >= RANK_BUSY) {
		if (is_worth_waiting(frontend, dispatch, choice.rank))
			return DISPATCH_PENDING;
		placement_explain(frontend, &request, error);
		return DISPATCH_UNAVAILABLE;
	}
	if (choice.rank <= RANK_COLD && dispatch->node != choice.node) {
		dispatch->since = choice.job ? choice.job->revision : 0;
		dispatch->node = choice.node;
	}
	placement_pursue(&request, &choice);
	return DISPATCH_PENDING;
}

enum dispatch_result dispatch_poll(struct frontend *frontend, struct dispatch *dispatch,
                                   const Kvy__Model *model, struct error *error)
{
	dispatch->endpoint = route(frontend, dispatch, model);
	struct node *node = dispatch->endpoint ? dispatch->endpoint->node : NULL;
	if (node && node == dispatch->avoided && clock_now() < dispatch->avoided_until)
		return DISPATCH_PENDING;
	if (node) {
		dispatch->node = node;
		return DISPATCH_READY;
	}
	if (dispatch->node && !check_awaited(dispatch, model, error))
		return DISPATCH_FAILED;
	if (awaits_running_load(dispatch, model))
		return DISPATCH_PENDING;
	return await_load(frontend, dispatch, model, error);
}

bool dispatch_pin(const struct frontend *frontend, struct dispatch *dispatch, const char *name,
                  struct error *error)
{
	char *clean = text_lower(text_trimmed_copy(name));
	bool valid = !*clean || fleet_node(frontend, clean) ||
	             records_value(frontend->records, RECORD_NODE, clean, NULL);

	if (valid)
		snprintf(dispatch->pinned, sizeof(dispatch->pinned), "%s", clean);
	free(clean);
	return valid || fail(error, "there is no node named %.80s; see `kvyard node ls`", name);
}

void dispatch_begin_request(const struct dispatch *dispatch)
{
	dispatch->node->requests++;
	candidate_begin_request(&dispatch->endpoint->candidate, dispatch->prefill, clock_now());
}

void dispatch_end_request(const struct dispatch *dispatch)
{
	dispatch->node->requests--;
	candidate_end_request(&dispatch->endpoint->candidate);
}

void dispatch_back_off(struct dispatch *dispatch)
{
	dispatch->avoided = dispatch->node;
	dispatch->avoided_until = clock_now() + BACK_OFF;
	dispatch->node = NULL;
}
