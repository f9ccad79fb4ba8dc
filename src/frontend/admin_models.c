#include "base/text.h"
#include "checkpoint/budget.h"
#include "frontend/admin.h"
#include "frontend/jobs.h"
#include "frontend/placement.h"

#define UNLOAD_PATIENCE (2 * MINUTE)

struct unloading {
	struct placement placement;
	bool asked[MAX_NODES]; /* a load that comes after that is somebody else's wish */
};

json_t *model_json(struct frontend *frontend, const Kvy__Model *model)
{
	const Kvy__ModelSpec *spec = model->spec;
	Kvy__Budget budget = budget_for(spec->bytes, frontend->settings->model_load_timeout);
	char *description = budget_describe(&budget);
	char *revision = text_hex(spec->revision.data, spec->revision.len);
	json_t *replicas = json_array();

	NODES_EACH (node, frontend) {
		const Kvy__Replica *replica = node_replica(node, spec->name);

		if (node->online && replica)
			json_array_append_new(replicas, replica_json(node->name, replica));
	}
	json_t *json =
		json_pack("{s:s,s:s,s:s,s:I,s:I,s:s,s:s,s:o}", "name", spec->name, "path",
	                  spec->path, "revision", revision, "bytes", (json_int_t)spec->bytes,
	                  "budget_ms", (json_int_t)budget.ms, "budget_source",
	                  budget_source_name(&budget), "budget", description, "replicas", replicas);
	free(revision);
	free(description);
	return json;
}

void admin_list_models(struct operation *operation)
{
	json_decref(operation->result);
	operation->result = json_array();
	RECORDS_EACH (record, operation->frontend->records, RECORD_MODEL)
		json_array_append_new(operation->result,
		                      model_json(operation->frontend, record->value));
	operation_succeed(operation);
}

static bool read_target(struct operation *operation, struct placement *placement)
{
	const struct frontend *frontend = operation->frontend;
	const char *node = "";
	struct error error;

	if (!operation_find(operation, RECORD_MODEL, "model") ||
	    !operation_read_text(operation, "node", &node))
		return false;
	placement->model = operation->name;
	json_object_set_new(operation->result, "name", json_string(operation->name));
	if (placement_pin(frontend, placement, node, &error))
		return true;
	operation_fail(operation, 404, "%s", error.message);
	return false;
}

static void await_load(struct operation *operation)
{
	struct placement *placement = operation->state;
	struct error error;
	enum placement_result result = placement_poll(operation->frontend, placement, &error);
	const struct node *node = placement->node;

	if (result != PLACEMENT_READY && result != PLACEMENT_PENDING) {
		operation_fail(operation, result == PLACEMENT_NO_MODEL ? 404 : 503, "%s",
		               error.message);
		return;
	}
	const Kvy__Replica *replica =
		node && node->online ? node_replica(node, placement->model) : NULL;
	/* What is left of an earlier load is not this one's progress. */
	if (replica && replica->phase > KVY__REPLICA__PHASE__READY)
		replica = NULL;
	json_t *status = replica_json(node ? node->name : placement->pinned, replica);
	if (result == PLACEMENT_PENDING) {
		operation_report(operation, status);
		return;
	}
	json_object_update_new(operation->result, status);
	operation_succeed(operation);
}

void admin_load_model(struct operation *operation)
{
	struct placement *placement = operation->state = xcalloc(1, sizeof(*placement));

	placement->insist = true;
	if (read_target(operation, placement))
		operation_poll(operation, await_load);
}

/* False while the node has yet to let go of the model. */
static bool unload_from(struct operation *operation, const struct node *node)
{
	struct unloading *unloading = operation->state;
	const struct record *record =
		records_find(operation->frontend->records, RECORD_JOB, operation->name, node->name);
	const Kvy__Job *job = record ? record->value : NULL;

	if (job && job->goal == KVY__JOB__GOAL__UNLOAD) {
		unloading->asked[node->number] = true;
		return false;
	}
	if (unloading->asked[node->number] ||
	    (!job && !(record && record->writing) && !node_replica(node, operation->name)))
		return true;
	jobs_request(operation->frontend, operation->name, node->name, KVY__JOB__GOAL__UNLOAD);
	return false;
}

static void await_unload(struct operation *operation)
{
	const char *pinned = ((struct unloading *)operation->state)->placement.pinned;
	json_t *unconfirmed = json_array();
	const struct node *awaited = NULL;

	NODES_EACH (node, operation->frontend) {
		if ((*pinned && strcmp(pinned, node->name) != 0) || unload_from(operation, node))
			continue;
		json_array_append_new(unconfirmed, json_string(node->name));
		if (node->online)
			awaited = node;
	}
	json_object_set_new(operation->result, "unconfirmed", unconfirmed);
	if (!awaited)
		operation_succeed(operation);
	else if (clock_now() - operation->started > UNLOAD_PATIENCE)
		operation_fail(operation, 504, "node %s is still unloading model %s", awaited->name,
		               operation->name);
	else
		operation_report(operation, json_pack("{s:s,s:s}", "node", awaited->name, "phase",
		                                      "stopping"));
}

void admin_unload_model(struct operation *operation)
{
	struct unloading *unloading = operation->state = xcalloc(1, sizeof(*unloading));

	if (read_target(operation, &unloading->placement))
		operation_poll(operation, await_unload);
}

void admin_remove_model(struct operation *operation)
{
	struct unloading *unloading = operation->state = xcalloc(1, sizeof(*unloading));

	if (read_target(operation, &unloading->placement))
		operation_write(operation, RECORD_MODEL, NULL, await_unload);
}
