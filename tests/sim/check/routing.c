/* A request goes only where its tenant may, past sick engines, and is not refused for nothing. */
#include "base/message.h"
#include "check/internal.h"
#include "cluster.h"

#include <string.h>

#define SICK_LIMIT (5 * SECOND)

/* The write whose value the frontend has, unless it has a later one; or 0. */
static uint64_t read_by(const struct sim_host *host, enum record_kind kind, const char *name)
{
	VERSIONS_SINCE (entry, kind, name, 0)
		if (entry->sequence <= jetstream_handed_to(host) &&
		    entry->fetched_by >> host->number & 1)
			return entry->sequence;
	return 0;
}

/* TENANTS for an id that no tenant can have in that frontend's records. */
static size_t tenant_with_id(ProtobufCBinaryData id, const struct sim_host *host)
{
	for (size_t tenant = 0; tenant < TENANTS; tenant++) {
		uint64_t read = read_by(host, RECORD_TENANT, tenant_names[tenant]);

		VERSIONS_SINCE (entry, RECORD_TENANT, tenant_names[tenant], read)
			if (entry->value &&
			    bytes_equal(((const Kvy__Tenant *)entry->value)->id, id))
				return tenant;
	}
	return TENANTS;
}

static bool allows(const Kvy__Tenant *tenant, size_t node)
{
	return tenant && node_matches(node, tenant->selector, tenant->n_selector);
}

/* By any state of the records that this frontend may still hold. */
static bool may_use(const struct sim_host *host, ProtobufCBinaryData id, size_t node)
{
	uint64_t read = read_by(host, RECORD_NODE, nodes[node].name);
	size_t tenant = tenant_with_id(id, host);
	bool is_member = false;

	VERSIONS_SINCE (entry, RECORD_NODE, nodes[node].name, read)
		is_member |= !((const Kvy__Node *)entry->value)->removed;
	if (!is_member || tenant == TENANTS)
		return false;
	read = read_by(host, RECORD_TENANT, tenant_names[tenant]);
	VERSIONS_SINCE (entry, RECORD_TENANT, tenant_names[tenant], read)
		if (allows(entry->value, node) &&
		    bytes_equal(((const Kvy__Tenant *)entry->value)->id, id))
			return true;
	return false;
}

static bool has_been_usable(const struct sim_engine *engine, size_t tenant, uint64_t sequence)
{
	size_t node = cluster_node_of(engine->host);

	VERSIONS_SINCE (entry, RECORD_TENANT, tenant_names[tenant], sequence)
		if (!allows(entry->value, node))
			return false;
	VERSIONS_SINCE (entry, RECORD_MODEL, models[engine->revision->model].name, sequence) {
		const Kvy__Model *model = entry->value;

		if (!model || !policy_lets_answer(model->policy, node) ||
		    !model_may_serve(model, engine->revision))
			return false;
	}
	return node_has_been_open(node, sequence);
}

bool engine_is_sound_for(const struct sim_engine *engine, size_t tenant, kvy_time since)
{
	size_t node = engine->host->number;

	if (!cluster_has_member(node) || !engine_serves(engine) ||
	    engine->sound_from >= since - 2 * NEWS_DELAY)
		return false;
	const Kvy__Job *job =
		jetstream_value(RECORD_JOB, models[engine->revision->model].name, nodes[node].name);

	return !(job && job->goal == KVY__JOB__GOAL__UNLOAD) &&
	       has_been_usable(engine, tenant, sequence_at(since - NEWS_DELAY));
}

const struct sim_engine *check_find_sound_engine(size_t tenant, size_t model, kvy_time since)
{
	for (size_t node = 0; node < NODES; node++)
		ENGINES_EACH (engine, &hosts[node])
			if (engine->revision->model == model &&
			    engine_is_sound_for(engine, tenant, since))
				return engine;
	return NULL;
}

static void check_health(const struct sim_host *host, size_t node, const Kvy__InferRequest *request)
{
	ENGINES_EACH (engine, &hosts[node]) {
		kvy_duration frozen = engine_frozen_for(engine);

		if (frozen <= SICK_LIMIT || !engine_serves(engine) ||
		    engine->revision != revision_with_spec(request->spec_digest) ||
		    !has_been_calm(sim_now() - frozen))
			continue;
		const struct sim_engine *sound =
			check_find_sound_engine(tenant_with_id(request->tenant_id, host),
		                                engine->revision->model, sim_now());

		if (sound)
			check_fail("health", "%s routes to %s, frozen for %.3f s, and not to %s",
			           host->name, nodes[node].name, (double)frozen / SECOND,
			           sound->host->name);
	}
}

/* By every state of the model's record that this frontend may still hold. */
static bool only_prefills(const struct sim_host *host, size_t model, size_t node)
{
	const char *name = models[model].name;
	uint64_t read = read_by(host, RECORD_MODEL, name);

	VERSIONS_SINCE (entry, RECORD_MODEL, name, read)
		if (entry->value &&
		    !policy_only_lets_prefill(((const Kvy__Model *)entry->value)->policy, node))
			return false;
	return true;
}

void routing_note_begun(const struct sim_engine *engine, const struct sim_request *request)
{
	const struct request_spec *spec = request ? &request->spec : NULL;

	if (!spec || !spec->prefer || !request->is_alone || request->starts > 1 ||
	    strcmp(nodes[cluster_node_of(engine->host)].label, spec->prefer) == 0 ||
	    !has_been_calm(request->sent) ||
	    !model_has_had_one_revision(spec->model, request->sent))
		return;
	for (size_t node = 0; node < NODES; node++)
		ENGINES_EACH (other, &hosts[node])
			if (other->revision->model == spec->model && other->requests == 0 &&
			    other->last_full < request->sent - NEWS_DELAY &&
			    strcmp(nodes[node].label, spec->prefer) == 0 &&
			    engine_is_sound_for(other, spec->tenant, request->sent))
				check_fail(
					"prefer",
					"request %lu prefers %s, and runs on %s while %s is idle",
					request->id, spec->prefer, engine->host->name,
					nodes[node].name);
}

void check_request_sent(const struct sim_host *host, size_t node, const Kvy__InferRequest *request)
{
	if (!may_use(host, request->tenant_id, node))
		check_fail("tenants", "%s sends %s the request of a tenant that may not use it",
		           host->name, nodes[node].name);
	if (!request->prefill_only &&
	    only_prefills(host, revision_with_spec(request->spec_digest)->model, node))
		check_fail("roles", "%s sends a request to %s, which only prefills", host->name,
		           nodes[node].name);
	if (!request->prefill_only)
		check_health(host, node, request);
}

void check_copy_sent(const struct sim_host *host, size_t node, const Kvy__CopyOrder *order)
{
	if (!may_use(host, order->chains->tenant_id, node))
		check_fail("tenants", "%s sends %s the blocks of a tenant that may not use it",
		           host->name, nodes[node].name);
}

void check_tenants_sent(const struct sim_host *host, size_t node, const Kvy__TenantTable *table)
{
	for (size_t i = 0; i < table->n_tenants; i++)
		if (!may_use(host, table->tenants[i]->id, node))
			check_fail("tenants", "%s sends %s the keys of %s, which may not use it",
			           host->name, nodes[node].name, table->tenants[i]->name);
}

void check_request_refused(unsigned long id, size_t tenant, size_t model, kvy_time sent)
{
	const struct sim_engine *sound =
		has_been_calm(sent) ? check_find_sound_engine(tenant, model, sent) : NULL;

	if (sound)
		check_fail("availability", "request %lu is refused, while %s serves %s", id,
		           sound->host->name, sound->revision->path);
}
