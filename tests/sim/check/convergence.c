/* After quiet, the replicas are those that the policies ask for. */
#include "check/internal.h"
#include "cluster.h"

#include <string.h>

static const Kvy__Model *record_of(size_t model)
{
	return jetstream_value(RECORD_MODEL, models[model].name, NULL);
}

bool node_is_open(size_t node)
{
	return cluster_has_member(node) && node_has_been_open(node, UINT64_MAX);
}

bool node_serves_model(size_t node, size_t model)
{
	ENGINES_EACH (engine, &hosts[node])
		if (engine->revision->model == model && engine_serves(engine))
			return true;
	return false;
}

static bool only_prefills(size_t node, size_t model)
{
	return record_of(model) && policy_only_lets_prefill(record_of(model)->policy, node);
}

size_t count_replicas(size_t model)
{
	size_t count = 0;

	for (size_t node = 0; node < NODES; node++)
		count += node_is_open(node) && node_serves_model(node, model) &&
		         !only_prefills(node, model);
	return count;
}

static bool is_spare(size_t model, size_t node)
{
	return !record_of(model) || only_prefills(node, model) ||
	       count_replicas(model) > record_of(model)->policy->min_replicas;
}

bool node_could_load(size_t node, const Kvy__Model *model)
{
	const struct sim_revision *revision = model_wanted_revision(model);

	return node_is_open(node) && !node_serves_model(node, revision->model) &&
	       policy_lets_answer(model->policy, node) && !revision_fails_on(revision, node);
}

/* A node where one more would load, if need be after evictions; or NODES. */
static size_t find_room(size_t model)
{
	const Kvy__Model *record = record_of(model);

	for (size_t node = 0; node < NODES; node++) {
		uint64_t needed = model_wanted_revision(record)->memory;

		if (!node_could_load(node, record))
			continue;
		ENGINES_EACH (engine, &hosts[node])
			if (engine->revision->model != model &&
			    !is_spare(engine->revision->model, node))
				needed += engine->revision->memory;
		if (needed <= nodes[node].memory)
			return node;
	}
	return NODES;
}

static bool model_has_converged(size_t model, struct error *error)
{
	const Kvy__Model *record = record_of(model);
	const char *name = models[model].name;

	if (!record)
		return true;
	const Kvy__Policy *policy = record->policy;
	size_t count = count_replicas(model), room = find_room(model);

	if (record->previous && !model_has_halted(record))
		return fail(error, "the update of %s has neither ended nor halted", name);
	if (count < policy->min_replicas && room < NODES)
		return fail(error, "%s has %zu of %u replicas, and %s has room for it", name, count,
		            policy->min_replicas, nodes[room].name);
	if (policy->max_replicas && count > policy->max_replicas)
		return fail(error, "%s has %zu replicas, and its maximum is %u", name, count,
		            policy->max_replicas);
	return !policy->idle_ms || count <= policy->min_replicas ||
	       fail(error, "%s keeps %zu idle replicas, and its minimum is %u", name, count,
	            policy->min_replicas);
}

/* With no eviction, and within the maximum. */
static bool could_prefill(size_t node, size_t model)
{
	const Kvy__Policy *policy = record_of(model)->policy;
	const struct sim_revision *revision = model_wanted_revision(record_of(model));
	uint64_t needed = revision->memory;

	ENGINES_EACH (engine, &hosts[node])
		needed += engine->revision->memory;
	return node_is_open(node) && policy_lets_prefill(policy, node) &&
	       !revision_fails_on(revision, node) && needed <= nodes[node].memory &&
	       (only_prefills(node, model) || !policy->max_replicas ||
	        count_replicas(model) < policy->max_replicas);
}

static bool prefillers_have_converged(size_t model, struct error *error)
{
	const Kvy__Policy *policy = record_of(model) ? record_of(model)->policy : NULL;
	size_t count = 0, room = NODES;
	bool is_served = false, has_dedicated = false;

	for (size_t node = 0; policy && node < NODES; node++) {
		bool has_it = node_is_open(node) && node_serves_model(node, model);

		is_served |= has_it && policy_lets_answer(policy, node);
		has_dedicated |= has_it && only_prefills(node, model);
		count += has_it && policy_lets_prefill(policy, node);
		if (could_prefill(node, model))
			room = node;
	}
	if (is_served && count == 0 && room < NODES)
		return fail(error, "%s has no prefiller, and %s has room for one",
		            models[model].name, nodes[room].name);
	return !has_dedicated || !policy->idle_ms || count <= (is_served ? 1 : 0) ||
	       fail(error, "%s keeps %zu idle prefillers", models[model].name, count);
}

/* After a halt, a replica outside the selector stays if it is drained, or if none is inside. */
static bool is_last_resort(size_t model, size_t node)
{
	const Kvy__Policy *policy = record_of(model)->policy;

	for (size_t other = 0; other < NODES && node_is_open(node); other++)
		if (node_is_open(other) && node_serves_model(other, model) &&
		    policy_lets_answer(policy, other))
			return false;
	return model_has_halted(record_of(model));
}

static bool is_wanted(const struct sim_engine *engine, size_t node)
{
	const Kvy__Model *record = record_of(engine->revision->model);

	return record && cluster_has_member(node) && model_may_serve(record, engine->revision) &&
	       (policy_selects(record->policy, node) ||
	        is_last_resort(engine->revision->model, node));
}

/* A revision that fails on a node is tried there again and again, after longer back-offs. */
static bool node_has_converged(size_t node, struct error *error)
{
	const char *name = nodes[node].name;
	unsigned serving = 0;

	ENGINES_EACH (engine, &hosts[node]) {
		const struct sim_revision *revision = engine->revision;

		/* No load goes there, and only a load would stop one of its revisions. */
		if (cluster_has_member(node) && !node_is_open(node) && record_of(revision->model) &&
		    model_has_halted(record_of(revision->model)))
			continue;
		if (!is_wanted(engine, node))
			return fail(error, "%s runs %s, which it should not", name, revision->path);
		if (revision_fails_on(revision, node))
			continue;
		if (!engine_serves(engine))
			return fail(error, "%s is starting or stopping %s", name, revision->path);
		if (serving >> revision->model & 1)
			return fail(error, "%s keeps two revisions of %s", name,
			            models[revision->model].name);
		serving |= 1U << revision->model;
	}
	for (size_t model = 0; model < MODELS && cluster_has_member(node); model++) {
		const Kvy__Job *job = jetstream_value(RECORD_JOB, models[model].name, name);

		if (job && (job->goal == KVY__JOB__GOAL__UNLOAD ||
		            (!*job->error &&
		             !(record_of(model) &&
		               revision_fails_on(model_wanted_revision(record_of(model)), node)))))
			return fail(error, "the job of %s on %s has not ended", job->model, name);
	}
	return true;
}

static bool all_run(struct error *error)
{
	for (size_t i = 0; i < HOSTS; i++) {
		const struct sim_host *host = &hosts[i];

		if (cluster_is_ending(host))
			return fail(error, "%s has yet to end", host->name);
		if (is_frontend(host) ? !cluster_is_running(host)
		                      : i < NODES && cluster_awaits_worker(i))
			return fail(error, "%s does not run", host->name);
	}
	return true;
}

bool check_has_converged(struct finding *finding)
{
	finding->check = "convergence";
	if (!all_run(&finding->error))
		return false;
	for (size_t node = 0; node < NODES; node++)
		if (!node_has_converged(node, &finding->error))
			return false;
	for (size_t model = 0; model < MODELS; model++)
		if (!model_has_converged(model, &finding->error) ||
		    !prefillers_have_converged(model, &finding->error))
			return false;
	return true;
}

bool check_has_every_node(struct finding *finding)
{
	finding->check = "convergence";
	for (size_t node = 0; node < NODES; node++)
		if (!cluster_has_member(node))
			return fail(&finding->error, "%s has not joined", nodes[node].name);
	return true;
}

bool check_has_no_duplicate(struct finding *finding)
{
	size_t node = cluster_node_of(duplicate_host());

	finding->check = "duplicate";
	return !cluster_is_running(duplicate_host()) || !cluster_has_member(node) ||
	       fail(&finding->error, "two workers go on as %s", nodes[node].name);
}
