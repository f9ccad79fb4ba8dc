/* The record that a `model add` asks for. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

#include "state.pb-c.h"

/* Without trained_context, so that learning it does not restart an unchanged model. */
struct digest registration_digest(const Kvy__ModelSpec *spec);
bool registration_check_size(const Kvy__ModelSpec *spec, struct error *error);
/*
 * asked was made from earlier, and the model has current now. The result, for message_free(), has
 * what asked changed, and the rest from current. earlier and current may be NULL.
 */
Kvy__Policy *registration_merge_policy(const Kvy__Policy *earlier, const Kvy__Policy *asked,
                                       const Kvy__Policy *current);
