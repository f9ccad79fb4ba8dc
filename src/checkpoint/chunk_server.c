#include "checkpoint/chunk_server.h"
#include "base/tls.h"
#include "link/channel.h"
#include "loop/acceptor.h"
#include "loop/pool.h"

#include <fcntl.h>
#include <openssl/hmac.h>
#include <unistd.h>
#include <utlist.h>

#define MAX_CONNECTIONS 1024
#define SENDING_THREADS 16
#define ANONYMOUS_TIME (5 * SECOND)
#define IDLE_TIME (30 * SECOND)
#define SEND_TIME (5 * SECOND)
#define LOOK_PERIOD (2 * MILLISECOND)

/* One connection, which asks for one chunk at a time. */
struct chunk_connection {
	struct chunk_server *chunk_server;
	struct link link;
	struct event *readable;
	struct timer *timer;
	enum {
		CONNECTION_AWAITS_HELLO,
		CONNECTION_AWAITS_TICKET,
		CONNECTION_AWAITS_CHUNK,
	} stage;
	struct chunk_ticket ticket;
	kvy_time wait_until;
	struct extent extent;
	struct chunk_connection *prev, *next;
};

struct chunk_server {
	struct loop *loop;
	struct chunk_finder finder;
	struct digest key;
	struct pool *pool;
	kvy_cancel *closing;
	struct acceptor *acceptor;
	struct tls *tls;
	struct chunk_connection *connections;
	size_t connection_count;
};

void ticket_sign(struct chunk_ticket *ticket, const struct digest *key)
{
	if (!HMAC(EVP_sha256(), key->bytes, DIGEST_SIZE, (const uint8_t *)ticket,
	          offsetof(struct chunk_ticket, proof), ticket->proof.bytes, NULL))
		abort();
}

static bool is_genuine(const struct chunk_server *chunk_server, const struct chunk_ticket *ticket)
{
	struct chunk_ticket own = *ticket;

	ticket_sign(&own, &chunk_server->key);
	return digest_matches(&own.proof, ticket->proof.bytes, DIGEST_SIZE);
}

static void close_connection(struct chunk_server *chunk_server, struct chunk_connection *connection)
{
	DL_DELETE(chunk_server->connections, connection);
	chunk_server->connection_count--;
	event_free(connection->readable);
	timer_free(connection->timer);
	link_finish(&connection->link);
	free(connection->extent.path);
	free(connection);
}

static void send_chunk(void *context)
{
	struct chunk_connection *connection = context;
	const struct link_timeout timeout = {clock_now() + SEND_TIME, 0,
	                                     connection->chunk_server->closing};
	int file = connection->extent.path ? extent_open(&connection->extent) : -1;
	const struct data_head head = {file < 0 ? 0 : (uint32_t)connection->extent.size};

	link_queue(&connection->link, FRAME_CHUNK, KVY_OK, &head, sizeof(head));
	if (file < 0) {
		channel_send(&connection->link, NULL, 0, &timeout);
		return;
	}
	channel_send_file(&connection->link, file, (off_t)connection->extent.offset, head.size,
	                  &timeout);
	close(file);
}

static void await_ticket(struct chunk_connection *connection, kvy_duration timeout)
{
	event_add(connection->readable, NULL);
	timer_once(connection->timer, timeout);
	/* What is already buffered does not make the socket readable. */
	if (link_has_input(&connection->link))
		event_active(connection->readable, EV_READ, 0);
}

static void on_sent(void *context)
{
	struct chunk_connection *connection = context;

	free(connection->extent.path);
	connection->extent.path = NULL;
	connection->stage = CONNECTION_AWAITS_TICKET;
	if (channel_is_open(&connection->link))
		await_ticket(connection, IDLE_TIME);
	else
		close_connection(connection->chunk_server, connection);
}

static void look(struct chunk_connection *connection)
{
	struct chunk_server *chunk_server = connection->chunk_server;
	enum presence presence = chunk_server->finder.find(
		chunk_server->finder.context, &connection->ticket, &connection->extent);

	if (presence == PRESENCE_COMING && clock_now() < connection->wait_until)
		timer_once(connection->timer, LOOK_PERIOD);
	else if (!pool_submit(chunk_server->pool, send_chunk, on_sent, connection))
		close_connection(chunk_server, connection);
}

static void on_time(void *context)
{
	struct chunk_connection *connection = context;

	if (connection->stage == CONNECTION_AWAITS_CHUNK)
		look(connection);
	else
		close_connection(connection->chunk_server, connection);
}

static enum flow answer_hello(struct chunk_connection *connection)
{
	struct hello hello;
	enum flow flow = link_receive_hello(&connection->link, &hello);

	if (flow != FLOW_DONE)
		return flow;
	connection->stage = CONNECTION_AWAITS_TICKET;
	link_queue_hello(&connection->link, 0);
	/* A new socket always has room for it. */
	return link_send(&connection->link, &(struct payload){0}) == FLOW_DONE &&
	                       hello_valid(&hello)
	               ? FLOW_DONE
	               : FLOW_BROKEN;
}

static enum flow receive_ticket(struct chunk_connection *connection)
{
	struct frame frame;
	enum flow flow = link_receive(&connection->link, &frame);

	if (flow == FLOW_DONE && frame.type == FRAME_STAGING)
		flow = link_receive(&connection->link, &frame);
	if (flow != FLOW_DONE)
		return flow;
	if (frame.type != FRAME_FETCH || !transport_may_be_member(&connection->link.transport) ||
	    !is_genuine(connection->chunk_server, frame.body))
		return FLOW_BROKEN;
	connection->ticket = *(const struct chunk_ticket *)frame.body;
	return FLOW_DONE;
}

static void on_readable(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct chunk_connection *connection = context;
	enum flow flow =
		connection->stage == CONNECTION_AWAITS_HELLO ? answer_hello(connection) : FLOW_DONE;

	if (flow == FLOW_DONE)
		flow = receive_ticket(connection);
	if (flow == FLOW_BROKEN) {
		close_connection(connection->chunk_server, connection);
	} else if (flow == FLOW_DONE) {
		event_del(connection->readable);
		timer_stop(connection->timer);
		connection->stage = CONNECTION_AWAITS_CHUNK;
		connection->wait_until = clock_now() + CHUNK_SERVER_WAIT;
		look(connection);
	}
}

static void open_connection(struct chunk_server *chunk_server, struct link *link, bool after_hello)
{
	if (chunk_server->connection_count == MAX_CONNECTIONS) {
		link_finish(link);
		return;
	}
	struct chunk_connection *connection = xmalloc(sizeof(*connection));
	*connection = (struct chunk_connection){
		chunk_server, *link,
		event_new(loop_base(chunk_server->loop), link->transport.fd, EV_READ | EV_PERSIST,
	                  on_readable, connection),
		timer_new(chunk_server->loop, on_time, connection),
		.stage = after_hello ? CONNECTION_AWAITS_TICKET : CONNECTION_AWAITS_HELLO};
	connection->link.frame_limit = sizeof(struct chunk_ticket);
	DL_APPEND(chunk_server->connections, connection);
	chunk_server->connection_count++;
	await_ticket(connection, ANONYMOUS_TIME);
}

void chunk_server_adopt(struct chunk_server *chunk_server, struct link *link)
{
	open_connection(chunk_server, link, true);
}

static void on_accepted(void *context, int fd)
{
	struct chunk_server *chunk_server = context;
	struct link link;

	link_init(&link, fd);
	if (chunk_server->tls && !transport_encrypt(&link.transport, tls_accept(chunk_server->tls)))
		link_finish(&link);
	else
		open_connection(chunk_server, &link, false);
}

void chunk_server_listen(struct chunk_server *chunk_server, int fd, struct tls *tls)
{
	chunk_server->tls = tls;
	chunk_server->acceptor = acceptor_create(chunk_server->loop, fd, on_accepted, chunk_server);
}

const struct digest *chunk_server_key(const struct chunk_server *chunk_server)
{
	return &chunk_server->key;
}

struct chunk_server *chunk_server_create(struct loop *loop, const struct chunk_finder *finder)
{
	struct chunk_server *chunk_server = xmalloc(sizeof(*chunk_server));

	*chunk_server = (struct chunk_server){
		loop, *finder, .pool = pool_create(loop, SENDING_THREADS, MAX_CONNECTIONS),
		.closing = kvy_cancel_create()};
	random_fill(&chunk_server->key, sizeof(chunk_server->key));
	return chunk_server;
}

void chunk_server_destroy(struct chunk_server *chunk_server)
{
	if (!chunk_server)
		return;
	kvy_cancel_trigger(chunk_server->closing);
	pool_destroy(chunk_server->pool);
	while (chunk_server->connections)
		close_connection(chunk_server, chunk_server->connections);
	acceptor_destroy(chunk_server->acceptor);
	kvy_cancel_destroy(chunk_server->closing);
	free(chunk_server);
}
