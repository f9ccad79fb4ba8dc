#include "frontend/api/token_limit.h"
#include "base/units.h"
#include "frontend/control/rate_sync.h"
#include "frontend/observe/request_log.h"

#include <inttypes.h>

static void set_header(struct http_request *request, const char *what, const char *kind,
                       const char *value)
{
	char name[40];

	snprintf(name, sizeof(name), "x-ratelimit-%s-%s", what, kind);
	http_set_header(request, name, value);
}

static struct phrase decimal(uint64_t number)
{
	struct phrase phrase;

	snprintf(phrase.text, sizeof(phrase.text), "%" PRIu64, number);
	return phrase;
}

void set_rate_headers(struct http_request *request, const char *kind, uint64_t limit,
                      uint64_t remaining, kvy_duration reset)
{
	set_header(request, "limit", kind, decimal(limit).text);
	set_header(request, "remaining", kind, decimal(remaining).text);
	set_header(request, "reset", kind,
	           format_duration((reset + SECOND - 1) / SECOND * SECOND).text);
}

enum rate_result token_limit_admit(struct client_reply *reply, const Kvy__Tenant *tenant,
                                   const struct token_estimate *tokens, kvy_time deadline,
                                   struct error *error)
{
	struct request_log *log = request_log_of(reply->request);
	struct control *control = log->monitor->control;
	struct cluster *cluster = &control->cluster;
	const struct rate_request request = {tenant->id.data, tenant->tokens_per_minute,
	                                     tokens->prompt, tokens->max_output,
	                                     tokens->is_unbounded};
	kvy_time now = clock_now();

	if (!request.limit)
		return RATE_ADMITTED;
	const struct rate_verdict verdict = token_rates_admit(
		&cluster->token_rates, &request,
		cluster->connected && now < deadline ? cluster_count_frontends(cluster) : 1, now,
		&log->usage.claim);

	rate_sync_changed(control->rate_sync);
	if (verdict.result != RATE_UNDECIDED && !reply->has_head)
		set_rate_headers(reply->request, "tokens", request.limit, verdict.remaining,
		                 verdict.reset);
	if (verdict.result != RATE_REFUSED)
		return verdict.result;
	const struct phrase seconds = decimal((uint64_t)(verdict.retry_after / SECOND));

	if (!reply->has_head)
		http_set_header(reply->request, "Retry-After", seconds.text);
	error_format(error,
	             "the tenant is at its limit of %" PRIu64 " tokens a minute, of which %" PRIu64
	             " are neither used nor reserved by requests under way; try again in %ss",
	             request.limit, verdict.remaining, seconds.text);
	return RATE_REFUSED;
}
