/* Tells the other frontends how tenants' token rates change here, and hears the same of them. */
#pragma once

#include "frontend/control/control.h"

struct rate_sync *rate_sync_create(struct control *control);
void rate_sync_destroy(struct rate_sync *sync); /* safe on NULL */

/* After a change of the cluster's token_rates. */
void rate_sync_changed(struct rate_sync *sync);
/* A frontend has appeared, which knows nothing of the last minute. */
void rate_sync_greet(struct rate_sync *sync);
void rate_sync_hear(struct rate_sync *sync, const char *sender, const void *data, size_t size);
