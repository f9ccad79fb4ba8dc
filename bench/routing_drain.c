/*
 * Reuse in the next turn of each conversation whose worker is drained and stopped. Each worker in
 * turn is, at three points of the trace, in a replay of its own. The plan, the chain sets and the
 * choice of peers are the real ones. A copy takes no time.
 *
 * Usage: bench-routing-drain REQUESTS WORKERS BLOCKS_IN_ALL
 */
#include "base/message.h"
#include "base/table.h"
#include "frontend/policy/copy_target.h"
#include "routing_replay.h"
#include "worker/copies/chain_set.h"
#include "worker/copies/copy_plan.h"
#include "worker/copies/receivers.h"

#include <stdio.h>

#define POINTS 3
#define NO_TURN SIZE_MAX

struct experiment {
	struct trace *trace;
	size_t workers;
	uint64_t blocks;
	size_t *last_turns; /* for each request: the latest before it with most of its prompt */
	size_t *usual_held; /* for each request, with no drain */
	size_t point, drained;
	bool hands_over;
};

/* Blocks of the next turns that were reused, and that are with no drain. */
struct reuse {
	size_t turns, held, usual;
};

/* What a frontend would know. */
struct fleet_view {
	struct cluster cluster;
	struct node nodes[MAX_WORKERS];
	Kvy__Heartbeat heartbeats[MAX_WORKERS];
};

static size_t *find_last_turns(const struct trace *trace)
{
	struct block_user {
		uint64_t hint;
		size_t request;
		UT_hash_handle hh;
	} *users = NULL, *user, *next;
	size_t *last_turns = xcalloc(trace->count, sizeof(*last_turns));

	for (size_t i = 0; i < trace->count; i++) {
		last_turns[i] = NO_TURN;
		for (size_t block = 0; block < trace->requests[i].blocks; block++) {
			uint64_t hint = trace->requests[i].hints[block];

			HASH_FIND(hh, users, &hint, sizeof(hint), user);
			if (user) {
				last_turns[i] = user->request;
			} else {
				user = xmalloc(sizeof(*user));
				user->hint = hint;
				HASH_ADD(hh, users, hint, sizeof(hint), user);
			}
			user->request = i;
		}
	}
	TABLE_DRAIN (users, user, next)
		free(user);
	return last_turns;
}

static void look_at_fleet(struct fleet_view *view, const struct replay *replay)
{
	view->cluster = (struct cluster){.directory = replay->directory};
	for (size_t i = 0; i < replay->worker_count; i++) {
		const struct replay_worker *worker = &replay->workers[i];
		struct node *node = &view->nodes[i];

		*node = (struct node){.number = (uint16_t)i,
		                      .online = true,
		                      .draining = worker->draining,
		                      .heartbeat = &view->heartbeats[i]};
		kvy__heartbeat__init(node->heartbeat);
		node->heartbeat->store_bytes = store_capacity(worker->store);
		node->heartbeat->ram_bytes = store_usage(worker->store).ram_bytes;
		snprintf(node->name, sizeof(node->name), "w%zu", i);
		HASH_ADD_STR(view->cluster.nodes, name, node);
	}
}

static void copy(struct replay_worker *target, const Kvy__ChainSet *chains)
{
	const struct store_owner owner = chain_set_owner(chains);
	bool *held = xcalloc(chains_count(chains), sizeof(*held));

	for (size_t i = 0; i < chains_count(chains); i++) {
		const struct block_name name = chain_set_name(chains, i);
		uint32_t parent = chains->parents[i];

		if (!store_peek(target->store, &owner, &name) &&
		    !replay_put(target, &name, parent ? chains_key(chains, parent - 1) : NULL))
			break;
	}
	chain_set_adopt(target->store, target->prefixes, chains, held);
	free(held);
}

static void offer(struct replay_worker *source, Kvy__ChainSet *chains, struct receivers *receivers)
{
	uint64_t *hints = xcalloc(chains_count(chains), sizeof(*hints));
	const Kvy__Tenant tenant = KVY__TENANT__INIT;
	Kvy__Offer message = KVY__OFFER__INIT;
	struct fleet_view view;

	message.chains = chains;
	message.receivers = receivers->items;
	message.n_receivers = receivers->count;
	for (size_t i = 0; i < chains_count(chains); i++)
		hints[i] = block_hint(chains->tenant_id.data, chains_key(chains, i));
	look_at_fleet(&view, source->replay);
	const struct copy_question question = {
		&message, &view.nodes[source->candidate.node], &tenant,
		.blocks = {hints, chains_count(chains), block_layout_tag(chains_layout(chains))}};
	struct copy_choice choice = copy_target_choose(&view.cluster, &question);
	if (choice.target) {
		Kvy__ChainSet *sent = chains_select(chains, choice.sent);

		copy(&source->replay->workers[choice.target->number], sent);
		choice.receiver.room -= choice.cost;
		receivers_note(receivers, &choice.receiver);
		message_free(sent);
	}
	copy_choice_finish(&choice);
	HASH_CLEAR(hh, view.cluster.nodes);
	free(hints);
}

/* A page here stands for a block of 64 MiB, so batches need no least size. */
static void hand_over(struct replay_worker *source, struct receivers *receivers)
{
	struct copy_plan plan =
		copy_plan_survey(source->store, &(struct copy_survey){.max_bytes = UINT64_MAX});

	for (size_t i = 0; i < plan.count; i++) {
		const struct copy_batch *batch = &plan.batches[i];
		const struct chain_ends ends = {batch->owner, batch->layout, batch->keys,
		                                batch->count};
		Kvy__ChainSet *chains =
			chain_set_build(source->store, source->prefixes, &ends, NULL);

		offer(source, chains, receivers);
		message_free(chains);
	}
	copy_plan_finish(&plan);
}

/* The first round at once, and the second when its requests have ended. */
static void drain_and_stop(struct replay_worker *worker, bool hands_over)
{
	struct receivers receivers = {0};

	worker->draining = true;
	if (hands_over)
		hand_over(worker, &receivers);
	bool is_busy = worker->candidate.own > 0;
	while (worker->candidate.own > 0)
		replay_step(worker->replay);
	if (hands_over && is_busy)
		hand_over(worker, &receivers);
	replay_stop_worker(worker);
	receivers_clear(&receivers);
}

/* A turn that comes while the worker is still there could pull from it, so it does not count. */
static void measure(const struct experiment *experiment, struct reuse *reuse)
{
	struct trace *trace = experiment->trace;
	struct replay *replay =
		replay_create(trace, "pulling", experiment->workers, experiment->blocks);

	while (replay->submitted < experiment->point)
		replay_step(replay);
	drain_and_stop(&replay->workers[experiment->drained], experiment->hands_over);
	for (size_t stopped = replay->submitted, i = stopped; i < trace->count; i++) {
		size_t last = experiment->last_turns[i];

		if (last >= stopped || trace->requests[last].worker != experiment->drained)
			continue;
		while (!trace->requests[i].has_begun)
			replay_step(replay);
		reuse->turns++;
		reuse->held += trace->requests[i].held;
		reuse->usual += experiment->usual_held[i];
	}
	replay_destroy(replay);
}

static size_t *replay_without_drain(const struct experiment *experiment)
{
	struct trace *trace = experiment->trace;
	struct replay *replay =
		replay_create(trace, "pulling", experiment->workers, experiment->blocks);
	size_t *held = xcalloc(trace->count, sizeof(*held));

	while (replay_step(replay))
		continue;
	for (size_t i = 0; i < trace->count; i++)
		held[i] = trace->requests[i].held;
	replay_destroy(replay);
	return held;
}

int main(int argc, char **argv)
{
	static struct trace trace;
	static struct experiment experiment = {.trace = &trace};
	struct reuse with = {0}, without = {0};

	experiment.workers = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
	if (experiment.workers < 2 || experiment.workers > MAX_WORKERS ||
	    !(trace = trace_load(argv[1])).count) {
		fputs("usage: REQUESTS WORKERS BLOCKS\n", stderr);
		return 2;
	}
	experiment.blocks = strtoull(argv[3], NULL, 10);
	experiment.last_turns = find_last_turns(&trace);
	experiment.usual_held = replay_without_drain(&experiment);
	for (size_t i = 0; i < POINTS * experiment.workers; i++) {
		experiment.point = trace.count * (i % POINTS + 1) / (POINTS + 1);
		experiment.drained = i / POINTS;
		experiment.hands_over = true;
		measure(&experiment, &with);
		experiment.hands_over = false;
		measure(&experiment, &without);
	}
	printf("{\"turns\": %zu, \"held\": %zu, \"usual\": %zu, \"held_without\": %zu, "
	       "\"usual_without\": %zu}\n",
	       with.turns, with.held, with.usual, without.held, without.usual);
	return 0;
}
