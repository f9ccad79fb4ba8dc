#include "worker/run.h"
#include "base/file.h"
#include "base/log.h"
#include "base/units.h"
#include "loop/drain.h"
#include "trust/certificate.h"
#include "worker/exporter.h"
#include "worker/worker.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENGINE_EXIT_TIMEOUT (15 * SECOND)
#define MIN_WRITING_TIME (15 * SECOND) /* however much of the drain timeout has gone */

struct worker_process {
	struct loop *loop;
	struct tls *tls;
	struct worker *worker;
	struct exporter *exporter; /* optional */
	char *ready_path;
	bool stopping;
};

/* For probes, since a worker need have no port: the file exists from admission until SIGTERM. */
static void on_admitted(void *context)
{
	const struct worker_process *process = context;

	if (process->stopping)
		return;
	int fd = open(process->ready_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	if (fd >= 0)
		close(fd);
	else
		log_warn("cannot write %s: %m", process->ready_path);
}

static void renew(void *context, const char *certificate)
{
	struct worker_process *process = context;
	struct error error;

	if (!tls_renew(process->tls, certificate, &error) ||
	    !exporter_renew(process->exporter, certificate, &error))
		log_warn("cannot renew: %s", error.message);
}

/* A copy of a disk has the same inodes, but not the same boot of a kernel. */
static uint64_t instance_of(int directory)
{
	struct error ignored;
	char *boot_id = file_read("/proc/sys/kernel/random/boot_id", KIB, NULL, &ignored);
	struct stat status;
	uint64_t instance = random_u64();

	if (boot_id && fstat(directory, &status) == 0) {
		char *text = xformat("%s %ju %ju", boot_id, (uintmax_t)status.st_dev,
		                     (uintmax_t)status.st_ino);

		memcpy(&instance, digest_of(text, strlen(text)).bytes, sizeof(instance));
		free(text);
	}
	free(boot_id);
	return instance;
}

static bool start(struct worker_process *process, struct settings *settings,
                  const struct join *join, const struct worker_host *host, struct error *error)
{
	process->tls = settings->tls = tls_create(&join->identity, error);
	if (!process->tls)
		return fail_within(error, "%s", settings->join);
	process->worker = worker_create(process->loop, settings, join, host, error);
	if (!process->worker || !settings->metrics_listen)
		return process->worker != NULL;
	process->exporter =
		exporter_create(process->loop, worker_metrics(process->worker), join, error);
	if (!process->exporter)
		worker_leave(process->worker);
	return process->exporter != NULL;
}

static size_t count_undrained(void *worker)
{
	return !worker_is_drained(worker);
}

/* False when another signal cuts it short. */
static bool drain(struct worker_process *process, kvy_duration timeout)
{
	log_info("finishing %zu requests and saving its blocks, for %s at most; another signal "
	         "stops at once",
	         worker_count_requests(process->worker), format_duration(timeout).text);
	worker_drain(process->worker, clock_after(clock_now(), timeout));
	return loop_run_until_none(process->loop, count_undrained, process->worker, timeout);
}

static size_t count_unwritten(void *worker)
{
	return worker_unwritten_bytes(worker) > 0;
}

static void finish_writing(struct worker_process *process, kvy_duration patience)
{
	worker_close_store(process->worker);
	loop_run_until_none(process->loop, count_unwritten, process->worker, patience);

	uint64_t left = worker_unwritten_bytes(process->worker);
	if (left > 0)
		log_warn("stopping with %s of blocks not yet on disk", format_size(left).text);
}

static size_t count_replicas(void *worker)
{
	return worker_count_replicas(worker);
}

/* False when a signal came meanwhile. The engines get their time to exit either way. */
static bool leave(struct worker_process *process)
{
	kvy_time deadline = clock_now() + ENGINE_EXIT_TIMEOUT;
	bool undisturbed = true;

	exporter_destroy(process->exporter);
	process->exporter = NULL;
	worker_leave(process->worker);
	while (!loop_run_until_none(process->loop, count_replicas, process->worker,
	                            MAX(deadline - clock_now(), 0)))
		undisturbed = false;
	return undisturbed;
}

static bool serve(struct worker_process *process, kvy_duration drain_timeout, struct error *error)
{
	loop_stop_on_signals(process->loop);
	loop_run(process->loop);
	process->stopping = true;
	unlink(process->ready_path);
	kvy_time deadline = clock_after(clock_now(), drain_timeout);
	bool is_clean = loop_was_signalled(process->loop) && drain(process, drain_timeout);
	bool succeeded = worker_check(process->worker, error);
	if (leave(process) && is_clean)
		finish_writing(process, MAX(deadline - clock_now(), MIN_WRITING_TIME));
	return succeeded;
}

bool worker_run(struct settings *settings, const struct join *join, struct error *error)
{
	int lock = directory_lock(settings->dir, error);

	if (lock < 0)
		return false;
	struct worker_process process = {.loop = loop_create(),
	                                 .ready_path = xformat("%s/ready", settings->dir)};
	const struct worker_host host = {
		.pid = (uint32_t)getpid(),
		.instance = instance_of(lock),
		.public_key = key_public(join->identity.key),
		.admitted = on_admitted,
		.renew = renew,
		.context = &process,
	};
	unlink(process.ready_path);
	bool succeeded = start(&process, settings, join, &host, error) &&
	                 serve(&process, settings->drain_timeout, error);
	worker_destroy(process.worker);
	loop_destroy(process.loop);
	tls_destroy(process.tls);
	free(host.public_key.data);
	free(process.ready_path);
	close(lock);
	return succeeded;
}
