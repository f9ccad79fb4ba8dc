#include "base/message.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/input.h"
#include "frontend/admin/model_download.h"
#include "frontend/admin/model_report.h"
#include "frontend/admin/updates.h"
#include "frontend/policy/dispatch.h"
#include "frontend/policy/update.h"
#include "frontend/state/downloads.h"
#include "frontend/state/roles.h"
#include "model/room.h"

#define UNLOAD_TIMEOUT (3 * MINUTE)

struct unloading {
	struct dispatch dispatch;
	bool only_loads;
	bool asked[MAX_NODES]; /* a load that comes after that is somebody else's wish */
};

void admin_list_models(struct operation *operation)
{
	json_decref(operation->result);
	operation->result = json_array();
	RECORDS_EACH (record, operation->cluster->records, RECORD_MODEL)
		json_array_append_new(operation->result,
		                      model_json(operation->control, record->value));
	model_download_list(operation->control, operation->result);
	operation_succeed(operation);
}

const Kvy__Model *admin_find_model(struct operation *operation, struct dispatch *dispatch)
{
	const Kvy__Model *model = operation_find(operation, RECORD_MODEL, "model");
	const char *node = "";
	struct error error;

	if (!model)
		return NULL;
	json_object_set_new(operation->result, "name", json_string(model->spec->name));
	if (input_text(operation->input, "node", &node, &error) &&
	    dispatch_pin(operation->cluster, dispatch, node, &error))
		return model;
	operation_fail(operation, 400, "%s", error.message);
	return NULL;
}

static bool check_name_is_free(const struct cluster *cluster, const Kvy__Model *model,
                               const char *name, struct error *error)
{
	const Kvy__Model *holder = cluster_model_or_alias(cluster, name);

	return !holder || strcasecmp(holder->spec->name, model->spec->name) == 0 ||
	       fail(error, "'%s' is already a name of model %s, so nothing was changed", name,
	            holder->spec->name);
}

static bool check_names(const struct cluster *cluster, const Kvy__Model *model, struct error *error)
{
	for (size_t i = 0; i < model->policy->n_aliases; i++) {
		const char *alias = model->policy->aliases[i];

		if (strcasecmp(alias, model->spec->name) == 0)
			return fail(error, "the alias '%s' is the model's own name", alias);
		if (!check_name_is_free(cluster, model, alias, error))
			return false;
	}
	return check_name_is_free(cluster, model, model->spec->name, error);
}

/* A mistyped label must not unload a model that is serving. */
bool admin_check_selector(const struct cluster *cluster, const Kvy__Model *model,
                          struct error *error)
{
	const Kvy__Model *known = cluster_model(cluster, model->spec->name);
	bool is_served = false;

	NODES_EACH (node, cluster) {
		if (node->online && node_may_serve(node, model))
			return true;
		is_served |= known && node->online && node_ready_replica(node, known);
	}
	return !is_served ||
	       fail(error,
	            "no node that is online has all of those labels%s, so nothing was "
	            "changed; see `kvyard node ls --json`",
	            model->policy->prefill_only ? " without those of --prefill-only" : "");
}

bool admin_check_policy(const struct cluster *cluster, const Kvy__Model *model, struct error *error)
{
	return check_names(cluster, model, error) && admin_check_selector(cluster, model, error);
}

void admin_set_model(struct operation *operation)
{
	const Kvy__Model *found = operation_find(operation, RECORD_MODEL, "model");
	struct error error;

	if (!found)
		return;
	Kvy__Model model = *found;
	model.policy = definition_read_policy(operation->input, found->policy, &error);
	if (!model.policy || !admin_check_policy(operation->cluster, &model, &error)) {
		operation_fail(operation, 400, "%s", error.message);
		message_free(model.policy);
		return;
	}
	json_object_update_new(operation->result, model_json(operation->control, &model));
	operation_write(operation, RECORD_MODEL, &model, operation_succeed);
	message_free(model.policy);
}

static void await_load(struct operation *operation)
{
	struct dispatch *dispatch = operation->state;
	const Kvy__Model *model = cluster_model(operation->cluster, operation->name);
	struct actions actions = {0};
	struct error error;

	if (!model) {
		operation_fail(operation, 503, "the model was removed");
		return;
	}
	if (model_is_halted(model)) {
		operation_poll(operation, updates_await);
		return;
	}
	enum dispatch_result result =
		dispatch_poll(operation->cluster, dispatch, model, clock_now(), &actions, &error);
	const struct node *node = dispatch->node;

	control_apply(operation->control, &actions);
	if (result != DISPATCH_READY && result != DISPATCH_PENDING) {
		operation_fail(operation, 503, "%s", error.message);
		return;
	}
	const Kvy__Replica *replica =
		node && node->online ? node_replica(node, model->spec_digest) : NULL;
	/* What is left of an earlier load is not this one's progress. */
	json_t *status = replica_json(node ? node->name : dispatch->pinned,
	                              replica && replica_is_live(replica) ? replica : NULL);
	if (result == DISPATCH_PENDING) {
		operation_report(operation, status);
		return;
	}
	json_object_update_new(operation->result, status);
	operation_succeed(operation);
}

void admin_load_model(struct operation *operation)
{
	struct dispatch *dispatch = operation->state = xcalloc(1, sizeof(*dispatch));
	const Kvy__Model *model = admin_find_model(operation, dispatch);

	if (!model)
		return;
	dispatch->insist = true;
	if (model_is_halted(model))
		updates_start(operation, model, await_load);
	else
		operation_poll(operation, await_load);
}

/* False while the node has yet to let go of the model. */
static bool unload_from(struct operation *operation, const struct node *node)
{
	struct unloading *unloading = operation->state;
	const Kvy__Model *model = cluster_model(operation->cluster, operation->name);
	enum job_state job = job_status(operation->cluster, node, operation->name).state;

	if (!cluster_member(operation->cluster, node->name))
		return true;
	unloading->asked[node->number] |= job == JOB_UNLOADING;
	if (job == JOB_UNLOADING || job == JOB_WRITING)
		return false;
	if (unloading->asked[node->number] ||
	    (job == JOB_NONE && !node_has_model(node, operation->name)))
		return true;
	if (unloading->only_loads && model && node_ready_replica(node, model))
		return true;
	struct actions actions = {0};
	actions_start_job(&actions, node, operation->name, GOAL_UNLOAD, NULL);
	control_apply(operation->control, &actions);
	return false;
}

static void await_unload(struct operation *operation)
{
	const char *pinned = ((struct unloading *)operation->state)->dispatch.pinned;
	json_t *unconfirmed = json_array();
	const struct node *awaited = NULL;

	NODES_EACH (node, operation->cluster) {
		if ((*pinned && strcmp(pinned, node->name) != 0) || unload_from(operation, node))
			continue;
		json_array_append_new(unconfirmed, json_string(node->name));
		if (node->online ||
		    job_status(operation->cluster, node, operation->name).state != JOB_UNLOADING)
			awaited = node;
	}
	json_object_set_new(operation->result, "unconfirmed", unconfirmed);
	if (!awaited)
		operation_succeed(operation);
	else if (!bus_is_connected(operation->control->bus))
		operation_fail(operation, 503, NATS_LOST);
	else if (!operation_check_nats(operation))
		return;
	else if (clock_now() - operation->started > UNLOAD_TIMEOUT)
		operation_fail(operation, 504, "node %s is still unloading model %s", awaited->name,
		               operation->name);
	else
		operation_report(operation, json_pack("{s:s,s:s}", "node", awaited->name, "phase",
		                                      "stopping"));
}

void admin_unload_model(struct operation *operation)
{
	struct unloading *unloading = operation->state = xcalloc(1, sizeof(*unloading));
	const Kvy__Model *model = admin_find_model(operation, &unloading->dispatch);

	if (!model)
		return;
	unloading->only_loads = json_is_true(json_object_get(operation->input, "only_loads"));
	if (unloading->only_loads && update_is_busy(operation->cluster, model))
		operation_fail(
			operation, 409,
			"the model is being updated; `kvyard model rollback` takes that back");
	else if (model->policy->min_replicas && !*unloading->dispatch.pinned)
		operation_fail(operation, 409,
		               "it would be loaded again at once; first run `kvyard model set NAME "
		               "--min-replicas 0`");
	else
		operation_poll(operation, await_unload);
}

static void remove_model(struct operation *operation)
{
	struct unloading *unloading = operation->state;
	const Kvy__Download *download = cluster_download(operation->cluster, operation->name);

	if (download)
		json_object_update_new(operation->result,
		                       json_pack("{s:s,s:b}", "name", download->spec->name,
		                                 "cancelled_download", true));
	if (!model_download_withdraw(operation))
		return;
	const Kvy__Model *model = cluster_model(operation->cluster, operation->name);
	if (model && model->spec->remote)
		json_object_set_new(operation->result, "downloaded", json_true());
	if (!model && json_object_get(operation->result, "cancelled_download"))
		operation_succeed(operation);
	else if (admin_find_model(operation, &unloading->dispatch))
		operation_write(operation, RECORD_MODEL, NULL, await_unload);
}

void admin_remove_model(struct operation *operation)
{
	operation->state = xcalloc(1, sizeof(struct unloading));
	if (operation_read_name(operation, "model"))
		operation_poll(operation, remove_model);
}
