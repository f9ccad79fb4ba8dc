/* The record that starts, resumes or reverses an update. */
#include "base/message.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/order.h"
#include "frontend/policy/place.h"
#include "frontend/policy/update.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/roles.h"

#define MAX_RECORD (900 * KIB) /* within one NATS message */

static bool may_serve(const struct cluster *cluster, struct model_revision revision, kvy_time now)
{
	ENDPOINTS_EACH (endpoint, cluster, revision.spec_digest)
		if (endpoint->ready && update_counts_on(endpoint->node, now))
			return true;
	return false;
}

/* Those of known that are not wanted. The first is the last one that a whole update reached. */
static struct model_revisions list_others(const Kvy__Model *known, const Kvy__Model *wanted)
{
	struct model_revisions all = model_revisions(known), others = {.count = 0};

	if (known->previous) {
		const struct model_revision previous = all.items[1];

		all.items[1] = all.items[0];
		all.items[0] = previous;
	}
	for (size_t i = 0; i < all.count; i++)
		if (!bytes_equal(all.items[i].spec_digest, wanted->spec_digest))
			others.items[others.count++] = all.items[i];
	return others;
}

static Kvy__Revision message_of(struct model_revision revision)
{
	Kvy__Revision message = KVY__REVISION__INIT;

	message.spec = (Kvy__ModelSpec *)revision.spec;
	message.spec_digest = revision.spec_digest;
	return message;
}

/* A node that serves the model must be able to run the new revision, or be left out by name. */
static bool check_nodes(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                        struct error *error)
{
	const struct placement_request request = {.model = model, .now = now, .insist = true};
	bool has_leaver = false, has_stayer = false;
	struct error why;

	NODES_EACH (node, cluster) {
		if (!node_is_active(node) || !node_ready_replica(node, model))
			continue;
		if (!fit_is_selected(node, model)) {
			has_leaver = true;
			continue;
		}
		const Kvy__Model order = order_for(cluster, node, model);
		if (fit_check(node, &order, &why) == FIT_NEVER)
			return fail(
				error,
				"node %s serves model %s and cannot run the new revision: it %s; "
				"leave the node out with --selector, or first run `kvyard model "
				"unload` with --node",
				node->name, model->spec->name, why.message);
		has_stayer |= node_may_serve(node, model);
	}
	if (has_stayer || !has_leaver || placement_choose(cluster, &request).rank < RANK_BUSY)
		return true;
	placement_explain(cluster, &request, error);
	return false;
}

/* For a node that the last update was replacing in place; it may be NULL. */
static bool keeps_turn(const Kvy__Model *known, const struct node *node)
{
	/* Its turn is over, and the new update's limit may be lower. */
	if (node && node->online && node_serves(node, model_target(known).spec_digest))
		return false;
	/* The admin's word lets the update go on without a node that never came back. */
	return !model_is_halted(known) || node_is_active(node);
}

static Kvy__Model *with_update(const struct cluster *cluster, const Kvy__Model *known,
                               Kvy__Model model, const struct model_revisions *serving,
                               kvy_time now, struct error *error)
{
	Kvy__Revision superseded[COUNT_OF(serving->items)], *list[COUNT_OF(serving->items)];

	model.previous = (Kvy__ModelSpec *)serving->items[0].spec;
	model.previous_digest = serving->items[0].spec_digest;
	model.update_since = records_revision(cluster->records, RECORD_JOB);
	model.superseded = list;
	for (size_t i = 1; i < serving->count; i++) {
		superseded[i] = message_of(serving->items[i]);
		list[model.n_superseded++] = &superseded[i];
	}
	model.replacing = xcalloc(known->n_replacing, sizeof(*model.replacing));
	for (size_t i = 0; known->previous && i < known->n_replacing; i++)
		if (keeps_turn(known, cluster_node(cluster, known->replacing[i])))
			model.replacing[model.n_replacing++] = known->replacing[i];

	bool valid = (model.n_superseded <= MAX_SUPERSEDED &&
	              kvy__model__get_packed_size(&model) <= MAX_RECORD) ||
	             fail(error,
	                  "model %s is being served in %zu earlier revisions, too many for another "
	                  "update; finish one, or run `kvyard model rollback`",
	                  model.spec->name, serving->count);
	valid = (valid && check_nodes(cluster, &model, now, error)) ||
	        fail_within(error, "nothing was changed");
	Kvy__Model *record = valid ? message_clone(&model) : NULL;
	free(model.replacing);
	return record;
}

Kvy__Model *update_begin(const struct cluster *cluster, const Kvy__Model *known,
                         const Kvy__Model *wanted, kvy_time now, struct error *error)
{
	Kvy__Model model = KVY__MODEL__INIT;

	model.spec = wanted->spec;
	model.spec_digest = wanted->spec_digest;
	model.policy = wanted->policy;
	model.created = wanted->created;
	if (!known)
		return message_clone(&model);
	const struct model_revisions others = list_others(known, wanted);
	struct model_revisions serving = {.count = 0};

	/* A node whose old replica has stopped must be able to go back to it. */
	for (size_t i = 0; i < others.count; i++)
		if (may_serve(cluster, others.items[i], now) ||
		    (i == 0 && known->previous && known->n_replacing))
			serving.items[serving.count++] = others.items[i];
	if (serving.count > 0)
		return with_update(cluster, known, model, &serving, now, error);
	Kvy__Revision before = message_of(others.items[0]);
	model.rollback = others.count > 0 ? &before : known->rollback;
	return message_clone(&model);
}
