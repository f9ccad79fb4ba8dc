/* The calls that read back what the admin has set, in the form in which it was given. */
#include "frontend/admin/export.h"
#include "base/words.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/model_report.h"
#include "frontend/admin/secrets.h"
#include "frontend/state/revisions.h"

/* Every field that `tenants/add` takes, even at its default. */
static json_t *tenant_fields(const Kvy__Tenant *tenant)
{
	json_t *fields = tenant_json(tenant);
	char *selector = words_join(tenant->selector, tenant->n_selector, ",");

	json_object_set_new(fields, "selector", json_string(selector));
	free(selector);
	return fields;
}

static json_t *tenant_defaults(void)
{
	return tenant_fields(&(Kvy__Tenant)KVY__TENANT__INIT);
}

json_t *tenant_definition(const Kvy__Tenant *tenant)
{
	json_t *definition = tenant_fields(tenant), *defaults = tenant_defaults(), *value;
	const char *field;

	json_object_foreach (defaults, field, value)
		if (json_equal(value, json_object_get(definition, field)))
			json_object_del(definition, field);
	json_decref(defaults);
	return definition;
}

void tenant_input_add_defaults(json_t *input)
{
	json_object_update_missing_new(input, tenant_defaults());
}

json_t *model_definition(const struct cluster *cluster, const Kvy__Model *model,
                         const Kvy__Model *stored)
{
	json_t *definition = definition_json(cluster, model);
	json_t *stored_definition = definition_json(cluster, stored);

	secrets_hide(definition, stored_definition);
	json_decref(stored_definition);
	return definition;
}

void admin_list_definitions(struct operation *operation)
{
	const struct cluster *cluster = operation->cluster;
	json_t *tenants = json_array(), *models = json_array(), *halted = json_array();

	RECORDS_EACH (record, cluster->records, RECORD_TENANT)
		json_array_append_new(tenants, tenant_definition(record->value));
	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;

		json_array_append_new(models, model_definition(cluster, model, model));
		if (model_is_halted(model))
			json_array_append_new(halted, json_string(model->spec->name));
	}
	json_object_update_new(operation->result, json_pack("{s:o,s:o,s:o}", "tenants", tenants,
	                                                    "models", models, "halted", halted));
	operation_succeed(operation);
}

void admin_show_model(struct operation *operation)
{
	operation->is_check = true;
	const Kvy__Model *model = operation_find(operation, RECORD_MODEL, "model");

	if (!model)
		return;
	json_object_update_new(operation->result,
	                       model_definition(operation->cluster, model, model));
	operation_succeed(operation);
}
