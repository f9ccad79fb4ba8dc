/* `model add`: checks a model's description, hashes its files and stores the record. */
#include "base/message.h"
#include "base/text.h"
#include "checkpoint/budget.h"
#include "frontend/admin.h"
#include "frontend/sources.h"

#include <math.h>
#include <time.h>

#define MAX_MODELS 10000
#define MAX_CONTEXT (1U << 24)
#define MAX_SLOTS 128
#define MAX_THREADS 512
#define MAX_TEMPLATE (64 * KIB)
#define MAX_SCALE 1000

struct registration {
	Kvy__ModelSpec spec; /* its texts belong to the operation's input */
	Kvy__Adapter adapters[MAX_ADAPTERS];
	Kvy__Adapter *adapter_list[MAX_ADAPTERS];
	struct hashing hashing;
};

static bool check_adapters(struct registration *registration, json_t *list, struct error *error)
{
	json_t *item;
	size_t i;

	if (list && (!json_is_array(list) || json_array_size(list) > MAX_ADAPTERS))
		return fail(error, "'adapters' must be a list of at most %d", MAX_ADAPTERS);
	registration->spec.adapters = registration->adapter_list;
	json_array_foreach (list, i, item) {
		Kvy__Adapter *adapter = registration->adapter_list[i] = &registration->adapters[i];
		double scale = 1;

		kvy__adapter__init(adapter);
		if (json_unpack(item, "{s:s,s?F}", "path", &adapter->path, "scale", &scale) != 0 ||
		    adapter->path[0] != '/' || fabs(scale) > MAX_SCALE)
			return fail(
				error,
				"an adapter needs an absolute 'path' and a 'scale' within %d of 0",
				MAX_SCALE);
		adapter->scale = (float)scale;
		registration->spec.n_adapters++;
	}
	return true;
}

static bool check_spec(const struct operation *operation, struct error *error)
{
	struct registration *registration = operation->state;
	const Kvy__ModelSpec *spec = &registration->spec;
	const char *layers = spec->gpu_layers;
	const struct records *records = operation->frontend->records;
	const Kvy__Model *known = records_value(records, RECORD_MODEL, operation->name, NULL);

	if (spec->path[0] != '/')
		return fail(error, "'path' must be an absolute path on the frontend");
	if (strcmp(layers, "all") != 0 &&
	    (strlen(layers) > 4 || layers[strspn(layers, "0123456789")]))
		return fail(error,
		            "the number of GPU layers must be 'all' or from 0 to 9999, not '%.40s'",
		            layers);
	if (strlen(spec->chat_template) > MAX_TEMPLATE)
		return fail(error, "the chat template is longer than 64 KiB");
	if (known && strcmp(known->spec->path, spec->path) != 0 &&
	    !json_is_true(json_object_get(operation->input, "replace")))
		return fail(
			error,
			"model '%s' already stands for %s; add --replace, or choose another name",
			known->spec->name, known->spec->path);
	if (!known && records_count(records, RECORD_MODEL) >= MAX_MODELS)
		return fail(error, "the cluster has its limit of %d models", MAX_MODELS);
	return check_adapters(registration, json_object_get(operation->input, "adapters"), error);
}

static bool read_spec(struct operation *operation, Kvy__ModelSpec *spec)
{
	uint64_t context = 0, slots = 0, threads = 0;

	kvy__model_spec__init(spec);
	if (!operation_read_name(operation, "model") ||
	    !operation_read_text(operation, "path", (const char **)&spec->path) ||
	    !operation_read_text(operation, "gpu_layers", (const char **)&spec->gpu_layers) ||
	    !operation_read_text(operation, "chat_template", (const char **)&spec->chat_template) ||
	    !operation_read_count(operation, "context", MAX_CONTEXT, &context) ||
	    !operation_read_count(operation, "slots", MAX_SLOTS, &slots) ||
	    !operation_read_count(operation, "threads", MAX_THREADS, &threads))
		return false;
	spec->name = operation->name;
	spec->context = (uint32_t)context;
	spec->slots = (uint32_t)slots;
	spec->threads = (uint32_t)threads;
	return true;
}

static void conclude(struct operation *operation)
{
	const Kvy__Model *model =
		records_value(operation->frontend->records, RECORD_MODEL, operation->name, NULL);

	if (model)
		json_object_update_new(operation->result, model_json(operation->frontend, model));
	operation_succeed(operation);
}

static void on_hashed(void *context)
{
	struct operation *operation = context;
	struct registration *registration = operation->state;
	const struct source *source = registration->hashing.source;
	Kvy__Model model = KVY__MODEL__INIT;
	size_t size;

	if (!operation_resume(operation))
		return;
	if (!source) {
		operation_fail(operation, 400, "%s", registration->hashing.error.message);
		return;
	}
	registration->spec.revision =
		(ProtobufCBinaryData){DIGEST_SIZE, (uint8_t *)source_revision(source)->bytes};
	registration->spec.bytes = source_bytes(source);
	uint8_t *encoded = message_pack(&registration->spec, &size);
	struct digest digest = digest_of(encoded, size);
	free(encoded);
	model.spec = &registration->spec;
	model.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	model.created = time(NULL);
	operation_write(operation, RECORD_MODEL, &model, conclude);
}

static void report_hashing(struct operation *operation)
{
	const struct hash_progress *progress =
		&((struct registration *)operation->state)->hashing.progress;

	/* Most mistakes show at once, and deserve an HTTP status of their own. */
	if (clock_now() - operation->started > 500 * MILLISECOND)
		operation_report(operation, json_pack("{s:s,s:I,s:I}", "phase", "hashing", "bytes",
		                                      (json_int_t)progress->total, "hashed_bytes",
		                                      (json_int_t)progress->hashed));
}

static void cancel(struct operation *operation)
{
	((struct registration *)operation->state)->hashing.progress.cancel = true;
}

static void release(struct operation *operation)
{
	source_close(((struct registration *)operation->state)->hashing.source);
}

void admin_add_model(struct operation *operation)
{
	struct registration *registration = operation->state = xcalloc(1, sizeof(*registration));
	struct hashing *hashing = &registration->hashing;

	operation->cancel = cancel;
	operation->release = release;
	hashing->spec = &registration->spec;
	hashing->done = on_hashed;
	hashing->context = operation;
	if (!read_spec(operation, &registration->spec))
		return;
	if (!check_spec(operation, &hashing->error)) {
		operation_fail(operation, 400, "%s", hashing->error.message);
	} else if (!sources_hash(operation->frontend->sources, hashing)) {
		operation_fail(operation, 503, "%s", hashing->error.message);
	} else {
		operation_hold(operation);
		operation_poll(operation, report_hashing);
	}
}
