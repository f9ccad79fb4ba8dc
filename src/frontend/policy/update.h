/*
 * Rolling updates. A node loads the new revision beside its old replica where both fit. Otherwise
 * the model's record lists the node in `replacing`, --max-unavailable at a time, and the old
 * replica stops first. A failure sets `halted`, and nothing more is replaced until an admin says
 * so.
 */
#pragma once

#include "frontend/policy/actions.h"

/*
 * The record that makes `wanted` the model's revision and policy, for message_free(). known is the
 * present record, or NULL. The same revision resumes a halted update. NULL if it must be refused.
 */
Kvy__Model *update_begin(const struct cluster *cluster, const Kvy__Model *known,
                         const Kvy__Model *wanted, kvy_time now, struct error *error);
/* The next steps, for the record of a model that has `previous`. */
void update_plan(const struct cluster *cluster, const struct record *record, kvy_time now,
                 struct actions *actions);

/* Whether the update has yet to replace a replica that it can reach. */
bool update_is_busy(const struct cluster *cluster, const Kvy__Model *model);
/* Whether the node had a replica that may still serve, even if the node is silent for now. */
bool update_counts_on(const struct node *node, kvy_time now);
