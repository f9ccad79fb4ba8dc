/* What a node may do for a model, by its labels and the model's two selectors. */
#pragma once

#include "control.pb-c.h"

#include <stdbool.h>

/* A set of two bits. */
enum replica_role {
	REPLICA_UNSELECTED = 0,
	REPLICA_SERVES = 1,
	REPLICA_PREFILLS = 2,
	REPLICA_SERVES_AND_PREFILLS = REPLICA_SERVES | REPLICA_PREFILLS,
};

/* A worker of 0.1.0 never prefills. */
enum replica_role resources_role(const Kvy__Resources *resources, const Kvy__Policy *policy);
/* Whether the node has the labels of a prefill selector, if there is one. */
bool resources_match_prefill(const Kvy__Resources *resources, const Kvy__Policy *policy);
