#include "loop/acceptor.h"
#include "base/descriptors.h"
#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

#define RETRY_TIME (100 * MILLISECOND)
#define WARNING_PERIOD MINUTE

struct acceptor {
	acceptor_handler *accepted;
	void *context;
	struct event *readable;
	struct timer *retry;
	kvy_time quiet_until;
};

static void resume(void *context)
{
	struct acceptor *acceptor = context;

	event_add(acceptor->readable, NULL);
}

static void warn(struct acceptor *acceptor, int cause)
{
	if (clock_now() < acceptor->quiet_until)
		return;
	acceptor->quiet_until = clock_now() + WARNING_PERIOD;
	errno = cause;
	if (cause == EMFILE)
		log_warn("cannot accept connections at the limit of %" PRIu64
		         " open files; " DESCRIPTORS_REMEDY,
		         descriptor_limit());
	else
		log_warn("cannot accept connections: %m");
}

static void on_readable(evutil_socket_t socket, UNUSED short what, void *context)
{
	struct acceptor *acceptor = context;
	int fd = accept4(socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		acceptor->accepted(acceptor->context, fd);
	} else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		warn(acceptor, errno);
		/* The socket stays readable, and would spin the loop. */
		event_del(acceptor->readable);
		timer_once(acceptor->retry, RETRY_TIME);
	}
}

struct acceptor *acceptor_create(struct loop *loop, int socket, acceptor_handler *accepted,
                                 void *context)
{
	struct acceptor *acceptor = xmalloc(sizeof(*acceptor));

	*acceptor = (struct acceptor){
		accepted, context,
		event_new(loop_base(loop), socket, EV_READ | EV_PERSIST, on_readable, acceptor),
		.retry = timer_new(loop, resume, acceptor)};
	resume(acceptor);
	return acceptor;
}

void acceptor_destroy(struct acceptor *acceptor)
{
	if (!acceptor)
		return;
	int socket = event_get_fd(acceptor->readable);
	event_free(acceptor->readable);
	timer_free(acceptor->retry);
	close(socket);
	free(acceptor);
}
