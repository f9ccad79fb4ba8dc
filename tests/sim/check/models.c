/* What a model's record means, read here and not by the code under test. */
#include "check/internal.h"

bool model_has_halted(const Kvy__Model *model)
{
	return model->previous && *model->halted;
}

const struct sim_revision *model_wanted_revision(const Kvy__Model *model)
{
	return revision_with_spec(model_has_halted(model) ? model->previous_digest
	                                                  : model->spec_digest);
}

bool model_may_serve(const Kvy__Model *model, const struct sim_revision *revision)
{
	for (size_t i = 0; model->previous && i < model->n_superseded; i++)
		if (revision_with_spec(model->superseded[i]->spec_digest) == revision)
			return true;
	return revision_with_spec(model->spec_digest) == revision ||
	       (model->previous && revision_with_spec(model->previous_digest) == revision);
}

uint32_t model_unavailable_limit(const Kvy__Model *model)
{
	return model->policy->max_unavailable_set ? model->policy->max_unavailable : 1;
}
