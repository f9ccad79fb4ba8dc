#include "cluster/member.h"
#include "base/endpoint.h"
#include "trust/issuer.h"

#include <string.h>

static void fall_back(const char **setting, const char *value)
{
	if (!*setting)
		*setting = value;
}

static bool prepare_worker(struct member_setup *setup, struct settings *settings,
                           struct error *error)
{
	const struct join *join = &setup->join;

	if (join->advertise) {
		if (!net_parse(join->advertise, "0", &setup->advertised, error))
			return fail_within(error, "%s", settings->join);
		settings->member.host = setup->advertised.host;
		fall_back(&settings->data_advertise, join->advertise);
	}
	fall_back(&settings->data_listen, join->listen);
	fall_back(&settings->data_listen, "none");
	settings->member.labels = join->labels;
	return true;
}

bool member_prepare(struct member_setup *setup, struct settings *settings, enum member_kind kind,
                    struct error *error)
{
	struct join *join = &setup->join;
	struct host_port nats;

	*setup = (struct member_setup){0};
	if (!settings->join)
		return fail(error, "give --join, the file that `kvyard %s` wrote",
		            kind == MEMBER_FRONTEND ? "init" : "node add");
	if (!join_read(settings->join, kind, join, error))
		return false;
	fall_back(&settings->encryption, join->encryption);
	fall_back(&settings->nats_url, join->login.url);
	join->login.url = settings->nats_url;
	if (!encryption_check(settings, error) ||
	    !join_check_nats(settings->nats_url, settings, &nats, error))
		return false;
	settings->member.name = join->name;
	setup->route = net_route_to(&nats);
	settings->member.route = setup->route ? setup->route : "127.0.0.1";
	if (strcmp(join->name, JOIN_FRONTEND) != 0)
		return prepare_worker(setup, settings, error);
	setup->staging_listen = issuer_listen_address(nats.host, "0");
	fall_back(&settings->staging_listen, setup->staging_listen);
	fall_back(&settings->listen, join->listen);
	fall_back(&settings->listen, "127.0.0.1:0");
	return true;
}

char *member_directory(const struct settings *settings)
{
	if (settings->dir && *settings->dir)
		return xstrdup(settings->dir);

	const char *dot = strrchr(settings->join, '.');

	return dot && strcmp(dot, ".join") == 0
	               ? xformat("%.*s", (int)(dot - settings->join), settings->join)
	               : xformat("%s.state", settings->join);
}

void member_finish(struct member_setup *setup)
{
	join_finish(&setup->join);
	free(setup->route);
	free(setup->staging_listen);
}
