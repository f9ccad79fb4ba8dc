#include "frontend/admin/warm_prefill.h"
#include "base/message.h"
#include "frontend/api/engine_request.h"
#include "http/reply.h"

#include <sys/param.h>

#define MAX_REFUSAL (16 * KIB)

struct warm_prefill {
	struct control *control;
	const struct node *node;
	void (*done)(void *context, const struct warm_prefill_result *result);
	void *context;

	Kvy__InferRequest *request; /* until the worker watches for it */
	char *body;
	size_t body_size;

	struct stream *watch, *inference;
	Kvy__InferHead *head;
	struct token_meter meter;
	char refusal[MAX_REFUSAL]; /* the start of the reply */
	size_t refusal_size;
	Kvy__WarmPrefix *blocks;
};

void warm_prefill_cancel(struct warm_prefill *prefill)
{
	if (!prefill)
		return;
	stream_end(prefill->watch, "no longer needed");
	stream_end(prefill->inference, "no longer needed");
	message_free(prefill->request);
	message_free(prefill->head);
	message_free(prefill->blocks);
	free(prefill->body);
	free(prefill);
}

/* status is 200 for a success, which has no cause. */
static void finish(struct warm_prefill *prefill, unsigned status, const char *cause)
{
	struct warm_prefill_result result = {cause ? NULL : prefill->blocks,
	                                     token_meter_read(&prefill->meter), .status = status};

	error_format(&result.error, "node %s: %s", prefill->node->name, cause ? cause : "");
	prefill->done(prefill->context, &result);
	warm_prefill_cancel(prefill);
}

static void pass_on_refusal(struct warm_prefill *prefill)
{
	json_t *reply = json_loadb(prefill->refusal, prefill->refusal_size, 0, NULL);
	char *cause = xformat("its engine answered %u: %.1000s", prefill->head->status,
	                      http_error_message(reply));

	finish(prefill, prefill->head->status < 500 ? 400 : 503, cause);
	free(cause);
	json_decref(reply);
}

static void on_reply(void *context, void *data, size_t size)
{
	struct warm_prefill *prefill = context;

	if (!prefill->head) {
		prefill->head = message_unpack(&kvy__infer_head__descriptor, data, size);
	} else {
		size_t kept = MIN(size, MAX_REFUSAL - prefill->refusal_size);

		memcpy(prefill->refusal + prefill->refusal_size, data, kept);
		prefill->refusal_size += kept;
		token_meter_add(&prefill->meter, data, size);
	}
	free(data);
}

static void on_replied(void *context, UNUSED enum stream_result result, const char *error)
{
	struct warm_prefill *prefill = context;

	prefill->inference = NULL;
	if (error || !prefill->head)
		finish(prefill, 503, error ? error : "the model is no longer loaded there");
	else if (prefill->head->status != 200)
		pass_on_refusal(prefill);
	else
		stream_send(prefill->watch, "", 0);
}

static void send_request(struct warm_prefill *prefill)
{
	static const struct stream_handlers handlers = {.message = on_reply, .ended = on_replied};
	const ProtobufCBinaryData tenant_id = prefill->request->tenant_id;

	prefill->inference = control_call(prefill->control, prefill->node,
	                                  KVY__METHOD__METHOD_INFER, &handlers, prefill);
	stream_share(prefill->inference, tenant_id.data, tenant_id.len);
	stream_send_message(prefill->inference, prefill->request);
	stream_give(prefill->inference, prefill->body, prefill->body_size);
	prefill->body = NULL;
}

static void on_watch_message(void *context, void *data, size_t size)
{
	struct warm_prefill *prefill = context;

	if (prefill->body)
		send_request(prefill);
	else if (!prefill->blocks)
		prefill->blocks = message_unpack(&kvy__warm_prefix__descriptor, data, size);
	free(data);
}

static void on_watch_ended(void *context, enum stream_result result, const char *error)
{
	struct warm_prefill *prefill = context;

	prefill->watch = NULL;
	if (error)
		finish(prefill, result == STREAM_REFUSED ? 409 : 503, error);
	else if (!prefill->blocks || prefill->blocks->n_chains == 0)
		finish(prefill, 502, "its list of blocks is malformed");
	else
		finish(prefill, 200, NULL);
}

static void write_request(struct warm_prefill *prefill, const struct warm_prefill_order *order)
{
	struct request_body *body = order->body;

	prefix_hash_set_model(&body->prefixes, order->revision.spec_digest.data);
	Kvy__InferRequest request = engine_request_describe(body, order->revision, order->path);
	request.tenant_id = order->tenant->id;
	request.request_id = "cache-warm";
	request.uncached_tokens = (uint32_t)body->tokens.prompt;
	request.prefill_only = true;
	request.watch_ticket = random_u64() | 1;
	prefill->request = message_clone(&request);
	prefill->body = engine_request_write(body, order->revision.spec, order->path, false,
	                                     &prefill->body_size);
	free(request.connector_domain);
}

struct warm_prefill *warm_prefill_start(struct control *control,
                                        const struct warm_prefill_order *order)
{
	static const struct stream_handlers handlers = {on_watch_message, .ended = on_watch_ended};
	struct warm_prefill *prefill = xcalloc(1, sizeof(*prefill));
	Kvy__Watch watch = KVY__WATCH__INIT;

	prefill->control = control;
	prefill->node = order->node;
	prefill->done = order->done;
	prefill->context = order->context;
	write_request(prefill, order);
	watch.ticket = prefill->request->watch_ticket;
	prefill->watch =
		control_call(control, order->node, KVY__METHOD__METHOD_WATCH, &handlers, prefill);
	stream_send_message(prefill->watch, &watch);
	return prefill;
}
