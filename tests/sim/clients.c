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
#define MOST_HELD_TOKENS 64 /* of a prompt that is split: its first prefix hash */
/* Until every frontend knows that a request has ended. */
#define LOAD_NEWS_DELAY (1500 * MILLISECOND)
#define PROMPT_BYTES 600 /* enough for two prefix hashes */

static struct sim_request *under_way;
static unsigned long last_id;
static kvy_time last_ended[MODELS];
static kvy_duration longest_gap;
static struct sim_event next_request;

/* Returns what follows the pieces, which must be this request's, in order, from one revision. */
static const char *read_pieces(const struct sim_request *request, const char *text, unsigned *left)
{
	const struct sim_revision *revision = NULL;

	for (*left = request->spec.work.pieces;
	     strncmp(text, "data: ", 6) == 0 && text[6] != '{';) {
		char *rest, expected[96];

		strtoul(text + 6, &rest, 10);
		if (!revision) {
			snprintf(expected, sizeof(expected), "%.*s", (int)strcspn(rest + 1, " "),
			         rest + 1);
			revision = revision_at(expected);
		}
		int size = snprintf(expected, sizeof(expected), "data: %lu %s %u\n\n", request->id,
		                    revision->path, --*left);

		if (revision->model != request->spec.model ||
		    strncmp(text, expected, (size_t)size) != 0)
			check_fail("replies", "request %lu for %s got '%.40s'", request->id,
			           models[request->spec.model].name, text);
		text += size;
	}
	return text;
}

static bool is_answered(const struct sim_request *request, const struct api_reply *reply)
{
	const struct engine_usage usage = engine_usage_of(&request->spec.work);
	size_t lead = strncmp(reply->body, usage.text, strlen(usage.text)) ? 0 : strlen(usage.text);
	unsigned left;
	const char *rest = read_pieces(request, reply->body + lead, &left);
	bool answered = reply->status == 200 && !left && strcmp(rest, lead ? "" : usage.text) == 0;

	if (reply->whole && !answered && !strstr(rest, "{\"error\":"))
		check_fail("replies",
		           "request %lu ended as %u with %u pieces missing, and no error",
		           request->id, reply->status, left);
	return answered;
}

/* After a split it is the prefiller's count, or what the router or the decoder found held. */
static void adopt_cached_tokens(struct sim_request *request, const struct api_reply *reply)
{
	const char *name = "\"cached_tokens\":", *at = strstr(reply->body, name);
	struct engine_work *work = &request->spec.work;
	unsigned cached = at ? (unsigned)strtoul(at + strlen(name), NULL, 10) : work->cached_tokens;

	if (cached != work->cached_tokens && cached > MOST_HELD_TOKENS)
		check_fail("splits", "request %lu has %u tokens cached, and not %u", request->id,
		           cached, work->cached_tokens);
	work->cached_tokens = cached;
}

static void on_reply(void *context, const struct api_reply *reply)
{
	struct sim_request *request = context;

	adopt_cached_tokens(request, reply);
	bool answered = is_answered(request, reply);
	const char *error = strstr(reply->body, "{\"error\":");

	if (!answered || trace_level == TRACE_WIRE)
		trace(NULL, "request %lu of %s for %s, sent at %.3f, ends: %u %s %.*s", request->id,
		      tenant_names[request->spec.tenant], models[request->spec.model].name,
		      (double)request->sent / SECOND, reply->status, reply->node,
		      error ? (int)strcspn(error, "\n") : 0, error ? error : "");
	if (request->spec.must_succeed && !answered && !request->hung_up)
		check_fail("availability", "request %lu failed in a settled cluster: %u %.200s",
		           request->id, reply->status, error ? error : "");
	/* One that two engines have died under is rightly kept from a third. */
	if (reply->status >= 429 && !request->hung_up &&
	    !(request->starts > 1 && engines_last_death() > request->sent))
		check_request_refused(request->id, request->spec.tenant, request->spec.model,
		                      request->sent);
	if (request->starts || !reply->whole || reply->status == 401)
		check_request_billable(request, answered);
	tally->answered += answered;
	sim_cancel(&request->hang_up);
	DL_DELETE(under_way, request);
	last_ended[request->spec.model] = sim_now();
	check_request_ended(request);
	if (request->spec.done)
		request->spec.done(request->spec.context);
	free(request);
}

static void hang_up(void *context)
{
	struct sim_request *request = context;

	request->hung_up = true;
	api_hang_up(request->http);
}

static struct engine_work complete_work(struct engine_work work)
{
	work.conversation = (unsigned)chance_below(CONVERSATIONS);
	work.streams = chance_percent(50);
	if (!work.pieces)
		work.pieces = 1 + (unsigned)chance_below(4);
	if (!work.prompt_tokens) {
		work.prompt_tokens = 100 + (unsigned)chance_below(100);
		work.cached_tokens = (unsigned)chance_below(100);
	}
	return work;
}

static void note_company(struct sim_request *request)
{
	request->is_alone = sim_now() - last_ended[request->spec.model] > LOAD_NEWS_DELAY;
	for (struct sim_request *other = under_way; other; other = other->next)
		if (other->spec.model == request->spec.model)
			other->is_alone = request->is_alone = false;
}

/* The field `user` tells the engine what to answer. */
void clients_send(const struct request_spec *spec)
{
	struct sim_request *request = xmalloc(sizeof(*request));
	const struct engine_work *work = &request->spec.work;
	char body[PROMPT_BYTES + 200];

	*request = (struct sim_request){*spec, ++last_id, sim_now(),
	                                .hang_up = {.task = hang_up, .context = request}};
	request->spec.work = complete_work(spec->work);
	snprintf(body, sizeof(body),
	         "{\"model\":\"%s\",\"user\":\"%lu %u %u %d %u %u %u\",%s\"prompt\":\"%-*u\"}",
	         models[spec->model].name, request->id, work->conversation, work->pieces,
	         work->streams, work->prompt_tokens, work->cached_tokens,
	         (unsigned)(work->piece_time / MILLISECOND),
	         spec->is_flex ? "\"service_tier\":\"flex\"," : "", PROMPT_BYTES,
	         work->conversation);
	request->http = api_send(
		spec->host, &(struct api_call){"/v1/completions", admin_tenant_key(spec->tenant),
	                                       body, on_reply, request, spec->prefer});
	if (!request->http) {
		free(request);
		return;
	}
	if (trace_level == TRACE_WIRE)
		trace(spec->host, "request %lu of %s is sent", request->id,
		      tenant_names[spec->tenant]);
	note_company(request);
	DL_APPEND(under_way, request);
	check_request_made(request);
	tally->requests++;
	if (!spec->must_succeed && chance_percent(4))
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
		struct request_spec spec = {frontend_host(chance_below(FRONTENDS)), .model = model};

		spec.tenant = chance_below(TENANTS);
		spec.is_flex = chance_percent(20);
		spec.prefer = chance_percent(35) ? zones[chance_below(2)] : NULL;
		clients_send(&spec);
	}
	sim_schedule(&next_request, chance_between(0, longest_gap));
}

void clients_start(void)
{
	longest_gap = chance_between(200 * MILLISECOND, (chance_percent(25) ? 4 : 1) * SECOND);
	stall_percent = chance_percent(20) ? 30 : 3;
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
					clients_send(&(struct request_spec){
						frontend_host(i), tenant, model, .work.pieces = 1,
						.must_succeed = true});
}

void clients_hang_up(void)
{
	for (struct sim_request *request = under_way; request; request = request->next)
		sim_schedule(&request->hang_up, chance_between(0, 200 * MILLISECOND));
}

struct sim_request *clients_find(unsigned long id)
{
	struct sim_request *request;

	DL_SEARCH_SCALAR(under_way, request, id, id);
	return request;
}

bool clients_are_done(struct error *error)
{
	return !under_way ||
	       fail(error, "request %lu for %s, sent at %.3f s, has not ended", under_way->id,
	            models[under_way->spec.model].name, (double)under_way->sent / SECOND);
}
