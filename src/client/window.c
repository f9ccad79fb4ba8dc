/* Giving a connection the window that its blocks pass through. */
#include "gpu/window.h"
#include "client/client.h"

#include <string.h>

_Static_assert(sizeof(struct attachment) == sizeof(struct gpu_id) + sizeof(struct gpu_handle),
               "an attachment is the two");

static kvy_status attach(struct client_exchange *exchange, const struct gpu_window *window)
{
	struct attachment attachment;
	struct gpu_handle handle;
	struct gpu_id id;

	if (!window || !gpu_window_export(window, &id, &handle))
		return KVY_NO_SPACE;
	memcpy(attachment.device, &id, sizeof(id));
	memcpy(attachment.handle, &handle, sizeof(handle));
	link_queue(&exchange->connection->link, FRAME_ATTACH, KVY_OK, &attachment,
	           sizeof(attachment));
	return connection_await_status(exchange->connection, &exchange->timeout);
}

static void replace(struct client_connection *connection, struct gpu_window *window)
{
	gpu_window_destroy(connection->window);
	connection->window = window;
}

kvy_status exchange_open_window(struct client_exchange *exchange, int ordinal, size_t size)
{
	struct client_connection *connection = exchange->connection;
	const struct gpu_window *old = connection->window;
	size_t rounded = GPU_WINDOW_UNIT;

	if (old && old->ordinal == ordinal && old->size >= size &&
	    (old->kind == WINDOW_ON_HOST || !connection->unshared))
		return KVY_OK;
	while (rounded < size)
		rounded *= 2;
	if (!connection->unshared && transport_is_local(&connection->link.transport)) {
		struct gpu_window *window = gpu_window_create(WINDOW_ON_DEVICE, rounded);
		kvy_status status = attach(exchange, window);

		/* The old one is freed only now that the worker has let go of it. */
		replace(connection, window);
		if (status == KVY_OK || !channel_is_open(&connection->link))
			return status;
	}
	connection->unshared = true;
	replace(connection, gpu_window_create(WINDOW_ON_HOST, rounded));
	return connection->window ? KVY_OK : KVY_NO_SPACE;
}
