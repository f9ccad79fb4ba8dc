#include "frontend/control/job_run.h"
#include "base/log.h"
#include "base/units.h"
#include "base/words.h"
#include "frontend/control/sources.h"
#include "frontend/policy/fit.h"
#include "loop/pool.h"
#include "model/budget.h"
#include "model/hold.h"

#include <time.h>
#include <unistd.h>

#define REORDER_DELAY SECOND

/* The owner's view of one revision of a job. */
struct job_run {
	struct frontend *frontend;
	const struct record *record;
	uint64_t revision;
	struct hold hold;
	uint64_t progress;
	uint64_t covered; /* the phase and pid whose deadline the hold already outlasts */
	struct stream *order;
	kvy_time next_order;
	bool acknowledged;
	char *refusal;
	enum {
		UNCHECKED,
		LOOKING,
		SEES,
		BLIND
	} sight;
	UT_hash_handle hh;
};

struct look {
	struct frontend *frontend;
	const struct record *record;
	char *path;
	bool readable;
};

enum job_state jobs_state(const struct node *node, const char *model, const struct record **record)
{
	const struct record *found =
		records_find(node->frontend->records, RECORD_JOB, model, node->name);
	const Kvy__Job *job = found ? found->value : NULL;

	if (record)
		*record = found;
	if (found && found->writing)
		return JOB_WRITING;
	if (!job)
		return JOB_NONE;
	if (job->goal == GOAL_UNLOAD)
		return JOB_UNLOADING;
	return *job->error ? JOB_FAILED : JOB_LOADING;
}

static void save(struct frontend *frontend, const Kvy__Job *job)
{
	mirror_write(frontend->mirror, RECORD_JOB, job->model, job->node, job, NULL, NULL);
}

static void remove_job(struct frontend *frontend, const Kvy__Job *job)
{
	mirror_write(frontend->mirror, RECORD_JOB, job->model, job->node, NULL, NULL, NULL);
}

void jobs_request(const struct node *node, const char *model, Kvy__Job__Goal goal)
{
	const struct record *record;
	enum job_state state = jobs_state(node, model, &record);
	Kvy__Job job = KVY__JOB__INIT;

	if (state == JOB_WRITING)
		return;
	if (state == JOB_FAILED) {
		job.failures = ((const Kvy__Job *)record->value)->failures;
		job.spec_digest = ((const Kvy__Job *)record->value)->spec_digest;
	}
	job.model = (char *)model;
	job.node = (char *)node->name;
	job.goal = goal;
	job.owner = node->frontend->name;
	job.started = time(NULL);
	save(node->frontend, &job);
}

void jobs_record_crash(const struct node *node, const Kvy__Replica *replica)
{
	Kvy__Job job = KVY__JOB__INIT;

	job.model = replica->model;
	job.node = (char *)node->name;
	job.error = *replica->error ? replica->error : "the engine failed";
	job.failures = 1;
	job.spec_digest = replica->spec_digest;
	save(node->frontend, &job);
}

/* GOAL_UNLOAD first stops what is still running; the error then stays. */
static void fail_job(struct job_run *drive, const Kvy__Model *model, Kvy__Job__Goal goal,
                     const char *error)
{
	Kvy__Job job = *(const Kvy__Job *)drive->record->value;

	job.failures = bytes_equal(job.spec_digest, model->spec_digest) ? job.failures + 1 : 1;
	job.spec_digest = model->spec_digest;
	job.goal = goal;
	job.error = (char *)error;
	save(drive->frontend, &job);
}

static void on_ordered(void *context, enum stream_result result, const char *error)
{
	struct job_run *drive = context;

	drive->order = NULL;
	drive->acknowledged = result == STREAM_DONE;
	if (result == STREAM_REFUSED && !drive->refusal)
		drive->refusal = xstrdup(error);
	frontend_changed(drive->frontend);
}

static void send_order(struct job_run *drive, const struct node *node, const Kvy__Model *model)
{
	static const struct stream_handlers handlers = {.ended = on_ordered};
	const Kvy__Job *job = drive->record->value;
	Kvy__Order order = KVY__ORDER__INIT;
	Kvy__Budget budget;
	kvy_time now = clock_now();

	if (!node || !node->online || drive->order || now < drive->next_order)
		return;
	order.revision = drive->revision;
	order.model = job->model;
	if (model) {
		budget = budget_of_model(model, drive->frontend->settings->model_load_timeout);
		order.load = (Kvy__Model *)model;
		order.budget = &budget;
	}
	drive->next_order = now + REORDER_DELAY;
	drive->order = stream_open(drive->frontend->bus, node->name, KVY__METHOD__METHOD_ORDER,
	                           &handlers, drive);
	stream_send_message(drive->order, &order);
}

static void renew_hold(struct job_run *drive, const struct node *node, const Kvy__Replica *replica,
                       const Kvy__ModelSpec *spec)
{
	uint64_t progress = replica->staged_bytes + sources_hashed(drive->frontend->sources, spec) +
	                    node->bytes_sent;
	uint64_t step = (uint64_t)replica->phase << 32 | replica->pid;

	if (replica->phase == KVY__REPLICA__PHASE__STAGING && progress != drive->progress)
		hold_progress(&drive->hold, clock_now());
	drive->progress = progress;
	if (step == drive->covered)
		return;
	drive->covered = step;
	if (replica->phase == KVY__REPLICA__PHASE__LOADING)
		hold_enter_load(&drive->hold, clock_now(), budget_duration(replica->budget));
	else if (replica->phase == KVY__REPLICA__PHASE__INSTALLING && spec->server)
		hold_enter_load(&drive->hold, clock_now(),
		                duration_of_ms(spec->server->install_timeout_ms));
}

static void fail_for_time(struct job_run *drive, const Kvy__Model *model, enum hold_state state,
                          const Kvy__Replica *replica)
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
		             "staging model %s to node %s stalled at %s of %s: no byte moved for "
		             "%s%s%s; load it again to go on from there",
		             job->model, job->node, staged.text,
		             format_size(model->spec->bytes).text,
		             format_duration(HOLD_STALL_WINDOW).text, *replica->trouble ? ": " : "",
		             replica->trouble);
	else
		error_format(&error, "node %s stopped reporting on model %s; see `kvyard node ls`",
		             job->node, job->model);
	log_warn("%s", error.message);
	fail_job(drive, model, GOAL_UNLOAD, error.message);
}

static void look_for_files(void *context)
{
	struct look *look = context;

	look->readable = access(look->path, R_OK) == 0;
}

static void on_looked(void *context)
{
	struct look *look = context;
	struct job_run *drive;

	HASH_FIND_PTR(look->frontend->drives, &look->record, drive);
	if (drive)
		drive->sight = look->readable ? SEES : BLIND;
	frontend_changed(look->frontend);
	free(look->path);
	free(look);
}

static void start_looking(struct job_run *drive, const char *path)
{
	struct look *look = xmalloc(sizeof(*look));

	*look = (struct look){drive->frontend, drive->record, xstrdup(path), true};
	drive->sight = LOOKING;
	if (!pool_submit(drive->frontend->fs_pool, look_for_files, on_looked, look))
		on_looked(look);
}

/* One that cannot see the files passes the job on. The last keeps it: the worker may need none. */
static bool keeps_job(struct job_run *drive, const Kvy__Model *model)
{
	Kvy__Job job = *(const Kvy__Job *)drive->record->value;
	const char *other = fleet_other_frontend(drive->frontend, job.blind, job.n_blind);
	struct words blind = {0};

	if (!model->spec->revision.len || drive->sight == SEES ||
	    (!other && fleet_is_known(drive->frontend)))
		return true;
	if (drive->sight == UNCHECKED)
		start_looking(drive, model->spec->path);
	if (drive->sight != BLIND || !other)
		return false;
	for (size_t i = 0; i < job.n_blind; i++)
		words_add(&blind, xstrdup(job.blind[i]));
	words_add(&blind, xstrdup(drive->frontend->name));
	job.blind = blind.items;
	job.n_blind = blind.count;
	job.owner = (char *)other;
	save(drive->frontend, &job);
	words_finish(&blind);
	return false;
}

static void drive_load(struct job_run *drive, const Kvy__Job *job, const Kvy__Model *model)
{
	const struct node *node = fleet_node(drive->frontend, job->node);
	const Kvy__Replica *replica = node_replica(node, model->spec_digest);
	bool obeyed = replica && replica->order_revision >= drive->revision;
	struct error why;

	if (obeyed)
		renew_hold(drive, node, replica, model->spec);
	enum hold_state state = hold_check(&drive->hold, clock_now());
	/* Another load took the room first: those who wait place the model again. */
	bool overtaken = !obeyed && node && node->online && !drive->order &&
	                 fit_check(node, model, NULL, &why) != FIT_NOW;
	if (overtaken || (obeyed && replica->phase == KVY__REPLICA__PHASE__READY))
		remove_job(drive->frontend, job);
	else if (obeyed && replica->phase == KVY__REPLICA__PHASE__FAILED)
		fail_job(drive, model, GOAL_LOAD,
		         *replica->error ? replica->error : "the load failed");
	else if (drive->refusal)
		fail_job(drive, model, GOAL_LOAD, drive->refusal);
	else if (state != HOLD_LIVE)
		fail_for_time(drive, model, state, replica);
	else if (!obeyed && keeps_job(drive, model))
		send_order(drive, node, model);
}

/* It has no deadline: a node that is away is told when it returns. */
static void drive_unload(struct job_run *drive, Kvy__Job job)
{
	const struct node *node = fleet_node(drive->frontend, job.node);

	if (!drive->acknowledged) {
		send_order(drive, node, NULL);
	} else if (!node_has_model(node, job.model) && *job.error) {
		job.goal = GOAL_LOAD;
		save(drive->frontend, &job);
	} else if (!node_has_model(node, job.model)) {
		remove_job(drive->frontend, &job);
	}
}

static void free_drive(struct job_run *drive)
{
	stream_end(drive->order, "superseded");
	free(drive->refusal);
	free(drive);
}

static struct job_run *drive_of(struct frontend *frontend, const struct record *record,
                                const Kvy__Model *model)
{
	kvy_duration override = frontend->settings->model_load_timeout;
	struct job_run *drive;

	HASH_FIND_PTR(frontend->drives, &record, drive);
	if (drive)
		return drive;
	drive = xcalloc(1, sizeof(*drive));
	drive->frontend = frontend;
	drive->record = record;
	drive->revision = record->revision;
	drive->hold = hold_start(
		clock_now(),
		override || !model ? override : duration_of_ms(model->policy->load_timeout_ms));
	int64_t age = time(NULL) - ((const Kvy__Job *)record->value)->started;
	if (age > 0)
		drive->hold.bound -= age * SECOND;
	HASH_ADD_PTR(frontend->drives, record, drive);
	return drive;
}

static void reconcile_job(struct frontend *frontend, const struct record *record)
{
	Kvy__Job job = *(const Kvy__Job *)record->value;
	const Kvy__Model *model = records_value(frontend->records, RECORD_MODEL, job.model, NULL);

	if (job.goal == GOAL_LOAD && *job.error) {
		if (!model)
			remove_job(frontend, &job);
	} else if (strcmp(job.owner, frontend->name) != 0) {
		if (!fleet_frontend_is_dead(frontend, job.owner))
			return;
		log_info("took over the job of model %s on node %s", job.model, job.node);
		job.owner = frontend->name;
		save(frontend, &job);
	} else if (job.goal == GOAL_UNLOAD) {
		drive_unload(drive_of(frontend, record, model), job);
	} else if (model) {
		drive_load(drive_of(frontend, record, model), &job, model);
	} else {
		job.goal = GOAL_UNLOAD;
		save(frontend, &job);
	}
}

void jobs_reconcile(struct frontend *frontend)
{
	struct job_run *drive, *next;

	TABLE_DRAIN (frontend->drives, drive, next) {
		if (drive->revision == drive->record->revision)
			HASH_ADD_PTR(frontend->drives, record, drive);
		else
			free_drive(drive);
	}
	RECORDS_EACH (record, frontend->records, RECORD_JOB)
		if (!record->writing)
			reconcile_job(frontend, record);
}

void jobs_finish(struct frontend *frontend)
{
	struct job_run *drive, *next;

	TABLE_DRAIN (frontend->drives, drive, next)
		free_drive(drive);
}
