#include "frontend/state/revisions.h"
#include "base/message.h"
#include "base/words.h"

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
	return model_revisions(model).items[model_is_halted(model)];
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
