#include "checkpoint/chunk_server.h"
#include "base/tls.h"
#include "link/channel.h"
#include "loop/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/hmac.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#define MAX_LOANS 1024
#define SENDING_THREADS 16
#define ANONYMOUS_TIME (5 * SECOND)
#define IDLE_TIME (30 * SECOND)
#define SEND_TIME (5 * SECOND)
#define LOOK_PERIOD (2 * MILLISECOND)
#define ACCEPT_REST (100 * MILLISECOND)

/* One connection, which asks for one chunk at a time. */
struct loan {
	struct chunk_server *chunk_server;
	struct link link;
	struct event *readable;
	struct timer *timer;
	enum {
		LOAN_AWAITS_HELLO,
		LOAN_AWAITS_TICKET,
		LOAN_AWAITS_CHUNK,
	} stage;
	struct chunk_ticket ticket;
	kvy_time wait_until;
	struct extent extent;
	struct loan *prev, *next;
};

struct chunk_server {
	struct loop *loop;
	struct chunk_finder finder;
	struct digest key;
	struct pool *pool;
	kvy_cancel *closing;
	struct event *knocked;
	struct tls *tls;
	struct timer *rest;
	struct loan *loans;
	size_t loan_count;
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

static void close_loan(struct chunk_server *chunk_server, struct loan *loan)
{
	DL_DELETE(chunk_server->loans, loan);
	chunk_server->loan_count--;
	event_free(loan->readable);
	timer_free(loan->timer);
	link_finish(&loan->link);
	free(loan->extent.path);
	free(loan);
}

static void send_chunk(void *context)
{
	struct loan *loan = context;
	const struct patience patience = {clock_now() + SEND_TIME, 0, loan->chunk_server->closing};
	int file = loan->extent.path ? extent_open(&loan->extent) : -1;
	const struct data_head head = {file < 0 ? 0 : (uint32_t)loan->extent.size};

	link_queue(&loan->link, FRAME_CHUNK, KVY_OK, &head, sizeof(head));
	if (file < 0) {
		channel_send(&loan->link, NULL, 0, &patience);
		return;
	}
	channel_send_file(&loan->link, file, (off_t)loan->extent.offset, head.size, &patience);
	close(file);
}

static void await_ticket(struct loan *loan, kvy_duration patience)
{
	event_add(loan->readable, NULL);
	timer_once(loan->timer, patience);
	/* What is already buffered does not make the socket readable. */
	if (link_has_input(&loan->link))
		event_active(loan->readable, EV_READ, 0);
}

static void on_sent(void *context)
{
	struct loan *loan = context;

	free(loan->extent.path);
	loan->extent.path = NULL;
	loan->stage = LOAN_AWAITS_TICKET;
	if (channel_is_open(&loan->link))
		await_ticket(loan, IDLE_TIME);
	else
		close_loan(loan->chunk_server, loan);
}

static void look(struct loan *loan)
{
	struct chunk_server *chunk_server = loan->chunk_server;
	enum presence presence = chunk_server->finder.find(chunk_server->finder.context,
	                                                   &loan->ticket, &loan->extent);

	if (presence == PRESENCE_COMING && clock_now() < loan->wait_until)
		timer_once(loan->timer, LOOK_PERIOD);
	else if (!pool_submit(chunk_server->pool, send_chunk, on_sent, loan))
		close_loan(chunk_server, loan);
}

static void on_time(void *context)
{
	struct loan *loan = context;

	if (loan->stage == LOAN_AWAITS_CHUNK)
		look(loan);
	else
		close_loan(loan->chunk_server, loan);
}

static enum flow answer_hello(struct loan *loan)
{
	struct hello hello;
	enum flow flow = link_receive_hello(&loan->link, &hello);

	if (flow != FLOW_DONE)
		return flow;
	loan->stage = LOAN_AWAITS_TICKET;
	link_queue_hello(&loan->link, 0);
	/* A new socket always has room for it. */
	return link_send(&loan->link, &(struct payload){0}) == FLOW_DONE && hello_valid(&hello)
	               ? FLOW_DONE
	               : FLOW_BROKEN;
}

static enum flow receive_ticket(struct loan *loan)
{
	struct frame frame;
	enum flow flow = link_receive(&loan->link, &frame);

	if (flow == FLOW_DONE && frame.type == FRAME_STAGING)
		flow = link_receive(&loan->link, &frame);
	if (flow != FLOW_DONE)
		return flow;
	if (frame.type != FRAME_FETCH || !transport_may_be_member(&loan->link.transport) ||
	    !is_genuine(loan->chunk_server, frame.body))
		return FLOW_BROKEN;
	loan->ticket = *(const struct chunk_ticket *)frame.body;
	return FLOW_DONE;
}

static void on_readable(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct loan *loan = context;
	enum flow flow = loan->stage == LOAN_AWAITS_HELLO ? answer_hello(loan) : FLOW_DONE;

	if (flow == FLOW_DONE)
		flow = receive_ticket(loan);
	if (flow == FLOW_BROKEN) {
		close_loan(loan->chunk_server, loan);
	} else if (flow == FLOW_DONE) {
		event_del(loan->readable);
		timer_stop(loan->timer);
		loan->stage = LOAN_AWAITS_CHUNK;
		loan->wait_until = clock_now() + CHUNK_SERVER_WAIT;
		look(loan);
	}
}

static void open_loan(struct chunk_server *chunk_server, struct link *link, bool after_hello)
{
	if (chunk_server->loan_count == MAX_LOANS) {
		link_finish(link);
		return;
	}
	struct loan *loan = xmalloc(sizeof(*loan));
	*loan = (struct loan){chunk_server, *link,
	                      event_new(loop_base(chunk_server->loop), link->transport.fd,
	                                EV_READ | EV_PERSIST, on_readable, loan),
	                      timer_new(chunk_server->loop, on_time, loan),
	                      .stage = after_hello ? LOAN_AWAITS_TICKET : LOAN_AWAITS_HELLO};
	loan->link.frame_limit = sizeof(struct chunk_ticket);
	DL_APPEND(chunk_server->loans, loan);
	chunk_server->loan_count++;
	await_ticket(loan, ANONYMOUS_TIME);
}

void chunk_server_adopt(struct chunk_server *chunk_server, struct link *link)
{
	open_loan(chunk_server, link, true);
}

static void on_knocked(evutil_socket_t listener, UNUSED short what, void *context)
{
	struct chunk_server *chunk_server = context;
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct link link;

	if (fd >= 0) {
		link_init(&link, fd);
		if (chunk_server->tls &&
		    !transport_encrypt(&link.transport, tls_accept(chunk_server->tls)))
			link_finish(&link);
		else
			open_loan(chunk_server, &link, false);
	} else if (errno == EMFILE || errno == ENFILE) {
		/* The listener stays ready, and would spin the loop. */
		event_del(chunk_server->knocked);
		timer_once(chunk_server->rest, ACCEPT_REST);
	}
}

static void accept_again(void *context)
{
	struct chunk_server *chunk_server = context;

	event_add(chunk_server->knocked, NULL);
}

void chunk_server_listen(struct chunk_server *chunk_server, int fd, struct tls *tls)
{
	chunk_server->tls = tls;
	chunk_server->knocked = event_new(loop_base(chunk_server->loop), fd, EV_READ | EV_PERSIST,
	                                  on_knocked, chunk_server);
	accept_again(chunk_server);
}

const struct digest *chunk_server_key(const struct chunk_server *chunk_server)
{
	return &chunk_server->key;
}

struct chunk_server *chunk_server_create(struct loop *loop, const struct chunk_finder *finder)
{
	struct chunk_server *chunk_server = xmalloc(sizeof(*chunk_server));

	*chunk_server = (struct chunk_server){loop, *finder,
	                                      .pool = pool_create(loop, SENDING_THREADS, MAX_LOANS),
	                                      .closing = kvy_cancel_create(),
	                                      .rest = timer_new(loop, accept_again, chunk_server)};
	random_fill(&chunk_server->key, sizeof(chunk_server->key));
	return chunk_server;
}

void chunk_server_destroy(struct chunk_server *chunk_server)
{
	if (!chunk_server)
		return;
	kvy_cancel_trigger(chunk_server->closing);
	pool_destroy(chunk_server->pool);
	while (chunk_server->loans)
		close_loan(chunk_server, chunk_server->loans);
	if (chunk_server->knocked) {
		int fd = event_get_fd(chunk_server->knocked);

		event_free(chunk_server->knocked);
		close(fd);
	}
	timer_free(chunk_server->rest);
	kvy_cancel_destroy(chunk_server->closing);
	free(chunk_server);
}
