#include "cluster/up.h"
#include "base/file.h"
#include "base/log.h"
#include "bus/subjects.h"
#include "cluster/admin_client.h"
#include "cluster/plan.h"
#include "loop/child.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define START_PATIENCE (10 * MINUTE) /* a worker first reads its disk tier's index */
#define STOP_PATIENCE (20 * SECOND)
#define POLL_PERIOD (20 * MILLISECOND)
#define DEFAULT_TENANT "default"

struct member {
	struct up *up;
	char name[MEMBER_NAME_SIZE];
	struct child *child;
};

struct up {
	const struct settings *settings;
	char *directory; /* absolute */
	char *env_path;
	char *program;
	char *url;
	struct loop *loop;
	struct plan plan;
	struct member members[2 + PLAN_MAX_WORKERS]; /* NATS is the first */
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
	struct member *member = context;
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
	if (!strstr(line, "[INF]") && !strstr(line, "Plaintext passwords"))
		log_warn("nats-server: %s", line);
}

static bool spawn(struct up *up, const char *name, struct child_spec spec, struct error *error)
{
	struct member *member = &up->members[up->member_count++];

	member->up = up;
	snprintf(member->name, sizeof(member->name), "%s", name);
	spec.orphan_signal = SIGTERM;
	spec.exited = on_exited;
	spec.context = member;
	member->child = child_spawn(up->loop, &spec, error);
	return member->child != NULL;
}

static bool spawn_nats(struct up *up, struct error *error)
{
	char *argv[] = {"nats-server", "--config", PLAN_NATS_CONFIG, NULL};
	/* Debian installs it there, which is not on a user's PATH. */
	char *path = xformat("%s:/usr/sbin", getenv("PATH") ? getenv("PATH") : "/usr/bin");

	setenv("PATH", path, 1);
	free(path);
	return spawn(up, PLAN_NATS,
	             (struct child_spec){
			     .argv = argv, .directory = up->directory, .line = on_nats_line},
	             error) ||
	       fail_within(error, "install nats-server (apt-get install nats-server)");
}

static bool spawn_role(struct up *up, const char *name, char *role, char *listen_flag,
                       struct error *error)
{
	char *directory = xformat("%s/%s", up->directory, name);
	char *join = xformat("%s.join", directory);
	char *argv[] = {up->program, role,      "--join",    join,
	                "--dir",     directory, listen_flag, (char *)plan_address(&up->plan, name),
	                NULL};
	bool spawned = spawn(up, name, (struct child_spec){.argv = argv}, error);

	free(join);
	free(directory);
	return spawned;
}

static bool spawn_all(struct up *up, struct error *error)
{
	bool spawned = spawn_nats(up, error) &&
	               spawn_role(up, PLAN_FRONTEND, "frontend", "--listen", error);
	char name[MEMBER_NAME_SIZE];

	for (size_t i = 1; i <= up->plan.workers && spawned; i++) {
		snprintf(name, sizeof(name), "w%zu", i);
		spawned = spawn_role(up, name, "worker", "--data-listen", error);
	}
	return spawned;
}

static bool await_workers(struct up *up, struct admin_client *admin, struct error *error)
{
	kvy_time deadline = clock_now() + START_PATIENCE;

	while (!*up->death.message && !loop_was_signalled(up->loop)) {
		json_t *nodes = admin_call(admin, "/admin/v1/nodes", NULL, error);
		size_t ready = 0, i;
		json_t *node;

		json_array_foreach (nodes, i, node) {
			const char *state = json_string_value(json_object_get(node, "state"));

			ready += state && strcmp(state, "ready") == 0;
		}
		bool all = nodes && ready >= up->plan.workers;
		json_decref(nodes);
		if (all)
			return true;
		if (clock_now() > deadline)
			return fail(error, "only %zu of %zu workers joined within 10m", ready,
			            up->plan.workers);
		loop_run_for(up->loop, POLL_PERIOD);
	}
	return fail(error, "%s", up->death.message);
}

/* The cluster holds only the key's digest, so the key itself is kept in the plan. */
static bool ensure_tenant(struct up *up, struct admin_client *admin, struct error *error)
{
	struct admin_client tenant = {
		.loop = up->loop, .url = up->url, .key = plan_api_key(&up->plan)};

	if (tenant.key)
		json_decref(admin_call(&tenant, "/v1/models", NULL, error));
	if (tenant.status == 200)
		return true;
	json_t *made = admin_call(admin, "/admin/v1/tenants/add",
	                          json_pack("{s:s}", "name", DEFAULT_TENANT), error);
	if (!made && admin->status == 409) {
		log_warn("the saved key of tenant " DEFAULT_TENANT
		         " is no longer valid, so it gets a new one");
		made = admin_call(admin, "/admin/v1/tenants/rotate",
		                  json_pack("{s:s}", "name", DEFAULT_TENANT), error);
	}
	bool saved = made &&
	             plan_set_api_key(&up->plan,
	                              json_string_value(json_object_get(made, "api_key")), error);
	json_decref(made);
	return saved;
}

static bool announce(struct up *up, struct error *error)
{
	char *text = xformat(
		"export KVYARD_URL=%s\nexport KVYARD_ADMIN_KEY=%s\nexport KVYARD_API_KEY=%s\n",
		up->url, plan_admin_key(&up->plan), plan_api_key(&up->plan));
	bool written = file_replace(up->env_path, text, strlen(text), error);

	free(text);
	if (written)
		printf("kvyard is ready at %s, with %zu worker%s. Ctrl-C stops it.\nIn another "
		       "shell, source %s and run `kvyard model add NAME PATH`.\n",
		       up->url, up->plan.workers, up->plan.workers == 1 ? "" : "s", up->env_path);
	fflush(stdout);
	return written;
}

static void stop_members(struct up *up, size_t first, size_t end)
{
	kvy_time deadline = clock_now() + STOP_PATIENCE;

	for (size_t i = first; i < end; i++) {
		if (up->members[i].child) {
			child_signal(up->members[i].child, SIGTERM);
			child_signal(up->members[i].child, SIGCONT);
		}
	}
	for (size_t i = first; i < end; i++) {
		while (up->members[i].child && clock_now() < deadline)
			loop_run_for(up->loop, POLL_PERIOD);
		if (up->members[i].child)
			log_warn("%s did not stop within 20s, so it is killed",
			         up->members[i].name);
		child_destroy(up->members[i].child);
	}
}

/* The members of an `up` that was killed may still be stopping. Their locks show when they have. */
static void await_leftovers(struct up *up)
{
	kvy_time deadline = clock_now() + STOP_PATIENCE;
	struct error ignored;

	for (size_t i = 0; i <= PLAN_MAX_WORKERS; i++) {
		char *directory = i ? xformat("%s/w%zu", up->directory, i)
		                    : xformat("%s/" PLAN_FRONTEND, up->directory);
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

	await_leftovers(up);
	if (!plan_prepare(&up->plan, up->directory, workers, up->settings->listen, error))
		return false;
	/* Engines that run as another user must reach their files; each secret has its own mode. */
	if (geteuid() == 0 && stat(up->directory, &status) == 0)
		chmod(up->directory, status.st_mode | S_IXOTH);
	up->url = xformat("http://%s", plan_address(&up->plan, PLAN_FRONTEND));
	struct admin_client admin = {
		.loop = up->loop, .url = up->url, .key = plan_admin_key(&up->plan)};
	flags_export(settings_table, ROLE_FRONTEND | ROLE_BUDGET | ROLE_WORKER, up->settings);
	bool started = spawn_all(up, error) && await_workers(up, &admin, error) &&
	               ensure_tenant(up, &admin, error) && announce(up, error);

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
	int lock = directory_lock(settings->dir, error);

	if (lock < 0)
		return false;
	struct up up = {.settings = settings,
	                .directory = realpath(settings->dir, NULL),
	                .program = program_path(),
	                .loop = loop_create()};
	up.env_path = xformat("%s/env", settings->dir);
	unlink(up.env_path);
	loop_stop_on_signals(up.loop);
	bool ran = up.directory ? run(&up, workers, error)
	                        : fail(error, "cannot resolve %s: %m", settings->dir);

	plan_finish(&up.plan);
	loop_destroy(up.loop);
	free(up.url);
	free(up.program);
	free(up.env_path);
	free(up.directory);
	close(lock);
	return ran;
}
