#include "frontend/admin/updates.h"
#include "base/message.h"
#include "base/words.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/model_download.h"
#include "frontend/admin/model_report.h"
#include "frontend/control/sources.h"
#include "frontend/policy/order.h"
#include "frontend/policy/update.h"

#include <sys/param.h>

/* After a halt, for loads that were under way and for nodes that go back to the old revision. */
#define SETTLE_TIMEOUT (30 * SECOND)
#define MAX_NAMED_NODES 8
#define QUICK (500 * MILLISECOND)

struct node_list {
	struct words names;
	size_t count;
};

void updates_start(struct operation *operation, const Kvy__Model *wanted, operation_step *next)
{
	struct error error;
	Kvy__Model *record =
		update_begin(operation->cluster, cluster_model(operation->cluster, operation->name),
	                     wanted, clock_now(), &error);

	operation->is_updating = true;
	memcpy(operation->update_to.bytes, wanted->spec_digest.data,
	       MIN(wanted->spec_digest.len, DIGEST_SIZE));
	if (record)
		operation_write(operation, RECORD_MODEL, record, next);
	else
		operation_fail(operation, 400, "%s", error.message);
	message_free(record);
}

static void list_node(struct node_list *list, const char *name)
{
	if (list->count++ < MAX_NAMED_NODES)
		words_add(&list->names, xstrdup(name));
}

/* Empties the list. */
static void add_clause(struct words *clauses, const char *start, struct node_list *list)
{
	char *names = words_join(list->names.items, list->names.count, ", ");

	if (list->count > MAX_NAMED_NODES)
		words_add(clauses, xformat("%s on %s and %zu more", start, names,
		                           list->count - MAX_NAMED_NODES));
	else if (list->count > 0)
		words_add(clauses, xformat("%s on %s", start, names));
	free(names);
	words_finish(&list->names);
}

static bool has_pending_load(const struct job_status *job)
{
	return job->state == JOB_LOADING || job->state == JOB_WRITING;
}

/* For the caller to free. */
static char *describe_fleet(const struct cluster *cluster, const Kvy__Model *model)
{
	struct node_list old = {0}, updated = {0}, loading = {0}, without = {0};
	struct words clauses = {0};

	NODES_EACH (node, cluster) {
		const struct job_status job = job_status(cluster, node, model->spec->name);

		if (node_serves(node, model->spec_digest))
			list_node(&updated, node->name);
		else if (node->online && node_ready_replica(node, model))
			list_node(&old, node->name);
		else if (node->online && has_pending_load(&job))
			list_node(&loading, node->name);
		else if (job.state == JOB_FAILED || model_is_replacing(model, node->name))
			list_node(&without, node->name);
	}
	add_clause(&clauses, "the earlier revision goes on serving", &old);
	add_clause(&clauses, "the new revision serves", &updated);
	add_clause(&clauses, "the model is still loading", &loading);
	add_clause(&clauses, "the model is not loaded", &without);
	if (clauses.count == 0)
		words_add(&clauses, xstrdup("no node serves the model now"));
	char *text = words_join(clauses.items, clauses.count, "; ");
	words_finish(&clauses);
	return text;
}

static void report_halt(struct operation *operation, const Kvy__Model *model)
{
	char *fleet = describe_fleet(operation->cluster, model);

	operation_fail(operation, 503,
	               "the update of model %s has halted: %s. `kvyard model rollback` takes it "
	               "back, and the same `model add` resumes it. The cause: %s",
	               model->spec->name, fleet, model->halted);
	free(fleet);
}

/* A node whose load is under way, or else one that has yet to get its turn; or NULL. */
static const struct node *find_awaited(const struct cluster *cluster, const Kvy__Model *model)
{
	const struct node *awaited = NULL;

	NODES_EACH (node, cluster) {
		const struct job_status job = job_status(cluster, node, model->spec->name);

		if (node->online && has_pending_load(&job))
			return node;
		if (!awaited && node->online &&
		    (model_is_replacing(model, node->name) ||
		     (model_is_updating(model) && !node->draining &&
		      node_other_replica(node, model->spec->name, model->spec_digest))))
			awaited = node;
	}
	return awaited;
}

void updates_await(struct operation *operation)
{
	const struct cluster *cluster = operation->cluster;
	const struct record *record =
		records_find(cluster->records, RECORD_MODEL, operation->name, NULL);
	const Kvy__Model *model = record ? record->value : NULL;

	if (!model) {
		operation_fail(operation, 409, "the model was removed meanwhile");
		return;
	}
	if (operation->is_updating &&
	    !digest_matches(&operation->update_to, model->spec_digest.data,
	                    model->spec_digest.len)) {
		operation_fail(
			operation, 409,
			"another command gave model %s another revision meanwhile; see `kvyard "
			"model ls`",
			model->spec->name);
		return;
	}
	const struct node *awaited = model->previous ? find_awaited(cluster, model) : NULL;
	if (!model->previous || (model->reached && model_is_updating(model))) {
		json_object_update_new(operation->result, model_json(operation->control, model));
		operation_succeed(operation);
	} else if (model_is_halted(model) &&
	           (!awaited || clock_now() - record->changed > SETTLE_TIMEOUT)) {
		report_halt(operation, model);
	} else if (operation_check_nats(operation)) {
		const Kvy__Model order = order_for(cluster, awaited, model);

		operation_report(operation, replica_json(awaited ? awaited->name : "",
		                                         node_replica(awaited, order.spec_digest)));
	}
}

/* False, with the operation failed, when there is nothing to go back to. */
static bool find_rollback(struct operation *operation, const Kvy__Model *model, Kvy__Model *wanted)
{
	*wanted = (Kvy__Model)KVY__MODEL__INIT;
	if (!model || (!model->previous && !model->rollback)) {
		operation_fail(operation, 409, "model %s has no earlier revision to go back to",
		               operation->name);
		return false;
	}
	wanted->spec = model->previous ? model->previous : model->rollback->spec;
	wanted->spec_digest =
		model->previous ? model->previous_digest : model->rollback->spec_digest;
	wanted->policy = model->policy;
	wanted->created = model->created;
	return true;
}

static bool is_on_a_node(const struct cluster *cluster, const Kvy__Model *model)
{
	NODES_EACH (node, cluster)
		if (node->online && (node_runs(node, model->spec_digest) ||
		                     node_holds_checkpoint(node, model->spec)))
			return true;
	return false;
}

static void on_hashed(void *context)
{
	struct operation *operation = context;
	const struct hashing *hashing = operation->state;
	const ProtobufCBinaryData revision = hashing->spec->revision;
	Kvy__Model wanted;

	if (!operation_resume(operation) ||
	    !find_rollback(operation, cluster_model(operation->cluster, operation->name), &wanted))
		return;
	if (!bytes_equal(wanted.spec->revision, revision))
		operation_fail(operation, 409, "model %s was changed meanwhile; try again",
		               operation->name);
	else if (hashing->source &&
	         digest_matches(source_revision(hashing->source), revision.data, revision.len))
		updates_start(operation, &wanted, updates_await);
	else
		operation_fail(
			operation, 409,
			"nothing was changed: no node that is online holds the earlier "
			"revision, and %s no longer has it%s%s; restore the files and try again",
			hashing->spec->path, hashing->source ? "" : ": ",
			hashing->source ? "" : hashing->error.message);
}

static void report_hashing(struct operation *operation)
{
	updates_report_hashing(operation, operation->state);
}

void updates_report_hashing(struct operation *operation, const struct hashing *hashing)
{
	/* Most mistakes show at once, and deserve an HTTP status of their own. */
	if (clock_now() - operation->started <= QUICK)
		return;
	if (hashing->spec->remote && !hashing->is_fetched)
		operation_report(operation,
		                 json_pack("{s:s,s:I,s:I}", "phase", "downloading", "bytes",
		                           (json_int_t)remote_bytes(hashing->spec->remote),
		                           "downloaded_bytes", (json_int_t)hashing->fetching.done));
	else
		operation_report(operation,
		                 json_pack("{s:s,s:I,s:I}", "phase", "hashing", "bytes",
		                           (json_int_t)hashing->progress.total, "hashed_bytes",
		                           (json_int_t)hashing->progress.hashed));
}

static void cancel_hashing(struct operation *operation)
{
	((struct hashing *)operation->state)->progress.cancel = true;
}

static void release_hashing(struct operation *operation)
{
	hashing_finish(operation->state);
}

void admin_roll_back_model(struct operation *operation)
{
	const Kvy__Model *model = operation_find(operation, RECORD_MODEL, "model");
	Kvy__Model wanted;

	if (!model || model_download_roll_back(operation, model) ||
	    !find_rollback(operation, model, &wanted))
		return;
	if (!wanted.spec->revision.len || is_on_a_node(operation->cluster, &wanted)) {
		updates_start(operation, &wanted, updates_await);
		return;
	}
	struct hashing *hashing = operation->state = xcalloc(1, sizeof(*hashing));
	hashing->spec = message_clone(wanted.spec);
	hashing->done = on_hashed;
	hashing->context = operation;
	operation->cancel = cancel_hashing;
	operation->release = release_hashing;
	if (!hashers_submit(sources_hashers(operation->control->sources), hashing)) {
		operation_fail(operation, 503, "%s", hashing->error.message);
		return;
	}
	operation_hold(operation);
	operation_poll(operation, report_hashing);
}
