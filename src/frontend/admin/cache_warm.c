/* `cache warm`: computes a prefix on one replica, records it, and waits for its copies. */
#include "base/message.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/cache.h"
#include "frontend/admin/input.h"
#include "frontend/admin/model_report.h"
#include "frontend/admin/warm_prefill.h"
#include "frontend/admin/warm_request.h"
#include "frontend/api/engine_request.h"
#include "frontend/api/salt.h"
#include "frontend/control/warm_push.h"
#include "frontend/control/warm_run.h"
#include "frontend/policy/dispatch.h"
#include "frontend/policy/features.h"
#include "model/room.h"
#include "model/vllm_claim.h"

#include <endian.h>
#include <stdio.h>
#include <sys/param.h>

#define MAX_KEEP_MS (3650 * 24 * (HOUR / MILLISECOND))
#define PREFILL_TIMEOUT (6 * HOUR)
#define COPIES_TIMEOUT (6 * HOUR)
#define REPORT_TIMEOUT (30 * SECOND) /* for a worker to take its table */
#define MAX_PREFILLS 3
#define MAX_COPY_FAILURES 3

struct warming {
	Kvy__WarmPrefix draft; /* it points into the fields below */
	char *model;
	uint8_t tenant_id[TENANT_ID_SIZE];
	struct digest spec_digest;
	struct words selector;
	uint64_t keep_ms;

	const char *path;
	struct request_body body;
	struct digest request_digest;
	struct dispatch dispatch; /* only to load the model */
	struct warm_prefill *prefill;
	unsigned prefills;
	kvy_time since; /* when this phase began, or may begin */
	uint64_t cached_tokens;
};

/* The operation ends before the copies of a prefix that is not kept only if its client has gone. */
static void release(struct operation *operation)
{
	struct warming *warming = operation->state;
	const Kvy__WarmPrefix *draft = &warming->draft;

	if (!draft->kept && cluster_warm_prefix(operation->cluster, draft->id))
		control_write(operation->control, RECORD_WARM, warm_name_of(draft->id).text, NULL,
		              NULL, NULL);
	warm_prefill_cancel(warming->prefill);
	request_body_finish(&warming->body);
	words_finish(&warming->selector);
	free(warming->model);
}

static bool is_settled(struct operation *operation, const Kvy__WarmPrefix *prefix,
                       const struct node *node, bool has_holder)
{
	const struct warming *warming = operation->state;
	enum warm_state state = warm_state_on(prefix, node);
	const struct warm_attempts *attempts =
		warm_runs_attempts(operation->control->warm_runs, prefix->id, node);

	if (!node->online || state == WARM_OLD_WORKER)
		return true;
	if (!warm_push_is_current(operation->control, node) &&
	    clock_now() - warming->since < REPORT_TIMEOUT)
		return false;
	return state != WARM_MISSING || !has_holder ||
	       !warm_chooses(operation->cluster, prefix, node) ||
	       (attempts && attempts->failures >= MAX_COPY_FAILURES);
}

static void await_copies(struct operation *operation)
{
	const struct warming *warming = operation->state;
	const struct cluster *cluster = operation->cluster;
	const Kvy__WarmPrefix *prefix = cluster_warm_prefix(cluster, warming->draft.id);
	size_t held = 0, awaited = 0;

	if (!prefix || warm_validity(cluster, prefix) != WARM_CURRENT) {
		operation_fail(operation, 409,
		               "the prefix has expired or was removed meanwhile, or its model or "
		               "tenant has changed");
		return;
	}
	if (!operation_check_nats(operation))
		return;
	bool has_holder = warm_has_holder(cluster, prefix);
	NODES_EACH (node, cluster) {
		bool is_chosen = warm_chooses(cluster, prefix, node);

		held += is_chosen && warm_is_held_on(prefix, node);
		if (is_chosen || strcmp(node->name, prefix->first_node) == 0)
			awaited += !is_settled(operation, prefix, node, has_holder);
	}
	if (awaited > 0 && clock_now() - warming->since < COPIES_TIMEOUT) {
		operation_report(operation,
		                 json_pack("{s:s,s:I,s:I}", "phase", "copying", "warm_nodes",
		                           (json_int_t)held, "awaited_nodes", (json_int_t)awaited));
		return;
	}
	json_object_update_new(operation->result, warm_prefix_json(operation->control, prefix));
	json_object_set_new(operation->result, "cached_tokens",
	                    json_integer((json_int_t)warming->cached_tokens));
	operation_succeed(operation);
}

static bool check_room(struct operation *operation, uint64_t id)
{
	if (cluster_warm_prefix(operation->cluster, id) ||
	    records_count(operation->cluster->records, RECORD_WARM) < MAX_WARM_PREFIXES)
		return true;
	operation_fail(operation, 409,
	               "the cluster is at its limit of %d kept prefixes; see `kvyard cache rm`",
	               MAX_WARM_PREFIXES);
	return false;
}

/* Older prefixes get room first, so a new one must not tie with one of the same second. */
static int64_t after_all_others(const struct cluster *cluster, int64_t time)
{
	RECORDS_EACH (record, cluster->records, RECORD_WARM)
		time = MAX(time, ((const Kvy__WarmPrefix *)record->value)->created + 1);
	return time;
}

static void record_prefix(struct operation *operation, const struct warm_prefill_result *result)
{
	struct warming *warming = operation->state;
	const Kvy__WarmPrefix *earlier = cluster_warm_prefix(operation->cluster, warming->draft.id);
	Kvy__WarmPrefix prefix = warming->draft;
	int64_t now = clock_unix_ms();
	int64_t lifetime =
		prefix.kept ? (int64_t)warming->keep_ms : 2 * COPIES_TIMEOUT / MILLISECOND;

	prefix.chains = result->blocks->chains;
	prefix.n_chains = result->blocks->n_chains;
	prefix.bytes = result->blocks->bytes;
	prefix.blocks = result->blocks->blocks;
	prefix.tokens = (uint32_t)result->usage.prompt;
	prefix.created =
		earlier ? earlier->created : after_all_others(operation->cluster, now / 1000);
	prefix.expires = howmany(now + lifetime, 1000);
	prefix.owner = operation->control->cluster.name;
	warming->cached_tokens = result->usage.cached;
	warming->since = clock_now();
	free(operation->name);
	operation->name = xstrdup(warm_name_of(prefix.id).text);
	operation_write(operation, RECORD_WARM, &prefix, await_copies);
}

static void on_prefilled(void *context, const struct warm_prefill_result *result)
{
	struct operation *operation = context;
	struct warming *warming = operation->state;

	warming->prefill = NULL;
	if (result->status == 503 && warming->prefills < MAX_PREFILLS)
		warming->since = clock_now() + 2 * SECOND; /* by when a heartbeat has told why */
	else if (!result->blocks)
		operation_fail(operation, result->status, "%s", result->error.message);
	else if (check_room(operation, warming->draft.id))
		record_prefix(operation, result);
}

static void start_prefill(struct operation *operation, const struct node *node,
                          struct model_revision revision)
{
	struct warming *warming = operation->state;
	const Kvy__Load *load = node_replica(node, revision.spec_digest)->load;
	const struct warm_prefill_order order = {
		node,         revision, warming->dispatch.tenant, &warming->body, warming->path,
		on_prefilled, operation};

	warming->draft.first_node = (char *)node->name;
	warming->draft.layout = load ? load->layout : 0;
	warming->prefills++;
	warming->since = clock_now();
	warming->prefill = warm_prefill_start(operation->control, &order);
}

static void await_load(struct operation *operation, const Kvy__Model *model)
{
	struct warming *warming = operation->state;
	struct dispatch *dispatch = &warming->dispatch;
	struct actions actions = {0};
	struct error error = {"the model was changed meanwhile; try again"};

	dispatch->insist = !model_is_halted(model);
	enum dispatch_result result =
		dispatch_poll(operation->cluster, dispatch, model, clock_now(), &actions, &error);
	const struct node *node = dispatch->node;
	const Kvy__Replica *replica =
		node && node->online ? node_replica(node, warming->draft.spec_digest) : NULL;

	control_apply(operation->control, &actions);
	if (result == DISPATCH_PENDING)
		operation_report(
			operation,
			replica_json(node ? node->name : "",
		                     replica && replica_is_live(replica) ? replica : NULL));
	else if (result == DISPATCH_READY || result == DISPATCH_QUEUED)
		operation_fail(operation, 503,
		               "model %s runs only where its engine is silent; see `kvyard status`",
		               warming->model);
	else
		operation_fail(operation, 503, "%s", error.message);
}

static void compute(struct operation *operation)
{
	struct warming *warming = operation->state;
	const struct cluster *cluster = operation->cluster;
	const Kvy__Model *model = cluster_model(cluster, warming->model);

	if (warm_validity(cluster, &warming->draft) == WARM_VOID) {
		operation_fail(operation, 409,
		               "the model or the tenant was removed or purged meanwhile");
		return;
	}
	if (clock_now() - warming->since > PREFILL_TIMEOUT) {
		operation_fail(operation, 504, "the prefix was not computed within %s",
		               format_duration(PREFILL_TIMEOUT).text);
		return;
	}
	if (warming->prefill || clock_now() < warming->since) {
		operation_report(operation,
		                 json_pack("{s:s,s:s}", "node", warming->draft.first_node, "phase",
		                           "computing"));
		return;
	}
	const struct model_revision revision = model_target(model);
	memcpy(warming->spec_digest.bytes, revision.spec_digest.data, DIGEST_SIZE);
	warming->dispatch.tenant = tenant_by_id(&cluster->tenants, warming->draft.tenant_id);
	const struct node *node = warm_choose_prefiller(cluster, &warming->draft);
	if (node)
		start_prefill(operation, node, revision);
	else
		await_load(operation, model);
}

/* A mistyped label must not cost a prefill. */
static void check_nodes(struct operation *operation)
{
	const struct warming *warming = operation->state;

	NODES_EACH (node, operation->cluster) {
		if (warm_validity(operation->cluster, &warming->draft) == WARM_VOID ||
		    (node_is_active(node) &&
		     warm_chooses(operation->cluster, &warming->draft, node))) {
			operation_poll(operation, compute);
			return;
		}
	}
	if (!operation->cluster->connected)
		operation_fail(operation, 503, NATS_LOST);
	else if (cluster_is_known(operation->cluster, clock_now()))
		operation_fail(operation, 409,
		               "no node that is online and that the tenant may use %s; see `kvyard "
		               "node ls --json`",
		               warming->selector.count ? "has all of those labels"
		                                       : "can run the model");
}

static bool check_model(const Kvy__Model *model, const Kvy__Tenant *tenant, struct error *error)
{
	const Kvy__ModelSpec *spec = model_target(model).spec;

	if (!access_allows_model(tenant, model) || !access_allows_tenant(spec, tenant->id))
		return fail(error, "tenant %s may not use model %s; give another with --tenant",
		            tenant->name, spec->name);
	return !spec->server || spec_runs_vllm(spec) ||
	       fail(error,
	            "the engine of model %s keeps no blocks in kvyard; only the built-in one and "
	            "`vllm serve` can be warmed",
	            spec->name);
}

static bool read_request(struct warming *warming, json_t *request, const Kvy__Model *model,
                         struct error *error)
{
	struct request_body *body = &warming->body;

	if (!json_is_object(request))
		return fail(error, "'request' must be a JSON object, as a client sends it");
	warming->path = warm_request_prepare(request, model->spec->name, error);
	if (!warming->path)
		return false;
	warming->request_digest = warm_request_digest(request, &body->salt_key);
	body->data = json_dump_body(request, JSON_COMPACT);
	body->size = strlen(body->data);
	body->dialect = dialect_of(warming->path);
	body->is_completion = !body->dialect;
	if (request_body_read(body, error))
		return false;
	return body->chat ||
	       !engine_request_is_translated(body, model_target(model).spec, warming->path) ||
	       fail(error, "as a request to %s: %s", warming->path,
	            body->translation.error.message);
}

static int compare_labels(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool read_options(struct warming *warming, const json_t *input, struct error *error)
{
	const char *selector = "";

	if (!input_text(input, "selector", &selector, error) ||
	    !words_add_labels(&warming->selector, selector, error) ||
	    !input_count(input, "keep_ms", MAX_KEEP_MS, &warming->keep_ms, error))
		return false;
	if (warming->selector.count > 0)
		qsort(warming->selector.items, warming->selector.count, sizeof(char *),
		      compare_labels);
	return true;
}

/* The same for the same request and nodes, so that warming it again renews it. */
static uint64_t kept_id(const struct warming *warming)
{
	char *selector = words_join(warming->selector.items, warming->selector.count, ",");
	char *request = text_hex(warming->request_digest.bytes, DIGEST_SIZE);
	char *text = xformat("%s/%s", request, selector);
	uint64_t id;

	memcpy(&id, digest_of(text, strlen(text)).bytes, sizeof(id));
	free(text);
	free(request);
	free(selector);
	return le64toh(id);
}

/* A replica on a chosen node computes blocks that at least that node can read. */
static void prefer_chosen(struct node_preference *preferred, const struct words *selector)
{
	preferred->count = MIN(selector->count, MAX_PREFERRED_LABELS);
	for (size_t i = 0; i < preferred->count; i++)
		snprintf(preferred->labels[i], LABEL_SIZE, "%s", selector->items[i]);
}

static void fill_draft(struct warming *warming, const Kvy__Model *model, const Kvy__Tenant *tenant)
{
	Kvy__WarmPrefix *draft = &warming->draft;

	memcpy(warming->tenant_id, tenant->id.data, TENANT_ID_SIZE);
	draft->tenant_id = (ProtobufCBinaryData){TENANT_ID_SIZE, warming->tenant_id};
	draft->epoch = tenant->epoch;
	draft->model = warming->model = xstrdup(model->spec->name);
	draft->spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, warming->spec_digest.bytes};
	draft->selector = warming->selector.items;
	draft->n_selector = warming->selector.count;
	draft->kept = warming->keep_ms > 0;
	draft->id = draft->kept ? kept_id(warming) : random_u64();
	warming->dispatch.path = warming->path;
	warming->dispatch.is_json = true;
	warming->dispatch.feature = FEATURE_WARM;
	prefer_chosen(&warming->dispatch.preferred, &warming->selector);
	warming->since = clock_now();
}

static const Kvy__Tenant *find_tenant(struct operation *operation)
{
	const char *given = "default";
	struct error error;

	if (!input_text(operation->input, "tenant", &given, &error)) {
		operation_fail(operation, 400, "%s", error.message);
		return NULL;
	}
	char *name = text_trimmed_copy(given);
	const Kvy__Tenant *tenant =
		records_value(operation->cluster->records, RECORD_TENANT, name, NULL);
	if (!tenant)
		operation_fail(
			operation, 404,
			"there is no tenant named '%.200s'; give --tenant one of `kvyard tenant "
			"ls`",
			name);
	free(name);
	return tenant;
}

static const Kvy__Model *find_model(struct operation *operation)
{
	if (!operation_read_name(operation, "model"))
		return NULL;
	const Kvy__Model *model = cluster_model_or_alias(operation->cluster, operation->name);

	return model ? model : operation_find(operation, RECORD_MODEL, "model");
}

void admin_warm_cache(struct operation *operation)
{
	const Kvy__Model *model = find_model(operation);
	const Kvy__Tenant *tenant = model ? find_tenant(operation) : NULL;
	struct error error;

	if (!tenant)
		return;
	struct warming *warming = operation->state = xcalloc(1, sizeof(*warming));
	kvy__warm_prefix__init(&warming->draft);
	warming->body.salt_key = salt_key_of(tenant);
	operation->release = release;
	if (!check_model(model, tenant, &error) ||
	    !read_options(warming, operation->input, &error) ||
	    !read_request(warming, json_object_get(operation->input, "request"), model, &error)) {
		operation_fail(operation, 400, "%s", error.message);
		return;
	}
	fill_draft(warming, model, tenant);
	if (check_room(operation, warming->draft.id))
		operation_poll(operation, check_nodes);
}
