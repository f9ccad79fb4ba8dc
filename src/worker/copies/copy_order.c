#include "worker/copies/copy_order.h"
#include "base/message.h"
#include "store/listing.h"
#include "worker/blocks/copier.h"
#include "worker/copies/chain_set.h"
#include "worker/copies/copy_share.h"

#include <sys/param.h>
#include <utlist.h>

#define MAX_COPY_TIME HOUR

struct served_order {
	struct copy_orders *orders;
	struct stream *stream; /* NULL once the frontend has gone */
	Kvy__CopyOrder *order;
	struct block_copy copy;
	struct served_order *prev, *next;
};

struct copy_orders {
	const struct copy_host *host;
	struct copier *copier;
	struct copy_share *share;
	struct served_order *served;
	size_t count;
	bool closed;
};

static const char *const *reason_label(Kvy__CopyOrder__Reason reason)
{
	static const char *const labels[][METRIC_MAX_LABELS] = {
		[KVY__COPY_ORDER__REASON__HANDOVER] = {"handover"},
		[KVY__COPY_ORDER__REASON__SECOND_COPY] = {"second_copy"},
		[KVY__COPY_ORDER__REASON__WARM] = {"warm"},
	};

	return (size_t)reason < COUNT_OF(labels) ? labels[reason] : NULL;
}

static void answer(const struct served_order *served)
{
	const struct copy_host *host = served->orders->host;
	struct block_events *events = host->directory->events;
	const Kvy__ChainSet *chains = served->order->chains;
	bool *held = xcalloc(chains_count(chains), sizeof(*held));
	Kvy__CopyResult result = KVY__COPY_RESULT__INIT;

	/* The index must know of the blocks, and the frontend of both before it has the result. */
	block_events_flush(events);
	result.blocks =
		(uint32_t)chain_set_adopt(host->store, block_events_index(events), chains, held);
	block_events_flush(events);
	result.held = (ProtobufCBinaryData){chains_count(chains), (uint8_t *)held};
	result.bytes = served->copy.bytes;
	result.interrupted = served->copy.interrupted;
	result.error = (char *)served->copy.error.message;
	if (result.blocks < chains_count(chains) && !*result.error)
		result.error = "its store has too little room";
	if (served->stream)
		stream_send_message(served->stream, &result);
	stream_end(served->stream, NULL);
	free(held);
}

static void on_copied(void *context)
{
	struct served_order *served = context;
	struct copy_orders *orders = served->orders;
	const char *const *reason = reason_label(served->order->reason);

	samples_add(orders->host->samples, METRIC_copied_bytes_total, reason,
	            (double)served->copy.bytes);
	samples_add(orders->host->samples, METRIC_copy_failures_total, reason,
	            served->copy.interrupted);
	if (served->order->reason == KVY__COPY_ORDER__REASON__SECOND_COPY)
		copy_share_settle(orders->share, served->order->chains);
	if (served->stream || !orders->closed)
		answer(served);
	DL_DELETE(orders->served, served);
	orders->count--;
	message_free(served->order);
	free(served);
}

static void on_ended(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct served_order *served = context;

	served->stream = NULL;
	served->copy.cancelled = true;
}

/* NULL, or why it is refused. */
static const char *check(const struct copy_orders *orders, const Kvy__CopyOrder *order)
{
	if (!order || !order->source || !member_name_is_valid(order->source->node) ||
	    !reason_label(order->reason) || !chains_are_valid(order->chains))
		return "the order to copy is malformed";
	const Kvy__Tenant *tenant =
		node_tenants_find(orders->host->tenants, order->chains->tenant_id);
	if (!tenant)
		return "it does not serve the tenant";
	if (tenant->epoch != order->chains->epoch)
		return "the tenant's blocks have been purged";
	if (orders->closed)
		return "it is shutting down";
	return orders->count < MAX_COPY_ORDERS ? NULL : "it has too many copies under way";
}

void copy_orders_serve(struct copy_orders *orders, struct stream *stream, const void *data,
                       size_t size)
{
	static const struct stream_handlers handlers = {.ended = on_ended};
	Kvy__CopyOrder *order = message_unpack(&kvy__copy_order__descriptor, data, size);
	const char *refusal = check(orders, order);

	if (!refusal && order->reason == KVY__COPY_ORDER__REASON__SECOND_COPY &&
	    !copy_share_admit(orders->share, order->chains, clock_now()))
		refusal = "its share for second copies is full";
	if (refusal) {
		stream_end(stream, refusal);
		message_free(order);
		return;
	}
	const Kvy__Tenant *tenant =
		node_tenants_find(orders->host->tenants, order->chains->tenant_id);
	struct served_order *served = xmalloc(sizeof(*served));

	*served = (struct served_order){orders, stream, .order = order};
	served->copy = (struct block_copy){
		.chains = order->chains,
		.source = order->source,
		.deadline = clock_now() + MIN(duration_of_ms(order->timeout_ms), MAX_COPY_TIME),
		.can_wait = order->reason == KVY__COPY_ORDER__REASON__SECOND_COPY,
		.done = on_copied,
		.context = served,
	};
	memcpy(served->copy.peer_key.bytes, tenant->peer_key.data, DIGEST_SIZE);
	DL_APPEND(orders->served, served);
	orders->count++;
	stream_accept(stream, &handlers, served);
	copier_start(orders->copier, &served->copy);
}

void copy_orders_report(struct copy_orders *orders, Kvy__Heartbeat *heartbeat)
{
	heartbeat->store_bytes = store_capacity(orders->host->store);
	heartbeat->second_copy_room = copy_share_room(orders->share, clock_now());
}

uint64_t copy_orders_second_copy_bytes(const struct copy_orders *orders)
{
	return copy_share_used(orders->share);
}

void copy_orders_close(struct copy_orders *orders)
{
	struct served_order *served;

	orders->closed = true;
	DL_FOREACH (orders->served, served) {
		stream_end(served->stream, "it is shutting down");
		on_ended(served, STREAM_REFUSED, NULL);
	}
}

struct copy_orders *copy_orders_create(const struct copy_host *host)
{
	const struct block_hooks hooks = worker_directory_hooks(host->directory);
	struct copy_orders *orders = xmalloc(sizeof(*orders));

	*orders = (struct copy_orders){host,
	                               .copier = copier_create(host->loop, host->directory->blocks,
	                                                       host->settings, &hooks)};
	orders->share = copy_share_create(host->store, host->settings->second_copy_percent);
	return orders;
}

void copy_orders_destroy(struct copy_orders *orders)
{
	if (!orders)
		return;
	copy_orders_close(orders);
	copier_destroy(orders->copier);
	copy_share_destroy(orders->share);
	free(orders);
}
