/* Hands each event to the checks that follow it. */
#include "check/internal.h"
#include "cluster.h"
#include "faults.h"

#include <string.h>

uint64_t sequence_at(kvy_time time)
{
	uint64_t sequence = 0;

	while (jetstream_entry(sequence + 1) && jetstream_entry(sequence + 1)->time <= time)
		sequence++;
	return sequence;
}

bool node_has_been_open(size_t node, uint64_t sequence)
{
	VERSIONS_SINCE (entry, RECORD_NODE, nodes[node].name, sequence) {
		const Kvy__Node *record = entry->value;

		if (record->removed || record->draining)
			return false;
	}
	return true;
}

bool has_been_calm(kvy_time since)
{
	kvy_time last = faults_last_disturbance();

	/* The start of the cluster is no fault. */
	return last < SECOND ? since > 3 * SECOND : since - last > AFTERMATH;
}

bool engine_serves(const struct sim_engine *engine)
{
	return engine->ready && !engine->stopping && !engine->displaced;
}

bool order_keeps(const Kvy__Order *order, const struct sim_revision *revision)
{
	return revision->model != model_number(order->model) ||
	       (order->load && (revision == revision_with_spec(order->load->spec_digest) ||
	                        revision == revision_with_spec(order->load->previous_digest)));
}

void check_record_written(const struct sim_host *writer, const struct stored_entry *entry)
{
	const Kvy__Model *model = entry->kind == RECORD_MODEL ? entry->value : NULL;

	if (model)
		memcpy(revision_at(model->spec->path)->spec_digest.bytes, model->spec_digest.data,
		       DIGEST_SIZE);
	if (entry->kind == RECORD_MODEL)
		updates_note_write(entry);
	if (entry->kind == RECORD_JOB)
		jobs_note_write(writer, entry);
}

void check_order_obeyed(const struct sim_host *host, const Kvy__Order *order, kvy_time known)
{
	jobs_note_order(host, order);
	loads_note_order(host, order);
	updates_note_order(host, order, known);
	ENGINES_EACH (engine, host)
		engine->displaced |= !order_keeps(order, engine->revision);
}

void check_engine_ready(const struct sim_engine *engine)
{
	loads_note_ready(engine);
	updates_note_ready(engine);
}

void check_request_begun(const struct sim_engine *engine, unsigned long id)
{
	struct sim_request *request = clients_find(id);

	if (request)
		request->starts++;
	routing_note_begun(engine, request);
	queues_note_begun(engine, request);
	shares_note_begun(request);
}

void check_process_ended(const struct sim_host *host, bool crashed)
{
	if (is_frontend(host)) {
		usage_note_ended(host, crashed);
		return;
	}
	if (engines_on(host))
		check_fail("leftovers", "an engine outlives the worker on %s", host->name);
	jobs_forget(host);
	loads_forget(host);
	updates_forget(host);
}

void check_step(void)
{
	jobs_step();
	loads_step();
	queues_step();
	usage_step();
}
