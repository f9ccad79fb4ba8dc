#include "frontend/api/infer.h"
#include "base/message.h"
#include "base/text.h"
#include "base/units.h"
#include "frontend/api/body_parser.h"
#include "frontend/api/client_reply.h"
#include "frontend/api/connector.h"
#include "frontend/api/salt.h"
#include "frontend/api/token_limit.h"
#include "frontend/control/request_queue.h"
#include "frontend/observe/request_log.h"
#include "frontend/policy/dispatch.h"
#include "frontend/policy/download_step.h"
#include "model/budget.h"

#include <utlist.h>

#define CHAT_PATH "/v1/chat/completions"
#define MAX_ATTEMPTS 4
/* A request may be what silences an engine, so it does not go round the whole fleet. */
#define MAX_MOVES 2

struct inference {
	struct api *api;
	struct http_request *request; /* NULL once the client has gone */
	struct request_log *log;      /* not to be used after on_gone() */
	uint8_t tenant_id[TENANT_ID_SIZE];
	struct request_body body;
	char *model; /* as it is registered, once that is known */

	struct parse_job parse_job;
	const char *bad_field; /* "" for the body as a whole */
	struct error error;

	struct dispatch dispatch;
	struct waiter waiter;
	struct queued_request queued;
	kvy_duration *wait; /* the account in the request's log that the time goes to; or NULL */
	kvy_time wait_counted;
	kvy_time deadline; /* of a wait for a load */
	unsigned attempts, moves;
	bool omits_usage_option; /* an engine has refused the request with it */

	struct stream *stream;
	/* Of this attempt. */
	bool is_translated, is_standby, is_off_slot, has_usage_option;
	bool waits_on_worker; /* as a standby, or for a slot that another frontend took first */
	struct client_reply reply;
	struct inference *prev, *next; /* in api->forwarded */
};

static ProtobufCBinaryData tenant_id_of(struct inference *inference)
{
	return (ProtobufCBinaryData){sizeof(inference->tenant_id), inference->tenant_id};
}

static void unlist(struct inference *inference)
{
	if (inference->prev)
		DL_DELETE(inference->api->forwarded, inference);
	inference->prev = NULL;
}

/* NULL ends the wait. */
static void wait_in(struct inference *inference, kvy_duration *account)
{
	kvy_time now = clock_now();

	if (inference->wait)
		*inference->wait += now - inference->wait_counted;
	inference->wait = account;
	inference->wait_counted = now;
}

static void end_standby(struct inference *inference)
{
	if (inference->is_standby)
		endpoint_remove_standby(inference->dispatch.endpoint, inference->tenant_id);
	inference->is_standby = inference->waits_on_worker = false;
}

static void wait_on_worker(struct inference *inference)
{
	inference->waits_on_worker = true;
	request_log_stand_by(inference->log);
	wait_in(inference, &inference->log->queued);
}

static void set_off_slot(struct inference *inference, bool is_off_slot)
{
	inference->dispatch.endpoint->off_slot -= inference->is_off_slot;
	inference->dispatch.endpoint->off_slot += is_off_slot;
	inference->is_off_slot = is_off_slot;
}

static void release_replica(struct inference *inference)
{
	if (inference->stream) {
		end_standby(inference);
		set_off_slot(inference, false);
		inference->dispatch.node->requests--;
		candidate_end_request(&inference->dispatch.endpoint->candidate);
	}
	unlist(inference);
	inference->stream = NULL;
}

static void destroy(struct inference *inference)
{
	struct api *api = inference->api;

	stream_end(inference->stream, "the client has gone");
	release_replica(inference);
	control_unwait(api->control, &inference->waiter);
	wait_in(inference, NULL);
	if (inference->queued.queue)
		request_queue_remove(&inference->queued,
		                     (double)token_usage_computed(
					     token_meter_read(&inference->log->usage.meter)));
	client_reply_finish(&inference->reply);
	free(inference->model);
	request_body_finish(&inference->body);
	free(inference);
}

static void refuse(struct inference *inference, unsigned status, const char *code,
                   const char *param)
{
	if (status == 503 && !inference->reply.has_head)
		http_set_header(inference->request, "Retry-After", "5");
	wait_in(inference, NULL);
	client_reply_fail(&inference->reply, status, code, param, inference->error.message);
	destroy(inference);
}

/* Also sets the dispatch's tenant. NULL once the tenant has gone, or may not use the model. */
static const Kvy__Model *find_model(struct inference *inference)
{
	const struct cluster *cluster = &inference->api->control->cluster;
	const Kvy__Model *model = inference->model
	                                  ? cluster_model(cluster, inference->model)
	                                  : cluster_model_or_alias(cluster, inference->body.model);
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, tenant_id_of(inference));

	inference->dispatch.tenant = tenant;
	if (model && !inference->model)
		inference->model = xstrdup(model->spec->name);
	return tenant && model && access_allows_model(tenant, model) ? model : NULL;
}

static void retry(struct inference *inference)
{
	struct control *control = inference->api->control;

	client_reply_drop_attempt(&inference->reply);
	dispatch_back_off(&inference->dispatch, clock_now());
	inference->deadline = clock_after(clock_now(), control->settings->load_wait);
	request_queue_return(&inference->queued);
	control_wait(control, &inference->waiter);
	control_changed(control);
}

/* Leaves an attempt that is under way for another node. inference->error says why. */
static void move_on(struct inference *inference)
{
	request_log_fail_attempt(inference->log, inference->error.message, false);
	stream_end(inference->stream, "the request has gone to another node");
	release_replica(inference);
	retry(inference);
}

static bool is_better_elsewhere(struct inference *inference, unsigned status)
{
	const Kvy__Model *model = status == 503 || status == 429 ? find_model(inference) : NULL;

	return model && dispatch_has_alternative(&inference->api->control->cluster,
	                                         &inference->dispatch, model);
}

/* Some servers refuse a field that they do not know, and the client did not send this one. */
static bool may_refuse_usage_option(struct inference *inference, unsigned status)
{
	const Kvy__Model *model = inference->has_usage_option && (status == 400 || status == 422)
	                                  ? find_model(inference)
	                                  : NULL;

	return model && model->spec->server;
}

static void retry_without_usage_option(struct inference *inference)
{
	inference->omits_usage_option = true;
	inference->deadline =
		clock_after(clock_now(), inference->api->control->settings->load_wait);
	request_log_fail_attempt(inference->log,
	                         "the engine refused a stream; trying it without stream_options",
	                         false);
	stream_end(inference->stream, "the request is sent again without stream_options");
	release_replica(inference);
	request_queue_return(&inference->queued);
	control_wait(inference->api->control, &inference->waiter);
}

static void take_head(struct inference *inference, const void *data, size_t size)
{
	const struct node *node = inference->dispatch.node;
	Kvy__InferHead *head = message_unpack(&kvy__infer_head__descriptor, data, size);

	if (head && head->waits && !inference->waits_on_worker) {
		wait_on_worker(inference);
	} else if (head && head->admitted && inference->waits_on_worker) {
		end_standby(inference);
		wait_in(inference, NULL);
		request_log_admit(inference->log);
		request_queue_wake(&inference->queued);
	} else if (!head || head->status < 200 || head->status > 599) {
		error_format(&inference->error, "node %s sent a malformed reply", node->name);
		refuse(inference, 502, "bad_gateway", NULL);
	} else if (is_better_elsewhere(inference, head->status)) {
		error_format(&inference->error, "the engine on node %s answered %u", node->name,
		             head->status);
		move_on(inference);
	} else if (may_refuse_usage_option(inference, head->status)) {
		retry_without_usage_option(inference);
	} else {
		inference->dispatch.endpoint->refuses_usage_option |=
			inference->omits_usage_option && head->status == 200;
		request_log_take_head(inference->log, head);
		client_reply_begin_attempt(&inference->reply, node->name, head,
		                           inference->is_translated ? &inference->body.translation
		                                                    : NULL);
		return;
	}
	message_free(head);
}

static void refuse_reply(struct inference *inference)
{
	error_prefix(&inference->error, "node %s", inference->dispatch.node->name);
	refuse(inference, 502, "bad_gateway", NULL);
}

static void take_piece(struct inference *inference, const void *data, size_t size)
{
	request_log_take_piece(inference->log, data, size);
	if (!client_reply_add(&inference->reply, data, size, &inference->error)) {
		refuse_reply(inference);
		return;
	}
	if (inference->reply.is_committed)
		unlist(inference);
	bool is_behind = http_stream_backlog(inference->request) > HTTP_BACKLOG_HIGH;
	stream_pause(inference->stream, is_behind);
	if (is_behind)
		set_off_slot(inference, true);
}

static void on_body_sent(void *inference)
{
	set_off_slot(inference, false);
}

static void on_message(void *context, void *data, size_t size)
{
	struct inference *inference = context;

	if (inference->reply.head)
		take_piece(inference, data, size);
	else
		take_head(inference, data, size);
	free(data);
}

static void on_ended(void *context, enum stream_result result, const char *cause)
{
	struct inference *inference = context;
	bool is_committed = inference->reply.is_committed;
	bool has_reached_engine = !inference->waits_on_worker;

	release_replica(inference);
	if (result == STREAM_DONE && inference->reply.head) {
		request_log_finish_attempt(inference->log);
		if (client_reply_end(&inference->reply, &inference->error))
			destroy(inference);
		else
			refuse_reply(inference);
		return;
	}
	error_format(&inference->error, "node %s did not finish the request: %s",
	             inference->dispatch.node->name,
	             cause ? cause : "the model is not loaded there");
	request_log_fail_attempt(inference->log, inference->error.message, is_committed);
	/* The request may be what brought the engine down, so that counts twice. */
	inference->attempts += result == STREAM_REFUSED && has_reached_engine ? 2 : 1;
	if (is_committed || inference->attempts >= MAX_ATTEMPTS)
		refuse(inference, 503, "unavailable", NULL);
	else
		retry(inference);
}

static bool is_stateless(const Kvy__ModelSpec *spec)
{
	return spec->server && spec->server->sharing == KVY__SERVER__SHARING__STATELESS;
}

static bool needs_translation(const struct inference *inference, const Kvy__ModelSpec *spec)
{
	return inference->body.dialect && !spec_lists_path(spec, inference->dispatch.path);
}

/* False, with the request refused, if this revision needs a translation that cannot be made. */
static bool check_translation(struct inference *inference, const Kvy__ModelSpec *spec)
{
	const struct translation *translation = &inference->body.translation;

	if (inference->body.chat || !needs_translation(inference, spec))
		return true;
	if (translation->code) {
		inference->error = translation->error;
		refuse(inference, 400, translation->code, translation->param);
	} else {
		error_format(&inference->error, "%s takes only JSON bodies",
		             inference->dispatch.path);
		refuse(inference, 415, "unsupported_media_type", NULL);
	}
	return false;
}

static bool only_counts(const struct inference *inference)
{
	return inference->body.dialect && inference->body.dialect->counts_only;
}

static void begin_attempt(struct inference *inference)
{
	const struct dispatch *dispatch = &inference->dispatch;
	const Kvy__Replica *replica = node_replica(dispatch->node, dispatch->revision.spec_digest);
	const struct usage_attempt attempt = {
		.prompt = inference->body.tokens.prompt,
		.is_free = only_counts(inference),
		/* A worker of 0.1.0 states no capacity, and sends no count. */
		.expects_count = !dispatch->revision.spec->server && replica && replica->load &&
	                         replica->load->capacity,
	};

	request_log_begin_attempt(inference->log, dispatch->node, &attempt);
}

static void take_replica(struct inference *inference)
{
	const struct dispatch *dispatch = &inference->dispatch;
	struct api *api = inference->api;

	control_unwait(api->control, &inference->waiter);
	request_queue_start(&inference->queued, (double)dispatch->uncached_tokens);
	admission_protect(inference->request);
	DL_APPEND(api->forwarded, inference);
	dispatch->node->requests++;
	candidate_begin_request(&dispatch->endpoint->candidate, dispatch->prefill, clock_now());
	begin_attempt(inference);
	inference->is_standby = dispatch->is_standby;
	wait_in(inference, NULL);
	if (dispatch->is_standby) {
		endpoint_add_standby(dispatch->endpoint, inference->tenant_id);
		wait_on_worker(inference);
	}
}

static void forward(struct inference *inference)
{
	static const struct stream_handlers handlers = {on_message, on_body_sent, on_ended};
	const struct request_body *body = &inference->body;
	Kvy__InferRequest request = KVY__INFER_REQUEST__INIT;
	const struct dispatch *dispatch = &inference->dispatch;
	const Kvy__ModelSpec *spec = dispatch->revision.spec;
	struct control *control = inference->api->control;
	size_t size;

	request.spec_digest = dispatch->revision.spec_digest;
	inference->is_translated = needs_translation(inference, spec);
	request.path = inference->is_translated ? CHAT_PATH : (char *)dispatch->path;
	request.tenant_id = tenant_id_of(inference);
	request.request_id = inference->log->id;
	request.domain = body->domain;
	request.content_type = body->type;
	request.marks = inference->body.prefixes.hashes;
	request.mark_ends = inference->body.prefixes.ends;
	request.n_marks = request.n_mark_ends = is_stateless(spec) ? 0 : body->prefixes.count;
	request.text_bytes = (uint32_t)body->prefixes.size;
	request.prefill_ms = (uint32_t)(dispatch->prefill / MILLISECOND);
	request.uncached_tokens = (uint32_t)dispatch->uncached_tokens;
	request.standby = dispatch->is_standby;
	request.wants_notice = true;
	request.flex = body->is_flex;
	take_replica(inference);
	if (inference->log->usage.expects_count)
		request.count_ticket = inference->log->usage.ticket;
	inference->stream = control_call(control, dispatch->node, KVY__METHOD__METHOD_INFER,
	                                 &handlers, inference);
	request.connector_domain = connector_domain(spec, &body->salt_key, body);
	stream_share(inference->stream, request.tenant_id.data, request.tenant_id.len);
	stream_send_message(inference->stream, &request);
	free(request.connector_domain);
	char *salt = spec_is_salted(spec) ? salt_for(&body->salt_key, body) : NULL;
	inference->has_usage_option = body->lacks_stream_options &&
	                              !inference->omits_usage_option &&
	                              !dispatch->endpoint->refuses_usage_option;
	const struct engine_form form = {spec->name, salt, inference->is_translated,
	                                 inference->has_usage_option};
	char *text = request_body_write(body, &form, &size);
	stream_give(inference->stream, text, size);
	set_off_slot(inference, stream_backlog(inference->stream) > 0);
	free(salt);
}

static void refuse_access(struct inference *inference, const char *model)
{
	if (inference->dispatch.refusal == ACCESS_OTHER_TENANT) {
		error_format(&inference->error,
		             "model %s serves one other tenant only, because its engine has a "
		             "cache of its own",
		             model);
		refuse(inference, 403, "model_not_shared", "model");
	} else if (inference->dispatch.refusal == ACCESS_UNKNOWN_PATH) {
		error_format(&inference->error, "model %s does not serve %s", model,
		             inference->dispatch.path);
		refuse(inference, 404, "unknown_url", "model");
	} else {
		error_format(&inference->error, "model %s takes only JSON bodies", model);
		refuse(inference, 415, "unsupported_media_type", NULL);
	}
}

static void give_up_waiting(struct inference *inference, const Kvy__Model *model)
{
	const struct node *node = inference->dispatch.node;
	const Kvy__Replica *replica = node_replica(node, model_target(model).spec_digest);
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

static void await_download(struct inference *inference, const Kvy__Download *download)
{
	download_describe(download, &inference->error);
	wait_in(inference, &inference->log->load_wait);
	if (!*download->error && clock_now() < inference->deadline)
		control_wait(inference->api->control, &inference->waiter);
	else
		refuse(inference, 503, *download->error ? "model_load_failed" : "model_loading",
		       NULL);
}

/* False, with the request refused, once it has waited too long here and on workers. */
static bool check_queue_timeout(struct inference *inference)
{
	kvy_duration timeout = inference->api->control->settings->queue_timeout;

	if (inference->log->queued + (clock_now() - inference->wait_counted) < timeout)
		return true;
	error_format(
		&inference->error,
		"model %s had no room for the request within %s (KVYARD_QUEUE_TIMEOUT); try again",
		inference->model, format_duration(timeout).text);
	refuse(inference, 503, "overloaded", NULL);
	return false;
}

static void wait_for_room(struct inference *inference)
{
	struct control *control = inference->api->control;

	wait_in(inference, &inference->log->queued);
	if (!check_queue_timeout(inference))
		return;
	if (inference->dispatch.awaited)
		inference->dispatch.awaited->candidate.awaiting++;
	inference->deadline = clock_after(clock_now(), control->settings->load_wait);
	control_wait(control, &inference->waiter);
}

/* NULL when the request has been refused, or waits for its model to be downloaded. */
static const Kvy__Model *require_model(struct inference *inference)
{
	const Kvy__Model *model = find_model(inference);

	if (!inference->dispatch.tenant) {
		error_format(&inference->error, "the tenant has been removed");
		refuse(inference, 401, "invalid_api_key", NULL);
		return NULL;
	}
	const Kvy__Download *download =
		model ? NULL
		      : download_for_request(&inference->api->control->cluster,
	                                     inference->dispatch.tenant, inference->body.model);
	if (download) {
		await_download(inference, download);
		return NULL;
	}
	/* A model that the tenant may not use is not shown to exist. */
	if (!model) {
		error_format(&inference->error, "the model '%s' does not exist",
		             inference->body.model);
		refuse(inference, 404, "model_not_found", "model");
	}
	return model;
}

static void place(void *context)
{
	struct inference *inference = context;
	struct control *control = inference->api->control;
	const Kvy__Model *model = require_model(inference);
	struct actions actions = {0};

	if (!model || !check_translation(inference, model_target(model).spec))
		return;
	enum dispatch_result result = dispatch_poll(&control->cluster, &inference->dispatch, model,
	                                            clock_now(), &actions, &inference->error);
	control_apply(control, &actions);
	switch (result) {
	case DISPATCH_READY:
		if (check_translation(inference, inference->dispatch.revision.spec))
			forward(inference);
		break;
	case DISPATCH_QUEUED:
		wait_for_room(inference);
		break;
	case DISPATCH_PENDING:
		wait_in(inference, &inference->log->load_wait);
		if (clock_now() < inference->deadline)
			control_wait(control, &inference->waiter);
		else
			give_up_waiting(inference, model);
		break;
	case DISPATCH_REFUSED:
		refuse_access(inference, model->spec->name);
		break;
	case DISPATCH_UNAVAILABLE:
		refuse(inference, 503, "unavailable", NULL);
		break;
	case DISPATCH_FAILED:
		refuse(inference, 503, "model_load_failed", NULL);
		break;
	}
}

/* False for a request that has been refused, or that waits for the decision. */
static bool admit_tokens(struct inference *inference)
{
	struct control *control = inference->api->control;
	enum rate_result result =
		only_counts(inference)
			? RATE_ADMITTED
			: token_limit_admit(&inference->reply, inference->dispatch.tenant,
	                                    &inference->body.tokens, inference->deadline,
	                                    &inference->error);

	if (result == RATE_REFUSED) {
		refuse(inference, 429, "rate_limit_exceeded", NULL);
	} else if (result == RATE_UNDECIDED) {
		wait_in(inference, &inference->log->queued);
		control_wait(control, &inference->waiter);
	}
	return result == RATE_ADMITTED;
}

static void enqueue(struct inference *inference)
{
	const Kvy__Model *model = require_model(inference);

	if (!model)
		return;
	request_log_name_model(inference->log, model);
	if (admit_tokens(inference))
		request_queue_add(inference->api->control->request_queues, &inference->queued,
		                  inference->model, inference->dispatch.tenant,
		                  inference->body.is_flex);
}

static void poll_place(void *context)
{
	struct inference *inference = context;

	if (inference->queued.queue)
		request_queue_poll(&inference->queued);
	else
		enqueue(inference);
}

static void move_if_stranded(struct inference *inference)
{
	const struct cluster *cluster = &inference->api->control->cluster;
	const struct node *node = inference->dispatch.node;

	if (inference->moves == MAX_MOVES || !dispatch_is_stranded(&inference->dispatch))
		return;
	const Kvy__Model *model = find_model(inference);
	if (!model || !dispatch_should_move(cluster, &inference->dispatch, model, clock_now()))
		return;
	error_format(&inference->error, "node %s did not finish the request: %s", node->name,
	             node->online ? "its engine has stopped answering"
	                          : "its heartbeats have stopped");
	inference->moves++;
	move_on(inference);
}

static void recall_if_room_elsewhere(struct inference *inference)
{
	const Kvy__Model *model = find_model(inference);
	struct dispatch next = inference->dispatch;
	kvy_time now = clock_now();

	if (!model || !dispatch_recall(&inference->api->control->cluster, &next, model,
	                               now - inference->wait_counted, now))
		return;
	stream_end(inference->stream, "the request has gone to a replica with room");
	release_replica(inference);
	request_queue_return(&inference->queued);
	inference->dispatch = next;
	if (check_translation(inference, next.revision.spec))
		forward(inference);
}

void infer_reconcile(struct api *api)
{
	struct inference *inference, *next;

	DL_FOREACH_SAFE (api->forwarded, inference, next)
		move_if_stranded(inference);
	DL_FOREACH_SAFE (api->forwarded, inference, next)
		if (inference->waits_on_worker && check_queue_timeout(inference))
			recall_if_room_elsewhere(inference);
}

/* Off the loop: a body may hold 32 MiB. */
static void parse(void *context)
{
	struct inference *inference = context;

	inference->bad_field = request_body_read(&inference->body, &inference->error);
}

/* On other paths, `stream` may ask for sound or anything else. */
static bool expects_events(const struct inference *inference)
{
	const struct dialect *dialect = inference->body.dialect;

	return inference->body.streams &&
	       (dialect ? !dialect->counts_only : inference->body.is_completion);
}

static void on_parsed(void *context)
{
	struct inference *inference = context;
	const char *bad = inference->bad_field;

	inference->dispatch.is_json = !inference->body.type;
	inference->deadline =
		clock_after(clock_now(), inference->api->control->settings->load_wait);
	if (!inference->request) {
		destroy(inference);
	} else if (bad) {
		refuse(inference, 400, *bad ? "invalid_value" : "invalid_json", *bad ? bad : NULL);
	} else {
		inference->reply.hides_usage = inference->body.hides_usage;
		if (expects_events(inference))
			client_reply_keep_alive(&inference->reply, inference->api->control->loop);
		enqueue(inference);
	}
}

static void on_gone(void *context)
{
	struct inference *inference = context;

	inference->request = NULL;
	if (body_parser_cancel(&inference->parse_job))
		destroy(inference);
}

static void on_drained(void *context)
{
	struct inference *inference = context;

	if (inference->stream)
		stream_pause(inference->stream, false);
}

void infer_handle(struct api *api, struct http_request *request, const Kvy__Tenant *tenant)
{
	struct inference *inference = xcalloc(1, sizeof(*inference));
	const char *pinned = http_header(request, HEADER_NODE);
	const char *type = http_header(request, "Content-Type");

	inference->api = api;
	inference->request = request;
	inference->log = request_log_of(request);
	inference->body.data = http_take_body(request, &inference->body.size);
	inference->body.type = type ? xstrdup(type) : NULL;
	inference->dispatch.path = http_path(request);
	inference->dispatch.prefixes = &inference->body.prefixes;
	inference->body.salt_key = salt_key_of(tenant);
	inference->waiter = (struct waiter){.poll = poll_place, .context = inference};
	inference->queued = (struct queued_request){place, .context = inference};
	inference->parse_job = (struct parse_job){parse, on_parsed, .context = inference};
	client_reply_init(&inference->reply, request);
	inference->body.dialect = dialect_of(http_path(request));
	inference->body.is_completion = strcmp(http_path(request), CHAT_PATH) == 0 ||
	                                strcmp(http_path(request), "/v1/completions") == 0;
	memcpy(inference->tenant_id, tenant->id.data, sizeof(inference->tenant_id));
	if (pinned && !dispatch_pin(&api->control->cluster, &inference->dispatch, pinned,
	                            &inference->error)) {
		refuse(inference, 400, "node_not_found", NULL);
		return;
	}
	http_watch(request, &(struct http_watcher){on_gone, on_drained, inference});
	body_parser_submit(api->parser, &inference->parse_job, inference->body.size,
	                   inference->tenant_id, tenant->weight);
}
