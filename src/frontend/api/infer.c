/* A completion request, from its body to a worker and back. */
#include "base/message.h"
#include "base/text.h"
#include "base/units.h"
#include "frontend/api/connector.h"
#include "frontend/observe/request_log.h"
#include "frontend/policy/access.h"
#include "frontend/policy/dispatch.h"
#include "frontend/routes.h"
#include "loop/pool.h"
#include "model/budget.h"

#include <event2/buffer.h>

#define MAX_REQUESTS 4096
#define MAX_REQUEST_BYTES (1024 * MIB) /* of all the bodies that are held */
#define MAX_HELD_REPLY MIB             /* a larger one is passed on as it comes */
#define MAX_ATTEMPTS 4

struct inference {
	struct frontend *frontend;
	struct http_request *request; /* NULL once the client has gone */
	char *tenant_name;
	uint8_t tenant_id[16];
	struct request_body body;

	bool parsing;
	const char *bad_field; /* "" for the body as a whole */
	struct error error;

	struct dispatch dispatch;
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
		dispatch_end_request(&inference->dispatch);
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
	frontend->request_bytes -= inference->body.size;
	evbuffer_free(inference->reply);
	request_body_finish(&inference->body);
	free(inference->tenant_name);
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
		             inference->dispatch.node->name);
		refuse(inference, 502, "bad_gateway", NULL);
		return;
	}
	request_log_take_head(request_log_of(inference->request), inference->dispatch.node, head);
}

static void pass_on(struct inference *inference)
{
	struct http_request *request = inference->request;
	size_t size = evbuffer_get_length(inference->reply);

	if (!inference->streaming) {
		http_set_header(request, HEADER_NODE, inference->dispatch.node->name);
		http_stream_begin(request, inference->head->status, inference->head->content_type);
	}
	inference->streaming = true;
	if (size > 0)
		http_stream_write(request, evbuffer_pullup(inference->reply, -1), size);
	evbuffer_drain(inference->reply, size);
}

static void on_message(void *context, void *data, size_t size)
{
	struct inference *inference = context;

	if (!inference->head) {
		take_head(inference, data, size);
	} else {
		request_log_take_piece(request_log_of(inference->request), data, size);
		evbuffer_add(inference->reply, data, size);
		if (inference->streaming || http_is_events(inference->head->content_type) ||
		    evbuffer_get_length(inference->reply) > MAX_HELD_REPLY)
			pass_on(inference);
		stream_pause(inference->stream,
		             http_stream_backlog(inference->request) > HTTP_BACKLOG_HIGH);
	}
	free(data);
}

static void on_ended(void *context, enum stream_result result, const char *cause)
{
	struct inference *inference = context;
	bool whole = result == STREAM_DONE && inference->head;

	if (whole) {
		pass_on(inference);
		http_stream_end(inference->request);
	} else {
		error_format(&inference->error, "node %s did not finish the request: %s",
		             inference->dispatch.node->name,
		             cause ? cause : "the model is not loaded there");
		request_log_fail_attempt(request_log_of(inference->request),
		                         inference->error.message, inference->streaming);
		/* Once part of the reply has gone out, it cannot be tried again. */
		if (inference->streaming)
			http_stream_fail(inference->request, inference->head->content_type, 503,
			                 "unavailable", inference->error.message);
	}
	end_attempt(inference);
	/* The request may be what brought the engine down, so that counts twice. */
	inference->attempts += result == STREAM_REFUSED ? 2 : 1;
	if (inference->streaming) {
		destroy(inference);
	} else if (inference->attempts >= MAX_ATTEMPTS) {
		refuse(inference, 503, "unavailable", NULL);
	} else {
		dispatch_back_off(&inference->dispatch);
		inference->deadline =
			clock_after(clock_now(), inference->frontend->settings->load_wait);
		frontend_wait(inference->frontend, &inference->waiter);
		frontend_changed(inference->frontend);
	}
}

static bool is_salted(const Kvy__ModelSpec *spec)
{
	return spec->server && spec->server->sharing == KVY__SERVER__SHARING__SALTED;
}

static bool is_stateless(const Kvy__ModelSpec *spec)
{
	return spec->server && spec->server->sharing == KVY__SERVER__SHARING__STATELESS;
}

static ProtobufCBinaryData tenant_id_of(struct inference *inference)
{
	return (ProtobufCBinaryData){sizeof(inference->tenant_id), inference->tenant_id};
}

static void forward(struct inference *inference, const Kvy__Model *model)
{
	static const struct stream_handlers handlers = {.message = on_message, .ended = on_ended};
	const struct request_body *body = &inference->body;
	Kvy__InferRequest request = KVY__INFER_REQUEST__INIT;
	struct node *node = inference->dispatch.node;
	size_t size;

	request.spec_digest = serving_digest(model);
	request.path = (char *)http_path(inference->request);
	request.tenant_id = tenant_id_of(inference);
	request.request_id = request_log_of(inference->request)->id;
	request.domain = body->domain;
	request.content_type = body->type;
	request.marks = inference->body.prefixes.hashes;
	request.mark_ends = inference->body.prefixes.ends;
	request.n_marks = request.n_mark_ends =
		is_stateless(serving_spec(model)) ? 0 : body->prefixes.count;
	request.text_bytes = (uint32_t)body->prefixes.size;
	request.prefill_ms = (uint32_t)(inference->dispatch.prefill / MILLISECOND);
	frontend_unwait(inference->frontend, &inference->waiter);
	dispatch_begin_request(&inference->dispatch);
	inference->stream = stream_open(inference->frontend->bus, node->name,
	                                KVY__METHOD__METHOD_INFER, &handlers, inference);
	request.connector_domain = connector_domain(serving_spec(model), &body->salt_key, body);
	stream_send_message(inference->stream, &request);
	free(request.connector_domain);
	if (!is_salted(serving_spec(model))) {
		stream_send(inference->stream, body->data, body->size);
		return;
	}
	char *salt = access_salt(&body->salt_key, body);
	char *salted = request_body_salted(body, salt, &size);
	stream_give(inference->stream, salted, size);
	free(salt);
}

/* Comes before any load, so that a request which would be refused starts none. */
static bool admit(struct inference *inference, const Kvy__ModelSpec *spec)
{
	const char *path = http_path(inference->request);

	if (!access_allows_tenant(spec, tenant_id_of(inference))) {
		error_format(&inference->error,
		             "model %s serves one other tenant only, because its engine has a "
		             "cache of its own",
		             spec->name);
		refuse(inference, 403, "model_not_shared", "model");
	} else if (!access_allows_path(spec, path)) {
		error_format(&inference->error, "model %s does not serve %s", spec->name, path);
		refuse(inference, 404, "unknown_url", "model");
	} else if (inference->body.type && (!spec->server || is_salted(spec))) {
		error_format(&inference->error, "model %s takes only JSON bodies", spec->name);
		refuse(inference, 415, "unsupported_media_type", NULL);
	} else {
		return true;
	}
	return false;
}

static void give_up_waiting(struct inference *inference, const Kvy__Model *model)
{
	const struct node *node = inference->dispatch.node;
	const Kvy__Replica *replica = node_replica(node, model->spec_digest);
	struct error progress = {"waiting for a worker"};

	if (replica && replica->phase == KVY__REPLICA__PHASE__STAGING)
		error_format(&progress, "staging to %s, %s of %s", node->name,
		             format_size(replica->staged_bytes).text,
		             format_size(replica->budget->bytes).text);
	else if (replica && replica->phase == KVY__REPLICA__PHASE__INSTALLING)
		error_format(&progress, "installing its engine on %s", node->name);
	else if (replica && replica->phase == KVY__REPLICA__PHASE__LOADING)
		error_format(
			&progress, "loading on %s, %s into a budget of %s", node->name,
			format_duration((kvy_duration)(replica->loading_ms / 1000) * SECOND).text,
			format_duration(budget_duration(replica->budget)).text);
	error_format(&inference->error,
	             "model %s is not ready yet (%s); the load goes on, so try again",
	             inference->body.model, progress.message);
	refuse(inference, 503, "model_loading", NULL);
}

static void place(void *context)
{
	struct inference *inference = context;
	const Kvy__Model *model = records_value(inference->frontend->records, RECORD_MODEL,
	                                        inference->body.model, NULL);
	const Kvy__Tenant *tenant = inference->dispatch.tenant = records_value(
		inference->frontend->records, RECORD_TENANT, inference->tenant_name, NULL);

	if (!tenant || !bytes_equal(tenant->id, tenant_id_of(inference))) {
		error_format(&inference->error, "the tenant has been removed");
		refuse(inference, 401, "invalid_api_key", NULL);
		return;
	}
	/* A model that the tenant may not use is not shown to exist. */
	if (!model || !access_allows_model(tenant, model->spec->name)) {
		error_format(&inference->error, "the model '%s' does not exist",
		             inference->body.model);
		refuse(inference, 404, "model_not_found", "model");
		return;
	}
	request_log_name_model(request_log_of(inference->request), model);
	if (!admit(inference, serving_spec(model)))
		return;
	prefix_hash_set_model(&inference->body.prefixes, serving_digest(model).data);
	inference->dispatch.prefixes = &inference->body.prefixes;
	switch (dispatch_poll(inference->frontend, &inference->dispatch, model,
	                      &inference->error)) {
	case DISPATCH_READY:
		forward(inference, model);
		break;
	case DISPATCH_PENDING:
		if (clock_now() < inference->deadline)
			frontend_wait(inference->frontend, &inference->waiter);
		else
			give_up_waiting(inference, model);
		break;

	case DISPATCH_UNAVAILABLE:
		refuse(inference, 503, "unavailable", NULL);
		break;
	case DISPATCH_FAILED:
		refuse(inference, 503, "model_load_failed", NULL);
		break;
	}
}

/* Off the loop: a body may hold 32 MiB. */
static void parse(void *context)
{
	struct inference *inference = context;

	inference->bad_field = request_body_read(&inference->body, &inference->error);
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
	const char *type = http_header(request, "Content-Type");

	inference->frontend = frontend;
	inference->request = request;
	inference->body.data = http_take_body(request, &inference->body.size);
	inference->body.type = type ? xstrdup(type) : NULL;

	inference->body.salt_key = access_salt_key(tenant);
	inference->waiter = (struct waiter){.poll = place, .context = inference};
	inference->reply = evbuffer_new();
	inference->tenant_name = xstrdup(tenant->name);
	memcpy(inference->tenant_id, tenant->id.data, sizeof(inference->tenant_id));
	frontend->requests++;
	frontend->request_bytes += inference->body.size;
	if (pinned && !dispatch_pin(frontend, &inference->dispatch, pinned, &inference->error)) {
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
