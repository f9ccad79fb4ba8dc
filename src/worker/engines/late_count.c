#include "worker/engines/late_count.h"
#include "bus/stream.h"
#include "http/reply.h"
#include "http/token_meter.h"

#include <inttypes.h>
#include <string.h>
#include <utlist.h>

/* The engine first ends the batch that it is at, and saves the request's blocks. */
#define ENGINE_TIMEOUT (20 * SECOND)

struct late_count {
	struct late_count **list;
	struct bus *bus;
	char frontend[MEMBER_NAME_SIZE];
	uint64_t ticket;
	struct fair_queue *queue;
	uint8_t tenant_id[FAIR_ID_SIZE];
	uint64_t charged;
	struct http_call *call;
	struct token_meter meter;
	struct late_count *prev, *next;
};

static void ignore_end(UNUSED void *context, UNUSED enum stream_result result,
                       UNUSED const char *error)
{
}

/* If it is lost, the frontend keeps its estimate. */
static void tell_frontend(struct late_count *count, bool known)
{
	static const struct stream_handlers handlers = {.ended = ignore_end};
	const struct token_usage usage = token_meter_read(&count->meter);
	Kvy__LateCount message = KVY__LATE_COUNT__INIT;
	struct stream *stream = stream_open(count->bus, count->frontend,
	                                    KVY__METHOD__METHOD_LATE_COUNT, &handlers, NULL);

	message.ticket = count->ticket;
	message.known = known;
	message.prompt_tokens = (uint32_t)usage.prompt;
	message.cached_tokens = (uint32_t)usage.cached;
	message.completion_tokens = (uint32_t)usage.completion;
	stream_send_message(stream, &message);
	stream_end(stream, NULL);
	DL_DELETE(*count->list, count);
	free(count);
}

static void on_data(void *context, const char *data, size_t size)
{
	struct late_count *count = context;

	token_meter_add(&count->meter, data, size);
}

static void on_end(void *context, UNUSED unsigned status, UNUSED const char *failure)
{
	struct late_count *count = context;
	bool known = token_meter_is_exact(&count->meter);
	uint64_t cost = token_usage_computed(token_meter_read(&count->meter));

	if (known)
		fair_queue_charge(count->queue, count->tenant_id,
		                  (double)cost - (double)count->charged);
	tell_frontend(count, known);
}

void late_count_start(struct late_count **list, const struct late_count_order *order)
{
	struct late_count *count = xmalloc(sizeof(*count));
	const struct http_call_spec spec = {
		.silence = ENGINE_TIMEOUT, .data = on_data, .end = on_end, .context = count};
	char path[sizeof(ENGINE_COUNT_PATH) + 20];

	*count = (struct late_count){list, order->bus, .ticket = order->ticket,
	                             .queue = order->queue, .charged = order->charged};
	memcpy(count->tenant_id, order->tenant_id, FAIR_ID_SIZE);
	snprintf(count->frontend, sizeof(count->frontend), "%s", order->frontend);
	snprintf(path, sizeof(path), ENGINE_COUNT_PATH "%" PRIu64, order->call);
	DL_APPEND(*list, count);
	if (order->call)
		count->call = launch_call(order->engine, order->http, path, spec);
	else
		tell_frontend(count, true);
}

void late_counts_cancel(struct late_count **list)
{
	for (struct late_count *count = *list, *next; count; count = next) {
		next = count->next;
		http_call_cancel(count->call);
		free(count);
	}
	*list = NULL;
}
