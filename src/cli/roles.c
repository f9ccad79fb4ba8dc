/* The commands that run a cluster or one of its members. */
#include "base/file.h"
#include "base/log.h"
#include "cli/command.h"
#include "cluster/member.h"
#include "cluster/up.h"
#include "frontend/run.h"
#include "metrics/exposition.h"
#include "worker/run.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

struct up_options {
	uint64_t workers;
};

static const struct flag up_flags[] = {
	{"workers", FLAG_COUNT, offsetof(struct up_options, workers),
         .help = "How many workers to run (default 2, or as many as last time)",
         .max = PLAN_MAX_WORKERS, .variable = "KVYARD_WORKERS"},
	{0},
};

static bool prepare_monitoring(const struct settings *settings, struct error *error)
{
	return log_configure(settings, error) && metrics_key_check(settings, error);
}

static bool run_up(struct invocation *call, struct error *error)
{
	const struct up_options *options = call->options;

	if (!call->settings.dir || !*call->settings.dir)
		return fail(error, "give --dir, the directory for the cluster's state");
	log_set_name("up");
	return prepare_monitoring(&call->settings, error) &&
	       up_run(&call->settings, options->workers, error);
}

static bool run_in(struct settings *settings, enum member_kind kind, const struct join *join,
                   struct error *error)
{
	struct rlimit files;

	/* The usual soft limit of 1024 is below the number of connections that are allowed. */
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	signal(SIGPIPE, SIG_IGN);
	log_set_name(join->name);
	return kind == MEMBER_FRONTEND ? frontend_run(settings, join, error)
	                               : worker_run(settings, join, error);
}

static bool run_joined(struct settings *settings, enum member_kind kind, const struct join *join,
                       struct error *error)
{
	char *wanted = member_directory(settings);
	char *directory = NULL;
	bool ran = directory_create(wanted, error);

	if (ran && !(settings->dir = directory = realpath(wanted, NULL)))
		ran = fail(error, "cannot resolve %s: %m", wanted);
	ran = ran && run_in(settings, kind, join, error);
	free(directory);
	free(wanted);
	return ran;
}

static bool run_member(struct settings *settings, enum member_kind kind, struct error *error)
{
	struct member_setup setup;

	if (!prepare_monitoring(settings, error))
		return false;
	bool ran = member_prepare(&setup, settings, kind, error) &&
	           run_joined(settings, kind, &setup.join, error);

	member_finish(&setup);
	return ran;
}

static bool run_frontend(struct invocation *call, struct error *error)
{
	return run_member(&call->settings, MEMBER_FRONTEND, error);
}

static bool run_worker(struct invocation *call, struct error *error)
{
	return run_member(&call->settings, MEMBER_WORKER, error);
}

const struct command command_up = {
	.name = "up",
	.summary = "Run NATS, a frontend and workers on this host",
	.example = "kvyard up --dir ./cluster",
	.roles = ROLE_NETWORK | ROLE_STATEFUL | ROLE_FRONTEND | ROLE_BUDGET | ROLE_WORKER | ROLE_UP,
	.flags = up_flags,
	.options_size = sizeof(struct up_options),
	.initial_options = &(const struct up_options){PLAN_AS_BEFORE},
	.run = run_up,
};

const struct command command_frontend = {
	.name = "frontend",
	.summary = "Run a frontend",
	.example = "kvyard frontend --join cluster/frontend.join --listen 127.0.0.1:8080",
	.roles = ROLE_NETWORK | ROLE_STATEFUL | ROLE_MEMBER | ROLE_FRONTEND | ROLE_BUDGET,
	.run = run_frontend,
};

const struct command command_worker = {
	.name = "worker",
	.summary = "Run a worker",
	.example = "kvyard worker --join cluster/w1.join",
	.roles = ROLE_NETWORK | ROLE_STATEFUL | ROLE_MEMBER | ROLE_WORKER | ROLE_PEER,
	.run = run_worker,
};
