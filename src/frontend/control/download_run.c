#include "frontend/control/download_run.h"
#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "base/units.h"
#include "download/resolve.h"
#include "frontend/control/download_files.h"
#include "loop/pool.h"

#include <sys/param.h>
#include <sys/stat.h>
#include <utlist.h>

#define RESOLVING_THREADS 4
#define MAX_RESOLVING 64
#define COLLECT_REST (2 * SECOND)
#define COLLECT_PERIOD HOUR

struct download_run {
	struct download_runs *runs;
	char *model;
	uint64_t id;
	struct hashing hashing;
	struct download_work work;
	struct download_run *prev, *next;
};

struct download_collection {
	struct words referenced;
	uint64_t revision; /* of the records, when it began */
	kvy_time ended;
	bool is_running;
	bool is_complete;
};

struct download_runs {
	struct control *control;
	model_inspection *inspect;
	model_check *check;
	struct download_run *list;
	struct pool *resolvers; /* made at the first use */
	bool has_files;         /* the cache may exist */
	struct download_collection collection;
};

static bool is_working(const struct download_run *run)
{
	return run->work.stage == WORK_FETCHING || run->work.stage == WORK_HASHING;
}

static struct download_run *find_run(const struct download_runs *runs,
                                     const Kvy__Download *download)
{
	struct download_run *run;

	DL_FOREACH (runs->list, run)
		if (run->id == download->id && !run->hashing.progress.cancel)
			break;
	return run;
}

static void read_progress(const struct download_run *run, struct download_work *work)
{
	const struct hashing *hashing = &run->hashing;

	if (!is_working(run))
		return;
	work->stage = hashing->is_fetched ? WORK_HASHING : WORK_FETCHING;
	work->done =
		work->stage == WORK_HASHING ? hashing->progress.hashed : hashing->fetching.done;
	work->trouble = hashing->fetching.trouble;
}

Kvy__Download download_runs_latest(const struct download_runs *runs, const Kvy__Download *download)
{
	const struct download_run *run = *download->error ? NULL : find_run(runs, download);
	struct download_work work = run ? run->work : (struct download_work){0};

	if (run)
		read_progress(run, &work);
	return download_with_work(download, &work);
}

static void on_hashed(void *context)
{
	struct download_run *run = context;
	struct hashing *hashing = &run->hashing;

	if (hashing->source)
		hashing_complete_spec(hashing);
	else
		text_make_utf8(hashing->error.message);
	run->work.stage = hashing->source ? WORK_DONE : WORK_FAILED;
	run->work.spec = hashing->spec;
	run->work.error = hashing->error.message;
	control_changed(run->runs->control);
}

static void start(struct download_run *run, const Kvy__Download *download)
{
	struct control *control = run->runs->control;
	struct hashing *hashing = &run->hashing;

	log_info("downloading model %s from %s: %s", run->model, download->spec->path,
	         format_size(download->bytes).text);
	hashing->spec = message_clone(download->spec);
	hashing->inspect = run->runs->inspect;
	hashing->needs_gguf = download->needs_gguf;
	hashing->done = on_hashed;
	hashing->context = run;
	run->work.stage = WORK_FETCHING;
	if (!hashers_submit(sources_hashers(control->sources), hashing))
		on_hashed(run);
}

static struct download_run *run_of(struct download_runs *runs, const Kvy__Download *download)
{
	struct download_run *run = find_run(runs, download);

	if (run)
		return run;
	run = xcalloc(1, sizeof(*run));
	run->runs = runs;
	run->model = xstrdup(download->spec->name);
	run->id = download->id;
	DL_APPEND(runs->list, run);
	return run;
}

static void free_run(struct download_runs *runs, struct download_run *run)
{
	DL_DELETE(runs->list, run);
	hashing_finish(&run->hashing);
	free(run->model);
	free(run);
}

static void write_step(struct control *control, const struct download_step *step)
{
	const char *name = step->record.spec->name;

	if (*step->note.message)
		log_line(*step->record.error, NULL, "%s", step->note.message);
	if (step->action == DOWNLOAD_WRITE_MODEL)
		control_write(control, RECORD_MODEL, name, step->model, NULL, NULL);
	else
		control_write(control, RECORD_DOWNLOAD, name,
		              step->action == DOWNLOAD_SAVE ? &step->record : NULL, NULL, NULL);
}

static void advance(struct download_runs *runs, const Kvy__Download *download)
{
	const struct cluster *cluster = &runs->control->cluster;
	struct download_run *run =
		download_is_owned(cluster, download) ? run_of(runs, download) : NULL;
	struct download_step step;

	if (run)
		read_progress(run, &run->work);
	download_step(cluster, download, run ? &run->work : NULL, runs->check, clock_now(), &step);
	if (run && step.action == DOWNLOAD_START)
		start(run, download);
	else if (step.action != DOWNLOAD_WAIT && !cluster->trouble)
		write_step(runs->control, &step);
	message_free(step.model);
}

static void collect(void *context)
{
	struct download_runs *runs = context;

	runs->collection.is_complete = download_cache_collect(
		hashers_download_cache(sources_hashers(runs->control->sources)),
		&runs->collection.referenced);
}

static void on_collected(void *context)
{
	struct download_collection *collection = &((struct download_runs *)context)->collection;

	words_finish(&collection->referenced);
	collection->is_running = false;
	collection->ended = clock_now();
}

/* Never by records that may be out of date. */
static void consider_collecting(struct download_runs *runs)
{
	const struct cluster *cluster = &runs->control->cluster;
	struct download_collection *collection = &runs->collection;
	kvy_duration rested = clock_now() - collection->ended;
	uint64_t revision = MAX(records_revision(cluster->records, RECORD_MODEL),
	                        records_revision(cluster->records, RECORD_DOWNLOAD));

	runs->has_files |= hashers_have_fetched(sources_hashers(runs->control->sources));
	if (!runs->has_files || collection->is_running || rested < COLLECT_REST ||
	    !cluster->connected || cluster->trouble ||
	    (collection->is_complete && revision == collection->revision &&
	     rested < COLLECT_PERIOD))
		return;
	collection->revision = revision;
	collection->referenced = download_files_referenced(cluster);
	collection->is_running = true;
	if (!pool_submit(runs->control->fs_pool, collect, on_collected, runs))
		on_collected(runs);
}

void download_runs_reconcile(struct download_runs *runs)
{
	const struct cluster *cluster = &runs->control->cluster;
	struct download_run *run, *next;

	DL_FOREACH_SAFE (runs->list, run, next) {
		const Kvy__Download *download = cluster_download(cluster, run->model);

		if (!download || download->id != run->id || !download_is_owned(cluster, download))
			run->hashing.progress.cancel = true;
		if (run->hashing.progress.cancel && !is_working(run))
			free_run(runs, run);
	}
	RECORDS_EACH (record, cluster->records, RECORD_DOWNLOAD)
		if (!record->writing)
			advance(runs, record->value);
	consider_collecting(runs);
}

bool download_runs_submit(struct download_runs *runs, loop_task *work, loop_task *done,
                          void *context)
{
	if (!runs->resolvers) {
		remote_start_library();
		runs->resolvers =
			pool_create(runs->control->loop, RESOLVING_THREADS, MAX_RESOLVING);
	}
	runs->has_files = true;
	return pool_submit(runs->resolvers, work, done, context);
}

struct download_runs *download_runs_create(struct control *control)
{
	struct download_runs *runs = xcalloc(1, sizeof(*runs));
	struct stat status;

	runs->control = control;
	runs->has_files = stat(hashers_download_cache(sources_hashers(control->sources))->directory,
	                       &status) == 0;
	return runs;
}

void download_runs_set_checks(struct download_runs *runs, model_inspection *inspect,
                              model_check *check)
{
	runs->inspect = inspect;
	runs->check = check;
}

void download_runs_stop(struct download_runs *runs)
{
	struct download_run *run;

	DL_FOREACH (runs->list, run)
		run->hashing.progress.cancel = true;
	pool_destroy(runs->resolvers);
}

void download_runs_destroy(struct download_runs *runs)
{
	struct download_run *run, *next;

	DL_FOREACH_SAFE (runs->list, run, next)
		free_run(runs, run);
	free(runs);
}
