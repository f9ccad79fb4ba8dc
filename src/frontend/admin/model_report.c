#include "frontend/admin/model_report.h"
#include "base/message.h"
#include "base/text.h"
#include "frontend/admin/engine_options.h"
#include "frontend/policy/features.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/place.h"
#include "frontend/policy/prefillers.h"
#include "frontend/state/roles.h"
#include "http/json.h"
#include "model/budget.h"
#include "model/room.h"

#define MAX_OLD_NODES 8

json_t *words_json(char *const *words, size_t count)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_lossy_text(words[i]));
	return list;
}

static json_t *budget_json(const Kvy__Budget *budget)
{
	char *description = budget_describe(budget);
	json_t *json = json_pack("{s:I,s:I,s:s,s:s}", "bytes", (json_int_t)budget->bytes,
	                         "budget_ms", (json_int_t)budget->ms, "budget_source",
	                         budget_source_name(budget), "budget", description);

	free(description);
	return json;
}

static json_t *load_json(const Kvy__Load *load)
{
	return json_pack("{s:I,s:o*,s:o*}", "requests", (json_int_t)load->requests,
	                 "prefill_tokens_per_second",
	                 load->tokens_per_second > 0 ? json_real(load->tokens_per_second) : NULL,
	                 "decode_tokens_per_second",
	                 load->decode_tokens_per_second > 0
	                         ? json_real(load->decode_tokens_per_second)
	                         : NULL);
}

/* What the built-in engine chose and found when it loaded. */
static json_t *engine_json(const Kvy__Replica *replica)
{
	return json_pack("{s:o*,s:o*,s:o*}", "context",
	                 replica->context ? json_integer(replica->context) : NULL, "snapshots",
	                 replica->load && replica->load->snapshots ? json_true() : NULL, "no_reuse",
	                 *replica->no_reuse ? json_lossy_text(replica->no_reuse) : NULL);
}

static const char *health_name(const Kvy__Replica *replica)
{
	if (replica->health == KVY__REPLICA__HEALTH__HEALTHY)
		return "healthy";
	return replica->health == KVY__REPLICA__HEALTH__BUSY ? "busy" : "silent";
}

json_t *replica_json(const char *node, const Kvy__Replica *replica)
{
	json_t *gpus;

	if (!replica)
		return json_pack("{s:s,s:s}", "node", node, "phase", replica_phase_name(NULL));
	json_t *json = json_pack("{s:s,s:s,s:I,s:I,s:I,s:o,s:o*}", "node", node, "phase",
	                         replica_phase_name(replica), "staged_bytes",
	                         (json_int_t)replica->staged_bytes, "loading_ms",
	                         (json_int_t)replica->loading_ms, "pid", (json_int_t)replica->pid,
	                         "gpus", gpus = json_array(), "error",
	                         *replica->error ? json_lossy_text(replica->error) : NULL);
	for (int gpu = 0; gpu < MAX_GPUS; gpu++)
		if (replica->devices >> gpu & 1)
			json_array_append_new(gpus, json_integer(gpu));
	json_object_set_new(json, "memory", json_integer((json_int_t)replica->memory));
	json_object_update_new(json, engine_json(replica));
	json_object_update_new(json, budget_json(replica->budget));
	if (replica->phase == KVY__REPLICA__PHASE__STAGING)
		json_object_set_new(json, "staging_bytes_per_second",
		                    json_integer((json_int_t)replica->staging_rate));
	if (replica->phase == KVY__REPLICA__PHASE__READY)
		json_object_set_new(json, "health", json_string(health_name(replica)));
	if (replica->load)
		json_object_update_new(json, load_json(replica->load));
	return json;
}

static json_t *replicas_json(const struct cluster *cluster, const Kvy__Model *model)
{
	json_t *list = json_array();

	NODES_EACH (node, cluster) {
		for (size_t i = 0; node->online && i < node->heartbeat->n_replicas; i++) {
			const Kvy__Replica *replica = node->heartbeat->replicas[i];

			if (!replica_is_of(replica, model->spec->name))
				continue;
			json_t *json = replica_json(node->name, replica);
			json_object_set_new(json, "current",
			                    json_boolean(bytes_equal(replica->spec_digest,
			                                             model->spec_digest)));
			if (node_may_prefill(node, model))
				json_object_set_new(
					json, "prefills",
					json_string(node_may_serve(node, model) ? "also" : "only"));
			json_array_append_new(list, json);
		}
	}
	return list;
}

/* Why there are fewer replicas than the policy asks for, or NULL. */
static json_t *trouble_json(const struct cluster *cluster, const Kvy__Model *model)
{
	const struct placement_request request = {
		.model = model, .now = clock_now(), .another = true};
	struct error error;

	if (!model->policy->min_replicas ||
	    fit_count_hosts(cluster, model) >= model_min_replicas(cluster, model) ||
	    placement_choose(cluster, &request).rank < RANK_JUST_FAILED)
		return NULL;
	placement_explain(cluster, &request, &error);
	return json_lossy_text(error.message);
}

static json_t *prefill_json(const struct cluster *cluster, const Kvy__Model *model)
{
	const Kvy__Policy *policy = model->policy;
	struct error error;
	bool is_well = prefillers_check(cluster, model, clock_now(), &error);

	return json_pack("{s:o,s:b,s:o*}", "prefill_selector",
	                 words_json(policy->prefill_selector, policy->n_prefill_selector),
	                 "prefill_only", policy->prefill_only, "prefill_trouble",
	                 is_well ? NULL : json_lossy_text(error.message));
}

/* What a worker of 0.1.0 cannot do for the model, or NULL. */
static const char *lack_of(const struct node *node, const Kvy__Model *model)
{
	const Kvy__Resources *resources = node->heartbeat->resources;
	const char *option = spec_llama_server_option(model->spec);
	bool may_serve = node_may_serve(node, model);

	if (resources->runs_llama_server)
		return NULL;
	if (may_serve && option)
		return option;
	if (resources_match_prefill(resources, model->policy))
		return "--prefill-selector";
	return may_serve && !node_has_feature(node, model->spec, "tools")
	               ? "requests with tools, images, structured output or logprobs"
	               : NULL;
}

/* NULL for none. */
static json_t *old_nodes_json(const struct cluster *cluster, const Kvy__Model *model)
{
	json_t *list = NULL;

	NODES_EACH (node, cluster) {
		const char *lack = node->online ? lack_of(node, model) : NULL;

		if (!lack || json_array_size(list) == MAX_OLD_NODES)
			continue;
		list = list ? list : json_array();
		json_array_append_new(
			list, json_pack("{s:s,s:s}", "node", node->name, "too_old_for", lack));
	}
	return list;
}

/* Those under way. */
static json_int_t count_jobs(const struct cluster *cluster, const Kvy__Model *model)
{
	json_int_t count = 0;

	RECORDS_EACH (record, cluster->records, RECORD_JOB) {
		const Kvy__Job *job = record->value;

		count += !*job->error && strcasecmp(job->model, model->spec->name) == 0;
	}
	return count;
}

static json_t *revision_json(const Kvy__ModelSpec *spec)
{
	char *text = text_hex(spec->revision.data, spec->revision.len);
	json_t *json = json_string(text);

	free(text);
	return json;
}

/* NULL when none is under way. */
static json_t *update_json(const Kvy__Model *model)
{
	if (!model->previous)
		return NULL;
	return json_pack("{s:s,s:o,s:o,s:o*}", "state", *model->halted ? "halted" : "updating",
	                 "previous_revision", revision_json(model->previous), "replacing",
	                 words_json(model->replacing, model->n_replacing), "cause",
	                 *model->halted ? json_lossy_text(model->halted) : NULL);
}

json_t *model_json(const struct control *control, const Kvy__Model *model)
{
	const struct cluster *cluster = &control->cluster;
	const Kvy__ModelSpec *spec = model->spec;
	const Kvy__Policy *policy = model->policy;
	Kvy__Budget budget = budget_of_model(model, control->settings->model_load_timeout);
	const char *engine = !spec->server ? "builtin" : *spec->server->url ? "url" : "exec";
	json_t *json = json_pack(
		"{s:s,s:s,s:s,s:o,s:I,s:I,s:I,s:I,s:I,s:o,s:o,s:o*}", "name", spec->name, "path",
		spec->path, "engine", engine, "revision", revision_json(spec), "memory",
		(json_int_t)spec->memory, "gpus", (json_int_t)spec->gpus, "min_replicas",
		(json_int_t)model_min_replicas(cluster, model), "max_replicas",
		(json_int_t)policy->max_replicas, "idle_timeout_ms", (json_int_t)policy->idle_ms,
		"selector", words_json(policy->selector, policy->n_selector), "replicas",
		replicas_json(cluster, model), "trouble", trouble_json(cluster, model));
	uint32_t context = model_context_length(cluster, model);

	if (context)
		json_object_set_new(json, "context_length", json_integer(context));
	if (spec->memory_wanted)
		json_object_set_new(json, "memory_wanted",
		                    json_integer((json_int_t)spec->memory_wanted));
	json_object_set_new(json, "aliases", words_json(policy->aliases, policy->n_aliases));
	json_object_update_new(json,
	                       json_pack("{s:b,s:o*}", "min_replicas_all", policy_wants_all(policy),
	                                 "old_nodes", old_nodes_json(cluster, model)));
	json_object_update_new(json, prefill_json(cluster, model));
	json_object_update_new(json, engine_options_json(spec));
	json_object_update_new(json, budget_json(&budget));
	json_object_update_new(json, json_pack("{s:I,s:I,s:o*}", "jobs", count_jobs(cluster, model),
	                                       "max_unavailable",
	                                       (json_int_t)model_max_unavailable(model), "update",
	                                       update_json(model)));
	return json;
}
