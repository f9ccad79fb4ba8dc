#include "worker/blocks/transfer.h"

#include <string.h>
#include <sys/param.h>

#define PEER_STALL SECOND

static struct wanted wanted_for(const struct digest *key, uint64_t generation)
{
	struct wanted wanted = {.generation = generation, .size = KVY_MAX_BLOCK_BYTES};

	memcpy(wanted.prefix.bytes, key->bytes, DIGEST_SIZE);
	return wanted;
}

static kvy_status ask(struct block_transfer *transfer, const struct link_timeout *timeout)
{
	const struct pull_order *order = transfer->order;
	struct link *link = &transfer->link;
	struct peer_proof proof = {
		.epoch = order->owner.epoch, .peer_key = order->peer_key, .layout = order->layout};
	size_t count = transfer->end - transfer->next;
	struct frame frame;

	memcpy(proof.tenant_id, order->owner.tenant_id, TENANT_ID_SIZE);
	link_queue(link, FRAME_PEER, KVY_OK, &proof, sizeof(proof));
	struct link_request *request = link_compose(
		link, FRAME_GET, KVY_OK, sizeof(*request) + count * sizeof(struct wanted));
	if (!request)
		return channel_break(link);
	*request = (struct link_request){
		.timeout_ms = timeout_left_ms(&(struct link_timeout){.deadline = order->deadline})};
	for (size_t i = 0; i < count; i++)
		request->blocks[i] = wanted_for(&order->keys[transfer->next + i], 0);
	link_seal(link, request);

	kvy_status status = channel_receive(link, &frame, timeout);
	if (status != KVY_OK)
		return status;
	if (frame.type != FRAME_OWNER)
		return channel_break(link);
	if (frame.status != KVY_OK)
		link_finish(link);
	return frame.status;
}

static kvy_status store_refused(struct block_transfer *transfer, kvy_status status)
{
	transfer->store_failed = true;
	link_finish(&transfer->link);
	return status;
}

/* A block of an overflow has none, so that its room may come from the end of its own chain. */
static const struct digest *parent_of(const struct pull_order *order, size_t index)
{
	if (order->overflow)
		return NULL;
	if (order->parents)
		return order->parents[index];
	if (index)
		return &order->keys[index - 1];
	return order->has_parent ? &order->parent : NULL;
}

static kvy_status keep(struct block_transfer *transfer, struct store_write *write,
                       const struct block_head *head)
{
	struct block_overflow *overflow = transfer->order->overflow;
	uint64_t generation;
	bool later;

	if (!overflow)
		return store_commit(transfer->store, write, head->checksum, false, NULL,
		                    &generation, &later);
	overflow->blocks[transfer->next] = (struct overflow_block){write, *head};
	return KVY_OK;
}

static bool is_past_split_deadline(const struct block_transfer *transfer)
{
	return transfer->split.at && clock_now() >= transfer->split.at;
}

static kvy_time deadline_of(const struct block_transfer *transfer)
{
	kvy_time deadline = transfer->order->deadline;

	return transfer->split.at ? MIN(deadline, transfer->split.at) : deadline;
}

static kvy_status receive_block(struct block_transfer *transfer, const struct block_name *name,
                                const struct block_head *head, const struct iovec *runs,
                                const struct link_timeout *timeout)
{
	size_t received;
	kvy_status status =
		channel_receive_block(&transfer->link, name, head, runs, timeout, &received);

	/* On a very slow link, a part of one block is all that there is to measure. */
	if (status == KVY_MISS_TIMEOUT && is_past_split_deadline(transfer)) {
		transfer->cut_short = true;
		transfer->bytes += received;
		transfer->advanced = clock_now();
	}
	return status;
}

static kvy_status copy_next(struct block_transfer *transfer, const struct link_timeout *timeout)
{
	const struct pull_order *order = transfer->order;
	const struct digest *key = &order->keys[transfer->next];
	const struct block_name name = {*key, order->layout};
	struct store_write *write;
	struct block_head head;

	kvy_status status =
		channel_receive_head(&transfer->link, KVY_MAX_BLOCK_BYTES, &head, timeout);
	if (status != KVY_OK)
		return status;
	if (order->max_sizes && head.hit.size > order->max_sizes[transfer->next]) {
		link_finish(&transfer->link);
		return KVY_TOO_LARGE;
	}
	if (!transfer->bytes)
		transfer->answered = clock_now();
	status = store_reserve(transfer->store, &order->owner, &name,
	                       parent_of(order, transfer->next), head.hit.size, &write);
	if (status != KVY_OK)
		return store_refused(transfer, status);
	status = receive_block(transfer, &name, &head, store_write_payload(write).runs, timeout);
	if (status != KVY_OK) {
		struct wanted damaged = wanted_for(key, head.hit.generation);

		store_abort(transfer->store, write);
		if (status == KVY_CHECKSUM_MISMATCH)
			channel_report_mismatch(&transfer->link, transfer->end - transfer->next - 1,
			                        &damaged, timeout);
		return status;
	}
	status = keep(transfer, write, &head);
	if (status != KVY_OK)
		return store_refused(transfer, status);
	transfer->next++;
	transfer->bytes += head.hit.size;
	transfer->advanced = clock_now();
	return KVY_OK;
}

static kvy_status copy_all(struct block_transfer *transfer, struct link_timeout *timeout)
{
	kvy_status status = ask(transfer, timeout);

	while (status == KVY_OK && transfer->next < transfer->end) {
		status = copy_next(transfer, timeout);
		split_deadline_extend(&transfer->split, status == KVY_OK, clock_now());
		timeout->deadline = deadline_of(transfer);
	}
	return status;
}

void transfer_run(struct block_transfer *transfer)
{
	struct link_timeout timeout = {deadline_of(transfer), PEER_STALL, transfer->cancel};
	kvy_status status = timeout_check(&timeout);
	bool reached = true;

	transfer->started = transfer->advanced = clock_now();
	/* An old connection may have died unseen, so its loss earns a second try. */
	if (status == KVY_OK)
		status = channel_is_idle(&transfer->link) ? copy_all(transfer, &timeout)
		                                          : KVY_MISS_UNAVAILABLE;
	if (status == KVY_MISS_UNAVAILABLE) {
		link_finish(&transfer->link);
		status = channel_open(&transfer->link, transfer->peer, &timeout, &transfer->error);
		reached = status == KVY_OK;
		if (reached)
			status = copy_all(transfer, &timeout);
	}
	transfer->status = status;
	if (reached)
		error_format(&transfer->error, "%s", kvy_status_name(status));
	transfer->peer_failed =
		status == KVY_MISS_UNAVAILABLE ||
		(status == KVY_MISS_TIMEOUT && clock_now() - transfer->advanced >= PEER_STALL);
}
