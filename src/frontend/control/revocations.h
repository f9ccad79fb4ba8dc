/* Follows the credentials that nodes have lost, and keeps NATS refusing them. */
#pragma once

#include "frontend/frontend.h"

struct revocations {
	size_t count;
	uint64_t revision; /* of the latest node record that has any */
	size_t enforced;   /* how many NATS is known to refuse */

	bool stale, pushing;
	kvy_time due;
	struct pool *thread;
};

struct revocations *revocations_create(struct frontend *frontend);
void revocations_destroy(struct revocations *revocations);
/* Set `stale` when a node's record changes. */
const struct revocations *revocations_of(const struct frontend *frontend);
void revocations_reconcile(struct frontend *frontend);
