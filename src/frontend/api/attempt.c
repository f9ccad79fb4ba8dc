#include "frontend/api/attempt.h"
#include "base/message.h"

#include <sys/param.h>
#include <utlist.h>

#define MAX_ATTEMPTS 4
/* A request may be what silences an engine, so it does not go round the whole fleet. */
#define MAX_MOVES 2

static void unlist(struct inference *inference)
{
	if (inference->prev)
		DL_DELETE(inference->api->forwarded, inference);
	inference->prev = NULL;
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
	inference_wait_in(inference, &inference->log->queued);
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
	prefill_call_finish(inference);
	unlist(inference);
	inference->stream = NULL;
}

void attempt_cancel(struct inference *inference, const char *why)
{
	stream_end(inference->stream, why);
	release_replica(inference);
}

static void return_to_queue(struct inference *inference)
{
	struct control *control = inference->api->control;

	client_reply_drop_attempt(&inference->reply);
	inference->deadline = clock_after(clock_now(), control->settings->load_wait);
	request_queue_return(&inference->queued);
	control_wait(control, &inference->waiter);
}

static void retry(struct inference *inference)
{
	dispatch_back_off(&inference->dispatch, clock_now());
	return_to_queue(inference);
	control_changed(inference->api->control);
}

/* Leaves an attempt that is under way for another node. inference->error says why. */
static void move_on(struct inference *inference)
{
	request_log_fail_attempt(inference->log, inference->error.message, false);
	attempt_cancel(inference, "the request has gone to another node");
	retry(inference);
}

static bool is_better_elsewhere(struct inference *inference, unsigned status)
{
	const Kvy__Model *model =
		status == 503 || status == 429 ? inference_find_model(inference) : NULL;

	return model && dispatch_has_alternative(&inference->api->control->cluster,
	                                         &inference->dispatch, model);
}

/* Some servers refuse a field that they do not know, and the client did not send this one. */
static bool may_refuse_usage_option(struct inference *inference, unsigned status)
{
	const Kvy__Model *model = inference->has_usage_option && (status == 400 || status == 422)
	                                  ? inference_find_model(inference)
	                                  : NULL;

	return model && model->spec->server;
}

static void retry_without_usage_option(struct inference *inference)
{
	inference->omits_usage_option = true;
	request_log_fail_attempt(inference->log,
	                         "the engine refused a stream; trying it without stream_options",
	                         false);
	attempt_cancel(inference, "the request is sent again without stream_options");
	return_to_queue(inference);
}

static void take_head(struct inference *inference, const void *data, size_t size)
{
	const struct node *node = inference->dispatch.node;
	Kvy__InferHead *head = message_unpack(&kvy__infer_head__descriptor, data, size);

	if (head && head->waits && !inference->waits_on_worker) {
		wait_on_worker(inference);
	} else if (head && head->admitted && inference->waits_on_worker) {
		end_standby(inference);
		inference_wait_in(inference, NULL);
		request_log_admit(inference->log);
		request_queue_wake(&inference->queued);
	} else if (head && head->split) {
		prefill_call_take_result(inference, head->split);
	} else if (!head || head->status < 200 || head->status > 599) {
		error_format(&inference->error, "node %s sent a malformed reply", node->name);
		inference_refuse(inference, 502, "bad_gateway", NULL);
	} else if (is_better_elsewhere(inference, head->status)) {
		error_format(&inference->error, "the engine on node %s answered %u", node->name,
		             head->status);
		move_on(inference);
	} else if (may_refuse_usage_option(inference, head->status)) {
		retry_without_usage_option(inference);
	} else {
		inference->dispatch.endpoint->refuses_usage_option |=
			inference->omits_usage_option && head->status == 200;
		if (head->prefill)
			head->prefill->cached_tokens = MIN(head->prefill->cached_tokens,
			                                   inference->log->usage.most_cached);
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
	inference_refuse(inference, 502, "bad_gateway", NULL);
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

static void take_split_piece(struct inference *inference, const void *data, size_t size)
{
	struct evbuffer *piece = evbuffer_new();

	cached_limit_pass(&inference->prefill.limit, inference->log->usage.most_cached, data, size,
	                  piece);
	if (evbuffer_get_length(piece) > 0)
		take_piece(inference, evbuffer_pullup(piece, -1), evbuffer_get_length(piece));
	evbuffer_free(piece);
}

static void on_body_sent(void *inference)
{
	set_off_slot(inference, false);
}

static void on_message(void *context, void *data, size_t size)
{
	struct inference *inference = context;

	if (!inference->reply.head)
		take_head(inference, data, size);
	else if (inference->reply.prefill_node)
		take_split_piece(inference, data, size);
	else
		take_piece(inference, data, size);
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
			inference_destroy(inference);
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
		inference_refuse(inference, 503, "unavailable", NULL);
	else
		retry(inference);
}

static bool is_stateless(const Kvy__ModelSpec *spec)
{
	return spec->server && spec->server->sharing == KVY__SERVER__SHARING__STATELESS;
}

static void begin_attempt(struct inference *inference)
{
	const struct dispatch *dispatch = &inference->dispatch;
	const Kvy__Replica *replica = dispatch->endpoint->replica;
	const struct usage_attempt attempt = {
		.prompt = inference->body.tokens.prompt,
		.is_free = only_counts(inference),
		/* A worker of 0.1.0 states no capacity, and sends no count. */
		.expects_count = !dispatch->revision.spec->server && replica && replica->load &&
	                         replica->load->capacity,
	};

	request_log_begin_attempt(inference->log, dispatch->node, &attempt);
}

static void take_replica(struct inference *inference, kvy_duration prefill)
{
	const struct dispatch *dispatch = &inference->dispatch;
	struct api *api = inference->api;

	control_unwait(api->control, &inference->waiter);
	request_queue_start(&inference->queued, (double)dispatch->uncached_tokens);
	admission_protect(inference->request);
	DL_APPEND(api->forwarded, inference);
	dispatch->node->requests++;
	candidate_begin_request(&dispatch->endpoint->candidate, prefill, clock_now());
	begin_attempt(inference);
	inference->is_standby = dispatch->is_standby;
	inference_wait_in(inference, NULL);
	if (dispatch->is_standby) {
		endpoint_add_standby(dispatch->endpoint, inference->tenant_id);
		wait_on_worker(inference);
	}
}

static struct split_plan plan_split(struct inference *inference)
{
	const struct cluster *cluster = &inference->api->control->cluster;
	bool generates = (inference->body.is_completion || inference->is_translated) &&
	                 !only_counts(inference);
	const Kvy__Model *model = generates ? cluster_model(cluster, inference->model) : NULL;

	return model ? split_choose(cluster, &inference->dispatch, model, clock_now())
	             : (struct split_plan){0};
}

/* Its connector_domain is the caller's to free. */
static Kvy__InferRequest describe_request(struct inference *inference, kvy_duration prefill)
{
	const struct dispatch *dispatch = &inference->dispatch;
	Kvy__InferRequest request =
		engine_request_describe(&inference->body, dispatch->revision, dispatch->path);

	if (is_stateless(dispatch->revision.spec))
		request.n_marks = request.n_mark_ends = 0;
	request.tenant_id = tenant_id_of(inference);
	request.request_id = inference->log->id;
	request.prefill_ms = (uint32_t)(prefill / MILLISECOND);
	request.uncached_tokens = (uint32_t)dispatch->uncached_tokens;
	request.standby = dispatch->is_standby;
	request.wants_notice = true;
	if (inference->log->usage.expects_count)
		request.count_ticket = inference->log->usage.ticket;
	return request;
}

static char *write_body(struct inference *inference, size_t *size)
{
	const struct dispatch *dispatch = &inference->dispatch;

	inference->has_usage_option = inference->body.lacks_stream_options &&
	                              !inference->omits_usage_option &&
	                              !dispatch->endpoint->refuses_usage_option;
	return engine_request_write(&inference->body, dispatch->revision.spec, dispatch->path,
	                            inference->has_usage_option, size);
}

static void send_request(struct inference *inference, Kvy__InferRequest request,
                         const struct split_plan *plan)
{
	Kvy__Holder prefiller = KVY__HOLDER__INIT;
	Kvy__Split split = KVY__SPLIT__INIT;

	if (plan->prefiller) {
		prefiller.node = plan->prefiller->node->name;
		prefiller.data_url = plan->prefiller->node->heartbeat->data_url;
		split.prefiller = &prefiller;
		split.start_ms = (uint32_t)(plan->start / MILLISECOND);
		split.patience_ms = (uint32_t)(plan->patience / MILLISECOND);
		request.split = &split;
	}
	stream_share(inference->stream, request.tenant_id.data, request.tenant_id.len);
	stream_send_message(inference->stream, &request);
}

void attempt_start(struct inference *inference)
{
	static const struct stream_handlers handlers = {on_message, on_body_sent, on_ended};
	const struct dispatch *dispatch = &inference->dispatch;
	size_t size;

	inference->is_translated = engine_request_is_translated(
		&inference->body, dispatch->revision.spec, dispatch->path);
	const struct split_plan plan = plan_split(inference);
	kvy_duration prefill = plan.prefiller ? plan.decoder_work : dispatch->prefill;

	take_replica(inference, prefill);
	const Kvy__InferRequest request = describe_request(inference, prefill);
	char *text = write_body(inference, &size);

	inference->stream = control_call(inference->api->control, dispatch->node,
	                                 KVY__METHOD__METHOD_INFER, &handlers, inference);
	send_request(inference, request, &plan);
	if (plan.prefiller)
		prefill_call_start(inference, &plan, request, text, size);
	stream_give(inference->stream, text, size);
	set_off_slot(inference, stream_backlog(inference->stream) > 0);
	free(request.connector_domain);
}

static void move_if_stranded(struct inference *inference)
{
	const struct cluster *cluster = &inference->api->control->cluster;
	const struct node *node = inference->dispatch.node;

	if (inference->moves == MAX_MOVES || !dispatch_is_stranded(&inference->dispatch))
		return;
	const Kvy__Model *model = inference_find_model(inference);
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
	const Kvy__Model *model = inference_find_model(inference);
	struct dispatch next = inference->dispatch;
	kvy_time now = clock_now();

	if (!model || !dispatch_recall(&inference->api->control->cluster, &next, model,
	                               now - inference->wait_counted, now))
		return;
	attempt_cancel(inference, "the request has gone to a replica with room");
	client_reply_drop_attempt(&inference->reply);
	request_queue_return(&inference->queued);
	inference->dispatch = next;
	if (inference_check_translation(inference, next.revision.spec))
		attempt_start(inference);
}

void attempts_reconcile(struct api *api)
{
	struct inference *inference, *next;

	DL_FOREACH_SAFE (api->forwarded, inference, next)
		move_if_stranded(inference);
	DL_FOREACH_SAFE (api->forwarded, inference, next)
		if (inference->waits_on_worker && inference_check_queue_timeout(inference))
			recall_if_room_elsewhere(inference);
}
