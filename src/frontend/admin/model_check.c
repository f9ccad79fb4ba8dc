#include "frontend/admin/model_check.h"
#include "base/message.h"
#include "base/text.h"
#include "checkpoint/scan.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/export.h"
#include "frontend/admin/input.h"
#include "frontend/control/hashing.h"
#include "frontend/policy/registration.h"
#include "frontend/policy/update.h"
#include "frontend/state/revisions.h"

bool model_check_skips_names(const struct operation *operation)
{
	return operation->is_check && json_is_true(json_object_get(operation->input, "skip_names"));
}

bool model_check_policy(const struct operation *operation, const Kvy__Model *model,
                        struct error *error)
{
	return model_check_skips_names(operation)
	               ? admin_check_selector(operation->cluster, model, error)
	               : admin_check_policy(operation->cluster, model, error);
}

bool model_check_files(const Kvy__ModelSpec *spec, const char *roots, struct error *error)
{
	const char *paths[1 + MAX_ADAPTERS] = {spec->path};
	uint64_t bytes;

	for (size_t i = 0; i < spec->n_adapters; i++)
		paths[i + 1] = spec->adapters[i]->path;
	return checkpoint_measure(&(struct checkpoint_paths){paths, 1 + spec->n_adapters, roots},
	                          &bytes, error);
}

static bool check_against_cluster(const struct operation *operation, const Kvy__Model *known,
                                  const Kvy__Model *model, struct error *error)
{
	const struct cluster *cluster = operation->cluster;

	if (!registration_check_size(model->spec, error) ||
	    !model_check_policy(operation, model, error))
		return false;
	Kvy__Model *record = update_begin(cluster, known, model, clock_now(), error);
	bool allowed = record != NULL;
	message_free(record);
	return allowed;
}

/* A tenant that does not exist yet has no id to be known by. */
static void name_coming_tenant(const struct operation *operation, const Kvy__Server *server)
{
	const char *name = "default";
	struct error ignored;

	if (!server || server->sharing != KVY__SERVER__SHARING__ONE_TENANT || server->tenant_id.len)
		return;
	input_text(json_object_get(operation->input, "server"), "tenant", &name, &ignored);
	json_object_set_new(json_object_get(operation->result, "server"), "tenant",
	                    json_string(name));
}

void model_check_finish(struct operation *operation, const Kvy__ModelSpec *spec)
{
	const Kvy__Model *known = cluster_model(operation->cluster, operation->name);
	struct digest digest = registration_digest(spec);
	Kvy__Model model = KVY__MODEL__INIT;
	struct error error;

	model.spec = (Kvy__ModelSpec *)spec;
	model.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	model.policy =
		definition_read_policy(operation->input, known ? known->policy : NULL, &error);
	if (!model.policy || !check_against_cluster(operation, known, &model, &error)) {
		operation_fail(operation, 400, "%s", error.message);
	} else {
		json_object_update_new(operation->result,
		                       model_definition(operation->cluster, &model, known));
		name_coming_tenant(operation, spec->server);
		operation_succeed(operation);
	}
	message_free(model.policy);
}

/* The digest of a download is known only once it has been hashed. */
static bool has_same_files(const Kvy__Model *model, const Kvy__Model *known)
{
	if (model->spec->remote)
		return known->spec->remote &&
		       messages_equal(model->spec->remote, known->spec->remote);
	return bytes_equal(model->spec_digest, known->spec_digest);
}

void model_report_outcome(struct operation *operation, const Kvy__Model *model)
{
	const Kvy__Model *known = cluster_model(operation->cluster, operation->name);
	json_t *before = model_definition(operation->cluster, known, known);
	json_t *after = model_definition(operation->cluster, model, known);
	const char *outcome = known ? "changed" : "created";

	if (known && !model_is_halted(known) && has_same_files(model, known) &&
	    json_equal(before, after))
		outcome = "kept";
	json_object_update_new(operation->result,
	                       json_pack("{s:s,s:o,s:o?}", "outcome", outcome, "definition", after,
	                                 "previous_definition", before));
}
