#include "clients.h"
#include "admin.h"
#include "chance.h"
#include "check/check.h"
#include "fake/bucket.h"
#include "fake/http_server.h"
#include "tally.h"
#include "trace.h"

#include <stdio.h>
#include <string.h>
#include <utlist.h>

#define CONVERSATIONS 4
#define PROMPT_BYTES 600 /* enough for two prefix hashes */

struct client_request {
	unsigned long id;
	size_t tenant, model;
	unsigned pieces;
	bool streams, is_probe, hung_up;
	kvy_time sent;
	struct http_request *http;
	struct sim_event hang_up;
	struct client_request *prev, *next;
};

static struct client_request *under_way;
static unsigned long last_id;
static kvy_duration longest_gap;
static struct sim_event next_request;

/* Returns what follows the pieces, which must be this request's, in order, from one revision. */
static const char *read_pieces(const struct client_request *request, const char *text,
                               unsigned *left)
{
	const struct sim_revision *revision = NULL;

	for (*left = request->pieces; strncmp(text, "data: ", 6) == 0 && text[6] != '{';) {
		char *rest, expected[96];

		strtoul(text + 6, &rest, 10);
		if (!revision) {
			snprintf(expected, sizeof(expected), "%.*s", (int)strcspn(rest + 1, " "),
			         rest + 1);
			revision = revision_at(expected);
		}
		int size = snprintf(expected, sizeof(expected), "data: %lu %s %u\n\n", request->id,
		                    revision->path, --*left);

		if (revision->model != request->model || strncmp(text, expected, (size_t)size) != 0)
			check_fail("replies", "request %lu for %s got '%.40s'", request->id,
			           models[request->model].name, text);
		text += size;
	}
	return text;
}

static bool is_answered(const struct client_request *request, const struct api_reply *reply)
{
	unsigned left;
	const char *rest = read_pieces(request, reply->body, &left);
	bool answered = reply->status == 200 && !left && !*rest;

	if (reply->whole && !answered && !strstr(rest, "{\"error\":"))
		check_fail("replies",
		           "request %lu ended as %u with %u pieces missing, and no error",
		           request->id, reply->status, left);
	return answered;
}

static void on_reply(void *context, const struct api_reply *reply)
{
	struct client_request *request = context;
	bool answered = is_answered(request, reply);
	const char *error = strstr(reply->body, "{\"error\":");

	if (!answered || trace_level == TRACE_WIRE)
		trace(NULL, "request %lu of %s for %s, sent at %.3f, ends: %u %s %.*s", request->id,
		      tenant_names[request->tenant], models[request->model].name,
		      (double)request->sent / SECOND, reply->status, reply->node,
		      error ? (int)strcspn(error, "\n") : 0, error ? error : "");
	if (request->is_probe && !answered)
		check_fail("availability", "request %lu failed in a settled cluster: %u %.200s",
		           request->id, reply->status, error ? error : "");
	if (reply->status >= 429 && !request->hung_up)
		check_request_refused(request->id, request->tenant, request->model, request->sent);
	tally->answered += answered;
	sim_cancel(&request->hang_up);
	DL_DELETE(under_way, request);
	free(request);
}

static void hang_up(void *context)
{
	struct client_request *request = context;

	request->hung_up = true;
	api_hang_up(request->http);
}

/* The field `user` tells the engine what to answer. */
static void send_request(struct sim_host *host, size_t tenant, size_t model, bool is_probe)
{
	struct client_request *request = xmalloc(sizeof(*request));
	size_t conversation = chance_below(CONVERSATIONS);
	char body[PROMPT_BYTES + 200];

	*request = (struct client_request){++last_id,
	                                   tenant,
	                                   model,
	                                   .is_probe = is_probe,
	                                   .sent = sim_now(),
	                                   .hang_up = {.task = hang_up, .context = request}};
	request->pieces = 1 + (unsigned)chance_below(is_probe ? 1 : 4);
	request->streams = chance_percent(50);
	snprintf(body, sizeof(body),
	         "{\"model\":\"%s\",\"user\":\"%lu %zu %u %d\",\"prompt\":\"%-*zu\"}",
	         models[model].name, request->id, conversation, request->pieces, request->streams,
	         PROMPT_BYTES, conversation);
	request->http =
		api_send(host, &(struct api_call){"/v1/completions", admin_tenant_key(tenant), body,
	                                          on_reply, request});
	if (!request->http) {
		free(request);
		return;
	}
	if (trace_level == TRACE_WIRE)
		trace(host, "request %lu is sent", request->id);
	DL_APPEND(under_way, request);
	tally->requests++;
	if (!is_probe && chance_percent(4))
		sim_schedule(&request->hang_up, chance_between(0, 500 * MILLISECOND));
}

static size_t pick_model(void)
{
	size_t model = chance_below(MODELS);

	for (size_t i = 0; i < MODELS && !jetstream_value(RECORD_MODEL, models[model].name, NULL);
	     i++)
		model = (model + 1) % MODELS;
	return model;
}

static void send_some(UNUSED void *context)
{
	size_t model = pick_model();

	for (size_t left = chance_percent(1) ? 20 : 1; left > 0; left--) {
		struct sim_host *host = frontend_host(chance_below(FRONTENDS));

		send_request(host, chance_below(TENANTS), model, false);
	}
	sim_schedule(&next_request, chance_between(0, longest_gap));
}

void clients_start(void)
{
	longest_gap = chance_between(200 * MILLISECOND, (chance_percent(25) ? 4 : 1) * SECOND);
	next_request.task = send_some;
	sim_schedule(&next_request, 0);
}

void clients_stop(void)
{
	sim_cancel(&next_request);
}

static bool has_valid_key(size_t tenant)
{
	const Kvy__Tenant *record = jetstream_value(RECORD_TENANT, tenant_names[tenant], NULL);
	const char *key = admin_tenant_key(tenant);
	struct digest digest = digest_of(key, strlen(key));

	return record && digest_matches(&digest, record->key_digest.data, record->key_digest.len);
}

void clients_probe(void)
{
	for (size_t tenant = 0; tenant < TENANTS; tenant++)
		for (size_t model = 0; model < MODELS && has_valid_key(tenant); model++)
			for (size_t i = 0; i < FRONTENDS; i++)
				if (check_find_sound_engine(tenant, model, sim_now()))
					send_request(frontend_host(i), tenant, model, true);
}

bool clients_are_done(struct error *error)
{
	return !under_way ||
	       fail(error, "request %lu for %s, sent at %.3f s, has not ended", under_way->id,
	            models[under_way->model].name, (double)under_way->sent / SECOND);
}
