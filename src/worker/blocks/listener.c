#include "worker/blocks/listener.h"
#include "base/memory.h"
#include "link/transport.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#define RETRY_TIME (100 * MILLISECOND)

struct block_listener {
	struct block_listeners *listeners;
	struct event *readable;
	struct timer *rest;
	struct block_listener *prev, *next;
};

struct block_listeners {
	struct loop *control;
	listener_accepted *arrived;
	void *context;
	struct block_listener *list;
};

struct block_listeners *listeners_create(struct loop *control, listener_accepted *arrived,
                                         void *context)
{
	struct block_listeners *listeners = xmalloc(sizeof(*listeners));

	*listeners = (struct block_listeners){control, arrived, context, NULL};
	return listeners;
}

static void listener_close(struct block_listeners *listeners, struct block_listener *listener)
{
	int fd = event_get_fd(listener->readable);

	DL_DELETE(listeners->list, listener);
	event_free(listener->readable);
	timer_free(listener->rest);
	close(fd);
	free(listener);
}

void listeners_destroy(struct block_listeners *listeners)
{
	if (!listeners)
		return;
	while (listeners->list)
		listener_close(listeners, listeners->list);
	free(listeners);
}

static void listener_resume(void *context)
{
	struct block_listener *listener = context;

	event_add(listener->readable, NULL);
}

static void add(struct block_listeners *listeners, int fd, event_callback_fn on_readable)
{
	struct block_listener *listener = xcalloc(1, sizeof(*listener));

	listener->listeners = listeners;
	listener->readable = event_new(loop_base(listeners->control), fd, EV_READ | EV_PERSIST,
	                               on_readable, listener);
	listener->rest = timer_new(listeners->control, listener_resume, listener);
	DL_APPEND(listeners->list, listener);
	listener_resume(listener);
}

static void on_connect(evutil_socket_t socket, UNUSED short what, void *context)
{
	struct block_listener *listener = context;
	int fd = accept4(socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		listener->listeners->arrived(listener->listeners->context, fd, false);
	} else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		/* Out of descriptors, the listener stays ready and would spin the loop. */
		event_del(listener->readable);
		timer_once(listener->rest, RETRY_TIME);
	}
}

static void on_dial(evutil_socket_t dialer, UNUSED short what, void *context)
{
	struct block_listener *listener = context;
	int fd;

	if (dialer_receive(dialer, &fd) == FLOW_BROKEN)
		listener_close(listener->listeners, listener);
	else if (fd >= 0)
		listener->listeners->arrived(listener->listeners->context, fd, true);
}

void listeners_add_socket(struct block_listeners *listeners, int fd)
{
	add(listeners, fd, on_connect);
}

void listeners_add_dialer(struct block_listeners *listeners, int fd)
{
	add(listeners, fd, on_dial);
}
