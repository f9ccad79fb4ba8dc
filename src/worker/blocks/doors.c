#include "worker/blocks/doors.h"
#include "base/memory.h"
#include "link/transport.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#define REST_TIME (100 * MILLISECOND)

struct door {
	struct doors *doors;
	struct event *knocked;
	struct timer *rest;
	struct door *prev, *next;
};

struct doors {
	struct loop *control;
	door_arrival *arrived;
	void *context;
	struct door *list;
};

struct doors *doors_create(struct loop *control, door_arrival *arrived, void *context)
{
	struct doors *doors = xmalloc(sizeof(*doors));

	*doors = (struct doors){control, arrived, context, NULL};
	return doors;
}

static void door_close(struct doors *doors, struct door *door)
{
	int fd = event_get_fd(door->knocked);

	DL_DELETE(doors->list, door);
	event_free(door->knocked);
	timer_free(door->rest);
	close(fd);
	free(door);
}

void doors_destroy(struct doors *doors)
{
	if (!doors)
		return;
	while (doors->list)
		door_close(doors, doors->list);
	free(doors);
}

static void door_open(void *context)
{
	struct door *door = context;

	event_add(door->knocked, NULL);
}

static void add(struct doors *doors, int fd, event_callback_fn on_knock)
{
	struct door *door = xcalloc(1, sizeof(*door));

	door->doors = doors;
	door->knocked =
		event_new(loop_base(doors->control), fd, EV_READ | EV_PERSIST, on_knock, door);
	door->rest = timer_new(doors->control, door_open, door);
	DL_APPEND(doors->list, door);
	door_open(door);
}

static void on_connect(evutil_socket_t listener, UNUSED short what, void *context)
{
	struct door *door = context;
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		door->doors->arrived(door->doors->context, fd, false);
	} else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		/* Out of descriptors, the listener stays ready and would spin the loop. */
		event_del(door->knocked);
		timer_once(door->rest, REST_TIME);
	}
}

static void on_dial(evutil_socket_t dialer, UNUSED short what, void *context)
{
	struct door *door = context;
	int fd;

	if (dialer_receive(dialer, &fd) == FLOW_BROKEN)
		door_close(door->doors, door);
	else if (fd >= 0)
		door->doors->arrived(door->doors->context, fd, true);
}

void doors_add_listener(struct doors *doors, int fd)
{
	add(doors, fd, on_connect);
}

void doors_add_dialer(struct doors *doors, int fd)
{
	add(doors, fd, on_dial);
}
