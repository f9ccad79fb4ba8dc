/* Puts, in one call or in steps. */
#include "block/checksum.h"
#include "client/client.h"

#include <stdlib.h>
#include <sys/param.h>

struct kvy_writer {
	kvy_client *client;
	struct client_connection *connection;
	size_t left;
	uint32_t checksum;
	kvy_status failure;
};

static kvy_status check_size(const kvy_block *block)
{
	if (!block || !block->size)
		return KVY_INVALID_ARGUMENT;
	return block->size > KVY_MAX_BLOCK_BYTES ? KVY_TOO_LARGE : KVY_OK;
}

static uint32_t first_checksum(const struct client_connection *connection, const kvy_block *block)
{
	struct block_name name = block_name_of(&connection->scope, &block->prefix);

	return checksum_begin(&name);
}

/* A piece at a time, so that the kernel copies what the checksum has just brought into cache. */
static kvy_status send_data(struct link *link, const uint8_t *data, size_t size, uint32_t *checksum,
                            const struct link_timeout *timeout)
{
	const struct data_head head = {(uint32_t)size};
	kvy_status status = KVY_OK;

	link_queue(link, FRAME_DATA, KVY_OK, &head, sizeof(head));
	for (size_t at = 0; at < size && status == KVY_OK; at += LINK_PIECE) {
		size_t piece = MIN(LINK_PIECE, size - at);

		status = timeout_check(timeout);
		if (status != KVY_OK) {
			link_finish(link);
			break;
		}
		*checksum = checksum_extend(*checksum, data + at, piece);
		status = channel_send(link, data + at, piece, timeout);
	}
	return status;
}

static kvy_status send_chain(struct client_exchange *exchange)
{
	struct link *link = &exchange->connection->link;

	exchange_send_request(exchange, FRAME_PUT);
	for (size_t i = 0; i < exchange->count; i++) {
		const kvy_block *block = &exchange->chain[i];
		uint32_t checksum = first_checksum(exchange->connection, block);
		kvy_status status =
			send_data(link, block->data, block->size, &checksum, &exchange->timeout);

		if (status != KVY_OK)
			return status;
		link_queue(link, FRAME_COMMIT, KVY_OK, &(struct commit){checksum},
		           sizeof(struct commit));
		exchange->committed = true;
	}
	return KVY_OK;
}

static kvy_status attempt_put(struct client_exchange *exchange)
{
	bool in_doubt = exchange->committed;
	kvy_status status = exchange_await_owner(exchange);

	if (status == KVY_OK)
		status = send_chain(exchange);
	if (status == KVY_OK)
		status = exchange_await_hits(exchange, false);
	/* An answer settles this attempt, but an earlier one only if all is now stored. */
	if (channel_is_open(&exchange->connection->link))
		exchange->committed = in_doubt && status != KVY_OK;
	return status;
}

kvy_status kvy_put(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                   const kvy_prefix *parent, kvy_block *chain, size_t count, unsigned flags,
                   size_t *stored)
{
	struct client_exchange exchange = {.client = client,
	                                   .id = id,
	                                   .parent = parent,
	                                   .flags = flags,
	                                   .chain = chain,
	                                   .count = count};

	if (stored)
		*stored = 0;
	for (size_t i = 0; chain && i < count; i++) {
		kvy_status status = chain[i].data ? check_size(&chain[i]) : KVY_INVALID_ARGUMENT;

		if (status != KVY_OK)
			return status;
	}
	kvy_status status = exchange_run(&exchange, call, attempt_put, stored);
	return exchange.committed ? KVY_UNKNOWN : status;
}

static kvy_status attempt_reserve(struct client_exchange *exchange)
{
	return exchange_ask(exchange, FRAME_RESERVE);
}

kvy_status kvy_reserve(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                       const kvy_prefix *parent, const kvy_block *block, unsigned flags,
                       kvy_writer **writer)
{
	struct client_exchange exchange = {.client = client,
	                                   .id = id,
	                                   .parent = parent,
	                                   .flags = flags,
	                                   .chain = (kvy_block *)block,
	                                   .count = 1};
	kvy_status status = writer ? check_size(block) : KVY_INVALID_ARGUMENT;

	if (status != KVY_OK)
		return status;
	kvy_writer *made = malloc(sizeof(*made));
	if (!made)
		return KVY_NO_SPACE;
	status = exchange_begin(&exchange, call, attempt_reserve);
	if (status != KVY_OK) {
		connection_give_back(client, exchange.connection);
		free(made);
		return status;
	}
	*made = (kvy_writer){client, exchange.connection, block->size,
	                     first_checksum(exchange.connection, block), KVY_OK};
	*writer = made;
	return KVY_OK;
}

/* Whether the writer can take another step. */
static kvy_status resume(kvy_writer *writer, const kvy_call *call, struct link_timeout *timeout)
{
	if (writer->failure != KVY_OK)
		return writer->failure;
	if (!timeout_of(call, timeout))
		return KVY_INVALID_ARGUMENT;
	return channel_is_idle(&writer->connection->link) ? timeout_check(timeout)
	                                                  : KVY_STALE_HANDLE;
}

kvy_status kvy_write(kvy_writer *writer, const kvy_call *call, const void *data, size_t size)
{
	struct link_timeout timeout;

	if (!writer)
		return KVY_INVALID_ARGUMENT;
	kvy_status status = resume(writer, call, &timeout);
	if (status == KVY_OK && size > writer->left)
		status = KVY_TOO_LARGE;
	if (status == KVY_OK && size && !data)
		status = KVY_INVALID_ARGUMENT;
	if (status == KVY_OK && size) {
		writer->left -= size;
		status = send_data(&writer->connection->link, data, size, &writer->checksum,
		                   &timeout);
	}
	writer->failure = status == KVY_MISS_UNAVAILABLE ? KVY_STALE_HANDLE : status;
	return writer->failure;
}

kvy_status kvy_commit(kvy_writer *writer, const kvy_call *call, uint64_t *generation)
{
	kvy_block block = {0};

	if (!writer)
		return KVY_INVALID_ARGUMENT;
	struct client_exchange exchange = {
		.chain = &block, .count = 1, .connection = writer->connection};
	struct link *link = &writer->connection->link;
	kvy_status status = resume(writer, call, &exchange.timeout);
	if (status != KVY_OK) {
		kvy_abort(writer, call);
		return status;
	}
	link_queue(link, FRAME_COMMIT, KVY_OK, &(struct commit){writer->checksum},
	           sizeof(struct commit));
	status = exchange_await_hits(&exchange, false);
	if (!channel_is_open(link))
		status = KVY_UNKNOWN;
	if (status == KVY_OK && generation)
		*generation = block.generation;
	connection_give_back(writer->client, writer->connection);
	free(writer);
	return status;
}

void kvy_abort(kvy_writer *writer, const kvy_call *call)
{
	if (!writer)
		return;
	connection_release(writer->connection, call);
	connection_give_back(writer->client, writer->connection);
	free(writer);
}
