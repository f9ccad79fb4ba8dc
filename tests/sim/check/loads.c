/* A load runs for its budget and no longer, a ready engine until it is ordered off, and all fit. */
#include "admin.h"
#include "check/internal.h"
#include "cluster.h"
#include "tally.h"

#include <inttypes.h>
#include <string.h>

#define KILL_MARGIN (2 * SECOND)

struct load_history {
	uint64_t job; /* the first that ordered it; 0 while the host has no replica of it */
	bool was_ready;
};

static struct load_history histories[WORKERS][MAX_REVISIONS];
static kvy_time last_paused[WORKERS];

void check_engine_started(const struct sim_engine *engine)
{
	const struct sim_node *node = &nodes[cluster_node_of(engine->host)];
	uint64_t held = 0;

	tally->loads++;
	ENGINES_EACH (each, engine->host)
		held += each->revision->memory;
	if (held > node->memory)
		check_fail(
			"memory", "with %s, the engines on %s hold %" PRIu64 " of %" PRIu64 " GiB",
			engine->revision->path, engine->host->name, held / GIB, node->memory / GIB);
}

void check_engine_stopped(const struct sim_engine *engine)
{
	if (engine->displaced || cluster_is_ending(engine->host))
		return;
	if (engine->ready)
		check_fail("budget", "%s stops %s, which serves, with no order", engine->host->name,
		           engine->revision->path);
	if (sim_now() - engine->started < revision_budget(engine->revision))
		check_fail("budget", "%s gives up on %s after %.3f s, inside its budget",
		           engine->host->name, engine->revision->path,
		           (double)(sim_now() - engine->started) / SECOND);
}

void loads_step(void)
{
	for (const struct sim_host *host = hosts; host < hosts + WORKERS; host++) {
		if (host->paused)
			last_paused[host->number] = sim_now();
		if (sim_now() - last_paused[host->number] < KILL_MARGIN)
			continue;
		ENGINES_EACH (engine, host)
			if (!engine->ready && !engine->stopping &&
			    sim_now() - engine->started >
			            revision_budget(engine->revision) + KILL_MARGIN)
				check_fail("budget", "%s lets %s load past its budget", host->name,
				           engine->revision->path);
	}
}

static bool wants(const Kvy__Model *model, size_t node, const struct sim_revision *revision)
{
	return model && model_wanted_revision(model) == revision &&
	       policy_selects(model->policy, node);
}

/* Whoever replaced the load's job had read the records up to that job at least. */
static bool may_be_cancelled(const struct sim_engine *engine, uint64_t job)
{
	const struct sim_revision *revision = engine->revision;
	size_t node = cluster_node_of(engine->host);
	kvy_time ordered = jetstream_entry(job)->time;

	VERSIONS_SINCE (entry, RECORD_MODEL, models[revision->model].name, job)
		if (!wants(entry->value, node, revision))
			return true;
	return !node_has_been_open(node, job) || admin_last_unload(revision->model) >= ordered;
}

void loads_note_order(const struct sim_host *host, const Kvy__Order *order)
{
	struct load_history *history = histories[host->number];

	ENGINES_EACH (engine, host) {
		const struct load_history *own = &history[engine->revision->number];

		if (!engine->displaced && !engine->stopping && !own->was_ready &&
		    !order_keeps(order, engine->revision) && !may_be_cancelled(engine, own->job))
			check_fail("budget",
			           "order %" PRIu64 " cancels %s on %s, %.3f s into its budget",
			           order->revision, engine->revision->path, host->name,
			           (double)(sim_now() - engine->started) / SECOND);
	}
	for (const struct sim_revision *each = NULL; (each = revision_next(each));)
		if (!order_keeps(order, each))
			history[each->number] = (struct load_history){0};
	if (order->load && !history[revision_with_spec(order->load->spec_digest)->number].job)
		history[revision_with_spec(order->load->spec_digest)->number].job = order->revision;
}

void loads_note_ready(const struct sim_engine *engine)
{
	histories[engine->host->number][engine->revision->number].was_ready = !engine->displaced;
}

void loads_forget(const struct sim_host *host)
{
	memset(histories[host->number], 0, sizeof(*histories));
}
