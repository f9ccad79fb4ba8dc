/* Lists of NAME=VALUE with each name once: an environment, or a node's labels. */
#pragma once

#include "base/words.h"

/* Takes over a NAME=VALUE, which replaces an earlier one of that name. */
void assignments_set(struct words *list, char *assignment);
/* Sets a name unless the list has it. */
void assignments_default(struct words *list, const char *name, const char *value);
