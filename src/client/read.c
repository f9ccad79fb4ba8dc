/* Lookup, get, pins and invalidation. */
#include "client/client.h"

#include <stdlib.h>

struct kvy_pins {
	kvy_client *client;
	struct client_connection *connection;
};

static kvy_status attempt_lookup(struct client_exchange *exchange)
{
	exchange_send_request(exchange, FRAME_LOOKUP);
	return exchange_await_hits(exchange, true);
}

kvy_status kvy_lookup(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                      kvy_block *chain, size_t count, size_t *found)
{
	struct client_exchange exchange = {
		.client = client, .id = id, .chain = chain, .count = count};

	return exchange_run(&exchange, call, attempt_lookup, found);
}

static kvy_status receive_next(struct client_exchange *exchange)
{
	struct link *link = &exchange->connection->link;
	kvy_block *block = &exchange->chain[exchange->done];
	struct block_head head;
	kvy_status status = channel_receive_head(link, block->size, &head, &exchange->timeout);

	if (status != KVY_OK)
		return status;
	struct block_name name = block_name_of(&exchange->connection->scope, &block->prefix);
	const struct iovec run = {block->data, head.hit.size};
	status = channel_receive_block(link, &name, &head, &run, &exchange->timeout, NULL);
	if (status == KVY_CHECKSUM_MISMATCH)
		channel_report_mismatch(link, exchange->count - exchange->done - 1,
		                        &(struct wanted){block->prefix, head.hit.generation, 0},
		                        &exchange->timeout);
	if (status != KVY_OK)
		return status;
	block->generation = head.hit.generation;
	block->size = head.hit.size;
	exchange->done++;
	return KVY_OK;
}

static kvy_status attempt_get(struct client_exchange *exchange)
{
	exchange_send_request(exchange, FRAME_GET);
	kvy_status status = exchange_await_owner(exchange);
	while (status == KVY_OK && exchange->done < exchange->count)
		status = receive_next(exchange);
	return status;
}

kvy_status kvy_get(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                   kvy_block *chain, size_t count, size_t *got)
{
	struct client_exchange exchange = {
		.client = client, .id = id, .chain = chain, .count = count};

	if (got)
		*got = 0;
	for (size_t i = 0; chain && i < count; i++)
		if (!chain[i].data)
			return KVY_INVALID_ARGUMENT;
	return exchange_run(&exchange, call, attempt_get, got);
}

static kvy_status attempt_invalidate(struct client_exchange *exchange)
{
	return exchange_ask(exchange, FRAME_INVALIDATE);
}

kvy_status kvy_invalidate(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                          const kvy_block *chain, size_t count)
{
	struct client_exchange exchange = {
		.client = client, .id = id, .chain = (kvy_block *)chain, .count = count};

	return exchange_run(&exchange, call, attempt_invalidate, NULL);
}

static kvy_status attempt_pin(struct client_exchange *exchange)
{
	exchange_send_request(exchange, FRAME_PIN);
	return exchange_await_hits(exchange, true);
}

kvy_status kvy_pin(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                   kvy_block *chain, size_t count, size_t *pinned, kvy_pins **pins)
{
	struct client_exchange exchange = {
		.client = client, .id = id, .chain = chain, .count = count};

	if (pinned)
		*pinned = 0;
	if (!pins)
		return KVY_INVALID_ARGUMENT;
	*pins = malloc(sizeof(**pins));
	if (!*pins)
		return KVY_NO_SPACE;
	kvy_status status = exchange_begin(&exchange, call, attempt_pin);
	if (exchange.done) {
		**pins = (kvy_pins){client, exchange.connection};
	} else {
		connection_give_back(client, exchange.connection);
		free(*pins);
		*pins = NULL;
	}
	if (pinned)
		*pinned = exchange.done;
	return status;
}

kvy_status kvy_release(kvy_pins *pins, const kvy_call *call)
{
	if (!pins)
		return KVY_OK;
	kvy_status status = connection_release(pins->connection, call);
	connection_give_back(pins->client, pins->connection);
	free(pins);
	return status;
}
