/* The checks of the way to NATS, to a frontend and to the workers. */
#include "base/file.h"
#include "base/message.h"
#include "base/units.h"
#include "base/words.h"
#include "bus/probe.h"
#include "cli/admin.h"
#include "cli/doctor.h"
#include "link/channel.h"
#include "link/member.h"
#include "loop/pool.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define NOTABLE_SKEW_SECONDS 30
#define HARMFUL_SKEW_SECONDS 3600 /* new certificates are dated back by this much */
#define DIAL_TIMEOUT (5 * SECOND)
#define DIAL_THREADS 64

#define FIX_CLOCK "set this host's clock and the frontend's, as with `timedatectl set-ntp true`"
#define FIX_VERSION "run one version of kvyard on every host"

static void check_join_file(struct doctor *doctor)
{
	const char *path = doctor->call->settings.join;
	struct error error;
	struct stat file;
	struct tls *tls = tls_create(&doctor->join->identity, &error);

	if (!tls)
		doctor_note(doctor, FINDING_PROBLEM, "join-file",
		            "write a new one with `kvyard node add NAME --replace`", "%s: %s", path,
		            error.message);
	else if (stat(path, &file) == 0 && file.st_mode & S_IROTH)
		doctor_note(doctor, FINDING_WARNING, "join-file", "chmod o-r it",
		            "every user of this host can read the keys in %s", path);
	else
		doctor_note(doctor, FINDING_OK, "join-file", NULL, "%s is that of %s", path,
		            doctor->join->name);
	tls_destroy(tls);
}

static void check_beacon(struct doctor *doctor, const Kvy__Beacon *beacon, time_t heard)
{
	double skew = difftime(heard, beacon->time);
	double size = fmin(fabs(skew), INT32_MAX);
	bool same = strcmp(beacon->version, KVYARD_VERSION) == 0;

	if (size < NOTABLE_SKEW_SECONDS)
		doctor_note(doctor, FINDING_OK, "clock", NULL, "it agrees with the frontend's");
	else
		doctor_note(doctor, size < HARMFUL_SKEW_SECONDS ? FINDING_WARNING : FINDING_PROBLEM,
		            "clock", FIX_CLOCK, "it is %s %s the frontend's",
		            format_duration((kvy_duration)size * SECOND).text,
		            skew > 0 ? "ahead of" : "behind");
	doctor_note(
		doctor, same ? FINDING_OK : FINDING_WARNING, "version", same ? NULL : FIX_VERSION,
		"this is kvyard " KVYARD_VERSION ", and the frontend is %.40s", beacon->version);
}

static void note_server(struct doctor *doctor, const char *url, enum probe_verdict verdict,
                        const char *why)
{
	if (verdict == PROBE_JOINED)
		doctor_note(doctor, FINDING_OK, "nats", NULL, "%s takes these credentials", url);
	else if (verdict == PROBE_UNREACHABLE)
		doctor_note(
			doctor, FINDING_PROBLEM, "nats",
			"start nats-server there and let this host through to its port, or give "
			"--nats-url",
			"cannot reach %s: %s", url, why);
	else if (verdict == PROBE_NO_JETSTREAM)
		doctor_note(doctor, FINDING_PROBLEM, "nats",
		            "enable JetStream for the account, and run a majority of the servers",
		            "%s: %s", url, why);
	else if (strstr(why, "clock"))
		doctor_note(doctor, FINDING_PROBLEM, "clock", FIX_CLOCK, "%s: %s", url, why);
	else
		doctor_note(doctor, FINDING_PROBLEM, "credentials", NULL, "%s: %s", url, why);
}

void doctor_check_membership(struct doctor *doctor)
{
	const struct join *join = doctor->join;
	enum member_kind kind =
		strcmp(join->name, JOIN_FRONTEND) == 0 ? MEMBER_FRONTEND : MEMBER_WORKER;
	struct bus_login login = join->login;
	struct words urls = {0};
	Kvy__Beacon *beacon = NULL;
	time_t heard = 0;
	bool joined = false;

	check_join_file(doctor);
	words_add_list(&urls, join->login.url);
	for (size_t i = 0; i < urls.count; i++) {
		struct error why = {""};

		login.url = urls.items[i];
		enum probe_verdict verdict =
			bus_probe(&login, kind, join->name, beacon ? NULL : &beacon, &why);
		if (beacon && !heard)
			heard = time(NULL);
		joined |= verdict == PROBE_JOINED;
		note_server(doctor, login.url, verdict, why.message);
	}
	if (beacon)
		check_beacon(doctor, beacon, heard);
	else if (joined)
		doctor_note(
			doctor, kind == MEMBER_WORKER ? FINDING_PROBLEM : FINDING_WARNING,
			"frontend", "start one with `kvyard frontend`",
			"none is heard on NATS, so the clock and the version were not compared");
	message_free(beacon);
	words_finish(&urls);
}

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
