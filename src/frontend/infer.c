/* A completion request, from its body to a worker and back. */
#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/budget.h"
#include "frontend/api.h"
#include "frontend/placement.h"
#include "loop/pool.h"

#include <event2/buffer.h>

#define MAX_REQUESTS 4096
#define MAX_REQUEST_BYTES (1024 * MIB) /* of all the bodies that are held */
#define MAX_REPLY_BYTES (64 * MIB)     /* unless it is streamed */
#define MAX_MODEL_NAME 1024
#define MAX_ATTEMPTS 3
#define AFFINITY_BYTES 512

struct inference {
	struct frontend *frontend;
	struct http_request *request; /* NULL once the client has gone */
	uint8_t tenant_id[16];
	char *body;
	size_t size;

	bool parsing;
	const char *bad_field; /* "" for the body as a whole */
	struct error error;
	char *model;
	char *domain;

	struct placement placement;
	struct waiter waiter;
	kvy_time deadline;
	unsigned attempts;

	struct stream *stream;
	Kvy__InferHead *head;
	bool streaming;
	struct evbuffer *reply; /* held until whole, so that a failure can still be retried */
};

static void end_attempt(struct inference *inference)
{
	if (inference->stream)
		inference->placement.node->requests--;
	inference->stream = NULL;
	message_free(inference->head);
	inference->head = NULL;
	evbuffer_drain(inference->reply, SIZE_MAX);
}

static void destroy(struct inference *inference)
{
	struct frontend *frontend = inference->frontend;

	stream_end(inference->stream, "the client has gone");
	end_attempt(inference);
	frontend_unwait(frontend, &inference->waiter);
	frontend->requests--;
	frontend->request_bytes -= inference->size;
	evbuffer_free(inference->reply);
	free(inference->body);
	free(inference->model);
	free(inference->domain);
	free(inference);
}

static void refuse(struct inference *inference, unsigned status, const char *code,
                   const char *param)
{
	if (status == 503)
		http_set_header(inference->request, "Retry-After", "5");
	http_reply_error(inference->request, status, code, param, "%s", inference->error.message);
	destroy(inference);
}

static void take_head(struct inference *inference, const void *data, size_t size)
{
	Kvy__InferHead *head = inference->head =
		message_unpack(&kvy__infer_head__descriptor, data, size);

	if (!head || head->status < 200 || head->status > 599) {
		error_format(&inference->error, "node %s sent a malformed reply",
		             inference->placement.node->name);
		refuse(inference, 502, "bad_gateway", NULL);
	}
}

static void on_message(void *context, void *data, size_t size)
{
	struct inference *inference = context;
	struct http_request *request = inference->request;
	const Kvy__InferHead *head = inference->head;

	if (!head) {
		take_head(inference, data, size);
	} else if (strncmp(head->content_type, HTTP_EVENTS, strlen(HTTP_EVENTS)) == 0) {
		if (!inference->streaming) {
			http_set_header(request, HEADER_NODE, inference->placement.node->name);
			http_stream_begin(request, head->status, head->content_type);
		}
		inference->streaming = true;
		http_stream_write(request, data, size);
		stream_pause(inference->stream, http_stream_backlog(request) > HTTP_BACKLOG_HIGH);
	} else if (evbuffer_get_length(inference->reply) + size <= MAX_REPLY_BYTES) {
		evbuffer_add(inference->reply, data, size);
	} else {
		error_format(&inference->error, "the reply is larger than %s; ask for a stream",
		             format_size(MAX_REPLY_BYTES).text);
		refuse(inference, 502, "bad_gateway", NULL);
	}
	free(data);
}

static void deliver(struct inference *inference)
{
	struct http_request *request = inference->request;

	if (inference->streaming) {
		http_stream_end(request);
		return;
	}
	size_t size = evbuffer_get_length(inference->reply);
	http_set_header(request, HEADER_NODE, inference->placement.node->name);
	http_reply(request, inference->head->status, inference->head->content_type,
	           size ? (const void *)evbuffer_pullup(inference->reply, -1) : "", size);
}

static void on_ended(void *context, enum stream_result result, const char *cause)
{
	struct inference *inference = context;
	bool whole = result == STREAM_DONE && inference->head;

	if (whole)
		deliver(inference);
	end_attempt(inference);
	if (whole) {
		destroy(inference);
		return;
	}
	error_format(&inference->error, "node %s did not finish the request: %s",
	             inference->placement.node->name, cause ? cause : "it sent nothing");
	log_warn("%s", inference->error.message);
	if (inference->streaming) {
		http_stream_write(inference->request, "\n\n", 2);
		http_stream_event(inference->request, http_error_json(503, "unavailable", NULL,
		                                                      inference->error.message));
		http_stream_end(inference->request);
		destroy(inference);
	} else if (++inference->attempts == MAX_ATTEMPTS) {
		refuse(inference, 503, "unavailable", NULL);
	} else {
		placement_shun(&inference->placement);
		inference->deadline =
			clock_after(clock_now(), inference->frontend->settings->load_wait);
		frontend_wait(inference->frontend, &inference->waiter);
		frontend_changed(inference->frontend);
	}
}

static void forward(struct inference *inference)
{
	static const struct stream_handlers handlers = {.message = on_message, .ended = on_ended};
	const Kvy__Model *model =
		records_value(inference->frontend->records, RECORD_MODEL, inference->model, NULL);
	Kvy__InferRequest request = KVY__INFER_REQUEST__INIT;
	struct node *node = inference->placement.node;

	request.model = model->spec->name;
	request.spec_digest = model->spec_digest;
	request.path = (char *)http_path(inference->request);
	request.tenant_id =
		(ProtobufCBinaryData){sizeof(inference->tenant_id), inference->tenant_id};
	request.domain = inference->domain;
	frontend_unwait(inference->frontend, &inference->waiter);
	node->requests++;
	inference->stream = stream_open(inference->frontend->bus, node->name,
	                                KVY__METHOD__METHOD_INFER, &handlers, inference);
	stream_send_message(inference->stream, &request);
	stream_send(inference->stream, inference->body, inference->size);
}

static void give_up_waiting(struct inference *inference)
{
	const struct node *node = inference->placement.node;
	const Kvy__Replica *replica = node_replica(node, inference->model);
	struct error progress = {"waiting for a worker"};

	if (replica && replica->budget && replica->phase == KVY__REPLICA__PHASE__STAGING)
		error_format(&progress, "staging to %s, %s of %s", node->name,
		             format_size(replica->staged_bytes).text,
		             format_size(replica->budget->bytes).text);
	else if (replica && replica->budget && replica->phase == KVY__REPLICA__PHASE__LOADING)
		error_format(
			&progress, "loading on %s, %s into a budget of %s", node->name,
			format_duration((kvy_duration)(replica->loading_ms / 1000) * SECOND).text,
			format_duration(budget_duration(replica->budget)).text);
	error_format(&inference->error,
	             "model %s is not ready yet (%s); the load goes on, so try again",
	             inference->model, progress.message);
	refuse(inference, 503, "model_loading", NULL);
}

static void place(void *context)
{
	struct inference *inference = context;

	switch (placement_poll(inference->frontend, &inference->placement, &inference->error)) {
	case PLACEMENT_READY:
		forward(inference);
		break;
	case PLACEMENT_PENDING:
		if (clock_now() < inference->deadline)
			frontend_wait(inference->frontend, &inference->waiter);
		else
			give_up_waiting(inference);
		break;
	case PLACEMENT_NO_MODEL:
		refuse(inference, 404, "model_not_found", "model");
		break;
	case PLACEMENT_UNAVAILABLE:
		refuse(inference, 503, "unavailable", NULL);
		break;
	case PLACEMENT_FAILED:
		refuse(inference, 503, "model_load_failed", NULL);
		break;
	}
}

/* Requests of one owner that begin alike go to one node, when it is no busier than the rest. */
static uint64_t affinity_of(const struct inference *inference, const json_t *body)
{
	const json_t *text = json_object_get(body, "prompt");
	struct {
		uint8_t tenant_id[sizeof(inference->tenant_id)];
		char start[AFFINITY_BYTES];
	} seed = {0};
	uint64_t affinity;

	if (!text)
		text = json_object_get(json_array_get(json_object_get(body, "messages"), 0),
		                       "content");
	if (json_is_array(text))
		text = json_object_get(json_array_get(text, 0), "text");
	memcpy(seed.tenant_id, inference->tenant_id, sizeof(seed.tenant_id));
	snprintf(seed.start, sizeof(seed.start), "%s",
	         json_is_string(text) ? json_string_value(text) : "");
	struct digest digest = digest_of(&seed, sizeof(seed));
	memcpy(&affinity, digest.bytes, sizeof(affinity));
	return affinity;
}

static const char *read_fields(struct inference *inference, const json_t *body)
{
	const json_t *model = json_object_get(body, "model");
	const json_t *salt = json_object_get(body, "cache_salt");
	const char *name = json_string_value(model);

	if (!name || strlen(name) != json_string_length(model) || strlen(name) > MAX_MODEL_NAME) {
		error_format(&inference->error,
		             "'model' must be the name of a model; see /v1/models");
		return "model";
	}
	if (salt && !json_is_string(salt) && !json_is_null(salt)) {
		error_format(&inference->error, "'cache_salt' must be a string");
		return "cache_salt";
	}
	inference->model = text_trimmed_copy(name);
	if (json_string_length(salt) > 0) {
		struct digest digest = digest_of(json_string_value(salt), json_string_length(salt));

		inference->domain = text_hex(digest.bytes, DIGEST_SIZE);
	}
	inference->placement.model = inference->model;
	inference->placement.affinity = affinity_of(inference, body);
	return NULL;
}

/* Off the loop: a body may hold 32 MiB. */
static void parse(void *context)
{
	struct inference *inference = context;
	json_t *body = json_parse_body(inference->body, inference->size, &inference->error);

	inference->bad_field = body ? read_fields(inference, body) : "";
	json_decref(body);
}

static void on_parsed(void *context)
{
	struct inference *inference = context;
	const char *bad = inference->bad_field;

	inference->parsing = false;
	inference->deadline = clock_after(clock_now(), inference->frontend->settings->load_wait);
	if (!inference->request)
		destroy(inference);
	else if (bad)
		refuse(inference, 400, *bad ? "invalid_value" : "invalid_json", *bad ? bad : NULL);
	else
		place(inference);
}

static void on_gone(void *context)
{
	struct inference *inference = context;

	inference->request = NULL;
	if (!inference->parsing)
		destroy(inference);
}

static void on_drained(void *context)
{
	struct inference *inference = context;

	if (inference->stream)
		stream_pause(inference->stream, false);
}

void infer_handle(struct frontend *frontend, struct http_request *request,
                  const Kvy__Tenant *tenant)
{
	struct inference *inference = xcalloc(1, sizeof(*inference));
	const char *pinned = http_header(request, HEADER_NODE);

	inference->frontend = frontend;
	inference->request = request;
	inference->body = http_take_body(request, &inference->size);
	inference->waiter = (struct waiter){.poll = place, .context = inference};
	inference->reply = evbuffer_new();
	memcpy(inference->tenant_id, tenant->id.data, sizeof(inference->tenant_id));
	frontend->requests++;
	frontend->request_bytes += inference->size;
	if (pinned && !placement_pin(frontend, &inference->placement, pinned, &inference->error)) {
		refuse(inference, 400, "node_not_found", NULL);
		return;
	}
	inference->parsing = true;
	http_watch(request, &(struct http_watcher){on_gone, on_drained, inference});
	if (frontend->requests > MAX_REQUESTS || frontend->request_bytes > MAX_REQUEST_BYTES ||
	    !pool_submit(frontend->parsers, parse, on_parsed, inference)) {
		error_format(&inference->error,
		             "the frontend is at its limit of %d requests or %s of them; try again",
		             MAX_REQUESTS, format_size(MAX_REQUEST_BYTES).text);
		refuse(inference, 503, "overloaded", NULL);
	}
}
