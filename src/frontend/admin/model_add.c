/* `model add`: finds and hashes a model's files, stores its record, and sees an update through. */
#include "frontend/admin/model_add.h"
#include "base/message.h"
#include "download/name.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/input.h"
#include "frontend/admin/inspection.h"
#include "frontend/admin/model_check.h"
#include "frontend/admin/model_download.h"
#include "frontend/admin/secrets.h"
#include "frontend/admin/updates.h"
#include "frontend/control/sources.h"
#include "frontend/policy/registration.h"
#include "frontend/state/downloads.h"
#include "loop/pool.h"

#include <regex.h>
#include <sys/stat.h>

struct model_registration {
	Kvy__ModelSpec *spec;
	struct hashing hashing;
	bool found;
	bool has_files;
	bool needs_gguf;
};

static bool is_hub_id(const char *path)
{
	regex_t pattern;

	regcomp(&pattern, "^[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9][A-Za-z0-9._:@-]*)?$",
	        REG_EXTENDED | REG_NOSUB);
	bool matches = regexec(&pattern, path, 0, NULL, 0) == 0;
	regfree(&pattern);
	/* A mistyped file name is not one. */
	return matches && !strstr(path, ".gguf") && !strstr(path, ".safetensors");
}

bool model_add_locate(char **path, const char *roots)
{
	char *list = xstrdup(roots ? roots : "");
	char *rest = list;
	struct stat status;

	for (const char *root; **path != '/' && (root = strsep(&rest, ":"));) {
		char *directory = realpath(root, NULL);
		char *candidate = xformat("%s/%s", directory ? directory : "", *path);
		bool exists = directory && lstat(candidate, &status) == 0;

		free(exists ? *path : candidate);
		if (exists)
			*path = candidate;
		free(directory);
	}
	free(list);
	return **path == '/';
}

bool model_add_fail_as_missing(const char *path, const char *roots, struct error *error)
{
	return fail(error, "there is no %s here%s%s%s", path,
	            roots ? " or under the frontend's model roots, " : "", roots ? roots : "",
	            strchr(path, '/') && is_hub_id(path) ? "; put hf:// before a name on the hub"
	                                                 : "");
}

static bool find_files(struct model_registration *registration, const char *roots,
                       struct error *error)
{
	Kvy__ModelSpec *spec = registration->spec;
	char **missing = NULL;

	if (spec->server && *spec->server->url)
		return (!*spec->path && !spec->n_adapters) ||
		       fail(error, "--url takes no files: the server has its own");
	if (!*spec->path)
		return fail(error, "give the model's PATH");
	registration->has_files = model_add_locate(&spec->path, roots);
	if (!registration->has_files &&
	    !(spec->server && !spec->n_adapters && is_hub_id(spec->path)))
		missing = &spec->path;
	for (size_t i = 0; i < spec->n_adapters && !missing; i++)
		if (!model_add_locate(&spec->adapters[i]->path, roots))
			missing = &spec->adapters[i]->path;
	return !missing || model_add_fail_as_missing(*missing, roots, error);
}

static void start(struct operation *operation, const Kvy__Model *model)
{
	model_report_outcome(operation, model);
	updates_start(operation, model, updates_await);
}

static void store(struct operation *operation)
{
	struct model_registration *registration = operation->state;
	const Kvy__Model *known = cluster_model(operation->cluster, operation->name);
	Kvy__Model model = KVY__MODEL__INIT;
	struct error error;
	struct digest digest = registration_digest(registration->spec);

	model.spec = registration->spec;
	model.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	model.created = known ? known->created : clock_unix_ms() / 1000;
	model.policy =
		definition_read_policy(operation->input, known ? known->policy : NULL, &error);
	if (!model.policy || !registration_check_size(model.spec, &error) ||
	    !admin_check_policy(operation->cluster, &model, &error))
		operation_fail(operation, 400, "%s", error.message);
	else if (model_download_withdraw(operation))
		start(operation, &model);
	message_free(model.policy);
}

static void on_hashed(void *context)
{
	struct operation *operation = context;
	struct model_registration *registration = operation->state;

	if (!operation_resume(operation))
		return;
	if (!registration->hashing.source) {
		operation_fail(operation, 400, "%s", registration->hashing.error.message);
		return;
	}
	hashing_complete_spec(&registration->hashing);
	operation_poll(operation, store);
}

static void report_hashing(struct operation *operation)
{
	updates_report_hashing(operation,
	                       &((struct model_registration *)operation->state)->hashing);
}

/* A download's name leaves out the revision, so that a new one needs no --replace. */
static const char *source_of(const Kvy__ModelSpec *spec)
{
	return spec->remote ? spec->remote->name : spec->path;
}

bool model_add_check_name(const struct operation *operation, const Kvy__ModelSpec *spec,
                          struct error *error)
{
	const struct records *records = operation->cluster->records;
	const Kvy__Model *known = records_value(records, RECORD_MODEL, operation->name, NULL);
	const Kvy__Download *download = cluster_download(operation->cluster, operation->name);
	const Kvy__ModelSpec *holder = download && !*download->error ? download->spec
	                               : known                       ? known->spec
	                                                             : NULL;

	if (holder && strcmp(source_of(holder), source_of(spec)) != 0 &&
	    !json_is_true(json_object_get(operation->input, "replace")))
		return fail(
			error,
			"model '%s' already stands for %s; add --replace, or choose another name",
			holder->name, *holder->path ? source_of(holder) : "a URL");
	return known || records_count(records, RECORD_MODEL) < MAX_MODELS ||
	       fail(error, "the cluster has its limit of %d models", MAX_MODELS);
}

static void look(void *context)
{
	struct operation *operation = context;
	struct model_registration *registration = operation->state;
	const char *roots = operation->control->settings->model_roots;

	registration->found = find_files(registration, roots, &registration->hashing.error);
	if (registration->found && registration->has_files && operation->is_check)
		registration->found =
			model_check_files(registration->spec, roots, &registration->hashing.error);
	if (registration->found && registration->has_files)
		registration->found = inspection_complete_spec(registration->spec, roots,
		                                               registration->needs_gguf,
		                                               &registration->hashing.error);
}

static void on_looked(void *context)
{
	struct operation *operation = context;
	struct model_registration *registration = operation->state;
	struct hashing *hashing = &registration->hashing;

	if (!operation_resume(operation))
		return;
	hashing->done = on_hashed;
	hashing->context = operation;
	if (!registration->found ||
	    !model_add_check_name(operation, registration->spec, &hashing->error)) {
		operation_fail(operation, 400, "%s", hashing->error.message);
	} else if (operation->is_check) {
		model_check_finish(operation, registration->spec);
	} else if (!registration->has_files) {
		operation_poll(operation, store);
	} else if (!hashers_submit(sources_hashers(operation->control->sources), hashing)) {
		operation_fail(operation, 503, "%s", hashing->error.message);
	} else {
		operation_hold(operation);
		operation_poll(operation, report_hashing);
	}
}

/* By id, so that a later tenant of the same name does not inherit the engine's cache. */
static bool bind_tenant(const struct operation *operation, Kvy__Server *server, struct error *error)
{
	const char *name = "default";

	if (!server || server->sharing != KVY__SERVER__SHARING__ONE_TENANT)
		return true;
	if (!input_text(json_object_get(operation->input, "server"), "tenant", &name, error))
		return false;
	const Kvy__Tenant *tenant =
		records_value(operation->cluster->records, RECORD_TENANT, name, NULL);
	if (!tenant)
		return model_check_skips_names(operation) ||
		       fail(error,
		            "there is no tenant named '%.200s'; give --tenant, "
		            "--honours-cache-salt or --stateless",
		            name);
	server->tenant_id = (ProtobufCBinaryData){
		tenant->id.len, memcpy(xmalloc(tenant->id.len), tenant->id.data, tenant->id.len)};
	return true;
}

static void cancel(struct operation *operation)
{
	((struct model_registration *)operation->state)->hashing.progress.cancel = true;
}

static void release(struct operation *operation)
{
	struct model_registration *registration = operation->state;

	hashing_finish(&registration->hashing);
}

static void add_files(struct operation *operation, Kvy__ModelSpec *spec)
{
	struct model_registration *registration = operation->state =
		xcalloc(1, sizeof(*registration));

	operation->cancel = cancel;
	operation->release = release;
	registration->spec = registration->hashing.spec = spec;
	registration->needs_gguf = cluster_needs_gguf(operation->cluster);
	operation_hold(operation);
	if (!pool_submit(operation->control->fs_pool, look, on_looked, operation))
		operation_fail(operation, 503, "too many models are being added at once");
}

static bool check_adapters(const Kvy__ModelSpec *spec, struct error *error)
{
	for (size_t i = 0; i < spec->n_adapters; i++)
		if (remote_name_has_scheme(spec->adapters[i]->path))
			return fail(error, "only the model itself can be downloaded; give an "
			                   "adapter or a companion as a path, and a projector as a "
			                   "path or a file of the model's repository");
	return true;
}

static bool restore_secrets(const struct operation *operation, struct error *error)
{
	json_t *stored = definition_json(operation->cluster,
	                                 cluster_model(operation->cluster, operation->name));
	bool restored = secrets_restore(operation->input, stored, error);

	json_decref(stored);
	return restored;
}

void admin_add_model(struct operation *operation)
{
	struct error error;

	if (!operation_read_name(operation, "model"))
		return;
	/* Read now too, so that a mistake in it does not wait for the hashing. */
	const Kvy__Model *known = cluster_model(operation->cluster, operation->name);
	Kvy__Policy *policy =
		definition_read_policy(operation->input, known ? known->policy : NULL, &error);
	Kvy__ModelSpec *spec = policy && restore_secrets(operation, &error)
	                               ? definition_read_spec(operation->input, &error)
	                               : NULL;
	message_free(policy);
	if (!spec || !bind_tenant(operation, spec->server, &error) ||
	    !check_adapters(spec, &error)) {
		operation_fail(operation, 400, "%s", error.message);
		message_free(spec);
		return;
	}
	spec->name = xstrdup(known ? known->spec->name : operation->name);
	if (remote_name_has_scheme(spec->path) && !(spec->server && *spec->server->url))
		model_download_start(operation, spec);
	else
		add_files(operation, spec);
}

void admin_check_model(struct operation *operation)
{
	operation->is_check = true;
	admin_add_model(operation);
}
