/* `node drain` and `node resume`. */
#include "frontend/policy/drain.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/model_report.h"
#include "frontend/state/revisions.h"

/* Until every frontend has seen a drain, and a heartbeat has counted their last requests. */
#define DRAIN_SETTLING (500 * MILLISECOND)
#define DRAIN_MARGIN (5 * SECOND)

static void await_idleness(struct operation *operation, const struct node *node, kvy_time drained)
{
	kvy_time now = clock_now();

	if (node && node->online
	            ? node->heard > drained + DRAIN_SETTLING && !node->heartbeat->requests
	            : cluster_is_known(operation->cluster, now))
		operation_succeed(operation);
	else if (now - drained - DRAIN_MARGIN > operation->control->settings->drain_timeout)
		operation_fail(
			operation, 504,
			"node %s still has %u requests, and goes on draining; run this again "
			"to wait longer",
			operation->name, node ? node->heartbeat->requests : 0);
	else
		operation_report(operation, json_pack("{s:s,s:s}", "node", operation->name, "phase",
		                                      "draining"));
}

/* A load has its own deadline, so the wait for a replacement needs none. */
static void await_drain(struct operation *operation)
{
	const struct cluster *cluster = operation->cluster;
	const struct node *node = cluster_node(cluster, operation->name);
	const Kvy__Node *member = cluster_member(cluster, operation->name);
	kvy_time *drained = operation->state;
	struct drain_plan plan = {0};
	struct actions actions = {0};
	struct error error;

	if (!*drained)
		*drained = clock_now();
	if (!member || !member->draining) {
		operation_fail(operation, 409, "node %s was resumed or removed meanwhile",
		               operation->name);
		return;
	}
	if (!operation_check_nats(operation))
		return;
	bool is_known = cluster_is_known(cluster, clock_now());
	bool healthy = !is_known || !node || !node->online ||
	               drain_plan(cluster, node, clock_now(), &plan, &actions, &error);
	control_apply(operation->control, &actions);
	if (plan.unreplaced.count > 0)
		json_object_set_new(operation->result, "unreplaced",
		                    words_json(plan.unreplaced.items, plan.unreplaced.count));
	else
		json_object_del(operation->result, "unreplaced");
	words_finish(&plan.unreplaced);
	if (!healthy)
		operation_fail(operation, 503,
		               "node %s goes on draining, but a replacement has failed: %s",
		               operation->name, error.message);
	else if (plan.awaited)
		operation_report(operation,
		                 replica_json(plan.awaited->name,
		                              node_replica(plan.awaited,
		                                           model_target(plan.model).spec_digest)));
	else if (is_known)
		await_idleness(operation, node, *drained);
}

static void set_draining(struct operation *operation, bool draining, operation_step *next)
{
	const Kvy__Node *found = admin_find_node(operation);

	if (!found)
		return;
	Kvy__Node node = *found;
	node.draining = draining;
	operation_write(operation, RECORD_NODE, &node, next);
}

void admin_drain_node(struct operation *operation)
{
	operation->state = xcalloc(1, sizeof(kvy_time));
	set_draining(operation, true, await_drain);
}

void admin_resume_node(struct operation *operation)
{
	set_draining(operation, false, operation_succeed);
}
