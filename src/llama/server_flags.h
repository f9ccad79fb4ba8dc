/* What kvyard knows of llama-server's flags and variables. */
#pragma once

#include "base/error.h"

/* name is a flag with its dashes, or a LLAMA_* variable. value is NULL when there is none. */
bool server_flag_check(const char *name, const char *value, struct error *error);
/* Whether an allowed flag or variable is known to leave the KV of given tokens as it is. */
bool server_flag_leaves_kv(const char *name);
