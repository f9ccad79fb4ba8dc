#include "frontend/control/copy_call.h"
#include "base/message.h"
#include "frontend/policy/access.h"
#include "model/chains.h"

#define ANSWER_MARGIN (3 * SECOND)

struct copy_call {
	struct control *control;
	const struct node *source, *target;
	struct stream *stream;
	struct waiter waiter;
	kvy_time deadline;
	size_t blocks;
	Kvy__CopyResult *result;
	void (*done)(void *context, const Kvy__CopyResult *result);
	void *context;
};

static void on_result(void *context, void *data, size_t size)
{
	struct copy_call *call = context;

	if (!call->result)
		call->result = message_unpack(&kvy__copy_result__descriptor, data, size);
	free(data);
}

static void on_ended(void *context, UNUSED enum stream_result result, const char *error)
{
	struct copy_call *call = context;
	Kvy__CopyResult failure = KVY__COPY_RESULT__INIT;
	bool answered = call->result && call->result->held.len == call->blocks;

	failure.interrupted = true;
	failure.error = error && *error ? (char *)error : "its answer is malformed";
	failure.held = (ProtobufCBinaryData){call->blocks, xcalloc(call->blocks, 1)};
	call->stream = NULL;
	call->done(call->context, answered ? call->result : &failure);
	free(failure.held.data);
	copy_call_cancel(call);
}

static void watch(void *context)
{
	struct copy_call *call = context;
	const char *why = !call->target->online           ? "it has gone offline"
	                  : !call->source->online         ? "the source has gone offline"
	                  : clock_now() >= call->deadline ? "it did not answer in time"
	                                                  : NULL;

	if (!why)
		return;
	stream_end(call->stream, "no longer needed");
	on_ended(call, STREAM_LOST, why);
}

static bool check(const struct cluster *cluster, const struct copy_request *request,
                  struct error *error)
{
	const struct node *nodes[] = {request->source, request->target};

	if (!chains_are_valid(request->chains))
		return fail(error, "the chains are malformed");
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, request->chains->tenant_id);
	if (!tenant || tenant->epoch != request->chains->epoch)
		return fail(error, "the tenant has been removed or purged");
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		if (!nodes[i]->online)
			return fail(error, "node %s is offline", nodes[i]->name);
		if (!access_allows_node(tenant, nodes[i]))
			return fail(error, "the tenant's selector excludes node %s",
			            nodes[i]->name);
	}
	if (!request->target->heartbeat->store_bytes)
		return fail(error, "node %s runs kvyard %.20s, which takes no copies; upgrade it",
		            request->target->name, request->target->heartbeat->version);
	return true;
}

struct copy_call *copy_call_start(struct control *control, const struct copy_request *request,
                                  struct error *error)
{
	static const struct stream_handlers handlers = {.message = on_result, .ended = on_ended};
	Kvy__CopyOrder order = KVY__COPY_ORDER__INIT;
	Kvy__Holder source = KVY__HOLDER__INIT;

	if (!check(&control->cluster, request, error))
		return NULL;
	struct copy_call *call = xmalloc(sizeof(*call));
	*call = (struct copy_call){
		.stream = control_call(control, request->target, KVY__METHOD__METHOD_COPY,
	                               &handlers, call),
		.control = control,
		.source = request->source,
		.target = request->target,
		.waiter = {.poll = watch, .context = call},
		.deadline = clock_after(clock_now() + ANSWER_MARGIN, request->timeout),
		.blocks = chains_count(request->chains),
		.done = request->done,
		.context = request->context,
	};
	source.node = (char *)request->source->name;
	source.data_url = request->source->heartbeat->data_url;
	order.chains = (Kvy__ChainSet *)request->chains;
	order.source = &source;
	order.reason = request->reason;
	order.timeout_ms = (uint64_t)(request->timeout / MILLISECOND);
	stream_share(call->stream, request->chains->tenant_id.data, request->chains->tenant_id.len);
	stream_send_message(call->stream, &order);
	control_wait(control, &call->waiter);
	return call;
}

void copy_call_cancel(struct copy_call *call)
{
	if (!call)
		return;
	stream_end(call->stream, "no longer needed");
	control_unwait(call->control, &call->waiter);
	message_free(call->result);
	free(call);
}
