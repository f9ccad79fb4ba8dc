#include "frontend/api/model_list.h"
#include "frontend/policy/access.h"
#include "frontend/state/revisions.h"

/* Clients look for the context length under OpenRouter's name for it, or under vLLM's. */
static json_t *describe(const struct cluster *cluster, const Kvy__Model *model, const char *name)
{
	json_int_t context = model_context_length(cluster, model);
	json_t *json = json_pack("{s:s,s:s,s:I,s:s}", "id", name, "object", "model", "created",
	                         (json_int_t)model->created, "owned_by", "kvyard");

	if (context)
		json_object_update_new(json, json_pack("{s:I,s:I}", "context_length", context,
		                                       "max_model_len", context));
	return json;
}

static bool may_see(const Kvy__Tenant *tenant, const Kvy__Model *model)
{
	const struct model_revisions revisions = model_revisions(model);

	for (size_t i = 0; i < revisions.count; i++)
		if (access_allows_tenant(revisions.items[i].spec, tenant->id))
			return access_allows_model(tenant, model);
	return false;
}

void model_list_serve(struct api *api, struct http_request *request, const Kvy__Tenant *tenant)
{
	const struct cluster *cluster = &api->control->cluster;
	json_t *models = json_array();

	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;

		if (!may_see(tenant, model))
			continue;
		json_array_append_new(models, describe(cluster, model, model->spec->name));
		for (size_t i = 0; i < model->policy->n_aliases; i++)
			json_array_append_new(models,
			                      describe(cluster, model, model->policy->aliases[i]));
	}
	http_reply_json(request, 200, json_pack("{s:s,s:o}", "object", "list", "data", models));
}

void model_list_serve_one(struct api *api, struct http_request *request, const Kvy__Tenant *tenant)
{
	const struct cluster *cluster = &api->control->cluster;
	const char *name = http_path(request) + strlen(MODEL_PATH);
	const Kvy__Model *model = cluster_model_or_alias(cluster, name);

	if (model && may_see(tenant, model))
		http_reply_json(request, 200,
		                describe(cluster, model, model_name_like(model, name)));
	else
		http_reply_error(request, 404, "model_not_found", "model",
		                 "the model '%.200s' does not exist", name);
}
