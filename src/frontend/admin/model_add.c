/* `model add`: finds and hashes a model's files, stores its record, and sees a rollover through. */
#include "base/words.h"
#include "checkpoint/manifest.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/input.h"
#include "frontend/admin/inspection.h"
#include "frontend/admin/model_report.h"
#include "frontend/control/job_run.h"
#include "frontend/control/sources.h"
#include "frontend/policy/dispatch.h"
#include "frontend/policy/place.h"
#include "loop/pool.h"

#include <regex.h>
#include <sys/stat.h>
#include <time.h>

#define MAX_MODELS 10000
#define MAX_RECORD (256 * KIB) /* two specs must fit one NATS message */
#define QUICK (500 * MILLISECOND)

struct model_registration {
	Kvy__ModelSpec *spec;
	struct hashing hashing;
	bool found;
	bool has_files;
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

static bool has_outdated_replica(const struct node *node, const Kvy__Model *model)
{
	for (size_t i = 0; i < node->heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = node->heartbeat->replicas[i];

		if (replica_is_of(replica, model->spec->name) &&
		    replica->phase == KVY__REPLICA__PHASE__READY &&
		    !bytes_equal(replica->spec_digest, model->spec_digest))
			return true;
	}
	return false;
}

static void conclude(struct operation *operation)
{
	const Kvy__Model *model =
		records_value(operation->frontend->records, RECORD_MODEL, operation->name, NULL);

	if (model)
		json_object_update_new(operation->result, model_json(operation->frontend, model));
	operation_succeed(operation);
}

static void await_rollover(struct operation *operation)
{
	const Kvy__Model *model =
		records_value(operation->frontend->records, RECORD_MODEL, operation->name, NULL);
	const struct node *awaited = NULL;

	NODES_EACH (node, operation->frontend) {
		const struct record *record;
		enum job_state state = jobs_state(node, operation->name, &record);
		const Kvy__Job *job = state == JOB_FAILED ? record->value : NULL;

		if (!model || !node->online)
			continue;
		if (job && record->changed > operation->started &&
		    bytes_equal(job->spec_digest, model->spec_digest)) {
			operation_fail(operation, 503, "%s%s",
			               model->previous
			                       ? "the earlier revision goes on serving, because "
			                       : "",
			               job->error);
			return;
		}
		if (state == JOB_LOADING || state == JOB_WRITING ||
		    (!awaited && has_outdated_replica(node, model)))
			awaited = node;
	}
	if (awaited)
		operation_report(
			operation,
			replica_json(awaited->name, node_replica(awaited, model->spec_digest)));
	else
		conclude(operation);
}

/* The operator asked just now, so an earlier failure's back-off does not apply. */
static void begin_rollover(struct operation *operation)
{
	const struct placement_request request = {
		.model = records_value(operation->frontend->records, RECORD_MODEL, operation->name,
	                               NULL),
		.insist = true};

	if (request.model && request.model->previous) {
		struct placement choice = placement_choose(operation->frontend, &request);

		placement_pursue(&request, &choice);
	}
	operation_poll(operation, await_rollover);
}

/* A rollover must have somewhere to go, or it would end the model that works. */
static bool check_room(const struct frontend *frontend, const Kvy__Model *model,
                       struct error *error)
{
	Kvy__Model alone = *model;
	const struct placement_request request = {.model = &alone, .insist = true};

	alone.previous_digest.len = 0;
	if (placement_choose(frontend, &request).rank < RANK_BUSY)
		return true;
	placement_explain(frontend, &request, error);
	return fail_within(error, "nothing was changed");
}

static void store(struct operation *operation)
{
	struct model_registration *registration = operation->state;
	const Kvy__Model *known =
		records_value(operation->frontend->records, RECORD_MODEL, operation->name, NULL);
	Kvy__Model model = KVY__MODEL__INIT;
	struct error error;
	size_t size;
	uint8_t *encoded = message_pack(registration->spec, &size);
	struct digest digest = digest_of(encoded, size);

	free(encoded);
	model.spec = registration->spec;
	model.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	model.created = known ? known->created : time(NULL);
	if (known && !bytes_equal(serving_digest(known), model.spec_digest) &&
	    fleet_serves(operation->frontend, serving_digest(known))) {
		model.previous = (Kvy__ModelSpec *)serving_spec(known);
		model.previous_digest = serving_digest(known);
	}
	model.policy =
		definition_read_policy(operation->input, known ? known->policy : NULL, &error);
	if (size > MAX_RECORD)
		operation_fail(operation, 400, "the model's description is longer than 256 KiB");
	else if (!model.policy || !admin_check_selector(operation->frontend, &model, &error) ||
	         (model.previous && !check_room(operation->frontend, &model, &error)))
		operation_fail(operation, 400, "%s", error.message);
	else
		operation_write(operation, RECORD_MODEL, &model,
		                model.previous ? begin_rollover : conclude);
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
	const struct hash_progress *progress =
		&((struct model_registration *)operation->state)->hashing.progress;

	/* Most mistakes show at once, and deserve an HTTP status of their own. */
	if (clock_now() - operation->started > QUICK)
		operation_report(operation, json_pack("{s:s,s:I,s:I}", "phase", "hashing", "bytes",
		                                      (json_int_t)progress->total, "hashed_bytes",
		                                      (json_int_t)progress->hashed));
}

static bool check_name(const struct operation *operation, const Kvy__ModelSpec *spec,
                       struct error *error)
{
	const struct records *records = operation->frontend->records;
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
	const char *roots = operation->frontend->settings->model_roots;

	registration->found = find_files(registration, roots, &registration->hashing.error);
	if (registration->found && !registration->spec->server)
		inspection_complete_spec(registration->spec, roots);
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
	} else if (!sources_hash(operation->frontend->sources, hashing)) {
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
		records_value(operation->frontend->records, RECORD_TENANT, name, NULL);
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
	const Kvy__Model *known =
		records_value(operation->frontend->records, RECORD_MODEL, operation->name, NULL);
	registration->spec->name = xstrdup(known ? known->spec->name : operation->name);
	operation_hold(operation);
	if (!pool_submit(operation->frontend->fs_pool, look, on_looked, operation))
		operation_fail(operation, 503, "too many models are being added at once");
}
