/* `cache ls` and `cache rm`. */
#include "frontend/admin/cache.h"
#include "base/date.h"
#include "base/text.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/model_report.h"
#include "frontend/control/warm_push.h"
#include "frontend/control/warm_run.h"

#define MIN_ID_DIGITS 4
#define CONFIRM_TIMEOUT (5 * SECOND)

bool warm_has_holder(const struct cluster *cluster, const Kvy__WarmPrefix *prefix)
{
	NODES_EACH (node, cluster)
		if (warm_is_held_on(prefix, node))
			return true;
	return false;
}

static json_t *node_json(struct control *control, const Kvy__WarmPrefix *prefix,
                         const struct node *node)
{
	static const struct {
		const char *name, *cause;
	} states[] = {
		[WARM_HELD] = {"warm", NULL},
		[WARM_MISSING] = {"waiting", NULL},
		[WARM_UNREPORTED] = {"waiting", NULL},
		[WARM_OVER_SHARE] = {"no_room", "it does not fit the node's store, of which kept "
	                                        "prefixes may take half"},
		[WARM_OVER_QUOTA] = {"over_quota",
	                             "it does not fit the tenant's quota (--max-bytes)"},
		[WARM_OTHER_LAYOUT] =
			{"other_layout",
	                 "its engine cannot read these blocks; warm such nodes with a "
	                 "--selector of their own"},
		[WARM_OLD_WORKER] = {"needs_upgrade", "its kvyard is too old; upgrade it"},
		[WARM_AWAY] = {NULL, NULL},
	};
	enum warm_state state = warm_state_on(prefix, node);
	const struct warm_attempts *attempts =
		state == WARM_MISSING ? warm_runs_attempts(control->warm_runs, prefix->id, node)
				      : NULL;
	const char *name = states[state].name ? states[state].name : node_state(node);
	const char *cause = attempts ? attempts->error.message : states[state].cause;

	return json_pack("{s:s,s:s,s:o*}", "node", node->name, "state",
	                 attempts && attempts->is_under_way ? "copying" : name, "cause",
	                 cause && *cause ? json_lossy_text(cause) : NULL);
}

static const char *state_of(const struct cluster *cluster, const Kvy__WarmPrefix *prefix)
{
	bool is_whole = true, is_reported = true;

	if (warm_validity(cluster, prefix) != WARM_CURRENT)
		return "outdated";
	NODES_EACH (node, cluster) {
		enum warm_state state = warm_chooses(cluster, prefix, node)
		                                ? warm_state_on(prefix, node)
		                                : WARM_AWAY;

		is_whole &= state == WARM_HELD || state == WARM_AWAY;
		is_reported &= state != WARM_UNREPORTED;
	}
	if (is_reported && !warm_has_holder(cluster, prefix))
		return "lost";
	return is_whole ? "warm" : "partial";
}

json_t *warm_prefix_json(struct control *control, const Kvy__WarmPrefix *prefix)
{
	const struct cluster *cluster = &control->cluster;
	bool is_current = warm_validity(cluster, prefix) == WARM_CURRENT;
	json_t *nodes = json_array();

	NODES_EACH (node, cluster)
		if (is_current && warm_chooses(cluster, prefix, node))
			json_array_append_new(nodes, node_json(control, prefix, node));
	return json_pack("{s:s*,s:s,s:s,s:o,s:I,s:I,s:s,s:s*,s:s,s:o}", "id",
	                 prefix->kept ? warm_name_of(prefix->id).text : NULL, "model",
	                 prefix->model, "tenant",
	                 tenant_by_id(&cluster->tenants, prefix->tenant_id)->name, "selector",
	                 words_json(prefix->selector, prefix->n_selector), "tokens",
	                 (json_int_t)prefix->tokens, "bytes", (json_int_t)prefix->bytes,
	                 "computed_on", prefix->first_node, "expires",
	                 prefix->kept ? format_date(prefix->expires).text : NULL, "state",
	                 state_of(cluster, prefix), "nodes", nodes);
}

static bool is_listed(const struct cluster *cluster, const Kvy__WarmPrefix *prefix)
{
	return prefix->kept && warm_validity(cluster, prefix) != WARM_VOID;
}

void admin_list_cache(struct operation *operation)
{
	json_decref(operation->result);
	operation->result = json_array();
	RECORDS_EACH (record, operation->cluster->records, RECORD_WARM)
		if (is_listed(operation->cluster, record->value))
			json_array_append_new(operation->result,
			                      warm_prefix_json(operation->control, record->value));
	operation_succeed(operation);
}

static bool is_protected_on(struct operation *operation, const struct node *node)
{
	const Kvy__WarmReport *report = node->heartbeat->warm;

	return report && report->digest && !warm_push_is_current(operation->control, node);
}

static void await_release(struct operation *operation)
{
	json_t *unconfirmed = json_array();

	NODES_EACH (node, operation->cluster)
		if (node->online && is_protected_on(operation, node))
			json_array_append_new(unconfirmed, json_string(node->name));
	json_object_set_new(operation->result, "unconfirmed", unconfirmed);
	if (json_array_size(unconfirmed) == 0 || clock_now() - operation->started > CONFIRM_TIMEOUT)
		operation_succeed(operation);
}

/* By its id, or by a start of that which no other has. */
static const Kvy__WarmPrefix *find_prefix(struct operation *operation)
{
	size_t length = strlen(text_lower(operation->name)), matches = 0;
	const Kvy__WarmPrefix *found = NULL;

	RECORDS_EACH (record, operation->cluster->records, RECORD_WARM) {
		const Kvy__WarmPrefix *prefix = record->value;

		if (length < MIN_ID_DIGITS || !is_listed(operation->cluster, prefix) ||
		    strncmp(warm_name_of(prefix->id).text, operation->name, length) != 0)
			continue;
		found = prefix;
		matches++;
	}
	if (matches == 0)
		operation_fail(operation, 404,
		               "no kept prefix has the id '%s'; see `kvyard cache ls`",
		               operation->name);
	else if (matches > 1)
		operation_fail(operation, 409, "%zu ids begin with '%s'; give more of it", matches,
		               operation->name);
	return matches == 1 ? found : NULL;
}

void admin_remove_cache(struct operation *operation)
{
	const Kvy__WarmPrefix *prefix =
		operation_read_name(operation, "kept prefix") ? find_prefix(operation) : NULL;

	if (!prefix)
		return;
	free(operation->name);
	operation->name = xstrdup(warm_name_of(prefix->id).text);
	json_object_set_new(operation->result, "id", json_string(operation->name));
	operation_write(operation, RECORD_WARM, NULL, await_release);
}
