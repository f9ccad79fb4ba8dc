#include "frontend/api/prefill_call.h"
#include "base/message.h"
#include "frontend/api/inference.h"

#include <sys/param.h>

/* One that is cut short tells nothing, so its speed stands in for its count. */
static struct token_usage work_done(const struct prefill_call *call)
{
	const struct token_usage usage = token_meter_read(&call->meter);
	double seconds = (double)(clock_now() - call->started) / SECOND;
	uint64_t computed = (uint64_t)(seconds / call->endpoint->candidate.token_time);

	if (call->status)
		return call->status == 200 ? (struct token_usage){usage.prompt, usage.cached, 0}
		                           : (struct token_usage){0};
	return (struct token_usage){MIN(usage.prompt, usage.cached + computed), usage.cached, 0};
}

static void release_prefiller(struct inference *inference)
{
	struct prefill_call *call = &inference->prefill;

	inference->log->usage.prefilled = work_done(call);
	call->endpoint->node->requests--;
	candidate_end_request(&call->endpoint->candidate);
	call->stream = NULL;
	request_queue_wake(&inference->queued);
}

static void cancel(struct inference *inference)
{
	if (!inference->prefill.stream)
		return;
	stream_end(inference->prefill.stream, "the decoder needs no more of it");
	release_prefiller(inference);
}

static void on_message(void *context, void *data, size_t size)
{
	struct prefill_call *call = &((struct inference *)context)->prefill;
	Kvy__InferHead *head =
		call->status ? NULL : message_unpack(&kvy__infer_head__descriptor, data, size);

	if (head)
		call->status = head->status;
	else if (call->status)
		token_meter_add(&call->meter, data, size);
	message_free(head);
	free(data);
}

static void on_ended(void *context, UNUSED enum stream_result result, UNUSED const char *cause)
{
	struct inference *inference = context;

	release_prefiller(inference);
	stream_send(inference->stream, "", 0);
}

void prefill_call_start(struct inference *inference, const struct split_plan *plan,
                        Kvy__InferRequest request, const char *body, size_t size)
{
	static const struct stream_handlers handlers = {.message = on_message, .ended = on_ended};
	struct node *node = plan->prefiller->node;
	struct stream *stream = control_call(inference->api->control, node,
	                                     KVY__METHOD__METHOD_INFER, &handlers, inference);

	inference->prefill =
		(struct prefill_call){plan->prefiller, stream, node->name, .started = clock_now()};
	inference->prefill.meter.usage.cached = plan->cached_tokens;
	inference->prefill.meter.usage.prompt = plan->cached_tokens + plan->uncached_tokens;
	inference->reply.prefill_node = node->name;
	inference->log->usage.most_cached = plan->cached_tokens;
	node->requests++;
	candidate_begin_request(&plan->prefiller->candidate, plan->prefiller_work, clock_now());

	request.split = NULL;
	request.prefill_only = true;
	request.standby = request.wants_notice = false;
	request.count_ticket = 0;
	request.prefill_ms = (uint32_t)(plan->prefiller_work / MILLISECOND);
	request.uncached_tokens = (uint32_t)plan->uncached_tokens;
	stream_share(stream, request.tenant_id.data, request.tenant_id.len);
	stream_send_message(stream, &request);
	stream_send(stream, body, size);
}

/* Unless the prefiller has told what it found cached, the router's guess stands in for that. */
void prefill_call_take_result(struct inference *inference, const Kvy__SplitResult *result)
{
	struct prefill_call *call = &inference->prefill;
	uint64_t cached = MAX(token_meter_read(&call->meter).cached, result->held_tokens);

	if (!call->node || call->has_result)
		return;
	call->has_result = true;
	cancel(inference);
	inference->log->usage.most_cached = result->received_tokens ? cached : UINT64_MAX;
	if (!result->received_tokens)
		inference->reply.prefill_node = NULL;
	request_log_take_split(inference->log, call->node, result);
}

void prefill_call_finish(struct inference *inference)
{
	cancel(inference);
	inference->prefill = (struct prefill_call){0};
}
