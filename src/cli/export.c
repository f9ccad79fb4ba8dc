/* `export` and `model show`. */
#include "cli/admin.h"
#include "cli/cluster_file.h"
#include "cli/yaml_writer.h"

#include <string.h>

static int by_name(const void *a, const void *b)
{
	return strcasecmp(text_of(*(const json_t *const *)a, "name"),
	                  text_of(*(const json_t *const *)b, "name"));
}

/* In an order that does not depend on the cluster's history, so that exports can be compared. */
static json_t *list_entries(const struct entry_kind *kind, const json_t *definitions)
{
	const json_t *given = json_object_get(definitions, kind->section);
	size_t count = json_array_size(given);
	const json_t **sorted = xcalloc(count, sizeof(*sorted));
	json_t *entries = json_array();

	for (size_t i = 0; i < count; i++)
		sorted[i] = json_array_get(given, i);
	qsort(sorted, count, sizeof(*sorted), by_name);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(entries, entry_from_definition(kind, sorted[i]));
	free(sorted);
	return entries;
}

static bool export(struct invocation *call, struct error *error)
{
	json_t *definitions = admin_ask(call, "definitions", NULL, NULL, error);

	if (!definitions)
		return false;
	json_t *file = json_pack("{s:i,s:o,s:o}", "version", CLUSTER_FILE_VERSION, "tenants",
	                         list_entries(&tenant_entries, definitions), "models",
	                         list_entries(&model_entries, definitions));
	bool written = call->json || yaml_write(file, stdout, error);

	if (call->json)
		cli_print_json(json_incref(file));
	json_decref(file);
	json_decref(definitions);
	return written;
}

static bool show(struct invocation *call, struct error *error)
{
	json_t *input = named_input(call, error);
	json_t *definition = input ? admin_ask(call, "models/show", input, NULL, error) : NULL;

	if (!definition)
		return false;
	json_t *entry = entry_from_definition(&model_entries, definition);
	bool written = call->json || yaml_write(entry, stdout, error);

	if (call->json)
		cli_print_json(json_incref(definition));
	json_decref(entry);
	json_decref(definition);
	return written;
}

const struct command command_export = {
	.name = "export",
	.summary = "Write the tenants and models as YAML, without secrets",
	.example = "kvyard export > cluster.yaml",
	.roles = ROLE_ADMIN,
	.run = export,
};

const struct command command_model_show = {
	.name = "model show",
	ADMIN_WITH_NAME,
	.summary = "Show everything that was set on a model",
	.example = "kvyard model show smol",
	.run = show,
};
