#include "frontend/state/token_rates.h"
#include "base/table.h"
#include "bus/subjects.h"
#include "frontend/state/tenants.h"

#include <stdio.h>
#include <sys/param.h>
#include <utlist.h>

#define RESERVATION_LIFE (3 * RATE_REFRESH)
#define IDLE_TENANT_LIFE (10 * MINUTE)
/* Together, frontends reserve at most this part of a limit before they hear of each other's. */
#define UNHEARD_DIVISOR 5
#define LEARNING_WEIGHT 0.25           /* of each new request */
#define MAX_TOKENS ((uint64_t)1 << 48) /* of any one number, so that sums cannot overflow */

/* One frontend's part. */
struct rate_share {
	char frontend[MEMBER_NAME_SIZE];
	int64_t second;             /* the latest in `used` */
	uint64_t used[RATE_WINDOW]; /* the latest first */
	uint64_t reserved;
	kvy_time changed;
	struct rate_share *next;
};

struct tenant_rate {
	uint8_t id[TENANT_ID_SIZE];
	struct rate_share own; /* and after it, the other frontends' */
	size_t claims;
	uint64_t reservations; /* so far */
	uint64_t unheard;      /* tokens of those that NATS has yet to pass on */
	bool has_undecided;

	bool has_learned;
	double estimated_prompts, real_prompts; /* sums that fade */
	double usual_output;

	struct tenant_rate *prev, *next; /* among the unreported */
	UT_hash_handle hh;
};

/* All frontends' parts. */
struct rate_total {
	uint64_t by_age[RATE_WINDOW];
	uint64_t used, reserved;
};

static struct tenant_rate *tenant_of(struct token_rates *rates, const uint8_t *id, kvy_time now)
{
	struct tenant_rate *tenant;

	HASH_FIND(hh, rates->tenants, id, TENANT_ID_SIZE, tenant);
	if (!tenant) {
		tenant = xmalloc(sizeof(*tenant));
		*tenant = (struct tenant_rate){.own = {.second = now / SECOND, .changed = now}};
		memcpy(tenant->id, id, TENANT_ID_SIZE);
		HASH_ADD(hh, rates->tenants, id, TENANT_ID_SIZE, tenant);
	}
	return tenant;
}

static void mark_unreported(struct token_rates *rates, struct tenant_rate *tenant)
{
	if (!tenant->prev)
		DL_APPEND(rates->unreported, tenant);
}

static void advance(struct rate_share *share, kvy_time now)
{
	size_t passed = (size_t)MIN(now / SECOND - share->second, RATE_WINDOW);

	memmove(share->used + passed, share->used, (RATE_WINDOW - passed) * sizeof(*share->used));
	memset(share->used, 0, passed * sizeof(*share->used));
	share->second = now / SECOND;
}

static struct rate_total total_of(struct tenant_rate *tenant, kvy_time now)
{
	struct rate_total total = {0};

	for (struct rate_share *share = &tenant->own; share; share = share->next) {
		advance(share, now);
		for (size_t age = 0; age < RATE_WINDOW; age++) {
			total.by_age[age] += share->used[age];
			total.used += share->used[age];
		}
		if (share == &tenant->own || now - share->changed < RESERVATION_LIFE)
			total.reserved += share->reserved;
	}
	return total;
}

/* Until no more than `level` of the used tokens are left in the window. */
static kvy_duration time_to_fall(const struct rate_total *total, uint64_t level)
{
	uint64_t used = total->used;
	int seconds = 0;

	while (used > level && seconds < RATE_WINDOW)
		used -= total->by_age[RATE_WINDOW - ++seconds];
	return seconds * SECOND;
}

static uint64_t tokens_of(double estimate)
{
	return (uint64_t)MIN(estimate, (double)MAX_TOKENS);
}

static uint64_t difference_or_zero(uint64_t whole, uint64_t part)
{
	return whole - MIN(part, whole);
}

/* The error of a few short prompts, as from a template or an image, says nothing of a long one. */
static uint64_t correct_prompt(const struct tenant_rate *tenant, uint64_t estimate)
{
	double share = MIN((double)estimate / MAX(tenant->estimated_prompts, 1), 1);

	return tokens_of((double)estimate +
	                 (tenant->real_prompts - tenant->estimated_prompts) * share);
}

/*
 * A request gets in if what it is likely to use fits, and then reserves the most that it may use.
 * One that is larger than the limit needs a minute to itself.
 */
struct rate_verdict token_rates_admit(struct token_rates *rates, const struct rate_request *request,
                                      size_t frontends, kvy_time now, struct rate_claim *claim)
{
	struct tenant_rate *tenant = tenant_of(rates, request->tenant_id, now);
	const struct rate_total total = total_of(tenant, now);
	uint64_t prompt = correct_prompt(tenant, request->prompt);
	uint64_t usual = tokens_of(tenant->usual_output);
	uint64_t output = request->is_unbounded ? MAX(usual, RATE_DEFAULT_OUTPUT)
	                                        : MIN(request->output, MAX_TOKENS);
	uint64_t likely = MIN(MAX(prompt + MIN(output, usual), 1), request->limit);
	uint64_t most = MIN(MAX(prompt + output, 1), request->limit);
	struct rate_verdict verdict = {
		.remaining = difference_or_zero(request->limit, total.used + total.reserved),
		.reset = time_to_fall(&total, 0)};

	if (likely > verdict.remaining) {
		verdict.result = RATE_REFUSED;
		verdict.retry_after = MAX(time_to_fall(&total, request->limit - likely), SECOND);
	} else if (frontends > 1 && tenant->unheard > 0 &&
	           tenant->unheard + most > request->limit / UNHEARD_DIVISOR / frontends) {
		verdict.result = RATE_UNDECIDED;
		tenant->has_undecided = true;
	} else {
		*claim = (struct rate_claim){tenant, request->prompt, .reserved = most};
		tenant->claims++;
		tenant->reservations++;
		tenant->unheard += most;
		tenant->own.reserved += most;
		tenant->own.changed = now;
		mark_unreported(rates, tenant);
		verdict.remaining -= likely;
		verdict.reset = RATE_WINDOW * SECOND;
	}
	return verdict;
}

static uint64_t still_reserved(const struct rate_claim *claim)
{
	return difference_or_zero(claim->reserved, claim->used);
}

static void take_back(struct rate_share *share, uint64_t tokens)
{
	for (size_t age = 0; age < RATE_WINDOW; age++) {
		uint64_t taken = MIN(share->used[age], tokens);

		share->used[age] -= taken;
		tokens -= taken;
	}
}

void token_rates_use(struct token_rates *rates, struct rate_claim *claim, uint64_t tokens,
                     kvy_time now)
{
	if (!claim->tenant || tokens == claim->used)
		return;
	struct rate_share *own = &claim->tenant->own;

	advance(own, now);
	if (tokens > claim->used)
		own->used[0] += tokens - claim->used;
	else
		take_back(own, claim->used - tokens);
	own->reserved -= still_reserved(claim);
	claim->used = tokens;
	own->reserved += still_reserved(claim);
	own->changed = now;
	mark_unreported(rates, claim->tenant);
}

void token_rates_learn(const struct rate_claim *claim, uint64_t prompt, uint64_t output)
{
	struct tenant_rate *tenant = claim->tenant;

	if (!tenant)
		return;
	double weight = tenant->has_learned ? LEARNING_WEIGHT : 1;

	tenant->estimated_prompts =
		tenant->estimated_prompts * (1 - weight) + (double)claim->prompt;
	tenant->real_prompts = tenant->real_prompts * (1 - weight) + (double)prompt;
	tenant->usual_output += weight * ((double)output - tenant->usual_output);
	tenant->has_learned = true;
}

void token_rates_release(struct token_rates *rates, struct rate_claim *claim)
{
	if (!claim->tenant)
		return;
	claim->tenant->own.reserved -= still_reserved(claim);
	claim->tenant->claims--;
	mark_unreported(rates, claim->tenant);
	*claim = (struct rate_claim){0};
}

bool token_rates_next_report(struct token_rates *rates, kvy_time now, Kvy__TokenRate *report)
{
	struct tenant_rate *tenant = rates->unreported;

	if (!tenant)
		return false;
	DL_DELETE(rates->unreported, tenant);
	tenant->prev = NULL;
	advance(&tenant->own, now);
	memcpy(report->used, tenant->own.used, sizeof(tenant->own.used));
	report->n_used = RATE_WINDOW;
	while (report->n_used > 0 && !report->used[report->n_used - 1])
		report->n_used--;
	report->tenant_id = (ProtobufCBinaryData){TENANT_ID_SIZE, tenant->id};
	report->reserved = tenant->own.reserved;
	report->reservations = tenant->reservations;
	return true;
}

static struct rate_share *share_of(struct tenant_rate *tenant, const char *frontend)
{
	struct rate_share *share = tenant->own.next;

	while (share && strcmp(share->frontend, frontend) != 0)
		share = share->next;
	if (!share) {
		share = xcalloc(1, sizeof(*share));
		snprintf(share->frontend, sizeof(share->frontend), "%s", frontend);
		LL_PREPEND(tenant->own.next, share);
	}
	return share;
}

/* NATS delivers in order, so by our own report we have what the others reserved before it. */
bool token_rates_hear(struct token_rates *rates, const char *frontend, const Kvy__TokenRate *report,
                      kvy_time now)
{
	if (report->tenant_id.len != TENANT_ID_SIZE)
		return false;
	struct tenant_rate *tenant = tenant_of(rates, report->tenant_id.data, now);

	if (!frontend) {
		bool is_latest = report->reservations == tenant->reservations;
		bool unblocks = is_latest && tenant->has_undecided;

		if (is_latest) {
			tenant->unheard = 0;
			tenant->has_undecided = false;
		}
		return unblocks;
	}
	struct rate_share *share = share_of(tenant, frontend);
	for (size_t age = 0; age < RATE_WINDOW; age++)
		share->used[age] = age < report->n_used ? MIN(report->used[age], MAX_TOKENS) : 0;
	share->reserved = MIN(report->reserved, MAX_TOKENS);
	share->second = now / SECOND;
	share->changed = now;
	return false;
}

static void forget_shares(struct tenant_rate *tenant, kvy_time changed_before)
{
	for (struct rate_share **link = &tenant->own.next, *share; (share = *link);) {
		if (share->changed < changed_before) {
			*link = share->next;
			free(share);
		} else {
			link = &share->next;
		}
	}
}

void token_rates_refresh(struct token_rates *rates, bool everything, kvy_time now)
{
	struct tenant_rate *tenant, *next;

	TABLE_DRAIN (rates->tenants, tenant, next) {
		kvy_duration idle = now - tenant->own.changed;

		forget_shares(tenant, now - RATE_WINDOW * SECOND);
		if (tenant->claims || tenant->unheard ||
		    (everything && idle < RATE_WINDOW * SECOND))
			mark_unreported(rates, tenant);
		if (idle > IDLE_TENANT_LIFE && !tenant->own.next && !tenant->prev)
			free(tenant);
		else
			HASH_ADD(hh, rates->tenants, id, TENANT_ID_SIZE, tenant);
	}
}

void token_rates_finish(struct token_rates *rates)
{
	struct tenant_rate *tenant, *next;

	TABLE_DRAIN (rates->tenants, tenant, next) {
		forget_shares(tenant, INT64_MAX);
		free(tenant);
	}
	rates->unreported = NULL;
}
