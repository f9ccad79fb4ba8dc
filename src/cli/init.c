#include "cluster/init.h"
#include "cli/admin.h"
#include "cluster/bootstrap.h"

#define AT(field) offsetof(struct init_options, field)

static const struct flag flags[] = {
	{"frontend", FLAG_LIST, AT(frontends),
         .help = "HOST[:PORT] at which clients reach the API; repeat it for each name "
                 "(default 127.0.0.1:8080)"},
	{"nats", FLAG_LIST, AT(nats),
         .help = "HOST[:PORT] at which members reach a new NATS server; one or three "
                 "(default: the first frontend's host, port 4222)"},
	{"nats-listen", FLAG_LIST, AT(nats_listen),
         .help = "HOST:PORT where each of those listens, if a port-forward makes that differ"},
	{"nats-route", FLAG_LIST, AT(nats_routes),
         .help = "HOST:PORT at which three servers reach each other (default: their ports + 2000)"},
	{"nats-url", FLAG_TEXT, AT(nats_url),
         .help = "URLs of a NATS deployment that exists, separated by commas"},
	{"nats-ca", FLAG_TEXT, AT(nats_ca), .help = "The CA of that deployment, in PEM"},
	{"nats-creds", FLAG_TEXT, AT(nats_creds),
         .help = "The frontends' .creds file, if that deployment uses JWTs"},
	{0},
};

static void print_steps(const char *directory, const json_t *report)
{
	json_t *server;
	size_t i;

	printf("Wrote the cluster's files to %s. They hold its secrets.\n\n", directory);
	print_nats_user(report);
	json_array_foreach (json_object_get(report, "nats"), i, server)
		printf("On the host of %s, in its copy of %s/%s:\n  nats-server -c " NATS_CONFIG
		       "\n",
		       json_string_value(server), directory, json_string_value(server));
	printf("On each frontend:\n  kvyard frontend --join %s/frontend.join\n"
	       "Then, for each worker:\n  . %s/env; kvyard node add NAME\n",
	       directory, directory);
}

static bool run(struct invocation *call, struct error *error)
{
	if (!call->settings.dir || !*call->settings.dir)
		return fail(error, "give --dir, the directory for the cluster's files");
	json_t *report = init_cluster(&call->settings, call->options, error);
	if (!report)
		return false;
	if (call->json)
		cli_print_json(json_incref(report));
	else
		print_steps(call->settings.dir, report);
	json_decref(report);
	return true;
}

const struct command command_init = {
	.name = "init",
	.summary = "Write the CA, credentials and NATS configuration of a cluster of many hosts",
	.example = "kvyard init --dir prod --frontend api.example --nats "
		   "n1.example,n2.example,n3.example",
	.roles = ROLE_STATEFUL | ROLE_NETWORK,
	.flags = flags,
	.options_size = sizeof(struct init_options),
	.run = run,
};
