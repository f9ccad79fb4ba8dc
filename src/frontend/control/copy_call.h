/* Orders one worker to copy chains from another, behind its live traffic. */
#pragma once

#include "frontend/control/control.h"

struct copy_request {
	const Kvy__ChainSet *chains; /* needed only during copy_call_start() */
	const struct node *source, *target;
	Kvy__CopyOrder__Reason reason;
	kvy_duration timeout;
	/*
	 * Called once, a few seconds after the timeout at the latest, and by control_stop(). The
	 * call is no longer valid. result->held has a byte for each block, however the call ended.
	 * This frontend's directory already has what the target took.
	 */
	void (*done)(void *context, const Kvy__CopyResult *result);
	void *context;
};

/*
 * The target skips what it holds. NULL, with no `done`, unless the set is valid and of the tenant's
 * present epoch, the tenant may use both nodes, both are online, and the target takes copies.
 */
struct copy_call *copy_call_start(struct control *control, const struct copy_request *request,
                                  struct error *error);
/* No `done` follows. The target keeps what has arrived. Safe on NULL. */
void copy_call_cancel(struct copy_call *call);
