#include "frontend/state/cluster.h"

#include <stdio.h>
#include <sys/param.h>

#define OWN_PAUSE (2 * SECOND)
#define DISCOVERY_TIME (2 * SECOND)

void cluster_init(struct cluster *cluster, const struct records *records, const char *name,
                  kvy_time now)
{
	*cluster = (struct cluster){.records = records,
	                            .directory = directory_new(),
	                            .connected = true,
	                            .listening_since = now,
	                            .echoed = now,
	                            .ticked = now};
	snprintf(cluster->name, sizeof(cluster->name), "%s", name);
	RECORDS_EACH (record, records, RECORD_TENANT)
		tenant_index_follow(&cluster->tenants, record);
	cluster->credentials = credentials_count(records);
}

void cluster_finish(struct cluster *cluster)
{
	nodes_finish(cluster);
	peer_frontends_finish(cluster);
	tenant_index_finish(&cluster->tenants);
	token_rates_finish(&cluster->token_rates);
	if (cluster->directory)
		directory_free(cluster->directory);
	free(cluster->trouble);
	free(cluster->events);
}

void cluster_hear_record(struct cluster *cluster, const struct record *record)
{
	if (record->kind == RECORD_TENANT)
		tenant_index_follow(&cluster->tenants, record);
	if (record->kind == RECORD_NODE || record->kind == RECORD_FLOOR)
		cluster->credentials = credentials_count(cluster->records);
	if (record->kind == RECORD_NODE)
		nodes_follow_record(cluster, record);
}

static void note_trouble(struct cluster *cluster, const char *trouble, kvy_time now)
{
	if (!cluster->trouble)
		cluster->trouble_since = now;
	free(cluster->trouble);
	cluster->trouble = trouble ? xstrdup(trouble) : NULL;
}

void cluster_tick(struct cluster *cluster, const struct nats_status *nats, kvy_time now)
{
	/* While this process stood still it could hear nobody, which is not their silence. */
	bool paused = now - cluster->ticked > OWN_PAUSE;

	cluster->connected = nats->connected;
	cluster->disconnected_since = now - nats->disconnected_for;
	note_trouble(cluster, nats->trouble, now);
	if (!nats->connected || now - cluster->echoed > OWN_PAUSE)
		cluster->listening_since = now;
	nodes_tick(cluster, paused, now);
	peer_frontends_tick(cluster, paused, now);
	cluster->ticked = now;
}

bool cluster_is_known(const struct cluster *cluster, kvy_time now)
{
	return now - cluster->listening_since > DISCOVERY_TIME;
}

uint64_t cluster_tenants_revision(const struct cluster *cluster)
{
	return MAX(records_revision(cluster->records, RECORD_TENANT),
	           cluster->credentials.revision);
}

const Kvy__Model *cluster_model(const struct cluster *cluster, const char *name)
{
	return records_value(cluster->records, RECORD_MODEL, name, NULL);
}

const char *model_name_like(const Kvy__Model *model, const char *name)
{
	for (size_t i = 0; i < model->policy->n_aliases; i++)
		if (strcasecmp(model->policy->aliases[i], name) == 0)
			return model->policy->aliases[i];
	return strcasecmp(model->spec->name, name) == 0 ? model->spec->name : NULL;
}

const Kvy__Model *cluster_model_or_alias(const struct cluster *cluster, const char *name)
{
	const Kvy__Model *named = cluster_model(cluster, name);

	if (named)
		return named;
	RECORDS_EACH (record, cluster->records, RECORD_MODEL)
		if (model_name_like(record->value, name))
			return record->value;
	return NULL;
}

void cluster_add_event(struct cluster *cluster, struct node_event event)
{
	cluster->events =
		xreallocarray(cluster->events, cluster->event_count + 1, sizeof(*cluster->events));
	cluster->events[cluster->event_count++] = event;
}
