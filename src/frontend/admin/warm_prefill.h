/* Has one replica compute a prompt, and its worker name the blocks that this leaves there. */
#pragma once

#include "frontend/api/request_body.h"
#include "frontend/control/control.h"
#include "frontend/state/revisions.h"
#include "http/token_meter.h"

struct warm_prefill_result {
	const Kvy__WarmPrefix *blocks; /* its epoch, chains, bytes and blocks; NULL for a failure */
	struct token_usage usage;
	unsigned status; /* for the admin: 400 when the engine refused the request as such */
	struct error error;
};

/* What it points to is needed only during warm_prefill_start(). */
struct warm_prefill_order {
	const struct node *node;
	struct model_revision revision;
	const Kvy__Tenant *tenant;
	struct request_body *body;
	const char *path;
	/* Called once. The prefill is no longer valid. */
	void (*done)(void *context, const struct warm_prefill_result *result);
	void *context;
};

struct warm_prefill *warm_prefill_start(struct control *control,
                                        const struct warm_prefill_order *order);
/* No `done` follows. Safe on NULL. */
void warm_prefill_cancel(struct warm_prefill *prefill);
