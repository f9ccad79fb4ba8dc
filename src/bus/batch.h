/*
 * Joins the small frames that one turn of the loop sends to a peer into one NATS message, which
 * costs the sender, the server and the receiver about what one frame does. stream.proto has the
 * form.
 */
#pragma once

#include "loop/loop.h"

#include <stddef.h>

typedef void frame_handler(void *context, const char *peer, const void *data, size_t size);

struct batches *batches_create(struct loop *loop, frame_handler *publish, void *context);
/* Drops what has not been sent. */
void batches_destroy(struct batches *batches);

/* A peer's frames keep their order. Unless it may wait, this one is published before it returns. */
void batches_add(struct batches *batches, const char *peer, const void *data, size_t size,
                 bool may_wait);
void batches_flush(struct batches *batches);

/* Hands over each frame of a message, which may be a batch or a lone frame. */
void batch_split(const char *peer, const void *data, size_t size, frame_handler *receive,
                 void *context);
