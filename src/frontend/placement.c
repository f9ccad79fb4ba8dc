#include "frontend/placement.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/budget.h"
#include "frontend/jobs.h"
#include "http/json.h"

#define FAILURE_BACKOFF (10 * SECOND)
#define SHUN_TIME (500 * MILLISECOND)
#define ABSENCE_PATIENCE (20 * SECOND)

/* How near a node is to serving a model, best first. */
enum standing {
	SERVING,
	LOADING,
	COLD,
	UNLOADING,
	JUST_FAILED,
	UNFIT,
};

struct candidate {
	struct node *node;
	enum standing standing;
	const struct record *job;
	uint64_t burden;
	uint64_t preference;
};

static uint64_t mix(uint64_t affinity, const char *node)
{
	struct digest digest = digest_of(node, strlen(node));
	uint64_t value;

	memcpy(&value, digest.bytes, sizeof(value));
	return (value ^ affinity) * 0x9e3779b97f4a7c15U;
}

static enum standing standing_of(const struct node *node, const Kvy__Model *model,
                                 const struct record *record, bool insist)
{
	const Kvy__Replica *replica = node_replica(node, model->spec->name);
	const Kvy__Job *job = record ? record->value : NULL;

	if (!node->online || !node->heartbeat->has_engine)
		return UNFIT;
	if (job && job->goal == KVY__JOB__GOAL__UNLOAD)
		return UNLOADING;
	if (replica_runs(replica, model) && replica->phase == KVY__REPLICA__PHASE__READY)
		return SERVING;
	if ((job && !*job->error) || (record && record->writing))
		return LOADING;
	return job && !insist && record->changed && clock_now() - record->changed < FAILURE_BACKOFF
	               ? JUST_FAILED
	               : COLD;
}

static bool is_better(const struct candidate *a, const struct candidate *b)
{
	if (a->standing != b->standing)
		return a->standing < b->standing;
	if (a->burden != b->burden)
		return a->burden < b->burden;
	if (a->preference != b->preference)
		return a->preference < b->preference;
	return b->node && strcmp(a->node->name, b->node->name) < 0;
}

/* For a cold model every frontend makes the same choice, so that they share one job. */
static struct candidate choose(struct frontend *frontend, const struct placement *placement,
                               const Kvy__Model *model)
{
	struct candidate best = {.standing = UNFIT};

	NODES_EACH (node, frontend) {
		struct candidate next = {.node = node, .burden = node->heartbeat->n_replicas};

		if (*placement->pinned && strcmp(placement->pinned, node->name) != 0)
			continue;
		next.job =
			records_find(frontend->records, RECORD_JOB, model->spec->name, node->name);
		next.standing = standing_of(node, model, next.job, placement->insist);
		if (next.standing == SERVING) {
			next.burden = node == placement->shunned ? UINT64_MAX : node->requests;
			next.preference = mix(placement->affinity, node->name);
		}
		if (is_better(&next, &best))
			best = next;
	}
	return best;
}

/* What became of the job that this placement was waiting for. */
static bool check_awaited(struct frontend *frontend, const struct placement *placement,
                          struct error *error)
{
	const struct record *record = records_find(frontend->records, RECORD_JOB, placement->model,
	                                           placement->node->name);
	const Kvy__Job *job = record && record->revision > placement->since ? record->value : NULL;

	if (job && *job->error)
		return fail(error, "%s", job->error);
	if (job && job->goal == KVY__JOB__GOAL__UNLOAD)
		return fail(error, "the load of model %s on node %s was cancelled", job->model,
		            job->node);
	return true;
}

static enum placement_result explain_absence(struct frontend *frontend,
                                             const struct placement *placement, struct error *error)
{
	const char *name = placement->pinned;
	const struct node *node = *name ? fleet_node(frontend, name) : placement->node;

	if (!fleet_is_known(frontend) ||
	    (node && node == placement->node && clock_now() - node->heard < ABSENCE_PATIENCE))
		return PLACEMENT_PENDING;
	bool any_online = node && node->online;
	NODES_EACH (other, frontend)
		any_online |= !*name && other->online;
	if (!bus_is_connected(frontend->bus))
		error_format(error, "the frontend has lost its connection to NATS");
	else if (any_online)
		error_format(error,
		             "%s has no kvyard-engine-llama, so it only caches; build kvyard with "
		             "libllama",
		             *name ? name : "each online node");
	else if (*name)
		error_format(error, "node %s is offline", name);
	else
		error_format(error, "no worker is online; see `kvyard node ls`");
	return PLACEMENT_UNAVAILABLE;
}

enum placement_result placement_poll(struct frontend *frontend, struct placement *placement,
                                     struct error *error)
{
	const Kvy__Model *model =
		records_value(frontend->records, RECORD_MODEL, placement->model, NULL);

	if (!model) {
		error_format(error, "the model '%s' does not exist", placement->model);
		return PLACEMENT_NO_MODEL;
	}
	struct candidate best = choose(frontend, placement, model);
	if (best.standing == SERVING) {
		if (best.node == placement->shunned && clock_now() < placement->shunned_until)
			return PLACEMENT_PENDING;
		placement->node = best.node;
		return PLACEMENT_READY;
	}
	if (placement->node && !check_awaited(frontend, placement, error))
		return PLACEMENT_FAILED;
	if (best.standing == UNFIT)
		return explain_absence(frontend, placement, error);
	if (best.standing == JUST_FAILED) {
		error_format(error, "%s", ((const Kvy__Job *)best.job->value)->error);
		return PLACEMENT_FAILED;
	}
	if (best.standing == UNLOADING)
		return PLACEMENT_PENDING;
	if (placement->node != best.node)
		placement->since = best.job ? best.job->revision : 0;
	placement->node = best.node;
	if (best.standing == COLD)
		jobs_request(frontend, model->spec->name, best.node->name, KVY__JOB__GOAL__LOAD);
	return PLACEMENT_PENDING;
}

bool placement_pin(const struct frontend *frontend, struct placement *placement, const char *name,
                   struct error *error)
{
	char *copy = xstrdup(name);
	char *clean = text_lower(text_trim(copy));
	bool valid = !*clean || fleet_node(frontend, clean) ||
	             records_value(frontend->records, RECORD_NODE, clean, NULL);

	if (valid)
		snprintf(placement->pinned, sizeof(placement->pinned), "%s", clean);
	free(copy);
	return valid || fail(error, "there is no node named %.80s; see `kvyard node ls`", name);
}

void placement_shun(struct placement *placement)
{
	placement->shunned = placement->node;
	placement->shunned_until = clock_now() + SHUN_TIME;
	placement->node = NULL;
}

json_t *replica_json(const char *node, const Kvy__Replica *replica)
{
	static const char *const phases[] = {"staging", "loading", "ready", "stopping", "failed"};

	if (!replica || !replica->budget || (size_t)replica->phase >= COUNT_OF(phases))
		return json_pack("{s:s,s:s}", "node", node, "phase", "waiting");
	char *budget = budget_describe(replica->budget);
	json_t *json = json_pack(
		"{s:s,s:s,s:I,s:I,s:I,s:s,s:s,s:I,s:I,s:o*}", "node", node, "phase",
		phases[replica->phase], "bytes", (json_int_t)replica->budget->bytes, "staged_bytes",
		(json_int_t)replica->staged_bytes, "budget_ms", (json_int_t)replica->budget->ms,
		"budget_source", budget_source_name(replica->budget), "budget", budget,
		"loading_ms", (json_int_t)replica->loading_ms, "pid", (json_int_t)replica->pid,
		"error", *replica->error ? json_lossy_text(replica->error) : NULL);
	free(budget);
	return json;
}
