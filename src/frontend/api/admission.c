#include "frontend/api/admission.h"
#include "frontend/observe/request_log.h"

#include <inttypes.h>
#include <utlist.h>

#define TENANT_ID_BYTES 16

/* Looked up by digest, so that the time taken says nothing about any key. */
struct tenant_key {
	const Kvy__Tenant *tenant;
	UT_hash_handle hh, by_id;
};

/* What a tenant is using. It goes once there is nothing to remember. */
struct rate_limit {
	uint8_t tenant_id[TENANT_ID_BYTES];
	uint32_t requests;
	kvy_time paid_until; /* each request moves it on by its share of a minute */
	UT_hash_handle hh;
};

struct active_request {
	struct http_request *request;
	struct digest key;
	struct rate_limit *rate_limit; /* NULL for the admin */
	bool spared;
	struct active_request *prev, *next;
};

static void forget_keys(struct frontend *frontend)
{
	struct tenant_key *key, *next;

	HASH_CLEAR(by_id, frontend->ids);
	TABLE_DRAIN (frontend->keys, key, next)
		free(key);
}

static void index_keys(struct frontend *frontend)
{
	forget_keys(frontend);
	RECORDS_EACH (record, frontend->records, RECORD_TENANT) {
		struct tenant_key *key = xcalloc(1, sizeof(*key));

		key->tenant = record->value;
		HASH_ADD_KEYPTR(hh, frontend->keys, key->tenant->key_digest.data,
		                key->tenant->key_digest.len, key);
		HASH_ADD_KEYPTR(by_id, frontend->ids, key->tenant->id.data, key->tenant->id.len,
		                key);
	}
	frontend->keys_stale = false;
}

const Kvy__Tenant *admission_tenant(struct frontend *frontend, const struct digest *key)
{
	struct tenant_key *found;

	if (frontend->keys_stale)
		index_keys(frontend);
	HASH_FIND(hh, frontend->keys, key->bytes, DIGEST_SIZE, found);
	return found ? found->tenant : NULL;
}

const Kvy__Tenant *admission_tenant_by_id(struct frontend *frontend, ProtobufCBinaryData id)
{
	struct tenant_key *found;

	if (frontend->keys_stale)
		index_keys(frontend);
	HASH_FIND(by_id, frontend->ids, id.data, id.len, found);
	return found ? found->tenant : NULL;
}

const Kvy__AdminKey *admission_rotation(const struct frontend *frontend)
{
	const Kvy__AdminKey *rotated =
		records_value(frontend->records, RECORD_ADMIN, ADMIN_RECORD, NULL);

	for (size_t i = 0; rotated && i < rotated->n_replaces; i++)
		if (digest_matches(&frontend->admin_key, rotated->replaces[i].data,
		                   rotated->replaces[i].len))
			return rotated;
	return NULL;
}

bool admission_is_admin(const struct frontend *frontend, const struct digest *key)
{
	const Kvy__AdminKey *rotated = admission_rotation(frontend);

	return rotated ? digest_matches(key, rotated->digest.data, rotated->digest.len)
	               : digest_matches(key, frontend->admin_key.bytes, DIGEST_SIZE);
}

static struct rate_limit *rate_limit_of(struct frontend *frontend, const Kvy__Tenant *tenant)
{
	struct rate_limit *rate_limit;

	HASH_FIND(hh, frontend->rate_limits, tenant->id.data, TENANT_ID_BYTES, rate_limit);
	if (!rate_limit) {
		rate_limit = xcalloc(1, sizeof(*rate_limit));
		memcpy(rate_limit->tenant_id, tenant->id.data, TENANT_ID_BYTES);
		HASH_ADD(hh, frontend->rate_limits, tenant_id, TENANT_ID_BYTES, rate_limit);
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

static bool charge(struct rate_limit *rate_limit, const Kvy__Tenant *tenant,
                   struct http_request *request)
{
	uint32_t most = tenant->max_requests ? tenant->max_requests : DEFAULT_MAX_REQUESTS;
	uint32_t rate = tenant->requests_per_minute;
	kvy_time now = clock_now();
	kvy_time paid = (rate_limit->paid_until > now ? rate_limit->paid_until : now) +
	                (rate ? MINUTE / rate : 0);

	if (rate_limit->requests >= most)
		return refuse(request, SECOND, most, "at once");
	if (paid > now + MINUTE)
		return refuse(request, paid - now - MINUTE, rate, "a minute");
	rate_limit->paid_until = paid;
	rate_limit->requests++;
	return true;
}

void admission_enter(struct frontend *frontend, struct http_request *request,
                     const struct digest *key, const Kvy__Tenant *tenant)
{
	struct rate_limit *rate_limit = tenant ? rate_limit_of(frontend, tenant) : NULL;

	if (rate_limit && !charge(rate_limit, tenant, request))
		return;
	struct active_request *active = xmalloc(sizeof(*active));
	*active =
		(struct active_request){.request = request, .key = *key, .rate_limit = rate_limit};
	DL_APPEND(frontend->active_requests, active);
	request_log_of(request)->active = active;
}

void admission_leave(struct frontend *frontend, struct http_request *request)
{
	struct active_request *active = request_log_of(request)->active;

	if (!active)
		return;
	if (active->rate_limit)
		active->rate_limit->requests--;
	DL_DELETE(frontend->active_requests, active);
	free(active);
}

void admission_spare(struct http_request *request)
{
	request_log_of(request)->active->spared = true;
}

size_t admission_count(const struct frontend *frontend)
{
	size_t count = 0;

	for (const struct active_request *active = frontend->active_requests; active;
	     active = active->next)
		count += active->rate_limit != NULL;
	return count;
}

static void cut_off_revoked(struct frontend *frontend)
{
	for (struct active_request *active = frontend->active_requests; active;
	     active = active->next)
		if (!active->spared &&
		    (active->rate_limit ? !admission_tenant(frontend, &active->key)
		                        : !admission_is_admin(frontend, &active->key)))
			http_break_off(active->request, 401, "invalid_api_key",
			               "the key was rotated or removed during the request");
}

void admission_reconcile(struct frontend *frontend)
{
	struct rate_limit *rate_limit, *next;
	kvy_time now = clock_now();

	if (frontend->keys_changed)
		cut_off_revoked(frontend);
	frontend->keys_changed = false;
	if (now - frontend->rate_limits_swept < MINUTE)
		return;
	frontend->rate_limits_swept = now;
	TABLE_DRAIN (frontend->rate_limits, rate_limit, next) {
		if (rate_limit->requests == 0 && rate_limit->paid_until < now)
			free(rate_limit);
		else
			HASH_ADD(hh, frontend->rate_limits, tenant_id, TENANT_ID_BYTES, rate_limit);
	}
}

void admission_finish(struct frontend *frontend)
{
	struct rate_limit *rate_limit, *next;

	forget_keys(frontend);
	TABLE_DRAIN (frontend->rate_limits, rate_limit, next)
		free(rate_limit);
}
