#include "frontend/admin/model_download.h"
#include "base/message.h"
#include "download/resolve.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/engine_options.h"
#include "frontend/admin/model_add.h"
#include "frontend/admin/model_check.h"
#include "frontend/admin/model_report.h"
#include "frontend/admin/updates.h"
#include "frontend/control/download_files.h"
#include "frontend/control/download_run.h"
#include "frontend/policy/registration.h"
#include "frontend/policy/update.h"
#include "http/json.h"
#include "model/budget.h"
#include "model/room.h"

#include <sys/param.h>

#define MAX_DOWNLOADS 256 /* records, failed ones included */
#define QUICK (500 * MILLISECOND)

struct download_order {
	Kvy__Download record; /* owns its spec and policies */
	struct remote_name name;
	atomic_bool cancel;
	struct remote_progress progress;
	struct words referenced;
	struct download_lease *lease;
	bool succeeded; /* the step that ran on a thread */
	struct error error;
	uint64_t revision; /* of the Model's record, before the download wrote it */
};

static const char *phase_name(const Kvy__Download *download)
{
	if (*download->error)
		return "failed";
	return download->phase == DOWNLOAD_FETCHING ? "downloading" : "hashing";
}

static json_t *download_json(const struct control *control, const Kvy__Download *record)
{
	const Kvy__Download download = download_runs_latest(control->download_runs, record);
	bool is_fetching = download.phase == DOWNLOAD_FETCHING;

	return json_pack("{s:s,s:I,s:I,s:I,s:o*,s:o*}", "phase", phase_name(&download), "bytes",
	                 (json_int_t)download.bytes, "downloaded_bytes",
	                 (json_int_t)(is_fetching ? download.done : download.bytes), "hashed_bytes",
	                 (json_int_t)(is_fetching ? 0 : download.done), "trouble",
	                 *download.trouble ? json_lossy_text(download.trouble) : NULL, "error",
	                 *download.error ? json_lossy_text(download.error) : NULL);
}

/* The model as far as it is known before its files are. digest must outlive it. */
static Kvy__Model foresee_model(const Kvy__Download *download, struct digest *digest)
{
	Kvy__Model model = KVY__MODEL__INIT;

	*digest = registration_digest(download->spec);
	model.spec = download->spec;
	model.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest->bytes};
	model.policy = download->policy;
	return model;
}

static json_t *find_listed(const json_t *models, const char *name)
{
	json_t *model;
	size_t i;

	json_array_foreach (models, i, model)
		if (strcasecmp(json_string_value(json_object_get(model, "name")), name) == 0)
			return model;
	return NULL;
}

void model_download_list(const struct control *control, json_t *models)
{
	RECORDS_EACH (record, control->cluster.records, RECORD_DOWNLOAD) {
		const Kvy__Download *download = record->value;
		json_t *listed = find_listed(models, download->spec->name);
		json_t *json = download_json(control, download);
		struct digest digest;

		if (!listed) {
			const Kvy__Model model = foresee_model(download, &digest);

			json_array_append_new(models, listed = model_json(control, &model));
			json_object_del(listed, "trouble");
		}
		json_object_set_new(json, "path", json_lossy_text(download->spec->path));
		json_object_set_new(listed, "download", json);
	}
}

bool model_download_withdraw(struct operation *operation)
{
	const struct record *record =
		records_find(operation->cluster->records, RECORD_DOWNLOAD, operation->name, NULL);
	const Kvy__Download *download = record ? record->value : NULL;

	if (!download && !(record && record->writing))
		return true;
	if (!operation_check_nats(operation))
		return false;
	if (download && !record->writing && !operation->cluster->trouble &&
	    (download->phase != DOWNLOAD_COMMITTING || *download->error))
		control_write(operation->control, RECORD_DOWNLOAD, operation->name, NULL, NULL,
		              NULL);
	if (clock_now() - operation->started > QUICK)
		operation_report(operation, json_pack("{s:s}", "phase", "cancelling the download"));
	return false;
}

/* The download may have become the model meanwhile, and that is then what is rolled back. */
static void withdraw_update(struct operation *operation)
{
	if (!model_download_withdraw(operation))
		return;
	const Kvy__Model *model = cluster_model(operation->cluster, operation->name);
	bool is_unchanged = model && digest_matches(operation->state, model->spec_digest.data,
	                                            model->spec_digest.len);

	free(operation->state);
	operation->state = NULL;
	if (!is_unchanged) {
		admin_roll_back_model(operation);
		return;
	}
	json_object_update_new(operation->result, model_json(operation->control, model));
	json_object_set_new(operation->result, "cancelled_download", json_true());
	operation_succeed(operation);
}

bool model_download_roll_back(struct operation *operation, const Kvy__Model *model)
{
	if (!cluster_download(operation->cluster, operation->name))
		return false;
	operation->state = memcpy(xcalloc(1, sizeof(struct digest)), model->spec_digest.data,
	                          MIN(model->spec_digest.len, DIGEST_SIZE));
	operation_poll(operation, withdraw_update);
	return true;
}

static const struct record *find_model_record(const struct operation *operation)
{
	return records_find(operation->cluster->records, RECORD_MODEL, operation->name, NULL);
}

static void follow(struct operation *operation)
{
	struct download_order *order = operation->state;
	const Kvy__Download *download = cluster_download(operation->cluster, operation->name);
	const struct record *record = find_model_record(operation);
	const Kvy__Model *model = record ? record->value : NULL;

	if (download && download->id == order->record.id) {
		if (*download->error)
			operation_fail(operation, 502, "%s", download->error);
		else if (operation_check_nats(operation))
			operation_report(operation, download_json(operation->control, download));
	} else if (model && record->revision > order->revision && model->spec->remote &&
	           messages_equal(model->spec->remote, order->record.spec->remote)) {
		download_lease_release(order->lease);
		order->lease = NULL;
		operation_poll(operation, updates_await);
	} else {
		operation_fail(operation, 409,
		               "the download was cancelled, by `kvyard model rm`, `rollback` or a "
		               "later `add`");
	}
}

static void announce(struct operation *operation)
{
	struct download_order *order = operation->state;
	const Kvy__ModelSpec *spec = order->record.spec;
	const struct record *record = find_model_record(operation);
	struct digest digest;
	const Kvy__Model model = foresee_model(&order->record, &digest);
	const Kvy__Budget budget =
		budget_of_model(&model, operation->control->settings->model_load_timeout);
	char *description = budget_describe(&budget);

	order->revision = record ? record->revision : 0;
	model_report_outcome(operation, &model);
	operation_send(operation,
	               json_pack("{s:s,s:s,s:s,s:I,s:I,s:I,s:s,s:b}", "phase", "resolved", "path",
	                         spec->path, "file", spec->remote->entry, "files",
	                         (json_int_t)spec->remote->n_files, "bytes",
	                         (json_int_t)spec->bytes, "budget_ms", (json_int_t)budget.ms,
	                         "budget", description, "is_update", record && record->value));
	free(description);
}

static void write_record(struct operation *operation)
{
	struct download_order *order = operation->state;

	if (!model_download_withdraw(operation))
		return;
	announce(operation);
	order->record.id = random_u64();
	order->record.owner = (char *)operation->cluster->name;
	order->record.created = clock_unix_ms() / 1000;
	operation_write(operation, RECORD_DOWNLOAD, &order->record, follow);
}

static void report_resolving(struct operation *operation)
{
	const char *trouble = ((struct download_order *)operation->state)->progress.trouble;

	/* Most mistakes show at once, and deserve an HTTP status of their own. */
	if (clock_now() - operation->started > QUICK)
		operation_report(operation,
		                 json_pack("{s:s,s:s*}", "phase", "resolving", "trouble", trouble));
}

static void submit(struct operation *operation, loop_task *work, loop_task *done)
{
	if (!download_runs_submit(operation->control->download_runs, work, done, operation)) {
		operation_fail(operation, 503, "too many models are being added at once");
		return;
	}
	operation_hold(operation);
	operation_poll(operation, report_resolving);
}

static void reserve(void *context)
{
	const struct operation *operation = context;
	struct download_order *order = operation->state;

	order->lease = download_cache_reserve(
		hashers_download_cache(sources_hashers(operation->control->sources)),
		order->record.spec->remote, order->name.query, &order->referenced, &order->error);
}

static void on_reserved(void *context)
{
	struct operation *operation = context;
	const struct download_order *order = operation->state;

	if (!operation_resume(operation))
		return;
	if (order->lease)
		operation_poll(operation, write_record);
	else
		operation_fail(operation, 507, "%s: %s", order->record.spec->path,
		               order->error.message);
}

/* Its weights are the least that a replica will need. */
static bool check_model(const struct operation *operation, const Kvy__Download *download,
                        struct error *error)
{
	const struct cluster *cluster = operation->cluster;
	Kvy__ModelSpec least = *download->spec;
	struct digest digest;
	Kvy__Model model = foresee_model(download, &digest);

	least.memory = least.memory ? least.memory : least.bytes;
	model.spec = &least;
	if (!model_add_check_name(operation, &least, error) ||
	    !registration_check_size(&least, error) ||
	    !model_check_policy(operation, &model, error) ||
	    !download_check_room(cluster, &model, clock_now(), error))
		return false;
	Kvy__Model *record = update_begin(cluster, cluster_model(cluster, operation->name), &model,
	                                  clock_now(), error);
	bool allowed = record != NULL;
	message_free(record);
	return allowed &&
	       (cluster_download(cluster, operation->name) ||
	        records_count(cluster->records, RECORD_DOWNLOAD) < MAX_DOWNLOADS ||
	        fail(error,
	             "the cluster has its limit of %d downloads; `kvyard model rm` removes "
	             "those that have failed",
	             MAX_DOWNLOADS));
}

static bool is_under_way(const Kvy__Download *running, const Kvy__Download *wanted)
{
	return running && !*running->error && running->phase != DOWNLOAD_COMMITTING &&
	       messages_equal(running->spec, wanted->spec) &&
	       messages_equal(running->policy, wanted->policy);
}

static void on_resolved(void *context)
{
	struct operation *operation = context;
	struct download_order *order = operation->state;
	Kvy__Download *wanted = &order->record;

	if (!operation_resume(operation))
		return;
	const Kvy__Model *known = cluster_model(operation->cluster, operation->name);
	const Kvy__Download *running = cluster_download(operation->cluster, operation->name);
	if (order->succeeded) {
		wanted->earlier_policy = known ? message_clone(known->policy) : NULL;
		wanted->policy = definition_read_policy(operation->input, wanted->earlier_policy,
		                                        &order->error);
	}
	if (!wanted->policy || !check_model(operation, wanted, &order->error)) {
		operation_fail(operation, 400, "%s", order->error.message);
	} else if (operation->is_check) {
		model_check_finish(operation, wanted->spec);
	} else if (is_under_way(running, wanted)) {
		wanted->id = running->id;
		announce(operation);
		operation_poll(operation, follow);
	} else {
		order->referenced = download_files_referenced(operation->cluster);
		submit(operation, reserve, on_reserved);
	}
}

/* A projector that the frontend lacks is looked for at the source, and is left in *listed. */
static bool find_adapters(Kvy__ModelSpec *spec, const char *roots, Kvy__Adapter **listed,
                          struct error *error)
{
	for (size_t i = 0; i < spec->n_adapters; i++) {
		Kvy__Adapter *adapter = spec->adapters[i];
		uint64_t bytes;

		if (!model_add_locate(&adapter->path, roots)) {
			if (!adapter->projector)
				return model_add_fail_as_missing(adapter->path, roots, error);
			*listed = adapter;
		} else if (checkpoint_measure(
				   &(struct checkpoint_paths){(const char **)&adapter->path, 1,
		                                              roots},
				   &bytes, error)) {
			spec->bytes += bytes;
		} else {
			return false;
		}
	}
	return true;
}

/* Inspection finds the built-in engine's own projector. A command gets it as a companion. */
static void name_projector(Kvy__ModelSpec *spec, Kvy__Adapter *listed)
{
	const char *name = listed ? basename(listed->path) : selection_projector(spec->remote);

	if (!name || (!listed && (!spec->server || spec->n_adapters == MAX_ADAPTERS)))
		return;
	char *path = xformat("%s/%s", spec->path, name);
	if (listed) {
		free(listed->path);
		listed->path = path;
	} else {
		engine_options_add_projector(spec, path)->projector = false;
	}
}

static void resolve(void *context)
{
	const struct operation *operation = context;
	struct download_order *order = operation->state;
	Kvy__ModelSpec *spec = order->record.spec;
	Kvy__Adapter *listed = NULL;
	char *pinned;

	if (!find_adapters(spec, operation->control->settings->model_roots, &listed, &order->error))
		return;
	const struct remote_wants wants = {
		.prefers_gguf = !spec->server,
		.needs_gguf = !spec->server && order->record.needs_gguf,
		.no_projector = spec->no_projector || spec_projector(spec),
		.projector = listed ? listed->path : NULL,
	};
	spec->remote =
		remote_resolve(&order->name, &wants, &order->progress, &pinned, &order->error);
	if (!spec->remote)
		return;
	free(spec->path);
	spec->path = pinned;
	name_projector(spec, listed);
	order->record.bytes = remote_bytes(spec->remote);
	spec->bytes += order->record.bytes;
	order->succeeded = true;
}

static void cancel(struct operation *operation)
{
	((struct download_order *)operation->state)->cancel = true;
}

static void release(struct operation *operation)
{
	struct download_order *order = operation->state;

	download_lease_release(order->lease);
	words_finish(&order->referenced);
	remote_name_finish(&order->name);
	message_free(order->record.spec);
	message_free(order->record.policy);
	message_free(order->record.earlier_policy);
}

void model_download_start(struct operation *operation, Kvy__ModelSpec *spec)
{
	struct download_order *order = operation->state = xcalloc(1, sizeof(*order));

	kvy__download__init(&order->record);
	order->record.spec = spec;
	order->record.needs_gguf = cluster_needs_gguf(operation->cluster);
	order->progress.cancel = &order->cancel;
	operation->cancel = cancel;
	operation->release = release;
	if (remote_name_parse(&order->name, spec->path, &order->error))
		submit(operation, resolve, on_resolved);
	else
		operation_fail(operation, 400, "%s", order->error.message);
}
