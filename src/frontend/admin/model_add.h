/* What `model add` checks for a download as it does for local files. */
#pragma once

#include "frontend/admin/operation.h"

/* Makes a relative path absolute under the first model root that has it. Blocks. */
bool model_add_locate(char **path, const char *roots);
/* Always false. */
bool model_add_fail_as_missing(const char *path, const char *roots, struct error *error);
/* Whether the name is free, stands for the same source, or may be replaced. */
bool model_add_check_name(const struct operation *operation, const Kvy__ModelSpec *spec,
                          struct error *error);
