/* Tenants with a backlog share a model by their weights, and a quiet tenant hardly waits. */
#include "check/internal.h"
#include "trace.h"

#include <sys/param.h>

#define TOLERANCE 0.15
#define LEAST_USE 0.95 /* of the slots' time */
#define MOST_FLEX 0.2  /* of a tenant's turns */
#define FLEX_PATIENCE 40
#define TRAVEL_TIME (20 * MILLISECOND)

static struct contest *contest;
static kvy_time began;
static kvy_duration busy_at_first;
static kvy_duration longest_quiet_wait;

static kvy_duration count_busy_time(void)
{
	kvy_duration sum = 0;

	for (const struct sim_host *host = hosts; host < hosts + NODES; host++)
		ENGINES_EACH (engine, host)
			sum += engine_busy_time(engine);
	return sum;
}

static kvy_duration find_longest_request(void)
{
	kvy_duration longest = 0;

	for (const struct sim_host *host = hosts; host < hosts + NODES; host++)
		ENGINES_EACH (engine, host)
			longest = MAX(longest, engine->longest_request);
	return longest;
}

void check_contest_begins(struct contest *new_contest)
{
	contest = new_contest;
	began = sim_now();
	busy_at_first = count_busy_time();
}

void shares_note_begun(const struct sim_request *request)
{
	if (!contest || !request)
		return;
	const struct engine_work *work = &request->spec.work;
	struct contestant *tenant = &contest->tenants[request->spec.tenant];

	contest->turns++;
	tenant->turns++;
	tenant->flex_turns += request->spec.is_flex;
	tenant->tokens += work->prompt_tokens - work->cached_tokens + work->pieces;
	if (tenant->is_quiet && request->sent > began)
		longest_quiet_wait = MAX(longest_quiet_wait, sim_now() - request->sent);
}

static double share_of(const struct contestant *tenant)
{
	return (double)tenant->tokens / tenant->weight;
}

/* The measured time may begin or end one turn early on each replica. */
static double rounding_of(const struct contestant *tenant)
{
	return tenant->turns ? share_of(tenant) / tenant->turns * (double)contest->replicas : 0;
}

static void check_pair(size_t less, size_t more)
{
	const struct contestant *a = &contest->tenants[less], *b = &contest->tenants[more];

	if (!a->is_quiet && !b->is_quiet &&
	    (share_of(a) + rounding_of(a)) * (1 + TOLERANCE) < share_of(b) - rounding_of(b))
		check_fail("shares", "%s got %lu tokens at weight %u, and %s %lu at weight %u",
		           tenant_names[less], a->tokens, a->weight, tenant_names[more], b->tokens,
		           b->weight);
}

static void check_flex(size_t number)
{
	const struct contestant *tenant = &contest->tenants[number];

	if (tenant->has_flex && tenant->turns >= FLEX_PATIENCE * contest->replicas &&
	    (!tenant->flex_turns || tenant->flex_turns > MOST_FLEX * tenant->turns))
		check_fail("flex", "%u of the %u turns of %s went to flex", tenant->flex_turns,
		           tenant->turns, tenant_names[number]);
}

void check_contest_ends(void)
{
	double use = (double)(count_busy_time() - busy_at_first) / (double)(sim_now() - began) /
	             (double)(contest->replicas * contest->slots);

	trace(NULL, "the slots were used for %.1f%% of the time", 100 * use);
	for (size_t i = 0; i < TENANTS; i++)
		trace(NULL, "%s had %u turns, %u for flex, and %.0f tokens a weight",
		      tenant_names[i], contest->tenants[i].turns, contest->tenants[i].flex_turns,
		      share_of(&contest->tenants[i]));
	for (size_t i = 0; i < TENANTS; i++) {
		for (size_t j = 0; j < TENANTS; j++)
			check_pair(i, j);
		check_flex(i);
	}
	if (longest_quiet_wait > find_longest_request() + TRAVEL_TIME)
		check_fail("shares",
		           "a quiet tenant waited %.3f s, and no request took over %.3f s",
		           (double)longest_quiet_wait / SECOND,
		           (double)find_longest_request() / SECOND);
	if (use < LEAST_USE)
		check_fail("queues", "a backlog used the slots for %.1f%% of the time", 100 * use);
	contest = NULL;
}
