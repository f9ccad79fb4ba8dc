#include "frontend/state/warm_prefixes.h"
#include "frontend/state/revisions.h"
#include "frontend/state/roles.h"
#include "model/room.h"

const Kvy__WarmPrefix *cluster_warm_prefix(const struct cluster *cluster, uint64_t id)
{
	return records_value(cluster->records, RECORD_WARM, warm_name_of(id).text, NULL);
}

enum warm_validity warm_validity(const struct cluster *cluster, const Kvy__WarmPrefix *prefix)
{
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, prefix->tenant_id);
	const Kvy__Model *model = cluster_model(cluster, prefix->model);

	if (!tenant || tenant->epoch != prefix->epoch || !model)
		return WARM_VOID;
	return model_has_revision(model, prefix->spec_digest) ? WARM_CURRENT : WARM_OUTDATED;
}

bool warm_selects(const Kvy__WarmPrefix *prefix, const Kvy__Model *model, const struct node *node)
{
	const Kvy__Resources *resources = node->heartbeat->resources;

	if (!resources || !node_is_admitted(node))
		return false;
	if (prefix->n_selector > 0)
		return !missing_label(resources, prefix->selector, prefix->n_selector);
	return resources_suit(resources, model, &(struct error){0});
}

static int compare_ids(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

static bool lists(const uint64_t *ids, size_t count, uint64_t id)
{
	return count > 0 && bsearch(&id, ids, count, sizeof(id), compare_ids);
}

bool warm_is_held_on(const Kvy__WarmPrefix *prefix, const struct node *node)
{
	const Kvy__WarmReport *report = node->heartbeat->warm;

	return node->online && report && lists(report->held, report->n_held, prefix->id);
}

static bool has_other_layout(const Kvy__WarmPrefix *prefix, const struct node *node)
{
	const Kvy__Replica *replica = node_replica(node, prefix->spec_digest);
	uint32_t layout = replica && replica->load ? replica->load->layout : 0;

	return layout && prefix->layout && layout != prefix->layout;
}

enum warm_state warm_state_on(const Kvy__WarmPrefix *prefix, const struct node *node)
{
	const Kvy__WarmReport *report = node->heartbeat->warm;

	if (!node->online)
		return WARM_AWAY;
	if (!report)
		return WARM_OLD_WORKER;
	if (has_other_layout(prefix, node))
		return WARM_OTHER_LAYOUT;
	if (lists(report->over_quota, report->n_over_quota, prefix->id))
		return WARM_OVER_QUOTA;
	if (lists(report->over_share, report->n_over_share, prefix->id))
		return WARM_OVER_SHARE;
	if (lists(report->held, report->n_held, prefix->id))
		return WARM_HELD;
	if (node->draining)
		return WARM_AWAY;
	return lists(report->missing, report->n_missing, prefix->id) ? WARM_MISSING
	                                                             : WARM_UNREPORTED;
}
