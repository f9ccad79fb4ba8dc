/* Carries the store's changes from any thread to the control loop, through a bounded queue. */
#pragma once

#include "worker/blocks/service.h"

struct store_event_queue *event_queue_create(struct loop *control, const struct block_hooks *hooks);
/* Safe on NULL. */
void event_queue_destroy(struct store_event_queue *queue);
/* The store's `changed`. */
void event_queue_add(void *context, const struct store_event *event);
size_t event_queue_take(struct store_event_queue *queue, struct store_event *taken, size_t capacity,
                        bool *lost);
