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

bool policy_lets_prefill(const Kvy__Policy *policy, size_t node)
{
	return policy->n_prefill_selector &&
	       node_matches(node, policy->prefill_selector, policy->n_prefill_selector);
}

bool policy_lets_answer(const Kvy__Policy *policy, size_t node)
{
	return node_matches(node, policy->selector, policy->n_selector) &&
	       !(policy->prefill_only && policy_lets_prefill(policy, node));
}

bool policy_only_lets_prefill(const Kvy__Policy *policy, size_t node)
{
	return policy_lets_prefill(policy, node) && !policy_lets_answer(policy, node);
}

bool policy_selects(const Kvy__Policy *policy, size_t node)
{
	return policy_lets_prefill(policy, node) || policy_lets_answer(policy, node);
}

bool model_has_had_one_revision(size_t model, kvy_time since)
{
	VERSIONS_SINCE (entry, RECORD_MODEL, models[model].name, sequence_at(since - NEWS_DELAY))
		if (!entry->value || ((const Kvy__Model *)entry->value)->previous)
			return false;
	return true;
}
