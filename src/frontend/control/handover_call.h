/* Has a draining worker hand its blocks to its peers, and follows how far it has come. */
#pragma once

#include "frontend/control/control.h"

/* Starts zeroed, and must not move. */
struct handover_call {
	Kvy__HandoverReport *report; /* the latest; or NULL */
	bool has_ended;
	struct error error; /* why it ended without its last report; or empty */

	struct control *control;
	struct stream *stream;
	kvy_time deadline;
	unsigned attempts;
};

/*
 * Starts the call, tries again one that was lost, and ends one that is overdue. It ends within the
 * drain timeout and a few seconds. node may be NULL or offline.
 */
void handover_call_poll(struct handover_call *call, struct control *control,
                        const struct node *node);
/* The worker goes on. */
void handover_call_finish(struct handover_call *call);
