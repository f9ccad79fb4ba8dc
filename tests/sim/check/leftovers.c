/* After quiet every copy equals its source, and what was removed has left nothing behind. */
#include "base/message.h"
#include "check/internal.h"
#include "cluster.h"
#include "fake/blocks.h"
#include "fake/checkpoints.h"
#include "frontend/frontend.h"
#include "frontend/state/cluster.h"
#include "frontend/state/directory.h"
#include "frontend/state/replica_set.h"
#include "wire.h"

#define PING_PERIOD (1100 * MILLISECOND)

static const struct cluster *view_of(size_t frontend)
{
	return frontend_cluster(cluster_frontend(frontend_host(frontend)));
}

static bool directory_matches(size_t frontend, size_t node, struct error *error)
{
	const struct cluster *view = view_of(frontend);
	const struct node *known = cluster_node(view, nodes[node].name);
	bool is_member = cluster_has_member(node);
	const struct known_block *block;

	if (!known)
		return !is_member || fail(error, "%s has not heard of %s",
		                          frontend_host(frontend)->name, nodes[node].name);
	for (size_t i = 0; (block = blocks_known(i)); i++) {
		const struct directory_chain chain = {&block->hint, 1, block->layout};
		unsigned listed = directory_tier(view->directory, known->number, &chain, 0);
		unsigned held = is_member ? blocks_tier(&hosts[node], block->hint) : 0;

		if (listed != held)
			return fail(error,
			            "%s lists a block of %s in tier %u, and it is in tier %u",
			            frontend_host(frontend)->name, nodes[node].name, listed, held);
	}
	return true;
}

static bool directories_match(struct error *error)
{
	for (size_t frontend = 0; frontend < FRONTENDS; frontend++) {
		size_t size = directory_size(view_of(frontend)->directory);

		for (size_t node = 0; node < NODES; node++)
			if (!directory_matches(frontend, node, error))
				return false;
		/* This covers the prefix hashes, which no store holds. */
		if (size != directory_size(view_of(0)->directory))
			return fail(error, "%s lists %zu entries, and f1 %zu",
			            frontend_host(frontend)->name, size,
			            directory_size(view_of(0)->directory));
	}
	return true;
}

static bool table_has(const Kvy__TenantTable *table, const Kvy__Tenant *tenant)
{
	for (size_t i = 0; i < table->n_tenants; i++)
		if (bytes_equal(table->tenants[i]->id, tenant->id))
			return table->tenants[i]->epoch == tenant->epoch &&
			       bytes_equal(table->tenants[i]->key_digest, tenant->key_digest);
	return false;
}

static bool tenants_match(size_t node, struct error *error)
{
	const Kvy__TenantTable *table = blocks_tenants(&hosts[node]);
	size_t count = 0;

	if (!table)
		return fail(error, "%s has no table of tenants", nodes[node].name);
	for (size_t i = 0; i < TENANTS; i++) {
		const Kvy__Tenant *tenant = jetstream_value(RECORD_TENANT, tenant_names[i], NULL);

		if (!tenant || !node_matches(node, tenant->selector, tenant->n_selector))
			continue;
		if (!table_has(table, tenant))
			return fail(error, "%s lacks the present state of tenant %s",
			            nodes[node].name, tenant->name);
		count++;
	}
	return count == table->n_tenants ||
	       fail(error, "%s keeps a tenant that may not use it", nodes[node].name);
}

static bool has_no_requests(const struct sim_host *host, struct error *error)
{
	return (!engine_requests_on(host) && !blocks_open_grants(host)) ||
	       fail(error, "%s has a request or a grant that no client waits for", host->name);
}

/* A slot or a place in the worker's queue that a frontend counts as taken is lost to all. */
static bool has_no_tickets(size_t frontend, size_t node, struct error *error)
{
	const struct node *known = cluster_node(view_of(frontend), nodes[node].name);

	for (const struct replica_endpoint *each = known ? known->endpoints : NULL; each;
	     each = each->neighbour)
		if (each->candidate.own || each->standby_count ||
		    (each->candidate.others && cluster_has_member(node)))
			return fail(error, "%s counts a request on %s that no client waits for",
			            frontend_host(frontend)->name, nodes[node].name);
	return true;
}

bool check_is_in_step(struct finding *finding)
{
	for (size_t node = 0; node < NODES; node++) {
		finding->check = "tenants";
		if (cluster_has_member(node) && !tenants_match(node, &finding->error))
			return false;
		finding->check = "leftovers";
		if (!has_no_requests(&hosts[node], &finding->error))
			return false;
		for (size_t frontend = 0; frontend < FRONTENDS; frontend++)
			if (!has_no_tickets(frontend, node, &finding->error))
				return false;
	}
	finding->check = "directory";
	return directories_match(&finding->error);
}

bool check_is_empty(struct finding *finding)
{
	struct error *error = &finding->error;
	const struct stored_entry *entry;

	finding->check = "leftovers";
	for (uint64_t sequence = 1; (entry = jetstream_entry(sequence)); sequence++)
		if (entry->live && entry->value && entry->kind != RECORD_NODE)
			return fail(error, "the record %s is left", entry->key);
	for (const struct sim_host *host = hosts; host < hosts + NODES; host++)
		if (cluster_is_running(host) &&
		    (wire_replica_count(host) || checkpoints_in_use(host)))
			return fail(error, "%s keeps a replica or its files", host->name);
	if (directory_size(view_of(0)->directory))
		return fail(error, "the directories keep %zu entries",
		            directory_size(view_of(0)->directory));
	return sim_now() - wire_last_frame() > PING_PERIOD || fail(error, "a stream stays open");
}
