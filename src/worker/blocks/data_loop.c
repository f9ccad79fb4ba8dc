#include "worker/blocks/data_loop.h"
#include "base/log.h"
#include "worker/blocks/connection.h"

#include <string.h>
#include <unistd.h>
#include <utlist.h>

struct new_connection {
	struct data_loop *loop;
	int fd;
	enum connection_origin origin;
	struct protocol *protocol;
};

static void *run(void *context)
{
	struct data_loop *loop = context;

	pthread_setname_np(pthread_self(), "data");
	loop_run(loop->loop);
	return NULL;
}

void data_loop_start(struct data_loop *loop, struct data_plane *plane)
{
	*loop = (struct data_loop){.plane = plane, .loop = loop_create()};
	loop->mailbox = mailbox_create(loop->loop);
	pthread_mutex_init(&loop->stats.lock, NULL);
	if (pthread_create(&loop->thread, NULL, run, loop) != 0)
		abort();
}

static void stop_if_drained(struct data_loop *loop)
{
	if (loop->stopping && !loop->connections)
		loop_stop(loop->loop);
}

static void close_all(void *context)
{
	struct data_loop *loop = context;
	struct block_connection *connection, *next;

	DL_FOREACH_SAFE (loop->connections, connection, next)
		connection_close(connection);
	loop->stopping = true;
	stop_if_drained(loop);
}

void data_loop_stop(struct data_loop *loop)
{
	mailbox_post(loop->mailbox, close_all, loop);
	pthread_join(loop->thread, NULL);
}

void data_loop_finish(struct data_loop *loop)
{
	mailbox_destroy(loop->mailbox);
	loop_destroy(loop->loop);
	block_stats_drain(&loop->stats, NULL, NULL);
	pthread_mutex_destroy(&loop->stats.lock);
}

static int compare_tenants(const struct block_connection *a, const struct block_connection *b)
{
	return memcmp(a->access.owner.tenant_id, b->access.owner.tenant_id, TENANT_ID_SIZE);
}

/* By tenant, and within one the idle before the busy, then those nearest to their end. */
static int compare_for_shedding(const void *first, const void *second)
{
	const struct block_connection *a = *(struct block_connection *const *)first;
	const struct block_connection *b = *(struct block_connection *const *)second;
	int order = compare_tenants(a, b);

	if (!order)
		order = !b->op.request - !a->op.request;
	return order ? order : (a->cutoff > b->cutoff) - (a->cutoff < b->cutoff);
}

/*
 * Closes a connection of the tenant that has the most, so that none can lock the others out. Those
 * with no key count as one tenant, and engines are spared. False when there is none to close.
 */
static bool shed_one(struct data_loop *loop)
{
	struct block_connection **list = xcalloc(loop->connection_count, sizeof(*list));
	struct block_connection *connection, *victim = NULL;
	size_t count = 0;

	DL_FOREACH (loop->connections, connection)
		if (connection->origin != FROM_ENGINE && connection->link.transport.fd >= 0)
			list[count++] = connection;
	qsort(list, count, sizeof(*list), compare_for_shedding);
	for (size_t i = 0, first = 0, most = 0; i < count; i++) {
		if (compare_tenants(list[first], list[i]) != 0)
			first = i;
		if (i - first + 1 > most) {
			most = i - first + 1;
			victim = list[first];
		}
	}
	free(list);
	if (!victim)
		return false;
	connection_close(victim);
	return true;
}

static void adopt(void *context)
{
	const struct new_connection arrival = *(struct new_connection *)context;
	struct data_loop *loop = arrival.loop;

	free(context);
	if (loop->connection_count >= loop->plane->connections_a_loop && !shed_one(loop)) {
		close(arrival.fd);
		return;
	}
	struct block_connection *connection =
		connection_create(loop, arrival.fd, arrival.origin, arrival.protocol);
	DL_APPEND(loop->connections, connection);
	loop->connection_count++;
	connection_pump(connection);
}

void data_loop_adopt(struct data_loop *loop, int fd, enum connection_origin origin,
                     struct protocol *protocol)
{
	struct new_connection *arrival = xmalloc(sizeof(*arrival));

	*arrival = (struct new_connection){loop, fd, origin, protocol};
	mailbox_post(loop->mailbox, adopt, arrival);
}

static bool has_lost_access(struct block_connection *connection)
{
	struct block_access access = connection->access;

	if (connection->protocol)
		return access.kind != ACCESS_NONE &&
		       keyring_recheck(connection->loop->plane->keyring, &access) ==
		               KVY_UNAUTHORIZED;
	return connection->op.request && connection->op.status == KVY_OK &&
	       op_check_access(connection) != KVY_OK;
}

static void recheck_access(void *context)
{
	struct data_loop *loop = context;
	struct block_connection *connection, *next;

	DL_FOREACH_SAFE (loop->connections, connection, next)
		if (has_lost_access(connection))
			connection_close(connection);
}

void data_loop_recheck_access(struct data_loop *loop)
{
	mailbox_post(loop->mailbox, recheck_access, loop);
}

static bool holds_ram(const struct block_connection *connection)
{
	const struct block_op *op = &connection->op;

	return op->write || op->pin || op->pins || op->overflow ||
	       (connection->protocol && connection->protocol->has_pin(connection));
}

static void end_overdrafts(void *context)
{
	struct data_loop *loop = context;
	struct block_connection *connection, *next;
	size_t closed = 0;

	DL_FOREACH_SAFE (loop->connections, connection, next) {
		if (connection->link.transport.fd < 0 || !holds_ram(connection) ||
		    !store_is_overdrawn(connection->store, &connection->access.owner))
			continue;
		connection_close(connection);
		closed++;
	}
	if (closed)
		log_warn("closed %zu connection%s whose pins and reservations kept another tenant "
		         "from its share of RAM; raise --ram-budget, or set --max-bytes for the "
		         "tenant that holds them",
		         closed, closed == 1 ? "" : "s");
}

void data_loop_end_overdrafts(struct data_loop *loop)
{
	mailbox_post(loop->mailbox, end_overdrafts, loop);
}

void data_loop_forget(struct data_loop *loop, struct block_connection *connection)
{
	DL_DELETE(loop->connections, connection);
	loop->connection_count--;
	stop_if_drained(loop);
}
