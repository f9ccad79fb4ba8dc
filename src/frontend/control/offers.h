/* Serves METHOD_OFFER: has a peer copy the chains that a worker offers. */
#pragma once

#include "frontend/control/control.h"

void offers_serve(struct control *control, const struct node *source, struct stream *stream,
                  const void *data, size_t size);
