/* A request on one replica: sends it, passes the reply on, and returns it to the queue if that
 * fails. */
#pragma once

#include "frontend/api/inference.h"

/* After DISPATCH_READY. */
void attempt_start(struct inference *inference);
/* Safe with none under way. */
void attempt_cancel(struct inference *inference, const char *why);
/* Moves the requests whose replica has left routing, or is full while another has room. */
void attempts_reconcile(struct api *api);
