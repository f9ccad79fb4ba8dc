/* Starts and ends the control loop: what it hears from NATS, and its passes over the cluster. */
#pragma once

#include "frontend/control/control.h"

/* Blocks until the records are whole. settings and join must outlive it. */
struct control *control_create(struct loop *loop, const struct settings *settings,
                               const struct join *join, struct error *error);
/* Announces the frontend. after_pass runs in each pass, before the waiters. */
void control_start(struct control *control, loop_task *after_pass, void *context);
/* Ends the calls, writes and file lookups under way, with their callbacks. */
void control_stop(struct control *control);
/* After control_stop(), once no request is left. */
void control_destroy(struct control *control);
