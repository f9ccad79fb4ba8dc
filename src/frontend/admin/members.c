/* The calls that change which nodes are in the cluster. */
#include "base/net.h"
#include "base/text.h"
#include "base/words.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/input.h"
#include "frontend/control/revocations.h"
#include "trust/issuer.h"

#define REVOCATION_TIMEOUT (10 * SECOND)

/* A node that is being added. */
struct new_node {
	Kvy__Node record;
	struct join join;
	struct words labels;
	struct host_port address;
	struct nats_user user;
	char *label_list, *listen, *key, *certificate;
};

static bool read_name(struct operation *operation)
{
	if (!operation_read_name(operation, "node"))
		return false;
	const char *name = text_lower(operation->name);
	if (member_name_is_valid(name) && strcmp(name, JOIN_FRONTEND) != 0 &&
	    strcmp(name, "nats") != 0)
		return true;
	operation_fail(operation, 400,
	               "'%s' cannot name a node: use up to %d letters, digits, '-' and '_', other "
	               "than 'frontend' and 'nats'",
	               name, MEMBER_NAME_SIZE - 1);
	return false;
}

const Kvy__Node *admin_find_node(struct operation *operation)
{
	if (!read_name(operation))
		return NULL;
	const Kvy__Node *found = cluster_member(operation->cluster, operation->name);
	if (found)
		json_object_set_new(operation->result, "name", json_string(found->name));
	else
		operation_fail(operation, 404, "there is no node named '%s'; see `kvyard node ls`",
		               operation->name);
	return found;
}

static void await_revocation(struct operation *operation)
{
	bool enforced = revocations_are_enforced(operation->control->revocations);

	if (!enforced && operation->control->join->nats_secret &&
	    clock_now() - operation->started < REVOCATION_TIMEOUT)
		return;
	json_object_set_new(operation->result, "revoked_in_nats", json_boolean(enforced));
	operation_succeed(operation);
}

/* Writes the record, with the credentials of the one before it among its revocations. */
static void supersede(struct operation *operation, Kvy__Node record)
{
	const struct cluster *cluster = operation->cluster;
	const Kvy__Node *old = records_value(cluster->records, RECORD_NODE, operation->name, NULL);
	bool revokes = old && !old->removed;
	struct error error;

	if (revokes &&
	    !credentials_may_revoke(cluster->records, &cluster->credentials, old, &error)) {
		operation_fail(operation, 409, "%s", error.message);
		return;
	}
	record.name = operation->name;
	credentials_supersede(&cluster->credentials, old, &record);
	if (revokes)
		json_object_set_new(operation->result, "revoked", json_string(old->nats_user));
	operation_write(operation, RECORD_NODE, &record,
	                revokes ? await_revocation : operation_succeed);
	free(record.revoked);
	free(record.revoked_editions);
}

/* The host goes into the node's certificates, where a member's name would let it pose as that. */
static bool check_advertised(const char *host, struct error *error)
{
	if (net_is_wildcard(host))
		return fail(error, "--advertise takes the host that others dial, not %s", host);
	return !strstr(host, TLS_MEMBER_SUFFIX) ||
	       fail(error,
	            "names under " TLS_MEMBER_SUFFIX " are the cluster's own, so --advertise "
	            "needs another");
}

/* A node needs a reachable port only where the cluster spans hosts. Any free one will do. */
static bool read_address(struct new_node *new_node, const struct operation *operation,
                         struct error *error)
{
	struct join *join = &new_node->join;
	const char *listen = NULL;
	bool secure;

	if (!input_text(operation->input, "advertise", &join->advertise, error) ||
	    !input_text(operation->input, "listen", &listen, error))
		return false;
	if (!(join->advertise
	              ? net_parse(join->advertise, "0", &new_node->address, error) &&
	                        check_advertised(new_node->address.host, error)
	              : join_nats_address(join->login.url, &new_node->address, &secure, error)))
		return false;
	if (listen && strcmp(listen, "none") != 0 &&
	    !net_parse(listen, NULL, &(struct host_port){0}, error))
		return false;
	if (join->advertise)
		new_node->record.host = new_node->address.host;
	join->listen = new_node->listen =
		listen ? xstrdup(listen)
		       : issuer_listen_address(new_node->address.host,
	                                       join->advertise ? new_node->address.port : "0");
	return true;
}

static bool make_credentials(struct new_node *new_node, const struct operation *operation,
                             struct error *error)
{
	const struct control *control = operation->control;
	const struct join *own = control->join;
	struct join *join = &new_node->join;
	const char *labels = NULL;

	*join = (struct join){
		.name = operation->name, .login = own->login, .encryption = own->encryption};
	join->login.url = json_string_value(json_object_get(own->document, "nats_url"));
	if (!input_text(operation->input, "labels", &labels, error) ||
	    !words_add_labels(&new_node->labels, labels, error) ||
	    !read_address(new_node, operation, error))
		return false;
	new_node->record.edition = operation->cluster->credentials.edition;
	new_node->user = nats_user_new(own->nats_secret, operation->name, new_node->record.edition);
	new_node->key = key_new();
	new_node->label_list = words_join(new_node->labels.items, new_node->labels.count, ",");
	new_node->record.name = operation->name;
	new_node->record.labels = new_node->labels.items;
	new_node->record.n_labels = new_node->labels.count;
	new_node->record.nats_user = new_node->user.public_key;
	new_node->record.public_key = key_public(new_node->key);
	new_node->certificate = issuer_certify(own, &new_node->record,
	                                       control->settings->certificate_lifetime, error);
	join->labels = new_node->labels.count ? new_node->label_list : NULL;
	join->login.seed = new_node->user.seed;
	join->login.jwt = new_node->user.jwt;
	join->identity = (struct tls_identity){own->identity.authority, new_node->certificate,
	                                       new_node->key};
	return new_node->certificate != NULL;
}

void admin_add_node(struct operation *operation)
{
	const struct cluster *cluster = operation->cluster;
	struct new_node new_node = {.record = KVY__NODE__INIT};
	struct error error;

	if (!read_name(operation))
		return;
	if (cluster_member(cluster, operation->name) &&
	    !json_is_true(json_object_get(operation->input, "replace"))) {
		operation_fail(operation, 409,
		               "there is already a node named '%s'; --replace gives it a new join "
		               "file and revokes the old one",
		               operation->name);
	} else if (!records_value(cluster->records, RECORD_NODE, operation->name, NULL) &&
	           records_count(cluster->records, RECORD_NODE) >= MAX_NODES) {
		operation_fail(operation, 409, "the cluster has its limit of %d node names",
		               MAX_NODES);
	} else if (!cluster_node(cluster, operation->name) &&
	           HASH_COUNT(cluster->nodes) >= MAX_NODES) {
		operation_fail(operation, 409,
		               "this frontend has heard its limit of %d node names since it "
		               "started; restart the frontends",
		               MAX_NODES);
	} else if (!make_credentials(&new_node, operation, &error)) {
		operation_fail(operation, 400, "%s", error.message);
	} else {
		json_object_update_new(
			operation->result,
			json_pack("{s:s,s:o,s:o*}", "name", operation->name, "join",
		                  join_document(&new_node.join), "nats_user",
		                  new_node.user.jwt
		                          ? NULL
		                          : nats_user_entry(&new_node.user, operation->name)));
		supersede(operation, new_node.record);
	}
	words_finish(&new_node.labels);
	nats_user_finish(&new_node.user);
	free(new_node.record.public_key.data);
	free(new_node.label_list);
	free(new_node.listen);
	free(new_node.key);
	free(new_node.certificate);
}

void admin_remove_node(struct operation *operation)
{
	Kvy__Node tombstone = KVY__NODE__INIT;

	tombstone.removed = true;
	if (admin_find_node(operation))
		supersede(operation, tombstone);
}
