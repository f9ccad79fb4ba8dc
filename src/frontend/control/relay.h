/* Passes a pull's bytes between two workers that cannot reach each other. It reads none of them. */
#pragma once

#include "frontend/control/control.h"

/* Answers METHOD_RELAY. */
void relay_serve(struct control *control, const struct node *asker, struct stream *stream,
                 const void *data, size_t size);
