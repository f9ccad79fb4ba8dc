#include "frontend/jobs.h"
#include "base/log.h"
#include "base/units.h"
#include "checkpoint/budget.h"
#include "checkpoint/hold.h"
#include "frontend/sources.h"

#define LOAD KVY__JOB__GOAL__LOAD
#define UNLOAD KVY__JOB__GOAL__UNLOAD
#define REORDER_DELAY SECOND

/* The owner's view of one revision of a job. */
struct drive {
	struct frontend *frontend;
	const struct record *record;
	uint64_t revision;
	struct hold hold;
	uint64_t progress;
	uint32_t loader; /* the pid whose load the hold already covers */
	struct stream *order;
	kvy_time next_order;
	bool acknowledged;
	char *refusal;
	UT_hash_handle hh;
};

static void write_job(struct frontend *frontend, const char *model, const char *node,
                      Kvy__Job__Goal goal, const char *error)
{
	const struct record *record = records_find(frontend->records, RECORD_JOB, model, node);
	Kvy__Job job = KVY__JOB__INIT;

	if (record && record->writing)
		return;
	job.model = (char *)model;
	job.node = (char *)node;
	job.goal = goal;
	job.owner = frontend->name;
	job.error = (char *)error;
	records_write(frontend->records, RECORD_JOB, model, node, &job, NULL, NULL);
}

void jobs_request(struct frontend *frontend, const char *model, const char *node,
                  Kvy__Job__Goal goal)
{
	write_job(frontend, model, node, goal, "");
}

static void remove_job(struct frontend *frontend, const Kvy__Job *job)
{
	records_write(frontend->records, RECORD_JOB, job->model, job->node, NULL, NULL, NULL);
}

static void on_ordered(void *context, enum stream_result result, const char *error)
{
	struct drive *drive = context;

	drive->order = NULL;
	drive->acknowledged = result == STREAM_DONE;
	if (result == STREAM_REFUSED && !drive->refusal)
		drive->refusal = xstrdup(error);
	frontend_changed(drive->frontend);
}

static void send_order(struct drive *drive, const struct node *node, const Kvy__Model *model)
{
	static const struct stream_handlers handlers = {.ended = on_ordered};
	const Kvy__Job *job = drive->record->value;
	Kvy__Order order = KVY__ORDER__INIT;
	Kvy__Budget budget = budget_for(model ? model->spec->bytes : 0,
	                                drive->frontend->settings->model_load_timeout);
	kvy_time now = clock_now();

	if (!node || !node->online || drive->order || now < drive->next_order)
		return;
	order.revision = drive->revision;
	order.model = job->model;
	order.load = (Kvy__Model *)model;
	order.budget = &budget;
	drive->next_order = now + REORDER_DELAY;
	drive->order = stream_open(drive->frontend->bus, node->name, KVY__METHOD__METHOD_ORDER,
	                           &handlers, drive);
	stream_send_message(drive->order, &order);
}

static void renew_hold(struct drive *drive, const struct node *node, const Kvy__Replica *replica,
                       const Kvy__Model *model)
{
	uint64_t progress = replica->staged_bytes + node->bytes_sent +
	                    sources_hashed(drive->frontend->sources, model->spec);

	if (replica->phase == KVY__REPLICA__PHASE__STAGING && progress != drive->progress)
		hold_progress(&drive->hold, clock_now());
	drive->progress = progress;
	if (replica->phase == KVY__REPLICA__PHASE__LOADING && replica->pid != drive->loader &&
	    replica->budget) {
		drive->loader = replica->pid;
		hold_enter_load(&drive->hold, clock_now(), budget_duration(replica->budget));
	}
}

static void fail_for_time(struct drive *drive, enum hold_state state, const Kvy__Replica *replica)
{
	const Kvy__Job *job = drive->record->value;
	struct phrase staged = format_size(replica ? replica->staged_bytes : 0);
	struct error error;

	if (state == HOLD_BOUNDED)
		error_format(&error,
		             "loading model %s on node %s reached the 24h bound of one job with %s "
		             "staged; load it again to go on from there",
		             job->model, job->node, staged.text);
	else if (replica && replica->phase == KVY__REPLICA__PHASE__STAGING)
		error_format(&error,
		             "staging model %s to node %s stalled at %s: no byte moved for %s; "
		             "load it again to go on from there",
		             job->model, job->node, staged.text,
		             format_duration(HOLD_STALL_WINDOW).text);
	else
		error_format(&error, "node %s stopped reporting on model %s; see `kvyard node ls`",
		             job->node, job->model);
	log_warn("%s", error.message);
	write_job(drive->frontend, job->model, job->node, LOAD, error.message);
}

static void drive_load(struct drive *drive, const Kvy__Job *job)
{
	struct frontend *frontend = drive->frontend;
	const Kvy__Model *model = records_value(frontend->records, RECORD_MODEL, job->model, NULL);
	const struct node *node = fleet_node(frontend, job->node);
	const Kvy__Replica *replica = node_replica(node, job->model);
	bool obeyed = replica_runs(replica, model) && replica->order_revision >= drive->revision;

	if (!model) {
		write_job(frontend, job->model, job->node, UNLOAD, "");
		return;
	}
	if (obeyed)
		renew_hold(drive, node, replica, model);
	enum hold_state state = hold_check(&drive->hold, clock_now());
	if (obeyed && replica->phase == KVY__REPLICA__PHASE__READY)
		remove_job(frontend, job);
	else if (obeyed && replica->phase == KVY__REPLICA__PHASE__FAILED)
		write_job(frontend, job->model, job->node, LOAD,
		          *replica->error ? replica->error : "the load failed");
	else if (drive->refusal)
		write_job(frontend, job->model, job->node, LOAD, drive->refusal);
	else if (state != HOLD_LIVE)
		fail_for_time(drive, state, replica);
	else if (!obeyed)
		send_order(drive, node, model);
}

static void drive_unload(struct drive *drive, const Kvy__Job *job)
{
	const struct node *node = fleet_node(drive->frontend, job->node);
	bool gone = drive->acknowledged && !node_replica(node, job->model);

	if (gone && *job->error)
		write_job(drive->frontend, job->model, job->node, LOAD, job->error);
	else if (gone || hold_check(&drive->hold, clock_now()) != HOLD_LIVE)
		remove_job(drive->frontend, job);
	else if (!drive->acknowledged)
		send_order(drive, node, NULL);
}

static void free_drive(struct drive *drive)
{
	stream_end(drive->order, "superseded");
	free(drive->refusal);
	free(drive);
}

static struct drive *drive_of(struct frontend *frontend, const struct record *record)
{
	struct drive *drive;

	HASH_FIND_PTR(frontend->drives, &record, drive);
	if (drive)
		return drive;
	drive = xcalloc(1, sizeof(*drive));
	drive->frontend = frontend;
	drive->record = record;
	drive->revision = record->revision;
	drive->hold = hold_start(clock_now(), frontend->settings->model_load_timeout);
	HASH_ADD_PTR(frontend->drives, record, drive);
	return drive;
}

static void review_job(struct frontend *frontend, const struct record *record)
{
	const Kvy__Job *job = record->value;

	if (job->goal == LOAD && *job->error) {
		if (!records_value(frontend->records, RECORD_MODEL, job->model, NULL))
			remove_job(frontend, job);
	} else if (strcmp(job->owner, frontend->name) != 0) {
		if (fleet_frontend_is_dead(frontend, job->owner)) {
			log_info("took over the job of model %s on node %s", job->model, job->node);
			write_job(frontend, job->model, job->node, job->goal, job->error);
		}
	} else if (job->goal == LOAD) {
		drive_load(drive_of(frontend, record), job);
	} else {
		drive_unload(drive_of(frontend, record), job);
	}
}

/* Unloads a replica of a removed or replaced model, or one that outlived its failed job. */
static void review_replica(const struct node *node, const Kvy__Replica *replica)
{
	struct frontend *frontend = node->frontend;
	const struct record *record =
		records_find(frontend->records, RECORD_JOB, replica->model, node->name);
	const Kvy__Job *job = record ? record->value : NULL;

	if (replica->phase == KVY__REPLICA__PHASE__STOPPING ||
	    (job && (job->goal == UNLOAD || !*job->error)))
		return;
	if (!replica_runs(replica,
	                  records_value(frontend->records, RECORD_MODEL, replica->model, NULL)))
		write_job(frontend, replica->model, node->name, UNLOAD, "");
	else if (job && replica->phase <= KVY__REPLICA__PHASE__LOADING)
		write_job(frontend, job->model, job->node, UNLOAD, job->error);
}

void jobs_review(struct frontend *frontend)
{
	struct drive *drive, *next;

	TABLE_DRAIN (frontend->drives, drive, next) {
		if (drive->revision == drive->record->revision)
			HASH_ADD_PTR(frontend->drives, record, drive);
		else
			free_drive(drive);
	}
	RECORDS_EACH (record, frontend->records, RECORD_JOB)
		if (!record->writing)
			review_job(frontend, record);
	NODES_EACH (node, frontend)
		for (size_t i = 0; node->online && i < node->heartbeat->n_replicas; i++)
			review_replica(node, node->heartbeat->replicas[i]);
}

void jobs_finish(struct frontend *frontend)
{
	struct drive *drive, *next;

	TABLE_DRAIN (frontend->drives, drive, next)
		free_drive(drive);
}
