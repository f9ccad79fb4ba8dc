/* Carries the store's changes from any thread to the control loop, through a bounded queue. */
#pragma once

#include "worker/blocks/service.h"

struct notes *notes_create(struct loop *control, const struct block_hooks *hooks);
/* Safe on NULL. */
void notes_destroy(struct notes *notes);
/* The store's `changed`. */
void notes_add(void *context, const struct store_event *note);
size_t notes_take(struct notes *notes, struct store_event *taken, size_t capacity, bool *lost);
