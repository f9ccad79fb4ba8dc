/*
 * Each tenant's tokens of the last minute, on this frontend and as the others report them. A
 * request reserves what it may use before it runs, so that a burst cannot outrun the limit.
 */
#pragma once

#include "base/clock.h"

#include "usage.pb-c.h"

#include <stdbool.h>

#define RATE_WINDOW 60 /* seconds */
/* Reservations are reported this often, and another frontend's lapse after three such periods. */
#define RATE_REFRESH (2 * SECOND)
#define RATE_DEFAULT_OUTPUT 1024 /* tokens, reserved for a request that states no maximum */

/* Empty when zeroed. */
struct token_rates {
	struct tenant_rate *tenants;
	struct tenant_rate *unreported;
};

struct rate_request {
	const uint8_t *tenant_id;
	uint64_t limit;    /* tokens a minute; not 0 */
	uint64_t prompt;   /* estimated */
	uint64_t output;   /* the most that it asks for */
	bool is_unbounded; /* it states no such maximum */
};

/* Zeroed, it is that of a request with no limit, and every call leaves it alone. */
struct rate_claim {
	struct tenant_rate *tenant;
	uint64_t prompt;         /* as estimated */
	uint64_t reserved, used; /* the reservation shrinks as tokens are used */
};

enum rate_result {
	RATE_ADMITTED,
	RATE_REFUSED,
	RATE_UNDECIDED, /* ask again after token_rates_hear() */
};

struct rate_verdict {
	enum rate_result result;
	uint64_t remaining;
	kvy_duration reset;       /* until the last minute is empty */
	kvy_duration retry_after; /* of a refusal */
};

/* Every claim has been released. */
void token_rates_finish(struct token_rates *rates);

/* Sets the claim if the request is admitted. frontends counts the live ones. */
struct rate_verdict token_rates_admit(struct token_rates *rates, const struct rate_request *request,
                                      size_t frontends, kvy_time now, struct rate_claim *claim);
/* tokens is the request's total so far, which may be less than the last. */
void token_rates_use(struct token_rates *rates, struct rate_claim *claim, uint64_t tokens,
                     kvy_time now);
/* With the counts of a request that ran to its end: they improve the tenant's next estimates. */
void token_rates_learn(const struct rate_claim *claim, uint64_t prompt, uint64_t output);
void token_rates_release(struct token_rates *rates, struct rate_claim *claim);

/* Takes the next tenant that has changed, or is false. report->used has room for RATE_WINDOW. */
bool token_rates_next_report(struct token_rates *rates, kvy_time now, Kvy__TokenRate *report);
/* frontend is NULL for this one's own report, come back from NATS. True if undecided requests can
 * go on. */
bool token_rates_hear(struct token_rates *rates, const char *frontend, const Kvy__TokenRate *report,
                      kvy_time now);
/* Every RATE_REFRESH. With `everything`, for a frontend that is new, all use is reported again. */
void token_rates_refresh(struct token_rates *rates, bool everything, kvy_time now);
