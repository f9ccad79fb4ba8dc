/* Passes a pull's bytes between two workers that cannot reach each other. It reads none of them. */
#pragma once

#include "frontend/state/nodes.h"

/* Answers METHOD_RELAY. */
void relay_serve(struct frontend *frontend, struct stream *stream, const void *data, size_t size);
