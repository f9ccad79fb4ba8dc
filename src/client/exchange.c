/* The steps that calls have in common. */
#include "client/client.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static bool holds_scope(const struct client_connection *connection, const char *const *texts)
{
	const char *held[SCOPE_TEXTS];

	if (!connection->texts ||
	    !texts_decode(connection->texts, connection->texts_size, held, SCOPE_TEXTS))
		return false;
	for (size_t i = 0; i < SCOPE_TEXTS; i++)
		if (strcmp(held[i], texts[i]) != 0)
			return false;
	return true;
}

kvy_status exchange_send_scope(struct client_exchange *exchange)
{
	struct client_connection *connection = exchange->connection;
	const char *texts[SCOPE_TEXTS] = {exchange->api_key};

	for (size_t i = 0; i < IDENTITY_FIELDS; i++)
		texts[1 + i] = identity_get(exchange->id, i);
	if (holds_scope(connection, texts))
		return KVY_OK;
	size_t size = texts_size(texts, SCOPE_TEXTS);
	if (!size)
		return KVY_UNAUTHORIZED; /* no key is that long */
	char *body = realloc(connection->texts, size);
	if (!body)
		return KVY_NO_SPACE;
	texts_encode(texts, SCOPE_TEXTS, body);
	link_queue(&connection->link, FRAME_SCOPE, KVY_OK, body, size);
	connection->texts = body;
	connection->texts_size = size;
	connection->owner_due = true;
	return KVY_OK;
}

kvy_status exchange_await_owner(struct client_exchange *exchange)
{
	struct client_connection *connection = exchange->connection;
	const char *owner[OWNER_TEXTS];
	struct frame frame;

	if (!connection->owner_due)
		return KVY_OK;
	kvy_status status = channel_receive(&connection->link, &frame, &exchange->timeout);
	if (status != KVY_OK)
		return status;
	if (frame.type != FRAME_OWNER || !texts_decode(frame.body, frame.size, owner, OWNER_TEXTS))
		return channel_break(&connection->link);
	if (frame.status != KVY_OK) {
		link_finish(&connection->link);
		return frame.status;
	}
	kvy_identity id = *exchange->id;
	id.tenant = owner[0];
	if (!id.domain || !*id.domain)
		id.domain = owner[1];
	block_scope_of(&id, &connection->scope);
	connection->owner_due = false;
	return KVY_OK;
}

void exchange_send_request(struct client_exchange *exchange, enum frame_type type)
{
	struct link *link = &exchange->connection->link;
	size_t count = exchange->count - exchange->done;
	bool has_generation = type == FRAME_GET || type == FRAME_PIN || type == FRAME_INVALIDATE;
	bool has_size = type == FRAME_GET || type == FRAME_PUT || type == FRAME_RESERVE;
	struct link_request *request =
		link_compose(link, type, KVY_OK, sizeof(*request) + count * sizeof(struct wanted));

	if (!request)
		return;
	*request = (struct link_request){.timeout_ms = timeout_left_ms(&exchange->timeout),
	                                 .lease_ms = exchange->lease_ms};
	if (exchange->flags & KVY_PUT_DURABLE)
		request->flags |= REQUEST_DURABLE;
	if (exchange->in_window)
		request->flags |= REQUEST_IN_WINDOW;
	if (exchange->parent) {
		request->flags |= REQUEST_HAS_PARENT;
		request->parent = *exchange->parent;
	}
	for (size_t i = 0; i < count; i++) {
		const kvy_block *block = &exchange->chain[exchange->done + i];

		request->blocks[i] =
			(struct wanted){block->prefix, has_generation ? block->generation : 0,
		                        has_size ? MIN(block->size, KVY_MAX_BLOCK_BYTES) : 0};
	}
	link_seal(link, request);
}

kvy_status exchange_await_hits(struct client_exchange *exchange, bool sizes)
{
	struct link *link = &exchange->connection->link;
	struct frame frame;
	kvy_status status = exchange_await_owner(exchange);

	if (status == KVY_OK)
		status = channel_receive(link, &frame, &exchange->timeout);
	if (status != KVY_OK)
		return status;
	if (frame.type != FRAME_RESULT || frame.count > exchange->count ||
	    (frame.status == KVY_OK) != (frame.count == exchange->count))
		return channel_break(link);
	const struct hit *hits = frame.body;
	for (size_t i = 0; i < frame.count; i++) {
		exchange->chain[i].generation = hits[i].generation;
		if (sizes)
			exchange->chain[i].size = hits[i].size;
	}
	exchange->done = frame.count;
	return frame.status;
}

kvy_status connection_await_status(struct client_connection *connection,
                                   const struct link_timeout *timeout)
{
	struct frame frame;
	kvy_status status = channel_receive(&connection->link, &frame, timeout);

	if (status != KVY_OK)
		return status;
	return frame.type == FRAME_RESULT ? frame.status : channel_break(&connection->link);
}

kvy_status exchange_ask(struct client_exchange *exchange, enum frame_type type)
{
	exchange_send_request(exchange, type);
	kvy_status status = exchange_await_owner(exchange);
	return status == KVY_OK ? connection_await_status(exchange->connection, &exchange->timeout)
	                        : status;
}

kvy_status connection_release(struct client_connection *connection, const kvy_call *call)
{
	struct link_timeout timeout;

	if (!timeout_of(call, &timeout)) {
		link_finish(&connection->link);
		return KVY_INVALID_ARGUMENT;
	}
	link_queue(&connection->link, FRAME_RELEASE, KVY_OK, NULL, 0);
	kvy_status status = connection_await_status(connection, &timeout);
	return status == KVY_MISS_UNAVAILABLE ? KVY_STALE_HANDLE : status;
}
