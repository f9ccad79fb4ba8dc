#include "worker/blocks/data_loop.h"
#include "worker/blocks/connection.h"

#include <utlist.h>

struct arrival {
	struct data_loop *loop;
	int fd;
	bool from_engine;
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
	struct connection *connection, *next;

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
}

static void adopt(void *context)
{
	struct arrival *arrival = context;
	struct connection *connection =
		connection_create(arrival->loop, arrival->fd, arrival->from_engine);

	DL_APPEND(arrival->loop->connections, connection);
	free(arrival);
	connection_pump(connection);
}

void data_loop_adopt(struct data_loop *loop, int fd, bool from_engine)
{
	struct arrival *arrival = xmalloc(sizeof(*arrival));

	*arrival = (struct arrival){loop, fd, from_engine};
	loop->plane->connections++;
	mailbox_post(loop->mailbox, adopt, arrival);
}

static void review(void *context)
{
	struct data_loop *loop = context;
	struct connection *connection, *next;

	DL_FOREACH_SAFE (loop->connections, connection, next)
		if (connection->job.request && connection->job.status == KVY_OK &&
		    job_check_access(connection) != KVY_OK)
			connection_close(connection);
}

void data_loop_review(struct data_loop *loop)
{
	mailbox_post(loop->mailbox, review, loop);
}

void data_loop_forget(struct data_loop *loop, struct connection *connection)
{
	DL_DELETE(loop->connections, connection);
	loop->plane->connections--;
	stop_if_drained(loop);
}
