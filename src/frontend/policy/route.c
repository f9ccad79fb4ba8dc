#include "frontend/policy/route.h"
#include "base/resume_hash.h"
#include "model/prefill_cost.h"

#include <math.h>
#include <sys/param.h>

#define DISK_TIER 3 /* as BlockEvents numbers them */
/* Bytes a second into an engine. */
#define MEMORY_RATE 8e9
#define DISK_RATE 1e9
#define LAST_STEP_TOKENS 64
/* Estimates this close are a tie. Otherwise a slight edge would draw every new prompt. */
#define SLACK 0.1
/*
 * A second copy of a prefix also delays later requests and evicts other prefixes. Its time counts
 * this many times over, so that a conversation leaves its blocks only for a clear gain.
 */
#define COPY_PENALTY 3
#define MAX_VAIN_WALKS 32
#define GUARD_REQUESTS 2 /* more than the least busy replica has, plus a quarter of those */

struct route_decision {
	const struct routing *routing;
	struct directory_chain chain;
	size_t longest; /* run of prefixes on any node */
	size_t holder;  /* a candidate that has it */
	bool closed;    /* every node that has that run is */
	uint64_t affinity;
};

/* Bytes of the text whose blocks a node holds. */
struct cached_text {
	double all, on_disk;
};

struct estimate {
	/* Seconds. */
	double work;
	double wait, shared_work; /* beside the requests that the replica has */
	double cost;              /* until the first token, with slack and penalty */
};

/* From 0 to 1, by rendezvous hashing. */
static double lot_of(uint64_t affinity, const struct candidate *candidate)
{
	uint64_t mixed = (affinity ^ candidate->name) * 0x9e3779b97f4a7c15U;

	mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15U;
	return (double)(uint32_t)(mixed >> 32) / UINT32_MAX;
}

static double bytes_before(const struct route_decision *decision, size_t prefixes)
{
	return prefixes ? decision->routing->prefixes->ends[prefixes - 1] : 0;
}

static size_t bytes_after(const struct route_decision *decision, size_t prefixes)
{
	return decision->routing->prefixes->size - (size_t)bytes_before(decision, prefixes);
}

static bool resumes_at(const struct route_decision *decision, const struct candidate *candidate,
                       size_t index)
{
	const uint64_t hash = resume_hash(decision->chain.hints[index]);

	return !candidate->snapshots ||
	       directory_tier(decision->routing->directory, candidate->node,
	                      &(struct directory_chain){&hash, 1, 0}, 0);
}

/*
 * The leading prefixes that a replica holds and can resume from. 0 when they are fewer than
 * `least`, which one probe shows for most replicas.
 */
static size_t run_from(const struct route_decision *decision, const struct candidate *candidate,
                       size_t least)
{
	const struct directory *directory = decision->routing->directory;

	if (least > decision->chain.length ||
	    !directory_tier(directory, candidate->node, &decision->chain, least - 1))
		return 0;
	size_t run = directory_run(directory, candidate->node, &decision->chain);
	while (run >= least && !resumes_at(decision, candidate, run - 1))
		run--;
	return run >= least ? run : 0;
}

/* Prompts that go on alike after what is held draw the same lots. */
static uint64_t affinity_after(const struct prefix_hashes *prefixes, size_t held)
{
	return held < prefixes->count ? prefixes->hashes[held] : prefixes->whole;
}

static struct route_decision survey(const struct routing *routing)
{
	const struct prefix_hashes *prefixes = routing->prefixes;
	struct route_decision decision = {.routing = routing,
	                                  .chain = {prefixes->hashes, prefixes->count, 0}};
	size_t open = 0;

	for (size_t i = 0; i < routing->count; i++) {
		const struct candidate *candidate = routing->candidates[i];
		size_t known = candidate->closed ? decision.longest : open;
		size_t run = run_from(&decision, candidate, known + 1);

		if (run > decision.longest) {
			decision.longest = run;
			decision.holder = i;
		}
		if (!candidate->closed)
			open = MAX(open, run);
	}
	decision.closed = open < decision.longest;
	decision.affinity = affinity_after(prefixes, decision.longest);
	return decision;
}

static struct cached_text holding_of(const struct route_decision *decision,
                                     const struct candidate *candidate)
{
	struct cached_text holding = {0}, resumable = {0};

	for (size_t i = 0; i < decision->longest; i++) {
		uint8_t tier = directory_tier(decision->routing->directory, candidate->node,
		                              &decision->chain, i);
		double end = bytes_before(decision, i + 1);

		if (!tier)
			break;
		if (tier == DISK_TIER)
			holding.on_disk += end - holding.all;
		holding.all = end;
		if (resumes_at(decision, candidate, i))
			resumable = holding;
	}
	return resumable;
}

static struct estimate estimate(const struct route_decision *decision,
                                const struct candidate *candidate, struct cached_text holding)
{
	const struct routing *routing = decision->routing;
	double link = decision->closed ? candidate->relay_rate : candidate->pull_rate;
	double computing = candidate->byte_time;
	double importing = MIN(candidate->kv_bytes / MEMORY_RATE, computing);
	const struct prefill_costs byte = {.local = computing,
	                                   .fixed = importing,
	                                   .bytes = candidate->kv_bytes,
	                                   .link_rate = link};
	double fetching = prefill_choose(byte).seconds;
	double anywhere = bytes_before(decision, decision->longest);
	double copying = (anywhere - holding.all) * fetching;
	double work = holding.all * importing + holding.on_disk * candidate->kv_bytes / DISK_RATE +
	              copying + ((double)routing->prefixes->size - anywhere) * computing +
	              LAST_STEP_TOKENS * candidate->token_time;

	double slots = candidate->slots, requests = candidate_requests(candidate);
	double backlog = (double)MAX(candidate->busy_until - routing->now, 0) / SECOND;
	double no_slot = MAX(requests + candidate->awaiting + 1 - slots, 0) / slots *
	                 candidate->request_time;
	/* Running requests share every batch. */
	double sharing = 1 + MIN(requests / slots, 1);
	double slack = 1 + SLACK * lot_of(decision->affinity, candidate);
	double wait = MAX(backlog, no_slot);

	return (struct estimate){work, wait, work * sharing,
	                         (wait + work * sharing + copying * COPY_PENALTY) * slack};
}

static bool would_beat(const struct route_decision *decision, const struct candidate *candidate,
                       size_t prefixes, double best)
{
	const struct cached_text in_memory = {bytes_before(decision, prefixes), 0};

	return estimate(decision, candidate, in_memory).cost < best;
}

/* The fewest prefixes that it must hold to beat the best; more than the longest if none will do. */
static size_t prefixes_needed(const struct route_decision *decision,
                              const struct candidate *candidate, double best)
{
	size_t low = 0, high = decision->longest;

	if (!would_beat(decision, candidate, high, best))
		return high + 1;
	while (low < high) {
		size_t middle = (low + high) / 2;

		if (would_beat(decision, candidate, middle, best))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

kvy_duration route_duration(double seconds)
{
	return (kvy_duration)(seconds * SECOND < (double)HOUR ? seconds * SECOND : (double)HOUR);
}

/*
 * A replica costs one probe, and a walk along its prefixes only when it may be the best so far. The
 * likeliest comes first.
 */
static struct route_result find_soonest(const struct route_decision *decision)
{
	const struct routing *routing = decision->routing;
	struct estimate best = {.cost = INFINITY};
	size_t chosen = 0, vain_walks = 0;

	for (size_t turn = 0; turn < routing->serving; turn++) {
		size_t i = (decision->holder + turn) % routing->serving;
		const struct candidate *candidate = routing->candidates[i];
		size_t needed = prefixes_needed(decision, candidate, best.cost);

		if (needed > decision->longest)
			continue;
		uint8_t tier = needed ? directory_tier(routing->directory, candidate->node,
		                                       &decision->chain, needed - 1)
		                      : 0;
		if (needed && (!tier || (tier == DISK_TIER && vain_walks >= MAX_VAIN_WALKS)))
			continue;
		struct estimate next =
			estimate(decision, candidate, holding_of(decision, candidate));
		if (next.cost < best.cost) {
			best = next;
			chosen = i;
		} else {
			vain_walks++;
		}
	}
	return (struct route_result){chosen, route_duration(best.work),
	                             bytes_after(decision, decision->longest)};
}

struct route_result route_by_time(const struct routing *routing)
{
	const struct route_decision decision = survey(routing);

	return find_soonest(&decision);
}

struct route_result route_by_affinity(const struct routing *routing)
{
	const struct prefix_hashes *prefixes = routing->prefixes;
	const struct route_decision decision = {.routing = routing,
	                                        .chain = {prefixes->hashes, prefixes->count, 0}};
	double fewest = INFINITY, lightest = INFINITY;
	size_t chosen = 0, longest = 0;

	for (size_t i = 0; i < routing->serving; i++)
		fewest = MIN(fewest, candidate_requests(routing->candidates[i]));
	for (size_t i = 0; i < routing->serving; i++) {
		const struct candidate *candidate = routing->candidates[i];
		double requests = candidate_requests(candidate) + candidate->awaiting;
		double burden = requests + lot_of(affinity_after(prefixes, longest), candidate) / 2;

		if (requests >= fewest * 1.25 + GUARD_REQUESTS)
			continue;
		/* To win it must match the longest run if it is lighter, and else pass it. */
		bool lighter = burden < lightest;
		size_t run = run_from(&decision, candidate, MAX(longest + !lighter, 1));
		if (run > longest || (run == longest && lighter)) {
			chosen = i;
			longest = run;
			lightest = requests + lot_of(affinity_after(prefixes, run), candidate) / 2;
		}
	}
	return (struct route_result){chosen, 0, bytes_after(&decision, longest)};
}

static struct route_estimate estimate_on(const struct route_decision *decision,
                                         const struct candidate *candidate)
{
	const struct cached_text holding = holding_of(decision, candidate);
	const struct estimate found = estimate(decision, candidate, holding);
	size_t stored =
		directory_run(decision->routing->directory, candidate->node, &decision->chain);

	return (struct route_estimate){found.wait, found.shared_work, (size_t)holding.all,
	                               (size_t)bytes_before(decision, stored),
	                               bytes_after(decision, decision->longest)};
}

struct route_comparison route_compare(const struct routing *routing, const struct candidate *given)
{
	const struct route_decision decision = survey(routing);
	size_t index = find_soonest(&decision).index;

	return (struct route_comparison){index, estimate_on(&decision, routing->candidates[index]),
	                                 estimate_on(&decision, given)};
}
