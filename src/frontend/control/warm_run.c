#include "frontend/control/warm_run.h"
#include "base/log.h"
#include "base/message.h"
#include "frontend/control/copy_call.h"

#include <utlist.h>

#define COPY_TIMEOUT (10 * MINUTE) /* one that has got further by then is ordered again */
#define MAX_TRANSFERS 256

/* One copy: it asks the source for the chains, has them copied, and has the target report. */
struct warm_transfer {
	struct warm_run *run;
	struct warm_copy copy;
	struct stream *stream;
	struct copy_call *call;
	Kvy__ChainSets *chains;
	size_t copied;   /* of those sets */
	uint64_t blocks; /* that the target holds */
	struct warm_transfer *prev, *next;
};

/* It lasts while some node lacks the prefix. */
struct warm_run {
	uint64_t id;
	uint64_t revision; /* of the record */
	struct warm_runs *runs;
	struct warm_history history;
	struct warm_transfer *transfers;
	bool is_wanted; /* in this pass */
	UT_hash_handle hh;
};

struct warm_runs {
	struct control *control;
	struct warm_run *table;
	struct warm_traffic traffic;
	size_t transfer_count;
};

static void destroy_transfer(struct warm_transfer *transfer, const char *error)
{
	struct warm_run *run = transfer->run;
	const struct warm_outcome outcome = {error, transfer->blocks};

	warm_end_copy(&run->history, &run->runs->traffic, transfer->copy.target, outcome,
	              clock_now());
	stream_end(transfer->stream, "no longer needed");
	copy_call_cancel(transfer->call);
	message_free(transfer->chains);
	DL_DELETE(run->transfers, transfer);
	run->runs->transfer_count--;
	free(transfer);
}

static void finish(struct warm_transfer *transfer, const char *cause)
{
	const struct warm_copy *copy = &transfer->copy;
	struct error error = {""};

	if (cause) {
		error_format(&error, "the copy from node %s failed: %.500s", copy->source->name,
		             cause);
		log_warn("warm prefix %s for node %s: %s", warm_name_of(transfer->run->id).text,
		         copy->target->name, error.message);
	}
	control_changed(transfer->run->runs->control);
	destroy_transfer(transfer, cause ? error.message : NULL);
}

static void on_reported(void *context, UNUSED enum stream_result result, const char *error)
{
	struct warm_transfer *transfer = context;
	const Kvy__WarmPrefix *prefix =
		cluster_warm_prefix(&transfer->run->runs->control->cluster, transfer->run->id);

	transfer->stream = NULL;
	if (!error && prefix && !warm_is_held_on(prefix, transfer->copy.target))
		error = "the target evicted it at once";
	finish(transfer, error);
}

/* A worker sends a heartbeat before it acknowledges a table, and an empty one is stale. */
static void ask_for_report(struct warm_transfer *transfer)
{
	static const struct stream_handlers handlers = {.ended = on_reported};

	transfer->stream = control_call(transfer->run->runs->control, transfer->copy.target,
	                                KVY__METHOD__METHOD_WARM, &handlers, transfer);
	stream_send(transfer->stream, "", 0);
}

static void copy_next(struct warm_transfer *transfer);

static void on_copied(void *context, const Kvy__CopyResult *result)
{
	struct warm_transfer *transfer = context;

	transfer->call = NULL;
	transfer->blocks += result->blocks;
	if (*result->error)
		finish(transfer, result->error);
	else if (++transfer->copied < transfer->chains->n_sets)
		copy_next(transfer);
	else
		ask_for_report(transfer);
}

static void copy_next(struct warm_transfer *transfer)
{
	const struct copy_request request = {
		.chains = transfer->chains->sets[transfer->copied],
		.source = transfer->copy.source,
		.target = transfer->copy.target,
		.reason = KVY__COPY_ORDER__REASON__WARM,
		.timeout = COPY_TIMEOUT,
		.done = on_copied,
		.context = transfer,
	};
	struct error error;

	transfer->call = copy_call_start(transfer->run->runs->control, &request, &error);
	if (!transfer->call)
		finish(transfer, error.message);
}

static void on_chains(void *context, void *data, size_t size)
{
	struct warm_transfer *transfer = context;

	if (!transfer->chains)
		transfer->chains = message_unpack(&kvy__chain_sets__descriptor, data, size);
	free(data);
}

static void on_listed(void *context, UNUSED enum stream_result result, const char *error)
{
	struct warm_transfer *transfer = context;

	transfer->stream = NULL;
	if (error || !transfer->chains || transfer->chains->n_sets == 0)
		finish(transfer, error ? error : "its list of blocks is malformed");
	else
		copy_next(transfer);
}

static void start_transfer(struct warm_run *run, const Kvy__WarmPrefix *prefix,
                           struct warm_copy copy)
{
	static const struct stream_handlers handlers = {.message = on_chains, .ended = on_listed};
	struct warm_transfer *transfer = xmalloc(sizeof(*transfer));

	*transfer = (struct warm_transfer){.run = run, .copy = copy};
	warm_begin_copy(prefix, &run->history, &run->runs->traffic, copy);
	DL_APPEND(run->transfers, transfer);
	run->runs->transfer_count++;
	transfer->stream = control_call(run->runs->control, copy.source, KVY__METHOD__METHOD_CHAINS,
	                                &handlers, transfer);
	stream_send_message(transfer->stream, prefix);
}

static struct warm_run *find_run(const struct warm_runs *runs, uint64_t id)
{
	struct warm_run *run;

	HASH_FIND(hh, runs->table, &id, sizeof(id), run);
	return run;
}

static void clear_run(struct warm_run *run)
{
	struct warm_transfer *transfer, *next;

	DL_FOREACH_SAFE (run->transfers, transfer, next)
		destroy_transfer(transfer, NULL);
	warm_history_finish(&run->history);
}

static const struct record *find_own_record(const struct cluster *cluster, uint64_t id)
{
	const struct record *record =
		records_find(cluster->records, RECORD_WARM, warm_name_of(id).text, NULL);
	const Kvy__WarmPrefix *prefix = record ? record->value : NULL;

	return prefix && strcmp(prefix->owner, cluster->name) == 0 &&
	                       warm_validity(cluster, prefix) == WARM_CURRENT
	               ? record
	               : NULL;
}

static void want_run(struct warm_runs *runs, uint64_t id)
{
	struct warm_run *run = find_run(runs, id);

	if (!run && find_own_record(&runs->control->cluster, id)) {
		run = xmalloc(sizeof(*run));
		*run = (struct warm_run){id, .runs = runs};
		HASH_ADD(hh, runs->table, id, sizeof(id), run);
	}
	if (run)
		run->is_wanted = true;
}

/* False once it has nothing left to do. A record that is written again starts afresh. */
static bool step_run(struct warm_run *run)
{
	struct warm_runs *runs = run->runs;
	const struct cluster *cluster = &runs->control->cluster;
	const struct record *record = find_own_record(cluster, run->id);

	if (!record || (!run->is_wanted && !run->transfers))
		return false;
	if (run->revision != record->revision)
		clear_run(run);
	run->revision = record->revision;
	run->is_wanted = false;
	while (cluster->connected && runs->transfer_count < MAX_TRANSFERS) {
		struct warm_copy copy = warm_step(cluster, record->value, &run->history,
		                                  &runs->traffic, clock_now());

		if (!copy.target)
			break;
		start_transfer(run, record->value, copy);
	}
	return true;
}

static void tend_record(struct control *control, const struct record *record)
{
	Kvy__WarmPrefix prefix = *(const Kvy__WarmPrefix *)record->value;
	enum warm_duty duty =
		warm_record_duty(&control->cluster, record, clock_now(), clock_unix_ms() / 1000);

	prefix.owner = control->cluster.name;
	if (duty != WARM_LEAVE)
		control_write(control, RECORD_WARM, warm_name_of(prefix.id).text,
		              duty == WARM_ADOPT ? &prefix : NULL, NULL, NULL);
}

void warm_runs_reconcile(struct warm_runs *runs)
{
	const struct cluster *cluster = &runs->control->cluster;
	struct warm_run *run, *next;

	RECORDS_EACH (record, cluster->records, RECORD_WARM)
		tend_record(runs->control, record);
	NODES_EACH (node, cluster) {
		const Kvy__WarmReport *report = node->online ? node->heartbeat->warm : NULL;

		for (size_t i = 0; report && i < report->n_missing; i++)
			want_run(runs, report->missing[i]);
	}
	TABLE_DRAIN (runs->table, run, next) {
		if (step_run(run)) {
			HASH_ADD(hh, runs->table, id, sizeof(run->id), run);
		} else {
			clear_run(run);
			free(run);
		}
	}
}

const struct warm_attempts *warm_runs_attempts(const struct warm_runs *runs, uint64_t id,
                                               const struct node *node)
{
	const struct record *record = find_own_record(&runs->control->cluster, id);
	const struct warm_run *run = find_run(runs, id);

	return run && record && run->revision == record->revision
	               ? warm_attempts_on(&run->history, node)
	               : NULL;
}

struct warm_runs *warm_runs_create(struct control *control)
{
	struct warm_runs *runs = xcalloc(1, sizeof(*runs));

	runs->control = control;
	return runs;
}

void warm_runs_destroy(struct warm_runs *runs)
{
	struct warm_run *run, *next;

	TABLE_DRAIN (runs->table, run, next) {
		clear_run(run);
		free(run);
	}
	free(runs);
}
