#include "frontend/control/handover_call.h"
#include "base/message.h"

#include <sys/param.h>

#define MAX_ATTEMPTS 3
#define REPORT_MARGIN (3 * SECOND)

static void on_report(void *context, void *data, size_t size)
{
	struct handover_call *call = context;

	message_free(call->report);
	call->report = message_unpack(&kvy__handover_report__descriptor, data, size);
	control_changed(call->control);
	free(data);
}

static void on_ended(void *context, enum stream_result result, const char *error)
{
	struct handover_call *call = context;

	call->stream = NULL;
	call->has_ended = result != STREAM_LOST || call->attempts == MAX_ATTEMPTS;
	if (call->has_ended && result != STREAM_DONE)
		error_format(&call->error, "the call to the node failed: %.200s", error);
	control_changed(call->control);
}

static void give_up(struct handover_call *call, const char *why)
{
	stream_end(call->stream, "no longer needed");
	call->stream = NULL;
	call->has_ended = true;
	error_format(&call->error, "%s", why);
}

static void start(struct handover_call *call, const struct node *node)
{
	static const struct stream_handlers handlers = {.message = on_report, .ended = on_ended};
	Kvy__HandoverOrder order = KVY__HANDOVER_ORDER__INIT;

	order.timeout_ms = (uint64_t)(MAX(call->deadline - clock_now(), 0) / MILLISECOND);
	call->attempts++;
	call->stream =
		control_call(call->control, node, KVY__METHOD__METHOD_HANDOVER, &handlers, call);
	stream_send_message(call->stream, &order);
}

void handover_call_poll(struct handover_call *call, struct control *control,
                        const struct node *node)
{
	if (call->has_ended)
		return;
	if (!call->control)
		call->deadline = clock_after(clock_now(), control->settings->drain_timeout);
	call->control = control;
	if (!node || !node->online)
		give_up(call, "the node is offline");
	else if (!node->heartbeat->store_bytes)
		give_up(call, "the node's kvyard is too old for that");
	else if (clock_now() - REPORT_MARGIN > call->deadline)
		give_up(call, "the time ran out");
	else if (!call->stream)
		start(call, node);
}

void handover_call_finish(struct handover_call *call)
{
	stream_end(call->stream, "no longer needed");
	message_free(call->report);
}
