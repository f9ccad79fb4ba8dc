/* The checks that the admin key allows: of the frontend, the workers and their replicas. */
#include "base/file.h"
#include "cli/admin.h"
#include "cli/doctor.h"
#include "link/channel.h"
#include "link/member.h"
#include "loop/pool.h"

#include <string.h>

#define DIAL_TIMEOUT (5 * SECOND)
#define DIAL_THREADS 64

struct peer_dial {
	const struct settings *settings;
	const json_t *node;
	bool reached;
	struct error error;
};

static bool is_offline(const json_t *node)
{
	return strcmp(text_of(node, "state"), "offline") == 0;
}

static void dial(void *context)
{
	struct peer_dial *peer = context;
	const struct link_timeout timeout = {.deadline = clock_now() + DIAL_TIMEOUT};
	struct address address;
	struct link link;

	peer->reached = member_address(text_of(peer->node, "data_url"), peer->settings, &address,
	                               &peer->error) &&
	                channel_open(&link, &address, &timeout, &peer->error) == KVY_OK;
	if (peer->reached)
		channel_break(&link);
}

static void note_peer(struct doctor *doctor, const struct peer_dial *peer)
{
	const char *name = text_of(peer->node, "name");
	const char *url = text_of(peer->node, "data_url");
	const char *version = text_of(peer->node, "version");

	if (is_offline(peer->node))
		doctor_note(doctor, FINDING_WARNING, "peer",
		            "run `kvyard doctor --join` on its host, or `kvyard node rm` it",
		            "%s is offline", name);
	else if (!*url)
		doctor_note(doctor, FINDING_OK, "peer", NULL,
		            "%s has no inbound port, so nobody pulls its blocks", name);
	else if (peer->reached)
		doctor_note(doctor, FINDING_OK, "peer", NULL, "%s answers at %s", name, url);
	else
		doctor_note(doctor, FINDING_PROBLEM, "peer",
		            "let this host through to that port, or correct the node's "
		            "--data-advertise; "
		            "one that cannot be reached takes --data-listen none",
		            "cannot reach %s at %s: %s", name, url, peer->error.message);
	if (!is_offline(peer->node) && strcmp(version, KVYARD_VERSION) != 0)
		doctor_note(doctor, FINDING_WARNING, "version", FIX_VERSION,
		            "this is kvyard " KVYARD_VERSION ", and %s is %.40s", name, version);
}

static void dial_all(struct doctor *doctor, const json_t *nodes)
{
	size_t count = json_array_size(nodes);
	struct peer_dial *peers = xcalloc(count + 1, sizeof(*peers));
	struct loop *loop = loop_create();
	struct pool *pool = pool_create(loop, DIAL_THREADS, count + 1);

	for (size_t i = 0; i < count; i++) {
		peers[i].settings = &doctor->call->settings;
		peers[i].node = json_array_get(nodes, i);
		if (!is_offline(peers[i].node) && *text_of(peers[i].node, "data_url"))
			pool_submit(pool, dial, NULL, &peers[i]);
	}
	pool_destroy(pool);
	loop_destroy(loop);
	for (size_t i = 0; i < count; i++)
		note_peer(doctor, &peers[i]);
	free(peers);
}

static void check_trouble(struct doctor *doctor)
{
	struct error error;
	json_t *status = admin_ask(doctor->call, "status", NULL, NULL, &error);

	if (status)
		doctor_note_trouble(doctor, text_of(status, "trouble"));
	else
		doctor_note(doctor, FINDING_WARNING, "jetstream", NULL,
		            "cannot ask the frontend: %s", error.message);
	json_decref(status);
}

static void check_reuse(struct doctor *doctor)
{
	struct error error;
	json_t *models = admin_ask(doctor->call, "models", NULL, NULL, &error);
	json_t *model, *replica;
	size_t i, j;

	if (!models)
		doctor_note(doctor, FINDING_WARNING, "reuse", NULL, "cannot list the models: %s",
		            error.message);
	json_array_foreach (models, i, model)
		json_array_foreach (json_object_get(model, "replicas"), j, replica)
			if (*text_of(replica, "no_reuse"))
				doctor_note(doctor, FINDING_WARNING, "reuse",
				            "read `kvyard model logs`, or give that worker another "
				            "--llama-server",
				            "model %s serves without the block store on %s: %s",
				            text_of(model, "name"), text_of(replica, "node"),
				            text_of(replica, "no_reuse"));
	json_decref(models);
}

/* With no certificate of its own: that of a join file may be older than what its worker now has. */
static struct tls *trust_cluster(const struct doctor *doctor, struct error *error)
{
	const char *path = doctor->call->settings.ca;
	char *read = path ? file_read(path, MIB, NULL, error) : NULL;
	const char *authority = doctor->join ? doctor->join->identity.authority : read;
	struct tls *tls =
		read || !path ? tls_create(&(struct tls_identity){.authority = authority}, error)
			      : NULL;

	free(read);
	return tls;
}

void doctor_check_peers(struct doctor *doctor)
{
	struct settings *settings = &doctor->call->settings;
	struct error error;

	if (!settings->url || !settings->admin_key) {
		doctor_note(doctor, FINDING_SKIPPED, "peer", NULL,
		            "set KVYARD_URL and KVYARD_ADMIN_KEY to check the way to each worker");
		return;
	}
	settings->tls = trust_cluster(doctor, &error);

	json_t *nodes = settings->tls ? admin_ask(doctor->call, "nodes", NULL, NULL, &error) : NULL;

	if (nodes) {
		doctor_note(doctor, FINDING_OK, "admin", NULL, "%s takes the admin key",
		            settings->url);
		check_trouble(doctor);
		dial_all(doctor, nodes);
		check_reuse(doctor);
	} else {
		doctor_note(doctor, FINDING_PROBLEM, "admin",
		            "see that a frontend runs, and source the cluster's env file again",
		            "%s", error.message);
	}
	json_decref(nodes);
	tls_destroy(settings->tls);
}
