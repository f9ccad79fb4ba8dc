/* What a request asks of the built-in engine that a worker of 0.1.0 cannot give. */
#pragma once

#include "frontend/state/nodes.h"

#include <jansson.h>

/* Each gives a name for the first such feature, which is a constant; or NULL. */
const char *feature_of_path(const char *path);
const char *feature_of_body(const json_t *completion); /* of a chat or not; it may be NULL */

#define FEATURE_WARM "`cache warm`" /* of the worker, whatever the engine */

/* feature may be NULL. Any other engine is the same on every worker. */
bool node_has_feature(const struct node *node, const Kvy__ModelSpec *spec, const char *feature);
