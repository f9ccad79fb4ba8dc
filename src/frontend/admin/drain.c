/* `node drain` and `node resume`. */
#include "frontend/policy/drain.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/model_report.h"
#include "frontend/control/handover_call.h"
#include "frontend/state/revisions.h"

#include <sys/param.h>

/* Until every frontend has seen a drain, and a heartbeat has counted their last requests. */
#define DRAIN_SETTLING (500 * MILLISECOND)
#define DRAIN_MARGIN (5 * SECOND)

struct drain_state {
	kvy_time began;
	struct handover_call handover;
};

static json_t *count_json(uint64_t count)
{
	return json_integer((json_int_t)MIN(count, INT64_MAX));
}

static json_t *handover_json(const struct handover_call *call)
{
	static const Kvy__HandoverReport none = KVY__HANDOVER_REPORT__INIT;
	const Kvy__HandoverReport *report = call->report ? call->report : &none;
	const char *shortfall = *call->error.message ? call->error.message : report->shortfall;

	return json_pack("{s:o,s:o,s:o,s:o,s:o,s:o,s:o*}", "blocks", count_json(report->blocks),
	                 "bytes", count_json(report->bytes), "handed_blocks",
	                 count_json(report->held_blocks), "handed_bytes",
	                 count_json(report->held_bytes), "copied_bytes",
	                 count_json(report->copied_bytes), "nodes",
	                 words_json(report->nodes, report->n_nodes), "shortfall",
	                 *shortfall ? json_lossy_text(shortfall) : NULL);
}

static void report_progress(struct operation *operation, const Kvy__HandoverReport *report)
{
	if (report && report->held_bytes < report->bytes)
		operation_report(operation,
		                 json_pack("{s:s,s:s,s:o,s:o}", "node", operation->name, "phase",
		                           "handing over", "bytes", count_json(report->bytes),
		                           "handed_bytes", count_json(report->held_bytes)));
	else
		operation_report(operation, json_pack("{s:s,s:s}", "node", operation->name, "phase",
		                                      "draining"));
}

/* The handover comes after the replacements, so that it can prefer their nodes. */
static void await_idleness(struct operation *operation, const struct node *node)
{
	struct drain_state *state = operation->state;
	kvy_time now = clock_now(), settled = state->began + DRAIN_SETTLING;
	bool is_idle =
		!node || !node->online || (node->heard > settled && !node->heartbeat->requests);

	if (now > settled || is_idle)
		handover_call_poll(&state->handover, operation->control, node);
	if (is_idle && state->handover.has_ended) {
		json_object_set_new(operation->result, "handover", handover_json(&state->handover));
		operation_succeed(operation);
	} else if (!is_idle && now - state->began - DRAIN_MARGIN >
	                               operation->control->settings->drain_timeout) {
		operation_fail(
			operation, 504,
			"node %s still has %u requests, and goes on draining; run this again "
			"to wait longer",
			operation->name, node->heartbeat->requests);
	} else {
		report_progress(operation, state->handover.report);
	}
}

/* A load has its own deadline, so the wait for a replacement needs none. */
static void await_drain(struct operation *operation)
{
	const struct cluster *cluster = operation->cluster;
	const struct node *node = cluster_node(cluster, operation->name);
	const Kvy__Node *member = cluster_member(cluster, operation->name);
	struct drain_state *state = operation->state;
	struct drain_plan plan = {0};
	struct actions actions = {0};
	struct error error;

	if (!state->began)
		state->began = clock_now();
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
		await_idleness(operation, node);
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

static void release(struct operation *operation)
{
	struct drain_state *state = operation->state;

	handover_call_finish(&state->handover);
}

void admin_drain_node(struct operation *operation)
{
	operation->state = xcalloc(1, sizeof(struct drain_state));
	operation->release = release;
	set_draining(operation, true, await_drain);
}

void admin_resume_node(struct operation *operation)
{
	set_draining(operation, false, operation_succeed);
}
