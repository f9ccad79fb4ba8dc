#include "model/role.h"
#include "model/room.h"

bool resources_match_prefill(const Kvy__Resources *resources, const Kvy__Policy *policy)
{
	return policy->n_prefill_selector &&
	       !missing_label(resources, policy->prefill_selector, policy->n_prefill_selector);
}

enum replica_role resources_role(const Kvy__Resources *resources, const Kvy__Policy *policy)
{
	bool matches = resources_match_prefill(resources, policy);
	bool serves = !(matches && policy->prefill_only) &&
	              !missing_label(resources, policy->selector, policy->n_selector);

	if (matches && resources->runs_llama_server)
		return serves ? REPLICA_SERVES_AND_PREFILLS : REPLICA_PREFILLS;
	return serves ? REPLICA_SERVES : REPLICA_UNSELECTED;
}
