#include "worker/engines/launch.h"
#include "base/file.h"
#include "base/net.h"
#include "base/text.h"
#include "model/room.h"
#include "worker/engines/environment.h"
#include "worker/engines/resources.h"

#include <ftw.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define DEFAULT_USER "kvyard-engine"
/* Below the ports that the kernel hands out, so that none is taken during a long load. */
#define FIRST_PORT 20000
#define PORT_COUNT 10000
#define PORT_ATTEMPTS 200

static void add_option(struct words *argv, const char *option, char *value)
{
	words_add(argv, xstrdup(option));
	words_add(argv, value);
}

static void describe_model(struct words *argv, const Kvy__ModelSpec *model,
                           const struct staging *staged)
{
	add_option(argv, "--name", xstrdup(model->name));
	add_option(argv, "--model", xstrdup(staging_entry(staged, 0)));
	add_option(argv, "--revision", text_hex(model->revision.data, model->revision.len));
	for (size_t i = 0; i < model->n_adapters; i++) {
		if (model->adapters[i]->projector)
			add_option(argv, "--mmproj", xstrdup(staging_entry(staged, i + 1)));
		if (model->adapters[i]->companion)
			continue;
		add_option(argv, "--adapter", xstrdup(staging_entry(staged, i + 1)));
		add_option(argv, "--adapter-scale", xformat("%.9g", model->adapters[i]->scale));
	}
}

static void add_engine_options(struct words *argv, const Kvy__ModelSpec *model)
{
	if (model->context)
		add_option(argv, "--context", xformat("%u", model->context));
	if (model->slots)
		add_option(argv, "--slots", xformat("%u", model->slots));
	if (model->threads)
		add_option(argv, "--threads", xformat("%u", model->threads));
	if (*model->gpu_layers)
		add_option(argv, "--gpu-layers", xstrdup(model->gpu_layers));
	if (*model->chat_template)
		add_option(argv, "--chat-template", xstrdup(model->chat_template));
	for (size_t i = 0; i < model->n_engine_args; i++)
		words_add(argv, xformat("--engine-arg=%s", model->engine_args[i]));
	if (*model->cache_type)
		add_option(argv, "--cache-type", xstrdup(model->cache_type));
	if (model->no_projector)
		add_option(argv, "--mmproj", xstrdup("none"));
	if (*model->sampling)
		add_option(argv, "--sampling", xstrdup(model->sampling));
	if (model->allow_media_urls)
		words_add(argv, xstrdup("--allow-media-urls"));
}

static bool launch_builtin(struct launch *launch, struct launcher *launcher,
                           const struct launch_order *order, struct error *error)
{
	struct words *argv = &launch->command.argv;
	unsigned number = ++launcher->launches;

	if (!order->staged || !staging_entry(order->staged, order->spec->n_adapters))
		return fail(error, "its manifest lacks the model or an adapter");
	int link = block_service_engine_link(launcher->host->blocks, error);
	if (link < 0)
		return false;
	launch->command.link = link;
	launch->command.directory = launcher->sockets;
	launch->url = xstrdup("http://engine");
	/* The directory's own path may be too long for a socket address. */
	launch->unix_socket = xformat("/proc/self/fd/%d/%u.sock", launcher->sockets_fd, number);
	launch->ready_path = xstrdup("/health");
	words_add(argv, xstrdup(launcher->builtin));
	add_option(argv, "--socket", xformat("%u.sock", number));
	add_option(argv, "--cache-url", xformat("fd://%d", CHILD_LINK_FD));
	describe_model(argv, order->spec, order->staged);
	add_engine_options(argv, order->spec);
	return true;
}

/* A name in the abstract namespace keeps every kvyard on the host off the port. */
static int choose_port(struct launch *launch)
{
	for (int attempt = 0; attempt < PORT_ATTEMPTS; attempt++) {
		int port = FIRST_PORT + (int)(random_u64() % PORT_COUNT);
		struct sockaddr_un name = {.sun_family = AF_UNIX};
		char address[32];
		struct error ignored;

		snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "kvyard-port-%d", port);
		snprintf(address, sizeof(address), "127.0.0.1:%d", port);
		int lock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
		int trial = bind(lock, (struct sockaddr *)&name, sizeof(name)) == 0
		                    ? net_listen_tcp(address, &ignored)
		                    : -1;
		if (trial >= 0) {
			close(trial);
			launch->port_lock = lock;
			return port;
		}
		close(lock);
	}
	return 0;
}

/* The value of the placeholder that text starts with, and *length of that; or NULL. */
static const char *placeholder(const char *text, const struct launch_order *order, const char *port,
                               size_t *length)
{
	char *end;

	*length = strcspn(text, "}") + 1;
	if (strncmp(text, "{name}", *length) == 0)
		return order->spec->name;
	if (strncmp(text, "{port}", *length) == 0)
		return port;
	if (strncmp(text, "{path", strlen("{path")) != 0)
		return NULL;
	size_t index = strtoul(text + strlen("{path"), &end, 10);
	if (*end != '}')
		return NULL;
	return order->staged ? staging_entry(order->staged, index) : order->spec->path;
}

/* Values are never split or searched again, so a name or a path stays inside its word. */
static void expand(struct words *out, char *const *words, size_t count,
                   const struct launch_order *order, const char *port)
{
	for (size_t i = 0; i < count; i++) {
		struct words pieces = {0};
		size_t length;

		for (const char *at = words[i]; *at; at += length) {
			const char *value =
				*at == '{' ? placeholder(at, order, port, &length) : NULL;

			if (!value)
				length = 1 + strcspn(at + 1, "{");
			words_add(&pieces,
			          value ? xstrdup(value) : xformat("%.*s", (int)length, at));
		}
		words_add(out, words_join(pieces.items, pieces.count, ""));
		words_finish(&pieces);
	}
}

static int open_directory(const char *path, UNUSED const struct stat *status, int kind,
                          UNUSED struct FTW *walk)
{
	return kind == FTW_D ? chmod(path, 0755) : 0;
}

/* Another user may pass through the worker's directories, and list only the model's own. */
static void let_user_read(const struct launcher *launcher, const char *entry)
{
	size_t base = strlen(launcher->host->settings->dir);
	char *path = xstrdup(entry);

	if (strncmp(entry, launcher->host->settings->dir, base) == 0 && entry[base] == '/') {
		nftw(entry, open_directory, 16, FTW_PHYS);
		for (char *slash; (slash = strrchr(path + base, '/'));) {
			*slash = '\0';
			chmod(path, 0711);
		}
	}
	free(path);
}

static void prepare_command(struct command_line *command, const struct launcher *launcher)
{
	command->directory = launcher->workspace;
	command->user = launcher->has_user ? &launcher->user : NULL;
}

static bool launch_command(struct launch *launch, const struct launcher *launcher,
                           const struct launch_order *order, struct error *error)
{
	const Kvy__Server *server = order->spec->server;
	const Kvy__Variant *chosen = NULL;
	char port[16];

	for (size_t i = server->n_commands; i-- > 0;)
		if (!missing_label(launcher->resources, server->commands[i]->selector,
		                   server->commands[i]->n_selector))
			chosen = server->commands[i];
	if (!chosen || chosen->n_words == 0)
		return fail(error, "it has no command for this node's labels");
	snprintf(port, sizeof(port), "%d", choose_port(launch));
	if (!launch->port_lock)
		return fail(error, "no port from %d to %d is free", FIRST_PORT,
		            FIRST_PORT + PORT_COUNT - 1);
	launch->url = xformat("http://127.0.0.1:%s", port);
	prepare_command(&launch->command, launcher);
	if (chosen->runs_vllm)
		connector_offer(&launch->connector, &launch->command.environment, launcher, order);
	expand(&launch->command.argv, chosen->words, chosen->n_words, order, port);
	expand(&launch->command.stop, server->stop, server->n_stop, order, port);
	for (size_t i = 0; launcher->has_user && order->staged && staging_entry(order->staged, i);
	     i++)
		let_user_read(launcher, staging_entry(order->staged, i));
	return true;
}

bool launch_engine(struct launch *launch, struct launcher *launcher,
                   const struct launch_order *order, struct error *error)
{
	const Kvy__Server *server = order->spec->server;

	environment_build(&launch->command.environment, launcher, order);
	if (!server)
		return launch_builtin(launch, launcher, order, error);
	launch->ready_path = xstrdup(server->ready_path);
	if (!*server->url)
		return launch_command(launch, launcher, order, error);
	launch->url = xstrdup(server->url);
	if (*server->url_key)
		launch->authorization = xformat("Authorization: Bearer %s", server->url_key);
	return true;
}

void launch_install(struct launch *launch, struct launcher *launcher,
                    const struct launch_order *order)
{
	environment_build(&launch->command.environment, launcher, order);
	prepare_command(&launch->command, launcher);
	expand(&launch->command.argv, order->spec->server->install, order->spec->server->n_install,
	       order, NULL);
}

/* An engine that was killed leaves its socket, and the directory beside it. */
static void remove_socket(const char *path)
{
	char *directory = xformat("%s.d", path);

	unlink(path);
	directory_remove(directory);
	free(directory);
}

void launch_finish(struct launch *launch)
{
	if (launch->unix_socket)
		remove_socket(launch->unix_socket);
	if (launch->port_lock)
		close(launch->port_lock);
	if (launch->command.link)
		close(launch->command.link);
	words_finish(&launch->command.argv);
	words_finish(&launch->command.stop);
	words_finish(&launch->command.environment);
	connector_finish(&launch->connector);
	free(launch->url);
	free(launch->ready_path);
	free(launch->unix_socket);
	free(launch->authorization);
	*launch = (struct launch){0};
}

static bool find_user(struct launcher *launcher, struct error *error)
{
	const char *chosen = launcher->host->settings->engine_user;
	const struct passwd *entry =
		chosen || geteuid() == 0 ? getpwnam(chosen ? chosen : DEFAULT_USER) : NULL;
	struct child_user *user = &launcher->user;
	int count = COUNT_OF(user->groups);

	if (!entry || entry->pw_uid == geteuid())
		return entry || !chosen || fail(error, "there is no user named %s", chosen);
	if (geteuid() != 0)
		return fail(error, "only a worker that is root can run engines as %s", chosen);
	if (getgrouplist(entry->pw_name, entry->pw_gid, user->groups, &count) < 0)
		return fail(error, "%s is in more than %zu groups", entry->pw_name,
		            COUNT_OF(user->groups));
	user->uid = entry->pw_uid;
	user->group_count = (size_t)count;
	launcher->has_user = true;
	return (chown(launcher->workspace, entry->pw_uid, entry->pw_gid) == 0 &&
	        chmod(launcher->host->settings->dir, 0711) == 0) ||
	       fail(error, "cannot give %s to %s: %m", launcher->workspace, entry->pw_name);
}

bool launcher_init(struct launcher *launcher, const struct replica_host *host,
                   const Kvy__Resources *resources, struct error *error)
{
	*launcher = (struct launcher){.host = host, .resources = resources, .sockets_fd = -1};
	launcher->sockets = xformat("%s/sockets", host->settings->dir);
	launcher->workspace = xformat("%s/workspace", host->settings->dir);
	launcher->builtin = resources_engine_path(host->settings, error);
	if (!launcher->builtin)
		return false;
	directory_remove(launcher->sockets);
	launcher->sockets_fd = directory_lock(launcher->sockets, error);
	return launcher->sockets_fd >= 0 && directory_create(launcher->workspace, error) &&
	       (find_user(launcher, error) ||
	        fail_within(error, "--engine-user (KVYARD_ENGINE_USER)"));
}

void launcher_finish(struct launcher *launcher)
{
	if (launcher->sockets_fd > 0)
		close(launcher->sockets_fd);
	free(launcher->sockets);
	free(launcher->workspace);
	free(launcher->builtin);
}
