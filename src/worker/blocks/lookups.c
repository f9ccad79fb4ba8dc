/* An engine's lookup is where a prompt first meets its blocks. */
#include "worker/blocks/connection.h"

#include <string.h>

struct lookup_message {
	const struct block_hooks *hooks;
	struct engine_lookup *lookup;
};

static void deliver(void *context)
{
	struct lookup_message *message = context;

	message->hooks->looked_up(message->hooks->context, message->lookup);
	free(message->lookup);
	free(message);
}

void op_tell_lookup(struct block_connection *connection)
{
	const struct data_plane *plane = connection->loop->plane;
	struct block_op *op = &connection->op;

	if (connection->access.kind != ACCESS_GRANT || op->type != FRAME_LOOKUP ||
	    op->status != KVY_OK || !op->count || !plane->hooks.looked_up)
		return;
	size_t size = op->count * sizeof(struct block_name);
	struct engine_lookup *lookup = xmalloc(sizeof(*lookup) + size);
	*lookup = (struct engine_lookup){connection->access.secret, op->owner, op->count};
	for (size_t i = 0; i < op->count; i++)
		lookup->names[i] = op_name(connection, i);
	op->names = memcpy(xmalloc(size), lookup->names, size);
	struct lookup_message *message = xmalloc(sizeof(*message));
	*message = (struct lookup_message){&plane->hooks, lookup};
	mailbox_post(plane->control, deliver, message);
}

struct use_message {
	const struct block_hooks *hooks;
	struct grant_use use;
};

static void deliver_use(void *context)
{
	struct use_message *message = context;

	message->hooks->grant_used(message->hooks->context, &message->use);
	free(message);
}

void op_tell_grant_use(struct block_connection *connection)
{
	const struct data_plane *plane = connection->loop->plane;
	const struct block_op *op = &connection->op;
	bool is_put = op->type == FRAME_PUT || op->type == FRAME_RESERVE;

	if (connection->access.kind != ACCESS_GRANT || !op->request || !op->count ||
	    (!is_put && op->type != FRAME_LOOKUP) || !plane->hooks.grant_used)
		return;
	struct use_message *message = xmalloc(sizeof(*message));
	*message = (struct use_message){&plane->hooks,
	                                {connection->access.secret, op->owner, is_put, op->status,
	                                 op_name(connection, op->count - 1), .count = op->done}};
	if (op->done)
		message->use.reached = op_name(connection, op->done - 1).key;
	mailbox_post(plane->control, deliver_use, message);
}
