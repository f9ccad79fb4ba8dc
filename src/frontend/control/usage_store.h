/* Keeps this frontend's ledger in JetStream, and sums the ledgers of all frontends. */
#pragma once

#include "frontend/control/control.h"
#include "frontend/state/usage_report.h"

struct usage_query {
	struct usage_report report; /* the caller sets its question, and finishes it */
	loop_task *prepare;         /* runs off the loop once the report is whole and sorted */
	loop_task *done;
	void *context;
	_Atomic bool cancelled; /* has it fail soon */

	bool failed;
	struct error error;

	struct usage_store *store;
	struct ledger_copies own;
};

/* NULL for a retention that is too short. */
struct usage_store *usage_store_create(struct control *control, struct error *error);
/* Stores what is left, if JetStream answers. Every query has been cancelled. Safe on NULL. */
void usage_store_destroy(struct usage_store *store);

/* False when the ledger is full. */
bool usage_store_add(struct usage_store *store, const struct usage_entry *entry);
/* False, with no callback, when too many queries wait. */
bool usage_store_query(struct usage_store *store, struct usage_query *query);
