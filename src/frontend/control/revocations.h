/* Keeps NATS refusing the credentials that nodes have lost, and forgets the old ones. */
#pragma once

#include "frontend/control/control.h"

struct revocations *revocations_create(struct control *control);
void revocations_destroy(struct revocations *revocations);
void revocations_reconcile(struct revocations *revocations);
/* Whether NATS is known to refuse them all. */
bool revocations_are_enforced(const struct revocations *revocations);
