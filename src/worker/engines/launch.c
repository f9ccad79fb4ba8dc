#include "worker/engines/launch.h"
#include "worker/engines/engine_ops.h"
#include "worker/engines/environment.h"

#include <string.h>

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
void launch_expand(struct words *out, char *const *words, size_t count,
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

void launch_in_workspace(struct launch *launch, const struct launcher *launcher)
{
	launch->command.directory = launcher->workspace;
	launch->command.user = launcher->has_user ? &launcher->user : NULL;
}

bool launch_engine(struct launch *launch, const struct launch_order *order, struct error *error)
{
	launch->ops = engine_ops_for(order->spec, order->resources);
	environment_build(&launch->command.environment, order);
	return launch->ops->launch(launch, order, error);
}

void launch_install(struct launch *launch, const struct launch_order *order)
{
	const Kvy__Server *server = order->spec->server;

	launch->ops = &generic_engine_ops;
	environment_build(&launch->command.environment, order);
	launch_in_workspace(launch, order->launcher);
	launch_expand(&launch->command.argv, server->install, server->n_install, order, NULL);
}

struct http_call *launch_call(const struct launch *launch, struct http_client *http,
                              const char *path, struct http_call_spec spec)
{
	char *url = xformat("%s%s", launch->url, path);
	struct words headers = {0};

	if (launch->authorization)
		words_add(&headers, xstrdup(launch->authorization));
	for (const char *const *header = spec.headers; header && *header; header++)
		words_add(&headers, xstrdup(*header));
	spec.url = url;
	spec.unix_socket = launch->unix_socket;
	spec.headers = (const char *const *)headers.items;
	struct http_call *call = http_call_start(http, &spec);
	words_finish(&headers);
	free(url);
	return call;
}

void launch_finish(struct launch *launch)
{
	if (launch->ops && launch->ops->finish)
		launch->ops->finish(launch);
	launcher_close(&launch->port_lock);
	launcher_close(&launch->command.link);
	words_finish(&launch->command.argv);
	words_finish(&launch->command.stop);
	words_finish(&launch->command.environment);
	free(launch->url);
	free(launch->ready_path);
	free(launch->unix_socket);
	free(launch->authorization);
	*launch = (struct launch){0};
}
