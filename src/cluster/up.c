#include "cluster/up.h"
#include "base/file.h"
#include "base/log.h"
#include "base/units.h"
#include "base/words.h"
#include "bus/subjects.h"
#include "cluster/nats_program.h"
#include "cluster/registration.h"
#include "loop/child.h"

#include <fnmatch.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define START_TIMEOUT (10 * MINUTE) /* a worker first reads its disk tier's index */
#define STOP_TIMEOUT (20 * SECOND)
#define POLL_PERIOD (20 * MILLISECOND)
#define DRAIN_TIMEOUT (2 * SECOND)
#define WRITING_TIMEOUT (15 * SECOND)

struct up_member {
	struct up *up;
	char name[MEMBER_NAME_SIZE];
	struct child *child;
};

struct up {
	const struct settings *settings;
	char *directory; /* absolute */
	char *env_path;
	char *program;
	struct nats_program nats;
	kvy_time deadline; /* of the start */
	struct loop *loop;
	struct plan plan;
	struct up_member members[2 + PLAN_MAX_WORKERS]; /* NATS is the first */
	size_t member_count;
	enum {
		STARTING,
		RUNNING,
		STOPPING
	} stage;
	struct error death; /* of the first child that ended while starting */
};

static void on_exited(void *context, UNUSED bool succeeded, const char *how)
{
	struct up_member *member = context;
	struct up *up = member->up;

	child_destroy(member->child);
	member->child = NULL;
	if (up->stage == STARTING && !*up->death.message)
		error_format(&up->death, "%s %s while starting; its message is above", member->name,
		             how);
	else if (up->stage == RUNNING)
		log_warn("%s %s; the rest of the cluster goes on", member->name, how);
}

static void on_nats_line(UNUSED void *context, char *line)
{
	if (!strstr(line, "[INF]"))
		log_warn("nats-server: %s", line);
}

/* A download's credentials are the frontend's alone, unless --engine-env asks for them. */
static bool is_withheld(const char *variable, const struct words *passed)
{
	static char *const secrets[] = {"HF_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
	                                "AWS_SESSION_TOKEN"};
	char *name = xformat("%.*s", (int)strcspn(variable, "="), variable);
	bool withheld = words_contain(secrets, COUNT_OF(secrets), name);

	for (size_t i = 0; withheld && i < passed->count; i++)
		withheld = fnmatch(passed->items[i], name, 0) != 0;
	free(name);
	return withheld;
}

static struct words environment_of(const struct up *up, const char *member)
{
	struct words environment = {0}, passed = {0};

	words_add_list(&passed, up->settings->engine_env);
	for (char **variable = environ; *variable; variable++)
		if (strcmp(member, JOIN_FRONTEND) == 0 || !is_withheld(*variable, &passed))
			words_add(&environment, xstrdup(*variable));
	words_finish(&passed);
	return environment;
}

static bool spawn(struct up *up, const char *name, struct child_spec spec, struct error *error)
{
	struct up_member *member = &up->members[up->member_count++];
	struct words environment = environment_of(up, name);

	member->up = up;
	snprintf(member->name, sizeof(member->name), "%s", name);
	spec.orphan_signal = SIGTERM;
	spec.exited = on_exited;
	spec.context = member;
	spec.environment = environment.items;
	member->child = child_spawn(up->loop, &spec, error);
	words_finish(&environment);
	return member->child != NULL;
}

static bool spawn_nats(struct up *up, struct error *error)
{
	char *argv[] = {up->nats.path, "--config", NATS_CONFIG, NULL};

	return spawn(
		up, NATS_MEMBER,
		(struct child_spec){.argv = argv, .directory = up->directory, .line = on_nats_line},
		error);
}

static bool spawn_role(struct up *up, const char *name, char *role, char *flag,
                       const char *listener, struct error *error)
{
	char *directory = xformat("%s/%s", up->directory, name);
	char *join = xformat("%s.join", directory);
	char *argv[] = {up->program, role,      "--join", join,
	                "--dir",     directory, flag,     (char *)plan_address(&up->plan, listener),
	                NULL};
	bool spawned = spawn(up, name, (struct child_spec){.argv = argv}, error);

	free(join);
	free(directory);
	return spawned;
}

static bool spawn_frontend(struct up *up, struct error *error)
{
	return spawn_role(up, JOIN_FRONTEND, "frontend", "--listen", JOIN_FRONTEND, error);
}

static struct phrase worker_name(size_t number, const char *suffix)
{
	struct phrase name;

	snprintf(name.text, sizeof(name.text), "w%zu%s", number, suffix);
	return name;
}

static bool keeps_waiting(struct up *up, const char *what, struct error *error)
{
	loop_run_for(up->loop, POLL_PERIOD);
	if (*up->death.message || loop_was_signalled(up->loop))
		return fail(error, "%s", up->death.message);
	return clock_now() < up->deadline || fail_within(error, "waited 10m for %s", what);
}

/* The rotated key is stored only as a digest, so a new one in the join file takes its place. */
static bool replace_admin_key(struct up *up, struct admin_client *admin, struct error *error)
{
	log_warn("the saved admin key is no longer valid, so the cluster gets a new one");
	child_destroy(up->members[--up->member_count].child);
	bool replaced = plan_renew_admin_key(&up->plan, error) && spawn_frontend(up, error);
	admin->key = plan_admin_key(&up->plan);
	return replaced;
}

static bool start_workers(struct up *up, struct admin_client *admin, struct error *error)
{
	json_t *nodes;
	bool started = true;

	while (!(nodes = admin_call(admin, "/admin/v1/nodes", NULL, error)))
		if ((admin->status == 401 && !replace_admin_key(up, admin, error)) ||
		    !keeps_waiting(up, "the frontend", error))
			return false;
	for (size_t i = 1; i <= up->plan.workers && started; i++)
		started =
			register_worker(&up->plan, admin, nodes, worker_name(i, "").text, error) &&
			spawn_role(up, worker_name(i, "").text, "worker", "--resp-listen",
		                   worker_name(i, "-resp").text, error);
	json_decref(nodes);
	return started;
}

static bool has_joined(const json_t *node)
{
	const char *state = json_string_value(json_object_get(node, "state"));

	return state && (strcmp(state, "ready") == 0 || strcmp(state, "draining") == 0);
}

static bool await_workers(struct up *up, struct admin_client *admin, struct error *error)
{
	size_t next = 1;

	do {
		json_t *nodes = admin_call(admin, "/admin/v1/nodes", NULL, error);

		while (next <= up->plan.workers &&
		       has_joined(registration_find_node(nodes, worker_name(next, "").text)))
			next++;
		json_decref(nodes);
		if (next > up->plan.workers)
			return true;
		error_format(error, "%s has not joined", worker_name(next, "").text);
	} while (keeps_waiting(up, "the workers", error));
	return false;
}

static bool announce(struct up *up, struct error *error)
{
	const struct plan *plan = &up->plan;
	bool written = bootstrap_write_env(up->directory, plan->url, plan_admin_key(plan),
	                                   plan_api_key(plan), plan->secure, error);

	if (written)
		printf("kvyard is ready at %s, with %zu worker%s. Ctrl-C stops it.\nIn another "
		       "shell, source %s and run `kvyard model add NAME PATH`.\n",
		       plan->url, up->plan.workers, up->plan.workers == 1 ? "" : "s", up->env_path);
	fflush(stdout);
	return written;
}

static void signal_members(struct up *up, size_t first, size_t end, int signal,
                           kvy_duration timeout)
{
	kvy_time deadline = clock_now() + timeout;

	for (size_t i = first; i < end; i++) {
		if (up->members[i].child) {
			child_signal(up->members[i].child, signal);
			child_signal(up->members[i].child, SIGCONT);
		}
	}
	for (size_t i = first; i < end; i++)
		while (up->members[i].child && clock_now() < deadline)
			loop_run_for(up->loop, POLL_PERIOD);
}

/*
 * The second signal cuts a member short. The first member gets it early: that is the frontend,
 * whose end also ends the workers' requests, and leaves them only their blocks to write.
 */
static void stop_members(struct up *up, size_t first, size_t end)
{
	signal_members(up, first, end, SIGTERM, DRAIN_TIMEOUT);
	if (first + 1 < end) {
		signal_members(up, first, first + 1, SIGTERM, 0);
		signal_members(up, first, end, SIGCONT, WRITING_TIMEOUT);
	}
	signal_members(up, first, end, SIGTERM, STOP_TIMEOUT);
	for (size_t i = first; i < end; i++) {
		if (up->members[i].child)
			log_warn("%s did not stop within 20s, so it is killed",
			         up->members[i].name);
		child_destroy(up->members[i].child);
	}
}

/* The members of an `up` that was killed may still be stopping. Their locks show when they have. */
static void await_leftovers(struct up *up)
{
	kvy_time deadline = clock_now() + STOP_TIMEOUT;
	struct error ignored;

	for (size_t i = 0; i <= PLAN_MAX_WORKERS; i++) {
		char *directory = i ? xformat("%s/w%zu", up->directory, i)
		                    : xformat("%s/" JOIN_FRONTEND, up->directory);
		int lock = -1;

		while (access(directory, F_OK) == 0 &&
		       (lock = directory_lock(directory, &ignored)) < 0 && clock_now() < deadline &&
		       !loop_was_signalled(up->loop))
			loop_run_for(up->loop, POLL_PERIOD);
		if (lock >= 0)
			close(lock);
		free(directory);
	}
}

static bool run(struct up *up, size_t workers, struct error *error)
{
	struct stat status;

	if (up->settings->tls_cert)
		return fail(error, "--tls-cert is for `kvyard frontend`; `up` uses its own CA");
	await_leftovers(up);
	if (!plan_prepare(&up->plan, up->settings, up->directory, workers, error))
		return false;
	/* Engines that run as another user must reach their files; each secret has its own mode. */
	if (geteuid() == 0 && stat(up->directory, &status) == 0)
		chmod(up->directory, status.st_mode | S_IXOTH);
	char *ca = xformat("%s/" CA_FILE, up->directory);
	struct admin_client admin = {
		.loop = up->loop, .url = up->plan.url, .key = plan_admin_key(&up->plan), .ca = ca};
	flags_export(settings_table, ROLE_FRONTEND | ROLE_BUDGET | ROLE_WORKER | ROLE_NETWORK,
	             up->settings);
	up->deadline = clock_now() + START_TIMEOUT;
	bool started = spawn_nats(up, error) && spawn_frontend(up, error) &&
	               start_workers(up, &admin, error) && await_workers(up, &admin, error) &&
	               register_tenant(&up->plan, &admin, error) && announce(up, error);

	free(ca);
	up->stage = RUNNING;
	while (started && !loop_was_signalled(up->loop))
		loop_run(up->loop);
	bool signalled = loop_was_signalled(up->loop);
	up->stage = STOPPING;
	unlink(up->env_path);
	stop_members(up, 1, up->member_count);
	stop_members(up, 0, 1);
	return signalled;
}

bool up_run(const struct settings *settings, size_t workers, struct error *error)
{
	struct nats_program nats;

	if (!nats_program_find(&nats, settings->nats_server, error))
		return false;
	int lock = directory_lock(settings->dir, error);
	if (lock < 0) {
		free(nats.path);
		return false;
	}
	struct up up = {.settings = settings,
	                .directory = realpath(settings->dir, NULL),
	                .program = program_path(),
	                .nats = nats,
	                .loop = loop_create()};
	up.env_path = xformat("%s/env", settings->dir);
	unlink(up.env_path);
	loop_stop_on_signals(up.loop);
	bool ran = up.directory ? run(&up, workers, error)
	                        : fail(error, "cannot resolve %s: %m", settings->dir);

	plan_finish(&up.plan);
	loop_destroy(up.loop);
	free(up.program);
	free(nats.path);
	free(up.env_path);
	free(up.directory);
	close(lock);
	return ran;
}
