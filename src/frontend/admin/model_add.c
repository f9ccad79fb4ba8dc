/* `model add`: finds and hashes a model's files, stores its record, and sees an update through. */
#include "base/message.h"
#include "checkpoint/manifest.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/input.h"
#include "frontend/admin/inspection.h"
#include "frontend/admin/updates.h"
#include "frontend/control/sources.h"
#include "loop/pool.h"

#include <regex.h>
#include <sys/stat.h>

#define MAX_MODELS 10000
#define MAX_SPEC (256 * KIB) /* three specs must fit one NATS message */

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

/* Makes a relative path absolute under the first model root that has it. */
static bool resolve(char **path, const char *roots)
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
	registration->has_files = resolve(&spec->path, roots);
	if (!registration->has_files &&
	    !(spec->server && !spec->n_adapters && is_hub_id(spec->path)))
		missing = &spec->path;
	for (size_t i = 0; i < spec->n_adapters && !missing; i++)
		if (!resolve(&spec->adapters[i]->path, roots))
			missing = &spec->adapters[i]->path;
	return !missing ||
	       fail(error, "there is no %s here%s%s", *missing,
	            roots ? " or under the frontend's model roots, " : "", roots ? roots : "");
}

/* Holes take no memory, just as they take no disk. */
static uint64_t data_bytes(const struct source *source)
{
	struct error ignored;
	size_t size;
	const void *encoded = source_manifest(source, &size);
	struct manifest *manifest = manifest_decode(encoded, size, &ignored);
	uint64_t bytes = 0;

	for (uint64_t i = 0; manifest && i < manifest->chunk_count; i++) {
		struct chunk chunk = manifest_chunk(manifest, i);

		bytes += chunk_is_blank(&chunk) ? 0 : chunk.size;
	}
	manifest_free(manifest);
	return bytes;
}

/* Without trained_context, so that learning it does not restart an unchanged model. */
static struct digest digest_spec(Kvy__ModelSpec spec)
{
	size_t size;

	spec.trained_context = 0;
	uint8_t *encoded = message_pack(&spec, &size);
	struct digest digest = digest_of(encoded, size);

	free(encoded);
	return digest;
}

static void store(struct operation *operation)
{
	struct model_registration *registration = operation->state;
	const Kvy__Model *known = cluster_model(operation->cluster, operation->name);
	Kvy__Model model = KVY__MODEL__INIT;
	struct error error;
	struct digest digest = digest_spec(*registration->spec);

	model.spec = registration->spec;
	model.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	model.created = known ? known->created : clock_unix_ms() / 1000;
	model.policy =
		definition_read_policy(operation->input, known ? known->policy : NULL, &error);
	if (kvy__model_spec__get_packed_size(model.spec) > MAX_SPEC)
		operation_fail(operation, 400, "the model's description is longer than 256 KiB");
	else if (!model.policy || !admin_check_policy(operation->cluster, &model, &error))
		operation_fail(operation, 400, "%s", error.message);
	else
		updates_start(operation, &model, updates_await);
	message_free(model.policy);
}

static void on_hashed(void *context)
{
	struct operation *operation = context;
	struct model_registration *registration = operation->state;
	const struct source *source = registration->hashing.source;
	Kvy__ModelSpec *spec = registration->spec;

	if (!operation_resume(operation))
		return;
	if (!source) {
		operation_fail(operation, 400, "%s", registration->hashing.error.message);
		return;
	}
	spec->revision = (ProtobufCBinaryData){
		DIGEST_SIZE, memcpy(xmalloc(DIGEST_SIZE), source_revision(source), DIGEST_SIZE)};
	spec->bytes = source_bytes(source);
	if (!spec->memory)
		spec->memory = data_bytes(source);
	store(operation);
}

static void report_hashing(struct operation *operation)
{
	updates_report_hashing(operation,
	                       &((struct model_registration *)operation->state)->hashing);
}

static bool check_name(const struct operation *operation, const Kvy__ModelSpec *spec,
                       struct error *error)
{
	const struct records *records = operation->cluster->records;
	const Kvy__Model *known = records_value(records, RECORD_MODEL, operation->name, NULL);

	if (known && strcmp(known->spec->path, spec->path) != 0 &&
	    !json_is_true(json_object_get(operation->input, "replace")))
		return fail(
			error,
			"model '%s' already stands for %s; add --replace, or choose another name",
			known->spec->name, *known->spec->path ? known->spec->path : "a URL");
	return known || records_count(records, RECORD_MODEL) < MAX_MODELS ||
	       fail(error, "the cluster has its limit of %d models", MAX_MODELS);
}

static void look(void *context)
{
	struct operation *operation = context;
	struct model_registration *registration = operation->state;
	const char *roots = operation->control->settings->model_roots;

	registration->found = find_files(registration, roots, &registration->hashing.error);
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
	hashing->spec = registration->spec;
	hashing->done = on_hashed;
	hashing->context = operation;
	if (!registration->found || !check_name(operation, registration->spec, &hashing->error)) {
		operation_fail(operation, 400, "%s", hashing->error.message);
	} else if (!registration->has_files) {
		store(operation);
	} else if (!sources_hash(operation->control->sources, hashing)) {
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
		return fail(error,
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

	source_close(registration->hashing.source);
	message_free(registration->spec);
}

void admin_add_model(struct operation *operation)
{
	struct model_registration *registration = operation->state =
		xcalloc(1, sizeof(*registration));
	struct error error;

	operation->cancel = cancel;
	operation->release = release;
	if (!operation_read_name(operation, "model"))
		return;
	/* Read now too, so that a mistake in it does not wait for the hashing. */
	Kvy__Policy *policy = definition_read_policy(operation->input, NULL, &error);
	if (policy)
		registration->spec = definition_read_spec(operation->input, &error);
	message_free(policy);
	if (!registration->spec || !bind_tenant(operation, registration->spec->server, &error)) {
		operation_fail(operation, 400, "%s", error.message);
		return;
	}
	const Kvy__Model *known = cluster_model(operation->cluster, operation->name);
	registration->spec->name = xstrdup(known ? known->spec->name : operation->name);
	registration->needs_gguf = cluster_needs_gguf(operation->cluster);
	operation_hold(operation);
	if (!pool_submit(operation->control->fs_pool, look, on_looked, operation))
		operation_fail(operation, 503, "too many models are being added at once");
}
