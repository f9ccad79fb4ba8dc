/* Any HTTP server: a command that the worker starts, or the URL of one that someone else runs. */
#include "worker/engines/engine_ops.h"

static bool launch_command(struct launch *launch, const struct launch_order *order,
                           struct error *error)
{
	const Kvy__Server *server = order->spec->server;
	const Kvy__Variant *command = engine_command_for(server, order->resources);
	char port[16];

	if (!command || command->n_words == 0)
		return fail(error, "it has no command for this node's labels");
	int number = launcher_reserve_port(&launch->port_lock, error);
	if (!number)
		return false;
	snprintf(port, sizeof(port), "%d", number);
	launch->url = xformat("http://127.0.0.1:%s", port);
	launch_in_workspace(launch, order->launcher);
	launch_expand(&launch->command.argv, command->words, command->n_words, order, port);
	launch_expand(&launch->command.stop, server->stop, server->n_stop, order, port);
	for (size_t i = 0; order->staged && staging_entry(order->staged, i); i++)
		launcher_share_files(order->launcher, staging_entry(order->staged, i));
	return true;
}

static bool prepare_launch(struct launch *launch, const struct launch_order *order,
                           struct error *error)
{
	const Kvy__Server *server = order->spec->server;

	launch->ready_path = xstrdup(server->ready_path);
	if (!*server->url)
		return launch_command(launch, order, error);
	launch->url = xstrdup(server->url);
	if (*server->url_key)
		launch->authorization = xformat("Authorization: Bearer %s", server->url_key);
	return true;
}

const struct engine_ops generic_engine_ops = {.launch = prepare_launch};
