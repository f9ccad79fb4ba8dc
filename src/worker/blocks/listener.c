#include "worker/blocks/listener.h"
#include "base/memory.h"
#include "link/transport.h"

#include <unistd.h>
#include <utlist.h>

/* It has an acceptor, or else it is a dialer. */
struct block_listener {
	struct block_listeners *listeners;
	struct acceptor *acceptor;
	struct event *dialed;
	acceptor_handler *accepted;
	struct block_listener *prev, *next;
};

struct block_listeners {
	struct loop *control;
	void *context;
	struct block_listener *list;
};

struct block_listeners *listeners_create(struct loop *control, void *context)
{
	struct block_listeners *listeners = xmalloc(sizeof(*listeners));

	*listeners = (struct block_listeners){control, context, NULL};
	return listeners;
}

static void listener_close(struct block_listeners *listeners, struct block_listener *listener)
{
	DL_DELETE(listeners->list, listener);
	acceptor_destroy(listener->acceptor);
	if (listener->dialed) {
		int fd = event_get_fd(listener->dialed);

		event_free(listener->dialed);
		close(fd);
	}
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

static struct block_listener *add(struct block_listeners *listeners)
{
	struct block_listener *listener = xcalloc(1, sizeof(*listener));

	listener->listeners = listeners;
	DL_APPEND(listeners->list, listener);
	return listener;
}

void listeners_add_socket(struct block_listeners *listeners, int fd, acceptor_handler *accepted)
{
	add(listeners)->acceptor =
		acceptor_create(listeners->control, fd, accepted, listeners->context);
}

static void on_dial(evutil_socket_t dialer, UNUSED short what, void *context)
{
	struct block_listener *listener = context;
	int fd;

	if (dialer_receive(dialer, &fd) == FLOW_BROKEN)
		listener_close(listener->listeners, listener);
	else if (fd >= 0)
		listener->accepted(listener->listeners->context, fd);
}

void listeners_add_dialer(struct block_listeners *listeners, int fd, acceptor_handler *accepted)
{
	struct block_listener *listener = add(listeners);

	listener->accepted = accepted;
	listener->dialed = event_new(loop_base(listeners->control), fd, EV_READ | EV_PERSIST,
	                             on_dial, listener);
	event_add(listener->dialed, NULL);
}
