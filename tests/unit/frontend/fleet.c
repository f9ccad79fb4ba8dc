#include "fleet.h"
#include "base/message.h"
#include "frontend/policy/update.h"
#include "model/budget.h"
#include "model/room.h"

#include <stdio.h>

#define SELF "f1"

struct records records;
struct cluster cluster;
kvy_time now;
static uint64_t last_revision;

void fleet_start(void)
{
	now = HOUR;
	cluster_init(&cluster, &records, SELF, now);
	pass_time(3 * SECOND, NULL);
}

void fleet_finish(void)
{
	cluster_finish(&cluster);
	records_finish(&records);
}

const struct record *put(enum record_kind kind, const char *name, const char *node,
                         const void *value)
{
	struct record *record = records_at(&records, record_key_of(kind, name, node).text);
	void *earlier = records_set(&records, record, value ? message_clone(value) : NULL,
	                            ++last_revision, now);

	cluster_hear_record(&cluster, record);
	message_free(earlier);
	return record;
}

static struct digest digest_for(const char *revision)
{
	return digest_of(revision, strlen(revision));
}

Kvy__Model *make_model(const char *revision, uint64_t gib)
{
	char name[] = {revision[0], '\0'};
	struct digest digest = digest_for(revision);
	Kvy__ModelSpec spec = KVY__MODEL_SPEC__INIT;
	Kvy__Policy policy = KVY__POLICY__INIT;
	Kvy__Model made = KVY__MODEL__INIT;

	spec.name = name;
	spec.path = (char *)revision;
	spec.memory = gib * GIB;
	made.spec = &spec;
	made.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	made.policy = model(name) ? model(name)->policy : &policy;
	return message_clone(&made);
}

Kvy__Model *model(const char *name)
{
	return records_value(&records, RECORD_MODEL, name, NULL);
}

Kvy__Model *add_model(const char *revision, uint64_t gib, struct error *error)
{
	Kvy__Model *wanted = make_model(revision, gib);
	struct error ignored;
	Kvy__Model *record = update_begin(&cluster, model(wanted->spec->name), wanted, now,
	                                  error ? error : &ignored);
	Kvy__Model *stored =
		record ? put(RECORD_MODEL, wanted->spec->name, NULL, record)->value : NULL;

	message_free(record);
	message_free(wanted);
	return stored;
}

const struct record *put_job(const char *node, const char *revision, const char *error)
{
	char name[] = {revision[0], '\0'};
	struct digest digest = digest_for(revision);
	Kvy__Job job = KVY__JOB__INIT;

	job.model = name;
	job.node = (char *)node;
	job.owner = SELF;
	if (error) {
		job.error = (char *)error;
		job.failures = 1;
		job.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	}
	return put(RECORD_JOB, name, node, &job);
}

static Kvy__Replica *make_replica(const struct fake_replica *fake)
{
	char name[] = {fake->revision[0], '\0'};
	struct digest digest = digest_for(fake->revision);
	Kvy__Budget budget = budget_for(fake->gib * GIB, 0);
	Kvy__Load load = KVY__LOAD__INIT;
	Kvy__Replica replica = KVY__REPLICA__INIT;

	load.slots = 2;
	load.requests = fake->requests;
	load.capacity = fake->capacity;
	replica.recent_tenants = (uint64_t *)&fake->recent_tenant;
	replica.n_recent_tenants = fake->recent_tenant != 0;
	replica.model = name;
	replica.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	replica.phase = fake->phase;
	replica.memory = fake->gib * GIB;
	replica.idle_ms = fake->idle_ms;
	replica.health = fake->health;
	replica.order_revision = fake->order_revision;
	replica.budget = &budget;
	replica.load = &load;
	return message_clone(&replica);
}

Kvy__Heartbeat *make_heartbeat(const char *node, const struct fake_replica *replicas)
{
	Kvy__Replica *list[MAX_REPLICAS];
	Kvy__Resources resources = KVY__RESOURCES__INIT;
	Kvy__Heartbeat heartbeat = KVY__HEARTBEAT__INIT;
	Kvy__Node member = KVY__NODE__INIT;

	member.name = (char *)node;
	if (!records_value(&records, RECORD_NODE, node, NULL))
		put(RECORD_NODE, node, NULL, &member);
	resources.memory = NODE_GIB * GIB;
	resources.has_builtin = true;
	resources.labels = &member.name;
	resources.n_labels = 1;
	heartbeat.boot = heartbeat.instance = 1;
	heartbeat.resources = &resources;
	heartbeat.replicas = list;
	while (replicas && replicas->revision)
		list[heartbeat.n_replicas++] = make_replica(replicas++);
	Kvy__Heartbeat *made = message_clone(&heartbeat);
	for (size_t i = 0; i < heartbeat.n_replicas; i++)
		message_free(list[i]);
	return made;
}

struct node *hear(const char *node, const struct fake_replica *replicas)
{
	Kvy__Heartbeat *heartbeat = make_heartbeat(node, replicas);

	now += MILLISECOND;
	return cluster_hear_heartbeat(&cluster, node, heartbeat, now);
}

void pass_time(kvy_duration duration, const char *silent)
{
	for (kvy_time end = now + duration; now < end;) {
		now = end - now > SECOND ? now + SECOND : end;
		cluster_hear_beacon(&cluster, SELF, now);
		NODES_EACH (node, &cluster)
			if (!silent || strcmp(silent, node->name) != 0)
				cluster_hear_heartbeat(&cluster, node->name,
				                       message_clone(node->heartbeat), now);
		cluster_tick(&cluster, &(struct nats_status){.connected = true}, now);
	}
}

const char *carry_out(struct actions *actions)
{
	static char text[1024];
	size_t length = 0;

	text[0] = '\0';
	for (size_t i = 0; i < actions->count; i++) {
		const struct action *action = &actions->items[i];
		const char *verb = action->goal == GOAL_LOAD ? "load" : "unload";

		if (action->kind != ACTION_WRITE_MODEL)
			length += (size_t)snprintf(text + length, sizeof(text) - length,
			                           "%s%s %s on %s", length ? ", " : "",
			                           action->kind == ACTION_RECORD_CRASH ? "crash"
			                                                               : verb,
			                           action->model, action->node->name);
	}
	for (size_t i = 0; i < actions->count; i++)
		if (actions->items[i].record)
			put(RECORD_MODEL, actions->items[i].record->spec->name, NULL,
			    actions->items[i].record);
	actions_finish(actions);
	return text;
}
