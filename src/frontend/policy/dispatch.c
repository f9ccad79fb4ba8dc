#include "frontend/policy/dispatch.h"
#include "base/text.h"
#include "frontend/control/job_run.h"
#include "frontend/policy/access.h"
#include "frontend/policy/place.h"

#define SHUN_TIME (500 * MILLISECOND)
#define ABSENCE_PATIENCE (20 * SECOND)
#define BUSY_PATIENCE (5 * SECOND)

const Kvy__ModelSpec *serving_spec(const Kvy__Model *model)
{
	return model->previous ? model->previous : model->spec;
}

ProtobufCBinaryData serving_digest(const Kvy__Model *model)
{
	return model->previous ? model->previous_digest : model->spec_digest;
}

static struct seat *seat_of(struct candidate *candidate)
{
	return (struct seat *)candidate;
}

static void swap(struct candidate **list, size_t a, size_t b)
{
	struct candidate *first = list[a];

	list[a] = list[b];
	list[b] = first;
}

/* Lists the replicas that the tenant may use, those that may take the request first. */
static void gather(struct routing *routing, struct candidate **list, struct seat *seats,
                   const struct search *search)
{
	for (struct seat *seat = seats; seat; seat = seat->next) {
		const struct node *node = seat->node;

		if (!seat->ready || !node->online || !access_allows_node(search->tenant, node))
			continue;
		list[routing->count++] = &seat->candidate;
		if (!node->draining &&
		    (!*search->pinned || strcmp(search->pinned, node->name) == 0))
			swap(list, routing->serving++, routing->count - 1);
	}
}

/* Jobs are slow to look up and seldom in the way, so only the winner's is. */
static struct seat *route(const struct frontend *frontend, struct search *search,
                          const Kvy__Model *model)
{
	static const struct marks none;
	struct candidate *list[MAX_NODES];
	struct routing routing = {.directory = frontend->directory,
	                          .marks = search->marks ? search->marks : &none,
	                          .candidates = list,
	                          .now = clock_now()};
	struct seat *last_resort = NULL;

	gather(&routing, list,
	       roster_seats(frontend, search->insist ? model->spec_digest : serving_digest(model)),
	       search);
	while (routing.serving > 0) {
		struct verdict found = serving_spec(model)->server ? route_by_affinity(&routing)
		                                                   : route_by_time(&routing);
		struct seat *seat = seat_of(list[found.index]);

		swap(list, found.index, --routing.serving);
		if (jobs_state(seat->node, model->spec->name, NULL) == JOB_UNLOADING)
			continue;
		search->prefill = found.prefill;
		if (seat->node != search->shunned)
			return seat;
		last_resort = seat;
	}
	return last_resort;
}

/* What became of the job that this search was waiting for. */
static bool check_awaited(const struct search *search, const Kvy__Model *model, struct error *error)
{
	const struct record *record;

	jobs_state(search->node, model->spec->name, &record);
	const Kvy__Job *job = record && record->revision > search->since ? record->value : NULL;
	if (job && *job->error && bytes_equal(job->spec_digest, model->spec_digest))
		return fail(error, "%s", job->error);
	if (job && job->goal == GOAL_UNLOAD)
		return fail(error, "the load of model %s on node %s was cancelled", job->model,
		            job->node);
	return true;
}

/* A node that was loading may be back, or a busy model idle, in a moment. */
static bool is_worth_waiting(const struct frontend *frontend, struct search *search,
                             enum standing standing)
{
	kvy_time now = clock_now();

	if (search->node && !search->node->online && now - search->node->heard < ABSENCE_PATIENCE)
		return true;
	if (standing == STANDING_UNFIT)
		return !fleet_is_known(frontend) && bus_is_connected(frontend->bus);
	if (!search->busy_since)
		search->busy_since = now;
	return now - search->busy_since < BUSY_PATIENCE;
}

/* Thousands may wait for one load, and none of them need look at the other nodes. */
static bool awaits_running_load(const struct search *search, const Kvy__Model *model)
{
	const struct node *node = search->node;

	return node && node->online && !node->draining &&
	       access_allows_node(search->tenant, node) &&
	       jobs_state(node, model->spec->name, NULL) == JOB_LOADING;
}

static enum search_result await_load(struct frontend *frontend, struct search *search,
                                     const Kvy__Model *model, struct error *error)
{
	const struct wish wish = {model, search->pinned, search->insist, false, search->tenant};
	struct choice choice = placement_choose(frontend, &wish);

	if (choice.standing == STANDING_JUST_FAILED) {
		error_format(error, "%s", ((const Kvy__Job *)choice.job->value)->error);
		return SEARCH_FAILED;
	}
	if (choice.standing >= STANDING_BUSY) {
		if (is_worth_waiting(frontend, search, choice.standing))
			return SEARCH_PENDING;
		placement_explain(frontend, &wish, error);
		return SEARCH_UNAVAILABLE;
	}
	if (choice.standing <= STANDING_COLD && search->node != choice.node) {
		search->since = choice.job ? choice.job->revision : 0;
		search->node = choice.node;
	}
	placement_pursue(&wish, &choice);
	return SEARCH_PENDING;
}

enum search_result search_poll(struct frontend *frontend, struct search *search,
                               const Kvy__Model *model, struct error *error)
{
	search->seat = route(frontend, search, model);
	struct node *node = search->seat ? search->seat->node : NULL;
	if (node && node == search->shunned && clock_now() < search->shunned_until)
		return SEARCH_PENDING;
	if (node) {
		search->node = node;
		return SEARCH_READY;
	}
	if (search->node && !check_awaited(search, model, error))
		return SEARCH_FAILED;
	if (awaits_running_load(search, model))
		return SEARCH_PENDING;
	return await_load(frontend, search, model, error);
}

bool search_pin(const struct frontend *frontend, struct search *search, const char *name,
                struct error *error)
{
	char *clean = text_lower(text_trimmed_copy(name));
	bool valid = !*clean || fleet_node(frontend, clean) ||
	             records_value(frontend->records, RECORD_NODE, clean, NULL);

	if (valid)
		snprintf(search->pinned, sizeof(search->pinned), "%s", clean);
	free(clean);
	return valid || fail(error, "there is no node named %.80s; see `kvyard node ls`", name);
}

void search_begin_request(const struct search *search)
{
	search->node->requests++;
	candidate_begin_request(&search->seat->candidate, search->prefill, clock_now());
}

void search_end_request(const struct search *search)
{
	search->node->requests--;
	candidate_end_request(&search->seat->candidate);
}

void search_shun(struct search *search)
{
	search->shunned = search->node;
	search->shunned_until = clock_now() + SHUN_TIME;
	search->node = NULL;
}
