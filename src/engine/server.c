#include "engine/server.h"
#include "base/file.h"
#include "base/text.h"
#include "engine/crash_report.h"
#include "engine/hook_client.h"
#include "engine/server_call.h"
#include "engine/server_command.h"
#include "llama/locate.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#define HEALTH_PERIOD_MICROSECONDS 10000
#define HOST_SETTINGS "/etc/llama.cpp/config.ini"

/* The server cannot be kept from reading this file, and kvyard would not know what it does. */
static bool check_host_settings(struct error *error)
{
	char *text = file_read(HOST_SETTINGS, MIB, NULL, &(struct error){""});
	char *rest = text;
	bool empty = true;

	for (char *line; empty && (line = strsep(&rest, "\n"));) {
		line = text_trim(line);
		if (!strchr(";#[", *line))
			empty = fail(error,
			             HOST_SETTINGS
			             " sets '%.*s' for every llama-server; remove it there, "
			             "and give it with --engine-arg",
			             (int)strcspn(line, " ="), line);
	}
	free(text);
	return empty;
}

bool server_init(struct server *server, struct loop *loop, const struct options *options,
                 struct error *error)
{
	server->loop = loop;
	server->program = llama_server_locate(options->llama_server, error);
	if (!server->program || !check_host_settings(error))
		return false;
	char *directory = xformat("%s.d", options->socket);
	directory_remove(directory);
	server->directory_fd = directory_lock(directory, error);
	if (server->directory_fd < 0) {
		free(directory);
		return false;
	}
	server->directory = directory;
	server->alias = xformat("/proc/%d/fd/%d", getpid(), server->directory_fd);
	server->socket = xformat("%s/" SERVER_SOCKET, server->alias);
	return true;
}

void server_finish(struct server *server)
{
	server_stop(server);
	if (server->directory) {
		directory_remove(server->directory);
		close(server->directory_fd);
	}
	free(server->program);
	free(server->directory);
	free(server->alias);
	free(server->socket);
}

/* A line of its log is an optional time, a letter for the level, and the text. */
static void on_line(void *context, char *line)
{
	struct server *server = context;

	if (server->serving) {
		crash_report_read(line, server->complaint, sizeof(server->complaint));
		return;
	}
	char *level = line + strspn(line, "0123456789. ");
	bool is_logged = *level && strchr("DIWE", *level) && level[1] == ' ';
	bool is_error = is_logged ? *level == 'E'
	                          : strstr(line, "GGML_ASSERT(") || strstr(line, "CUDA error") ||
	                                    strncmp(line, "error", 5) == 0;

	if (is_logged && !is_error)
		return;
	char *text = text_trim(is_logged ? level + 1 : line);
	server->blames_template |= is_error && strcasestr(text, "template");
	if (!server->complained && *text)
		snprintf(server->complaint, sizeof(server->complaint), "%s", text);
	server->complained |= is_error && *text;
}

static void on_exited(void *context, UNUSED bool succeeded, const char *how)
{
	struct server *server = context;

	snprintf(server->how, sizeof(server->how), "%s", how);
	server->crashed = strstr(how, "signal") != NULL;
	server->exited = true;
	/* Each report is followed by an abort. Without one, it was a request's text. */
	if (server->serving && !strstr(how, strsignal(SIGABRT)))
		*server->complaint = '\0';
	if (server->serving)
		loop_stop(server->loop);
}

/* LD_PRELOAD has no room for a space or a colon in a path, so it gets a link. */
static bool add_hook(struct words *environment, const struct server *server, struct error *error)
{
	char *found = llama_hook_locate(error);
	char *link = xformat("%s/hook.so", server->alias);
	const char *others = getenv("LD_PRELOAD");

	unlink(link);
	bool linked = found && (symlink(found, link) == 0 || fail(error, "%s: %m", link));
	words_add(environment, xformat("LD_PRELOAD=%s %s", link, others ? others : ""));
	words_add(environment, xformat(HOOK_FD_VARIABLE "=%d", CHILD_LINK_FD));
	free(link);
	free(found);
	return linked;
}

static bool assigns(const char *variable, const char *name)
{
	return strncmp(variable, name, strlen(name)) == 0 && variable[strlen(name)] == '=';
}

/* A second address would open the server to others, and a user's settings are unchecked flags. */
static void inherit_environment(struct words *environment, const struct server *server, bool hooked)
{
	for (char **variable = environ; *variable; variable++)
		if (!assigns(*variable, "LLAMA_ARG_HOST") &&
		    !assigns(*variable, "XDG_CONFIG_HOME") &&
		    !(hooked && assigns(*variable, "LD_PRELOAD")))
			words_add(environment, xstrdup(*variable));
	words_add(environment, xformat("XDG_CONFIG_HOME=%s", server->alias));
}

bool server_start(struct server *server, const struct model *model, const struct hook *hook,
                  struct error *error)
{
	struct words argv = {0}, environment = {0};

	server_stop(server);
	server->exited = server->crashed = server->blames_template = server->complained = false;
	*server->complaint = '\0';
	unlink(server->socket);
	inherit_environment(&environment, server, hook != NULL);
	if (server_command_build(&argv, server->program, model, server->alias, error) &&
	    (!hook || add_hook(&environment, server, error))) {
		/* In our group, the worker counts its CPU time, and ends it with us. */
		const struct child_spec spec = {
			.argv = argv.items,
			.environment = environment.items,
			.link = hook ? hook->fd : 0,
			.joins_group = true,
			.orphan_signal = SIGKILL,
			.line = on_line,
			.exited = on_exited,
			.context = server,
		};

		server->child = child_spawn(server->loop, &spec, error);
	}
	words_finish(&argv);
	words_finish(&environment);
	return server->child != NULL;
}

bool server_await(const struct server *server)
{
	struct refusal loading;

	while (!server->exited) {
		json_t *health = server_ask(server->socket, "/health", NULL, &loading);

		if (health) {
			json_decref(health);
			return true;
		}
		usleep(HEALTH_PERIOD_MICROSECONDS);
	}
	return false;
}

void server_stop(struct server *server)
{
	child_destroy(server->child);
	server->child = NULL;
	server->exited = true;
}

void server_explain(const struct server *server, struct error *error)
{
	error_format(error, "llama-server %s%s%s", server->how, *server->complaint ? ": " : "",
	             server->complaint);
}
