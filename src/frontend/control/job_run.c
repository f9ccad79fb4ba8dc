#include "frontend/control/job_run.h"
#include "base/log.h"
#include "frontend/control/sources.h"
#include "frontend/policy/job_step.h"
#include "frontend/state/revisions.h"
#include "loop/pool.h"
#include "model/budget.h"

/* One revision of a job that this frontend owns. */
struct job_run {
	struct control *control;
	const struct record *record;
	uint64_t revision;
	struct job_progress progress;
	struct stream *order;
	struct file_lookup *lookup;
	UT_hash_handle hh;
};

struct file_lookup {
	struct job_run *run; /* NULL once that has ended */
	char *path;
	bool readable;
};

static void on_ordered(void *context, enum stream_result result, const char *error)
{
	struct job_run *run = context;

	run->order = NULL;
	job_hear_answer(&run->progress, result != STREAM_LOST,
	                result == STREAM_REFUSED ? error : NULL, clock_now());
	control_changed(run->control);
}

static void send_order(struct job_run *run, struct job_step *step)
{
	static const struct stream_handlers handlers = {.ended = on_ordered};
	struct control *control = run->control;
	Kvy__Order order = KVY__ORDER__INIT;
	Kvy__Budget budget;

	order.revision = run->revision;
	order.model = step->job.model;
	if (step->order.spec) {
		budget = budget_of_model(&step->order, control->settings->model_load_timeout);
		order.load = &step->order;
		order.budget = &budget;
	}
	run->order = control_call(control, cluster_node(&control->cluster, step->job.node),
	                          KVY__METHOD__METHOD_ORDER, &handlers, run);
	stream_send_message(run->order, &order);
}

static void look_up(void *context)
{
	struct file_lookup *lookup = context;

	lookup->readable = path_is_readable(lookup->path);
}

static void on_looked_up(void *context)
{
	struct file_lookup *lookup = context;
	struct job_run *run = lookup->run;

	if (run) {
		run->lookup = NULL;
		job_hear_files(&run->progress, lookup->readable);
		control_changed(run->control);
	}
	free(lookup->path);
	free(lookup);
}

static void abandon_lookup(struct job_run *run)
{
	if (run->lookup)
		run->lookup->run = NULL;
}

static void check_files(struct job_run *run, const Kvy__ModelSpec *spec)
{
	struct file_lookup *lookup = xmalloc(sizeof(*lookup));

	abandon_lookup(run);
	*lookup = (struct file_lookup){
		run, hashers_local_path(sources_hashers(run->control->sources), spec), true};
	run->lookup = lookup;
	if (!pool_submit(run->control->fs_pool, look_up, on_looked_up, lookup))
		on_looked_up(lookup);
}

static struct job_run *run_of(struct control *control, const struct record *record)
{
	struct job_run *run;

	HASH_FIND_PTR(control->job_runs, &record, run);
	if (run)
		return run;
	run = xcalloc(1, sizeof(*run));
	run->control = control;
	run->record = record;
	run->revision = record->revision;
	HASH_ADD_PTR(control->job_runs, record, run);
	return run;
}

static void free_run(struct job_run *run)
{
	stream_end(run->order, "superseded");
	abandon_lookup(run);
	free(run);
}

static uint64_t count_hashed(const struct control *control, const Kvy__Model *model)
{
	const struct model_revisions revisions = model_revisions(model);
	uint64_t bytes = 0;

	for (size_t i = 0; i < revisions.count; i++)
		bytes += sources_hashed(control->sources, revisions.items[i].spec);
	return bytes;
}

static void write_job(struct control *control, const struct job_step *step)
{
	if (control->cluster.trouble)
		return;
	if (*step->note.message)
		log_line(*step->job.error, NULL, "%s", step->note.message);
	mirror_write(control->mirror, RECORD_JOB, step->job.model, step->job.node,
	             step->action == STEP_SAVE ? &step->job : NULL, NULL, NULL);
}

static void advance(struct control *control, const struct record *record)
{
	const Kvy__Job *job = record->value;
	struct job_run *run = job_is_owned(&control->cluster, job) ? run_of(control, record) : NULL;
	const Kvy__Model *model = run ? cluster_model(&control->cluster, job->model) : NULL;
	const struct job_inputs inputs = {.cluster = &control->cluster,
	                                  .record = record,
	                                  .now = clock_now(),
	                                  .unix_time = clock_unix_ms() / 1000,
	                                  .load_timeout = control->settings->model_load_timeout,
	                                  .hashed = model ? count_hashed(control, model) : 0};
	struct job_step step;

	job_step(run ? &run->progress : NULL, &inputs, &step);
	if (step.action == STEP_SAVE || step.action == STEP_REMOVE)
		write_job(control, &step);
	else if (run && step.action == STEP_CHECK_FILES)
		check_files(run, step.order.spec);
	else if (run && step.action == STEP_SEND_ORDER)
		send_order(run, &step);
	words_finish(&step.blind);
}

void job_runs_reconcile(struct control *control)
{
	struct job_run *run, *next;

	TABLE_DRAIN (control->job_runs, run, next) {
		if (run->revision == run->record->revision)
			HASH_ADD_PTR(control->job_runs, record, run);
		else
			free_run(run);
	}
	RECORDS_EACH (record, control->cluster.records, RECORD_JOB)
		if (!record->writing)
			advance(control, record);
}

void job_runs_finish(struct control *control)
{
	struct job_run *run, *next;

	TABLE_DRAIN (control->job_runs, run, next)
		free_run(run);
}
