#include "worker/blocks/connection.h"
#include "base/tls.h"

#include <sys/param.h>

#define ANONYMOUS_TIME (10 * SECOND)
#define STALL_TIME (10 * SECOND)
/* After this the other connections get a turn. A step moves at most a few pieces of a payload. */
#define TURN_TIME (MILLISECOND / 4)

static void on_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *connection)
{
	connection_pump(connection);
}

static kvy_duration time_allowed(const struct block_connection *connection, enum flow flow,
                                 bool sending)
{
	const struct block_op *op = &connection->op;
	kvy_duration left = (op->awaits_pull ? op->pull_by : connection->cutoff) - clock_now();
	bool bytes_due = sending || flow == FLOW_WANT_WRITE ||
	                 (flow == FLOW_WANT_READ && op->type == FRAME_PUT);

	return bytes_due ? MIN(left, STALL_TIME) : left;
}

static void on_time(void *context)
{
	struct block_connection *connection = context;

	if (connection->link.transport.batch) {
		transport_end_batch(&connection->link.transport);
		timer_once(connection->timer, time_allowed(connection, FLOW_WANT_READ, false));
		return;
	}
	if (!connection->op.awaits_pull) {
		connection_close(connection);
		return;
	}
	op_abandon_pull(&connection->op);
	connection_pump(connection);
}

static void resume(void *context)
{
	struct block_connection *connection = context;

	connection->store_owes = false;
	if (connection->link.transport.fd < 0)
		connection_close(connection);
	else
		connection_pump(connection);
}

static void on_store_done(void *context, kvy_status status)
{
	struct block_connection *connection = context;

	connection->store_status = status;
	mailbox_post(connection->loop->mailbox, resume, connection);
}

struct block_connection *connection_create(struct data_loop *loop, int fd,
                                           enum connection_origin origin, struct protocol *protocol)
{
	struct block_connection *connection = xcalloc(1, sizeof(*connection));
	struct event_base *base = loop_base(loop->loop);
	struct tls *tls = protocol ? protocol->tls : loop->plane->tls;

	connection->loop = loop;
	connection->store = loop->plane->store;
	socket_limit_backlog(fd);
	link_init(&connection->link, fd);
	if (tls && !transport_is_local(&connection->link.transport))
		connection->link.broken =
			!transport_encrypt(&connection->link.transport, tls_accept(tls));
	connection->link.frame_limit = MAX_SCOPE_SIZE;
	connection->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_ready, connection);
	connection->writable = event_new(base, fd, EV_WRITE | EV_PERSIST, on_ready, connection);
	connection->timer = timer_new(loop->loop, on_time, connection);
	connection->cutoff = clock_now() + ANONYMOUS_TIME;
	connection->step = await_hello;
	connection->waiter = (struct store_waiter){on_store_done, connection};
	connection->origin = origin;
	connection->protocol = protocol;
	if (protocol)
		protocol->open(protocol, connection);
	return connection;
}

/* Any flow that wants neither reading nor writing stops watching the socket. */
static void await_socket(struct block_connection *connection, enum flow flow)
{
	struct event *wanted = NULL;

	if (flow == FLOW_WANT_READ)
		wanted = connection->readable;
	if (flow == FLOW_WANT_WRITE)
		wanted = connection->writable;
	if (wanted == connection->awaited)
		return;
	if (connection->awaited)
		event_del(connection->awaited);
	if (wanted)
		event_add(wanted, NULL);
	connection->awaited = wanted;
}

void connection_close(struct block_connection *connection)
{
	await_socket(connection, FLOW_DONE);
	if (connection->protocol)
		connection->protocol->unwatch(connection);
	timer_stop(connection->timer);
	connection->loop->ring_count -= connection->link.transport.ring != NULL;
	/* The socket closes before any pin is released, so a reader never sees reused memory. */
	link_finish(&connection->link);
	if (connection->store_owes)
		return;
	if (connection->protocol)
		connection->protocol->close(connection);
	op_end(connection);
	window_detach(connection);
	event_free(connection->readable);
	event_free(connection->writable);
	timer_free(connection->timer);
	data_loop_forget(connection->loop, connection);
	free(connection);
}

struct diversion {
	struct data_plane *plane;
	struct link link;
};

static void divert(void *context)
{
	struct diversion *diversion = context;

	if (diversion->plane->divert)
		diversion->plane->divert(diversion->plane->divert_context, &diversion->link);
	else
		link_finish(&diversion->link);
	free(diversion);
}

enum flow connection_divert(struct block_connection *connection)
{
	struct diversion *diversion = xmalloc(sizeof(*diversion));

	await_socket(connection, FLOW_DONE);
	*diversion = (struct diversion){connection->loop->plane, connection->link};
	link_init(&connection->link, -1);
	mailbox_post(diversion->plane->control, divert, diversion);
	return FLOW_BROKEN;
}

enum flow connection_go(struct block_connection *connection, step *next)
{
	connection->step = next;
	return FLOW_MORE;
}

enum flow connection_await_store(struct block_connection *connection, step *next)
{
	connection->store_owes = true;
	connection->step = next;
	return FLOW_DONE;
}

void connection_pump(struct block_connection *connection)
{
	kvy_time end = clock_now() + TURN_TIME;
	enum flow flow;
	bool sending;

	do {
		flow = link_send(&connection->link, &connection->sending);
		sending = flow != FLOW_DONE;
		if (!sending)
			flow = connection->step(connection);
	} while (flow == FLOW_MORE && clock_now() < end);
	/* A socket with room for more is ready at once, which brings the next turn. */
	if (flow == FLOW_MORE)
		flow = FLOW_WANT_WRITE;
	kvy_duration allowed = time_allowed(connection, flow, sending);
	if (flow == FLOW_BROKEN || (allowed <= 0 && flow != FLOW_DONE)) {
		connection_close(connection);
		return;
	}
	if (connection->protocol && flow == FLOW_WANT_WRITE)
		connection->protocol->blocked(connection, sending);
	await_socket(connection, flow);
	timer_once(connection->timer,
	           connection->link.transport.batch ? MIN(allowed, BATCH_TIME) : allowed);
}
