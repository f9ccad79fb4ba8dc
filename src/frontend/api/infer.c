#include "frontend/api/infer.h"
#include "base/units.h"
#include "frontend/api/attempt.h"
#include "frontend/api/salt.h"
#include "frontend/api/token_limit.h"
#include "frontend/policy/download_step.h"
#include "frontend/policy/features.h"
#include "model/budget.h"

#define HEADER_PREFER "X-Kvyard-Prefer"

void inference_wait_in(struct inference *inference, kvy_duration *account)
{
	kvy_time now = clock_now();

	if (inference->wait)
		*inference->wait += now - inference->wait_counted;
	inference->wait = account;
	inference->wait_counted = now;
}

void inference_destroy(struct inference *inference)
{
	struct api *api = inference->api;

	attempt_cancel(inference, "the client has gone");
	control_unwait(api->control, &inference->waiter);
	inference_wait_in(inference, NULL);
	if (inference->queued.queue)
		request_queue_remove(&inference->queued,
		                     (double)token_usage_computed(
					     token_meter_read(&inference->log->usage.meter)));
	client_reply_finish(&inference->reply);
	free(inference->model);
	request_body_finish(&inference->body);
	free(inference);
}

void inference_refuse(struct inference *inference, unsigned status, const char *code,
                      const char *param)
{
	if (status == 503 && !inference->reply.has_head)
		http_set_header(inference->request, "Retry-After", "5");
	inference_wait_in(inference, NULL);
	client_reply_fail(&inference->reply, status, code, param, inference->error.message);
	inference_destroy(inference);
}

const Kvy__Model *inference_find_model(struct inference *inference)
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

bool inference_check_translation(struct inference *inference, const Kvy__ModelSpec *spec)
{
	const struct translation *translation = &inference->body.translation;

	if (inference->body.chat ||
	    !engine_request_is_translated(&inference->body, spec, inference->dispatch.path))
		return true;
	if (translation->code) {
		inference->error = translation->error;
		inference_refuse(inference, 400, translation->code, translation->param);
	} else {
		error_format(&inference->error, "%s takes only JSON bodies",
		             inference->dispatch.path);
		inference_refuse(inference, 415, "unsupported_media_type", NULL);
	}
	return false;
}

static void refuse_access(struct inference *inference, const char *model)
{
	if (inference->dispatch.refusal == ACCESS_OTHER_TENANT) {
		error_format(&inference->error,
		             "model %s serves one other tenant only, because its engine has a "
		             "cache of its own",
		             model);
		inference_refuse(inference, 403, "model_not_shared", "model");
	} else if (inference->dispatch.refusal == ACCESS_UNKNOWN_PATH) {
		error_format(&inference->error, "model %s does not serve %s", model,
		             inference->dispatch.path);
		inference_refuse(inference, 404, "unknown_url", "model");
	} else {
		error_format(&inference->error, "model %s takes only JSON bodies", model);
		inference_refuse(inference, 415, "unsupported_media_type", NULL);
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
	inference_refuse(inference, 503, "model_loading", NULL);
}

static void await_download(struct inference *inference, const Kvy__Download *download)
{
	download_describe(download, &inference->error);
	inference_wait_in(inference, &inference->log->load_wait);
	if (!*download->error && clock_now() < inference->deadline)
		control_wait(inference->api->control, &inference->waiter);
	else
		inference_refuse(inference, 503,
		                 *download->error ? "model_load_failed" : "model_loading", NULL);
}

bool inference_check_queue_timeout(struct inference *inference)
{
	kvy_duration timeout = inference->api->control->settings->queue_timeout;

	if (inference->log->queued + (clock_now() - inference->wait_counted) < timeout)
		return true;
	error_format(
		&inference->error,
		"model %s had no room for the request within %s (KVYARD_QUEUE_TIMEOUT); try again",
		inference->model, format_duration(timeout).text);
	inference_refuse(inference, 503, "overloaded", NULL);
	return false;
}

static void wait_for_room(struct inference *inference)
{
	struct control *control = inference->api->control;

	inference_wait_in(inference, &inference->log->queued);
	if (!inference_check_queue_timeout(inference))
		return;
	if (inference->dispatch.awaited)
		inference->dispatch.awaited->candidate.awaiting++;
	inference->deadline = clock_after(clock_now(), control->settings->load_wait);
	control_wait(control, &inference->waiter);
}

/* NULL when the request has been refused, or waits for its model to be downloaded. */
static const Kvy__Model *require_model(struct inference *inference)
{
	const Kvy__Model *model = inference_find_model(inference);

	if (!inference->dispatch.tenant) {
		error_format(&inference->error, "the tenant has been removed");
		inference_refuse(inference, 401, "invalid_api_key", NULL);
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
		inference_refuse(inference, 404, "model_not_found", "model");
	}
	return model;
}

static void place(void *context)
{
	struct inference *inference = context;
	struct control *control = inference->api->control;
	const Kvy__Model *model = require_model(inference);
	struct actions actions = {0};

	if (!model || !inference_check_translation(inference, model_target(model).spec))
		return;
	enum dispatch_result result = dispatch_poll(&control->cluster, &inference->dispatch, model,
	                                            clock_now(), &actions, &inference->error);
	control_apply(control, &actions);
	switch (result) {
	case DISPATCH_READY:
		if (inference_check_translation(inference, inference->dispatch.revision.spec))
			attempt_start(inference);
		break;
	case DISPATCH_QUEUED:
		wait_for_room(inference);
		break;
	case DISPATCH_PENDING:
		inference_wait_in(inference, &inference->log->load_wait);
		if (clock_now() < inference->deadline)
			control_wait(control, &inference->waiter);
		else
			give_up_waiting(inference, model);
		break;
	case DISPATCH_REFUSED:
		refuse_access(inference, model->spec->name);
		break;
	case DISPATCH_UNAVAILABLE:
		inference_refuse(inference, 503, "unavailable", NULL);
		break;
	case DISPATCH_FAILED:
		inference_refuse(inference, 503, "model_load_failed", NULL);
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
		inference_refuse(inference, 429, "rate_limit_exceeded", NULL);
	} else if (result == RATE_UNDECIDED) {
		inference_wait_in(inference, &inference->log->queued);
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
	if (inference->body.feature)
		inference->dispatch.feature = inference->body.feature;
	inference->deadline =
		clock_after(clock_now(), inference->api->control->settings->load_wait);
	if (!inference->request) {
		inference_destroy(inference);
	} else if (bad) {
		inference_refuse(inference, 400, *bad ? "invalid_value" : "invalid_json",
		                 *bad ? bad : NULL);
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
		inference_destroy(inference);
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
	inference->dispatch.feature = feature_of_path(http_path(request));
	inference->dispatch.prefixes = &inference->body.prefixes;
	inference->body.salt_key = salt_key_of(tenant);
	inference->waiter = (struct waiter){.poll = poll_place, .context = inference};
	inference->queued = (struct queued_request){place, .context = inference};
	inference->parse_job = (struct parse_job){parse, on_parsed, .context = inference};
	client_reply_init(&inference->reply, request);
	inference->body.dialect = dialect_of(http_path(request));
	inference->body.is_completion = strcmp(http_path(request), CHAT_PATH) == 0 ||
	                                strcmp(http_path(request), COMPLETIONS_PATH) == 0;
	memcpy(inference->tenant_id, tenant->id.data, sizeof(inference->tenant_id));
	if (pinned && !dispatch_pin(&api->control->cluster, &inference->dispatch, pinned,
	                            &inference->error)) {
		inference_refuse(inference, 400, "node_not_found", NULL);
		return;
	}
	if (!preference_parse(&inference->dispatch.preferred, http_header(request, HEADER_PREFER),
	                      &inference->error)) {
		error_prefix(&inference->error, HEADER_PREFER);
		inference_refuse(inference, 400, "invalid_value", NULL);
		return;
	}
	http_watch(request, &(struct http_watcher){on_gone, on_drained, inference});
	body_parser_submit(api->parser, &inference->parse_job, inference->body.size,
	                   inference->tenant_id, tenant->weight);
}
