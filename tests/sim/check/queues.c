/* An engine gets no more than its slots, and none of them stays free while a request waits. */
#include "check/internal.h"
#include "cluster.h"

#include <utlist.h>

/* For news of a free slot to spread, and for a request to give up on the holder of its prefix. */
#define WAIT_LIMIT (3 * SECOND)

/* Those that no engine has had yet. */
static struct sim_request *waiting;

void check_request_made(struct sim_request *request)
{
	DL_APPEND2(waiting, request, earlier, later);
}

void check_request_ended(struct sim_request *request)
{
	if (request->earlier)
		DL_DELETE2(waiting, request, earlier, later);
	request->earlier = NULL;
}

void queues_note_begun(const struct sim_engine *engine, struct sim_request *request)
{
	if (engine->requests > engine->revision->slots)
		check_fail("capacity", "%s gives %s request %u, and it has %u slots",
		           engine->host->name, engine->revision->path, engine->requests,
		           engine->revision->slots);
	if (request)
		check_request_ended(request);
}

static void check_wait(const struct sim_request *request, kvy_time since)
{
	const struct request_spec *spec = &request->spec;

	for (const struct sim_host *host = hosts; host < hosts + NODES; host++)
		ENGINES_EACH (engine, host)
			if (engine->revision->model == spec->model &&
			    engine->requests < engine->revision->slots &&
			    engine->last_full < since &&
			    model_has_had_one_revision(spec->model, since) &&
			    engine_is_sound_for(engine, spec->tenant, since))
				check_fail(
					"queues",
					"request %lu waits since %.3f s, while %s on %s has had a "
					"free slot for %.3f s",
					request->id, (double)request->sent / SECOND,
					engine->revision->path, host->name,
					(double)(sim_now() - engine->last_full) / SECOND);
}

void queues_step(void)
{
	kvy_time since = sim_now() - WAIT_LIMIT;

	for (const struct sim_request *request = waiting; request && request->sent < since;
	     request = request->later)
		if (has_been_calm(request->sent))
			check_wait(request, since);
}
