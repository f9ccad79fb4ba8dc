#include "cluster/plan.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/net.h"
#include "cluster/document.h"
#include "cluster/join.h"

#include <string.h>
#include <unistd.h>

#define KIND "kvyard_cluster"
#define DEFAULT_WORKERS 2

static const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static json_t *object_at(json_t *object, const char *key)
{
	if (!json_is_object(json_object_get(object, key)))
		json_object_set_new(object, key, json_object());
	return json_object_get(object, key);
}

static const char *secret_at(json_t *object, const char *key, const char *prefix)
{
	if (json_string_length(json_object_get(object, key)) == 0) {
		char *secret = random_secret(prefix);

		json_object_set_new(object, key, json_string(secret));
		free(secret);
	}
	return text_at(object, key);
}

/* Members 0 and 1 are the frontend and NATS; the workers follow. */
static const char *member_name(size_t member, char name[MEMBER_NAME_SIZE])
{
	snprintf(name, MEMBER_NAME_SIZE, "w%zu", member - 1);
	return member == 0 ? PLAN_FRONTEND : member == 1 ? PLAN_NATS : name;
}

/* Every socket stays open until all are chosen, the earlier addresses first, so that none repeats.
 */
static bool choose_addresses(struct plan *plan, const char *listen, struct error *error)
{
	json_t *addresses = object_at(plan->document, "addresses");
	size_t count = plan->workers + 2;
	int *sockets = xcalloc(count, sizeof(*sockets));
	char name[MEMBER_NAME_SIZE];
	bool chosen = true;

	for (size_t i = 0; i < count; i++) {
		const char *wanted =
			i == 0 && listen ? listen : text_at(addresses, member_name(i, name));

		sockets[i] = wanted && chosen ? net_listen_loopback(wanted, error) : -1;
		if (i == 0 && listen && sockets[i] < 0)
			chosen = fail_within(error, "--listen (KVYARD_LISTEN)");
	}
	for (size_t i = 0; i < count && chosen; i++) {
		if (sockets[i] < 0)
			sockets[i] = net_listen_loopback("127.0.0.1:0", error);
		chosen = sockets[i] >= 0;
		char *address = net_bound_address(sockets[i]);
		json_object_set_new(addresses, member_name(i, name), json_string(address));
		free(address);
	}
	for (size_t i = 0; i < count; i++)
		if (sockets[i] >= 0)
			close(sockets[i]);
	free(sockets);
	return chosen;
}

static json_t *worker_permissions(const char *node)
{
	json_t *publish = json_array();
	json_t *subscribe = json_array();

	for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
		if (topic_is_sent_by(topic, MEMBER_WORKER))
			json_array_append_new(publish,
			                      json_string(subject_for(topic, "*", node).text));
		if (topic_is_heard_by(topic, MEMBER_WORKER))
			json_array_append_new(subscribe,
			                      json_string(subject_for(topic, node, "*").text));
	}
	return json_pack("{s:o,s:o}", "publish", publish, "subscribe", subscribe);
}

static bool admit(struct plan *plan, const char *member, json_t *users, struct error *error)
{
	bool is_frontend = strcmp(member, PLAN_FRONTEND) == 0;
	char *url = xformat("nats://%s", plan_address(plan, PLAN_NATS));
	char *path = xformat("%s/%s.join", plan->directory, member);
	const struct join join = {
		.login = {url, member,
	                  secret_at(object_at(plan->document, "passwords"), member, "nats-")},
		.admin_key = is_frontend ? plan_admin_key(plan) : NULL,
		.listen = is_frontend ? plan_address(plan, member) : NULL,
	};

	json_array_append_new(users, json_pack("{s:s,s:s,s:o*}", "user", member, "password",
	                                       join.login.password, "permissions",
	                                       is_frontend ? NULL : worker_permissions(member)));
	bool written = join_write(path, &join, error);
	free(path);
	free(url);
	return written;
}

static bool write_files(struct plan *plan, struct error *error)
{
	json_t *users = json_array();
	/* nats-server's configuration language takes JSON. */
	json_t *config = json_pack("{s:s,s:{s:s},s:{s:o},s:b}", "listen",
	                           plan_address(plan, PLAN_NATS), "jetstream", "store_dir",
	                           PLAN_NATS, "authorization", "users", users, "logtime", false);
	char *path = xformat("%s/" PLAN_NATS_CONFIG, plan->directory);
	bool written = admit(plan, PLAN_FRONTEND, users, error);
	char name[MEMBER_NAME_SIZE];

	for (size_t i = 0; i < plan->workers && written; i++)
		written = admit(plan, member_name(i + 2, name), users, error);
	written = written && document_write(path, config, error) &&
	          document_write(plan->path, plan->document, error);
	json_decref(config);
	free(path);
	return written;
}

bool plan_prepare(struct plan *plan, const char *directory, size_t workers, const char *listen,
                  struct error *error)
{
	plan->directory = directory;
	plan->path = xformat("%s/cluster.json", directory);
	plan->document = access(plan->path, F_OK) == 0 ? document_read(plan->path, KIND, error)
	                                               : document_new(KIND);
	if (!plan->document)
		return false;
	const json_t *earlier = json_object_get(plan->document, "workers");
	if (workers == PLAN_AS_BEFORE)
		workers = earlier ? (size_t)json_integer_value(earlier) : DEFAULT_WORKERS;
	if (workers > PLAN_MAX_WORKERS)
		return fail(error, "%s asks for more than %d workers", plan->path,
		            PLAN_MAX_WORKERS);
	plan->workers = workers;
	json_object_set_new(plan->document, "workers", json_integer((json_int_t)workers));
	secret_at(plan->document, "admin_key", "kvy-admin-");
	return choose_addresses(plan, listen, error) && write_files(plan, error);
}

void plan_finish(struct plan *plan)
{
	json_decref(plan->document);
	free(plan->path);
}

const char *plan_address(const struct plan *plan, const char *member)
{
	return text_at(json_object_get(plan->document, "addresses"), member);
}

const char *plan_admin_key(const struct plan *plan)
{
	return text_at(plan->document, "admin_key");
}

const char *plan_api_key(const struct plan *plan)
{
	return text_at(plan->document, "api_key");
}

bool plan_set_api_key(struct plan *plan, const char *key, struct error *error)
{
	json_object_set_new(plan->document, "api_key", json_string(key));
	return document_write(plan->path, plan->document, error);
}
