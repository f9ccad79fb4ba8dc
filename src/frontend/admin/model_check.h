/* What `models/add` would do with a description, short of hashing or downloading its files. */
#pragma once

#include "frontend/admin/operation.h"

/* Whether it is a check whose caller sees to the names of other models, and of the tenant. */
bool model_check_skips_names(const struct operation *operation);
/* admin_check_policy(), but for what the operation skips. */
bool model_check_policy(const struct operation *operation, const Kvy__Model *model,
                        struct error *error);
/* Whether the spec's files are there and within the roots. Blocks. */
bool model_check_files(const Kvy__ModelSpec *spec, const char *roots, struct error *error);
/* Ends a `models/check`: with the definition that would be stored, or with why none would. */
void model_check_finish(struct operation *operation, const Kvy__ModelSpec *spec);
/* Puts into the result of a `models/add` what storing this model amounts to. */
void model_report_outcome(struct operation *operation, const Kvy__Model *model);
