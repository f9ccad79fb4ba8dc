/* The admin's side of a rolling update: starting one, and waiting to say how it went. */
#pragma once

#include "frontend/admin/operation.h"

/* Makes wanted's spec and policy the model's, and then runs next; or fails the operation. */
void updates_start(struct operation *operation, const Kvy__Model *wanted, operation_step *next);
/* Succeeds with the model once every node that is online has it. Fails if the update halts,
 * or another takes its place. */
operation_step updates_await;

struct hashing;
void updates_report_hashing(struct operation *operation, const struct hashing *hashing);
