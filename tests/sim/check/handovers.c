/* A worker that is drained or stopped in calm leaves each block with a peer, if one may have it. */
#include "base/message.h"
#include "check/internal.h"
#include "cluster.h"
#include "fake/blocks.h"
#include "tally.h"

/* A frontend's directory may list a block for this long after lost events have dropped it. */
#define DIRECTORY_DELAY (3 * SECOND)

static const struct sim_host *stopping;
static kvy_time stopping_since;

/* NULL if it has changed since that write. */
static const Kvy__Tenant *steady_tenant(const uint8_t *id, uint64_t sequence)
{
	for (size_t tenant = 0; tenant < TENANTS; tenant++) {
		const struct stored_entry *entry =
			jetstream_latest(RECORD_TENANT, tenant_names[tenant], NULL);
		const Kvy__Tenant *value = entry ? entry->value : NULL;

		if (value && memcmp(value->id.data, id, value->id.len) == 0)
			return entry->sequence <= sequence ? value : NULL;
	}
	return NULL;
}

static bool was_ever_open(size_t node, uint64_t sequence)
{
	VERSIONS_SINCE (entry, RECORD_NODE, nodes[node].name, sequence)
		if (!((const Kvy__Node *)entry->value)->draining)
			return true;
	return false;
}

static void check_block(size_t source, const struct stored_block *block, kvy_time since)
{
	uint64_t sequence = sequence_at(since - DIRECTORY_DELAY);
	const Kvy__Tenant *tenant = steady_tenant(block->tenant_id, sequence);
	const char *peer = NULL;

	for (size_t node = 0; tenant && node < NODES; node++) {
		if (node == source || !node_matches(node, tenant->selector, tenant->n_selector))
			continue;
		if (was_ever_open(node, sequence) &&
		    blocks_held_until(&hosts[node], block->hint) >= since - DIRECTORY_DELAY) {
			tally->blocks_kept++;
			return;
		}
		if (cluster_has_member(node) && node_has_been_open(node, sequence))
			peer = nodes[node].name;
	}
	if (peer)
		check_fail("handover",
		           "%s leaves a block of %s with nobody, though %s could take it",
		           nodes[source].name, tenant->name, peer);
}

static void check_blocks(size_t source, kvy_time since)
{
	struct stored_block block;

	for (size_t cursor = 0; blocks_next(&hosts[source], &cursor, &block);)
		if (block.came < since)
			check_block(source, &block, since);
}

void handovers_note_drained(size_t node, kvy_time asked)
{
	size_t writes = 0;

	VERSIONS_SINCE (entry, RECORD_NODE, nodes[node].name, sequence_at(asked - NEWS_DELAY))
		writes += entry->time >= asked - NEWS_DELAY;
	/* Any write besides the drain's own may have resumed the node for a while. */
	if (has_been_calm(asked) && writes <= 1 && cluster_has_member(node))
		check_blocks(node, asked);
}

void check_calm_stop_begins(const struct sim_host *host)
{
	stopping = host;
	stopping_since = sim_now();
}

void check_worker_leaves(const struct sim_host *host)
{
	if (host == stopping)
		check_blocks(host->number, stopping_since);
	stopping = NULL;
}
