/* An update leaves few nodes without the model, and a drain waits for the replacements. */
#include "admin.h"
#include "base/words.h"
#include "check/internal.h"
#include "cluster.h"
#include "tally.h"

#include <inttypes.h>
#include <sys/param.h>

/* A bit for each host whose last ready replica the model's present update has stopped. */
static unsigned unavailable[MODELS];
static uint64_t update_began[MODELS];
static kvy_time last_given_up[WORKERS][MODELS];

static uint32_t most_unavailable(size_t model)
{
	uint32_t most = 0;

	VERSIONS_SINCE (entry, RECORD_MODEL, models[model].name, update_began[model])
		if (entry->value)
			most = MAX(most, model_unavailable_limit(entry->value));
	return most;
}

/* Those would be without the model in any case. */
static unsigned hosts_that_left(uint64_t sequence)
{
	unsigned mask = 0;

	for (size_t i = 0; i < WORKERS; i++)
		if (cluster_is_running(&hosts[i]) &&
		    (cluster_is_ending(&hosts[i]) ||
		     !node_has_been_open(cluster_node_of(&hosts[i]), sequence)))
			mask |= 1U << i;
	return mask;
}

/* The ready engine that the order ends, if it leaves the host no other of its model. */
static const struct sim_engine *find_last_victim(const struct sim_host *host,
                                                 const Kvy__Order *order)
{
	const struct sim_engine *victim = NULL;

	ENGINES_EACH (engine, host) {
		if (engine->revision->model != model_number(order->model) || !engine_serves(engine))
			continue;
		if (order_keeps(order, engine->revision))
			return NULL;
		victim = engine;
	}
	return victim;
}

/* Frontends cannot count on room that was freed of late, or that another job may take. */
static bool has_clearly_fit(const struct sim_revision *revision, size_t node, kvy_time since)
{
	uint64_t needed = revision->memory;

	for (size_t model = 0; model < MODELS; model++) {
		const struct stored_entry *job =
			jetstream_latest(RECORD_JOB, models[model].name, nodes[node].name);

		if (model != revision->model && job && (job->value || job->time > since - SECOND))
			return false;
	}
	ENGINES_EACH (engine, &hosts[node])
		needed += engine->revision == revision ? 0 : engine->revision->memory;
	/* A replica keeps its room while it waits to start its engine again. */
	return needed <= nodes[node].memory && engines_last_death() < since - AFTERMATH;
}

/* An update takes over the nodes that the one before it was replacing in place. */
static bool was_listed_at_first(size_t model, size_t node)
{
	const Kvy__Model *first = jetstream_entry(update_began[model])->value;

	return words_contain(first->replacing, first->n_replacing, nodes[node].name);
}

void updates_note_order(const struct sim_host *host, const Kvy__Order *order, kvy_time known)
{
	size_t model = model_number(order->model);
	const Kvy__Model *record = jetstream_value(RECORD_MODEL, order->model, NULL);
	const struct sim_engine *victim = find_last_victim(host, order);

	if (victim)
		last_given_up[host->number][model] = sim_now();
	if (!order->load)
		unavailable[model] &= ~(1U << host->number);
	/* One that was not ready by the last heartbeat counted as unavailable already. */
	if (!order->load || !victim || victim->ready_since >= known || !record ||
	    !model_may_serve(record, victim->revision) || order->revision < update_began[model] ||
	    !node_is_open(cluster_node_of(host)))
		return;
	tally->replacements++;
	kvy_time began = jetstream_entry(update_began[model])->time;

	if (has_been_calm(began) && !was_listed_at_first(model, cluster_node_of(host)) &&
	    has_clearly_fit(revision_with_spec(order->load->spec_digest), cluster_node_of(host),
	                    began))
		check_fail("updates", "order %" PRIu64 " stops %s on %s first, though both fit",
		           order->revision, victim->revision->path, host->name);
	unavailable[model] |= 1U << host->number;
	unavailable[model] &= ~hosts_that_left(update_began[model]);
	if ((uint32_t)__builtin_popcount(unavailable[model]) > most_unavailable(model))
		check_fail("updates",
		           "order %" PRIu64 " leaves hosts %#x without %s; --max-unavailable is %u",
		           order->revision, unavailable[model], order->model,
		           most_unavailable(model));
}

void updates_note_ready(const struct sim_engine *engine)
{
	unavailable[engine->revision->model] &= ~(1U << engine->host->number);
}

void updates_note_write(const struct stored_entry *entry)
{
	const Kvy__Model *record = entry->value;
	const Kvy__Model *earlier = entry->earlier ? entry->earlier->value : NULL;

	if (!record || (earlier && model_wanted_revision(earlier) == model_wanted_revision(record)))
		return;
	unavailable[model_number(record->spec->name)] = 0;
	update_began[model_number(record->spec->name)] = entry->sequence;
}

void updates_forget(const struct sim_host *host)
{
	for (size_t model = 0; model < MODELS; model++)
		unavailable[model] &= ~(1U << host->number);
}

/* Whether nothing but the drain has changed what the model needs. */
static bool is_undisturbed(size_t model, size_t drained, kvy_time since)
{
	const struct stored_entry *entry = jetstream_latest(RECORD_MODEL, models[model].name, NULL);

	if (!entry || !entry->value || entry->time >= since || admin_last_unload(model) >= since)
		return false;
	for (size_t node = 0; node < NODES; node++)
		if (node != drained &&
		    (jetstream_latest(RECORD_NODE, nodes[node].name, NULL)->time >= since ||
		     last_given_up[node][model] >= since))
			return false;
	return engines_last_death() < since;
}

static bool had_free_room(const Kvy__Model *record, kvy_time since)
{
	const struct sim_revision *revision = model_wanted_revision(record);

	for (size_t node = 0; node < NODES; node++)
		if (node_could_load(node, record) && has_clearly_fit(revision, node, since))
			return true;
	return false;
}

void check_node_drained(size_t node, kvy_time asked, unsigned unreplaced)
{
	handovers_note_drained(node, asked);
	for (size_t model = 0; model < MODELS && has_been_calm(asked); model++) {
		const Kvy__Model *record = jetstream_value(RECORD_MODEL, models[model].name, NULL);

		if ((node_serves_model(node, model) || last_given_up[node][model] > asked) &&
		    is_undisturbed(model, node, asked - SECOND) &&
		    !policy_only_lets_prefill(record->policy, node) &&
		    count_replicas(model) <
		            (record->policy->min_replicas_all ? 1 : record->policy->min_replicas) &&
		    (!(unreplaced >> model & 1) || had_free_room(record, asked)))
			check_fail("drain",
			           "the drain of %s ends with %zu of %u replicas of %s ready",
			           nodes[node].name, count_replicas(model),
			           record->policy->min_replicas, models[model].name);
	}
}
