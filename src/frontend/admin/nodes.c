#include "frontend/admin/admin.h"
#include "frontend/admin/model_report.h"
#include "model/room.h"

static json_t *describe_staging(const struct node *node)
{
	static const Kvy__Stock nothing = KVY__STOCK__INIT;
	const Kvy__Stock *stock =
		node && node->heartbeat->stock ? node->heartbeat->stock : &nothing;

	return json_pack(
		"{s:I,s:I,s:I,s:I}", "sent_by_frontend", (json_int_t)(node ? node->bytes_sent : 0),
		"from_nats", (json_int_t)stock->from_nats, "from_frontend",
		(json_int_t)stock->from_frontend, "from_peers", (json_int_t)stock->from_peers);
}

static json_t *describe_resources(const Kvy__Heartbeat *heartbeat)
{
	const Kvy__Resources *resources = heartbeat->resources;
	struct room room = {.resources = resources};
	static const Kvy__FreeMemory unmeasured = KVY__FREE_MEMORY__INIT;
	const Kvy__FreeMemory *measured =
		heartbeat->free_memory ? heartbeat->free_memory : &unmeasured;
	json_t *gpus = json_array();

	for (size_t i = 0; i < heartbeat->n_replicas; i++)
		if (replica_is_live(heartbeat->replicas[i]))
			room_take(&room, heartbeat->replicas[i]);
	for (size_t gpu = 0; gpu < resources->n_gpu_memory && gpu < MAX_GPUS; gpu++)
		json_array_append_new(
			gpus, json_pack("{s:o?,s:b,s:I,s:b,s:o*}", "name",
		                        gpu < resources->n_gpu_names
		                                ? json_lossy_text(resources->gpu_names[gpu])
		                                : NULL,
		                        "integrated", resources->integrated, "memory",
		                        (json_int_t)resources->gpu_memory[gpu], "reserved",
		                        (int)(room.reserved >> gpu & 1), "measured_free_bytes",
		                        gpu < measured->n_gpus
		                                ? json_integer((json_int_t)measured->gpus[gpu])
		                                : NULL));
	return json_pack("{s:o,s:I,s:o,s:o*}", "labels",
	                 words_json(resources->labels, resources->n_labels), "free_model_bytes",
	                 (json_int_t)room_free_bytes(&room), "gpus", gpus, "measured_free_bytes",
	                 measured->host ? json_integer((json_int_t)measured->host) : NULL);
}

static json_t *describe(const Kvy__Node *member, const struct node *node)
{
	static const Kvy__Heartbeat silence = KVY__HEARTBEAT__INIT;
	const Kvy__Heartbeat *last = node ? node->heartbeat : &silence;
	const Kvy__Heartbeat *live = node && node->online ? last : &silence;
	json_t *models = json_array();

	for (size_t i = 0; i < live->n_replicas; i++)
		if (live->replicas[i]->phase == KVY__REPLICA__PHASE__READY)
			json_array_append_new(models, json_lossy_text(live->replicas[i]->model));
	json_t *json = json_pack(
		"{s:s,s:s,s:o?,s:o,s:o,s:o?,s:I,s:I,s:I,s:I,s:o,s:o}", "name", member->name,
		"state", node_state(node), "pid", live->pid ? json_integer(live->pid) : NULL,
		"local_url", json_lossy_text(last->local_url), "data_url",
		json_lossy_text(last->data_url), "resp_url",
		*last->resp_url ? json_lossy_text(last->resp_url) : NULL, "blocks",
		(json_int_t)live->blocks, "ram_bytes", (json_int_t)live->ram_bytes, "disk_bytes",
		(json_int_t)live->disk_bytes, "requests", (json_int_t)(node ? node->requests : 0),
		"models", models, "staging", describe_staging(node));
	json_object_update_new(
		json, json_pack("{s:o,s:s,s:b,s:o,s:I,s:I}", "admin_labels",
	                        words_json(member->labels, member->n_labels), "nats_user",
	                        member->nats_user, "drained", member->draining, "version",
	                        json_lossy_text(last->version), "all_requests",
	                        (json_int_t)live->requests, "pins", (json_int_t)live->pins));
	if (node)
		json_object_update_new(json, describe_resources(last));
	if (*last->resp_url)
		json_object_set_new(json, "resp_dropped_sets",
		                    json_integer((json_int_t)live->resp_dropped_sets));
	return json;
}

static int by_name(const void *a, const void *b)
{
	return strverscmp((*(const Kvy__Node *const *)a)->name,
	                  (*(const Kvy__Node *const *)b)->name);
}

json_t *nodes_json(const struct cluster *cluster)
{
	json_t *nodes = json_array();
	const Kvy__Node **members =
		xcalloc(records_count(cluster->records, RECORD_NODE), sizeof(*members));
	size_t count = 0;

	RECORDS_EACH (record, cluster->records, RECORD_NODE)
		if (!((const Kvy__Node *)record->value)->removed)
			members[count++] = record->value;
	qsort(members, count, sizeof(*members), by_name);
	for (size_t i = 0; i < count; i++) {
		const struct node *node = cluster_node(cluster, members[i]->name);

		json_array_append_new(nodes,
		                      describe(members[i], node_is_admitted(node) ? node : NULL));
	}
	free(members);
	return nodes;
}

void admin_list_nodes(struct operation *operation)
{
	json_decref(operation->result);
	operation->result = nodes_json(operation->cluster);
	operation_succeed(operation);
}
