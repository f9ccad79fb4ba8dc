/* A job has one acting owner. */
#include "check/internal.h"
#include "cluster.h"
#include "fake/bus.h"
#include "tally.h"

#include <inttypes.h>
#include <string.h>

static uint64_t last_obeyed[WORKERS][MODELS];

static const struct sim_host *host_of_frontend(const char *name)
{
	for (size_t i = 0; i < FRONTENDS; i++) {
		const struct bus *bus = nats_bus_of(frontend_host(i));

		if (bus && strcmp(nats_name_of(bus), name) == 0)
			return frontend_host(i);
	}
	return NULL;
}

void check_order_sent(const struct sim_host *host, size_t node, const Kvy__Order *order)
{
	const struct stored_entry *entry =
		jetstream_latest(RECORD_JOB, order->model, nodes[node].name);

	for (; entry && entry->sequence > order->revision; entry = entry->earlier)
		if (entry->sequence <= jetstream_handed_to(host) &&
		    entry->fetched_by >> host->number & 1)
			check_fail("owner", "%s acts on job %" PRIu64 " after it has read %" PRIu64,
			           host->name, order->revision, entry->sequence);
	const Kvy__Job *job = entry && entry->sequence == order->revision ? entry->value : NULL;

	if (!job || host_of_frontend(job->owner) != host)
		check_fail("owner",
		           "%s sends %s an order for job %" PRIu64 ", which it does not own",
		           host->name, nodes[node].name, order->revision);
}

void jobs_note_order(const struct sim_host *host, const Kvy__Order *order)
{
	uint64_t *last = &last_obeyed[host->number][model_number(order->model)];

	if (order->revision < *last)
		check_fail("owner", "%s obeys job %" PRIu64 " after job %" PRIu64, host->name,
		           order->revision, *last);
	*last = order->revision;
}

void jobs_note_write(const struct sim_host *writer, const struct stored_entry *entry)
{
	const Kvy__Job *job = entry->value;
	const Kvy__Job *earlier = entry->earlier ? entry->earlier->value : NULL;

	if (!job || !earlier || entry->raced || *earlier->error || job->goal != earlier->goal ||
	    job->started != earlier->started || strcmp(job->owner, earlier->owner) == 0)
		return;
	const struct sim_host *owner = host_of_frontend(earlier->owner);

	tally->takeovers += owner != writer;
	if (owner && owner != writer && has_been_calm(sim_now()))
		check_fail("owner", "%s takes job %" PRIu64 " from %s, which is alive and heard",
		           writer->name, entry->earlier->sequence, owner->name);
}

void jobs_step(void)
{
	for (size_t i = 0; i < (size_t)MODELS * NODES && has_been_calm(sim_now()); i++) {
		const Kvy__Job *job =
			jetstream_value(RECORD_JOB, models[i / NODES].name, nodes[i % NODES].name);

		if (job && !*job->error && !host_of_frontend(job->owner))
			check_fail("owner",
			           "the job of %s on %s stays with a frontend that has gone",
			           job->model, job->node);
	}
}

void jobs_forget(const struct sim_host *host)
{
	memset(last_obeyed[host->number], 0, sizeof(*last_obeyed));
}
