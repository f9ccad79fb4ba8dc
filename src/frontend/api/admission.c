#include "frontend/api/admission.h"
#include "base/units.h"
#include "frontend/api/token_limit.h"
#include "frontend/observe/request_log.h"

#include <inttypes.h>
#include <sys/param.h>
#include <utlist.h>

#define MAX_IGNORED_BODY (64 * KIB) /* on a route that reads none */

/* What a tenant is using. It goes once there is nothing to remember. */
struct rate_limit {
	uint8_t tenant_id[TENANT_ID_SIZE];
	uint32_t requests;
	kvy_time paid_until; /* each request moves it on by its share of a minute */
	UT_hash_handle hh;
};

struct active_request {
	struct http_request *request;
	struct digest key;
	struct rate_limit *rate_limit; /* NULL for the admin */
	bool spared;
	struct shed_entry held;
	struct active_request *prev, *next;
};

void admission_init(struct admission *admission, const struct cluster *cluster,
                    const char *admin_key)
{
	*admission =
		(struct admission){cluster, .admin_key = digest_of(admin_key, strlen(admin_key))};
}

const Kvy__AdminKey *admission_rotation(const struct admission *admission)
{
	const Kvy__AdminKey *rotated =
		records_value(admission->cluster->records, RECORD_ADMIN, ADMIN_RECORD, NULL);

	for (size_t i = 0; rotated && i < rotated->n_replaces; i++)
		if (digest_matches(&admission->admin_key, rotated->replaces[i].data,
		                   rotated->replaces[i].len))
			return rotated;
	return NULL;
}

bool admission_is_admin(const struct admission *admission, const struct digest *key)
{
	const Kvy__AdminKey *rotated = admission_rotation(admission);

	return rotated ? digest_matches(key, rotated->digest.data, rotated->digest.len)
	               : digest_matches(key, admission->admin_key.bytes, DIGEST_SIZE);
}

static struct rate_limit *rate_limit_of(struct admission *admission, const Kvy__Tenant *tenant)
{
	struct rate_limit *rate_limit;

	HASH_FIND(hh, admission->rate_limits, tenant->id.data, TENANT_ID_SIZE, rate_limit);
	if (!rate_limit) {
		rate_limit = xcalloc(1, sizeof(*rate_limit));
		memcpy(rate_limit->tenant_id, tenant->id.data, TENANT_ID_SIZE);
		HASH_ADD(hh, admission->rate_limits, tenant_id, TENANT_ID_SIZE, rate_limit);
	}
	return rate_limit;
}

static bool refuse(struct http_request *request, kvy_duration wait, uint32_t limit,
                   const char *unit)
{
	char seconds[24];

	snprintf(seconds, sizeof(seconds), "%" PRId64, (wait + SECOND - 1) / SECOND);
	http_set_header(request, "Retry-After", seconds);
	http_reply_error(request, 429, "rate_limit_exceeded", NULL,
	                 "the tenant is at its limit of %" PRIu32 " requests %s; try again in %ss",
	                 limit, unit, seconds);
	return false;
}

static void tell_rate(const struct rate_limit *rate_limit, uint32_t rate,
                      struct http_request *request)
{
	kvy_time now = clock_now();
	kvy_duration owed = MIN(MAX(rate_limit->paid_until - now, 0), MINUTE);

	if (rate)
		set_rate_headers(request, "requests", rate,
		                 MIN((uint64_t)((MINUTE - owed) / (MINUTE / rate)), rate), owed);
}

static bool charge(struct rate_limit *rate_limit, const Kvy__Tenant *tenant,
                   struct http_request *request)
{
	uint32_t most = tenant->max_requests ? tenant->max_requests : DEFAULT_MAX_REQUESTS;
	uint32_t rate = tenant->requests_per_minute;
	kvy_time now = clock_now();
	kvy_time paid = (rate_limit->paid_until > now ? rate_limit->paid_until : now) +
	                (rate ? MINUTE / rate : 0);

	if (rate_limit->requests < most && paid <= now + MINUTE)
		rate_limit->paid_until = paid;
	tell_rate(rate_limit, rate, request);
	if (rate_limit->requests >= most)
		return refuse(request, SECOND, most, "at once");
	if (paid > now + MINUTE)
		return refuse(request, paid - now - MINUTE, rate, "a minute");
	rate_limit->requests++;
	return true;
}

static void shed(struct http_request *request)
{
	struct error error;
	const char *type;

	error_format(&error,
	             "the frontend is at its limit of %d requests or %s of them, and this "
	             "tenant has the most; try again",
	             MAX_HELD_REQUESTS, format_size(MAX_HELD_BYTES).text);
	if (!http_seize(request, &type))
		return;
	if (type) {
		request_log_fail_late(request_log_of(request), 503);
		http_stream_fail(request, type, 503, "overloaded", error.message);
	} else {
		http_set_header(request, "Retry-After", "5");
		http_reply_error(request, 503, "overloaded", NULL, "%s", error.message);
	}
}

static void hold(struct admission *admission, struct active_request *active,
                 enum shed_resource resource, size_t amount)
{
	struct shed_entry *victim = NULL;

	while (victim != &active->held &&
	       (victim = load_shed_reserve(&admission->load_shed, &active->held, resource,
	                                   amount))) {
		load_shed_release(&admission->load_shed, victim);
		shed(victim->context);
	}
}

void admission_enter(struct admission *admission, struct http_request *request,
                     const struct digest *key, const Kvy__Tenant *tenant)
{
	struct rate_limit *rate_limit = tenant ? rate_limit_of(admission, tenant) : NULL;

	if (rate_limit && !charge(rate_limit, tenant, request))
		return;
	struct active_request *active = xmalloc(sizeof(*active));
	*active =
		(struct active_request){.request = request, .key = *key, .rate_limit = rate_limit};
	DL_APPEND(admission->requests, active);
	admission->tenant_requests += rate_limit != NULL;
	request_log_of(request)->active = active;
	active->held.context = request;
	if (!tenant)
		return;
	memcpy(active->held.tenant_id, tenant->id.data, TENANT_ID_SIZE);
	hold(admission, active, SHED_REQUESTS, 1);
}

void admission_receive(struct admission *admission, struct http_request *request, size_t size)
{
	struct request_log *log = request_log_of(request);

	log->body_bytes += size;
	if (log->active)
		hold(admission, log->active, SHED_BYTES, size);
	else if (log->body_bytes > MAX_IGNORED_BODY)
		http_reply_error(request, 413, "request_too_large", NULL, "%.200s takes no body",
		                 http_path(request));
	/* The admin's command may be under way by the time that room is needed. */
	if (log->active && !log->active->rate_limit)
		load_shed_protect(&log->active->held);
}

void admission_protect(struct http_request *request)
{
	load_shed_protect(&request_log_of(request)->active->held);
}

void admission_leave(struct admission *admission, struct http_request *request)
{
	struct active_request *active = request_log_of(request)->active;

	if (!active)
		return;
	if (active->rate_limit)
		active->rate_limit->requests--;
	admission->tenant_requests -= active->rate_limit != NULL;
	load_shed_release(&admission->load_shed, &active->held);
	DL_DELETE(admission->requests, active);
	free(active);
}

void admission_spare(struct http_request *request)
{
	request_log_of(request)->active->spared = true;
}

static void cut_off_revoked(struct admission *admission)
{
	for (struct active_request *active = admission->requests; active; active = active->next)
		if (!active->spared &&
		    (active->rate_limit ? !tenant_by_key(&admission->cluster->tenants, &active->key)
		                        : !admission_is_admin(admission, &active->key)))
			http_break_off(active->request, 401, "invalid_api_key",
			               "the key was rotated or removed during the request");
}

void admission_reconcile(struct admission *admission)
{
	const struct records *records = admission->cluster->records;
	uint64_t keys_revision =
		records_revision(records, RECORD_TENANT) + records_revision(records, RECORD_ADMIN);
	struct rate_limit *rate_limit, *next;
	kvy_time now = clock_now();

	if (keys_revision != admission->keys_revision)
		cut_off_revoked(admission);
	admission->keys_revision = keys_revision;
	if (now - admission->swept < MINUTE)
		return;
	admission->swept = now;
	TABLE_DRAIN (admission->rate_limits, rate_limit, next) {
		if (rate_limit->requests == 0 && rate_limit->paid_until < now)
			free(rate_limit);
		else
			HASH_ADD(hh, admission->rate_limits, tenant_id, TENANT_ID_SIZE, rate_limit);
	}
}

void admission_finish(struct admission *admission)
{
	struct rate_limit *rate_limit, *next;

	TABLE_DRAIN (admission->rate_limits, rate_limit, next)
		free(rate_limit);
}
