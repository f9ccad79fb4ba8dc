#include "frontend/state/revisions.h"
#include "base/message.h"
#include "base/words.h"
#include "frontend/state/replica_set.h"

#include <string.h>
#include <sys/param.h>

#define MAX_MODEL_LEN "--max-model-len"

struct model_revisions model_revisions(const Kvy__Model *model)
{
	struct model_revisions list = {{{model->spec, model->spec_digest}}, 1};

	if (!model->previous)
		return list;
	list.items[list.count++] = (struct model_revision){model->previous, model->previous_digest};
	for (size_t i = 0; i < model->n_superseded && i < MAX_SUPERSEDED; i++)
		list.items[list.count++] = (struct model_revision){
			model->superseded[i]->spec, model->superseded[i]->spec_digest};
	return list;
}

bool model_has_revision(const Kvy__Model *model, ProtobufCBinaryData spec_digest)
{
	const struct model_revisions list = model_revisions(model);

	for (size_t i = 0; i < list.count; i++)
		if (bytes_equal(list.items[i].spec_digest, spec_digest))
			return true;
	return false;
}

struct model_revision model_target(const Kvy__Model *model)
{
	return model_is_halted(model)
	               ? (struct model_revision){model->previous, model->previous_digest}
	               : (struct model_revision){model->spec, model->spec_digest};
}

bool model_is_updating(const Kvy__Model *model)
{
	return model->previous && !*model->halted;
}

bool model_is_halted(const Kvy__Model *model)
{
	return model->previous && *model->halted;
}

bool model_is_replacing(const Kvy__Model *model, const char *node)
{
	return model->previous && words_contain(model->replacing, model->n_replacing, node);
}

uint32_t model_max_unavailable(const Kvy__Model *model)
{
	return model->policy->max_unavailable_set ? model->policy->max_unavailable : 1;
}

/* False when no command has vLLM's flag. A value that is not a plain number counts as 0. */
static bool find_max_model_len(const Kvy__Server *server, uint32_t *least)
{
	bool found = false;

	for (size_t i = 0; server && i < server->n_commands; i++) {
		char *command =
			words_join(server->commands[i]->words, server->commands[i]->n_words, " ");
		char *flag = strstr(command, MAX_MODEL_LEN), *end;

		if (flag) {
			const char *value = flag + strlen(MAX_MODEL_LEN);
			unsigned long number = strtoul(value + (*value == '='), &end, 10);
			uint32_t length =
				number <= UINT32_MAX && (!*end || *end == ' ') ? number : 0;

			*least = found ? MIN(*least, length) : length;
			found = true;
		}
		free(command);
	}
	return found;
}

uint32_t model_context_length(const struct cluster *cluster, const Kvy__Model *model)
{
	const struct model_revisions list = model_revisions(model);
	const Kvy__ModelSpec *spec = model_target(model).spec;
	uint32_t least = 0;

	for (size_t i = 0; i < list.count; i++) {
		ENDPOINTS_EACH (endpoint, cluster, list.items[i].spec_digest) {
			bool serves = endpoint->ready && endpoint->node->online;
			uint32_t context = serves ? endpoint->replica->context : 0;

			if (context && (!least || context < least))
				least = context;
		}
	}
	if (least || find_max_model_len(spec->server, &least))
		return least;
	return spec->context ? spec->context : spec->trained_context;
}

const Kvy__Replica *node_ready_replica(const struct node *node, const Kvy__Model *model)
{
	const struct model_revisions list = model_revisions(model);

	for (size_t i = 0; i < list.count; i++) {
		const Kvy__Replica *replica = node_replica(node, list.items[i].spec_digest);

		if (replica && replica->phase == KVY__REPLICA__PHASE__READY)
			return replica;
	}
	return NULL;
}
