#include "worker/directory/tunnel.h"
#include "base/message.h"

#include <errno.h>
#include <event2/buffer.h>
#include <sys/socket.h>
#include <unistd.h>

#define PIECE (128 * KIB)

struct relay_tunnel {
	struct stream *stream; /* NULL once it has ended, while its last bytes are written */
	int fd;
	struct event *readable, *writable;
	struct evbuffer *unwritten;
};

static void destroy(struct relay_tunnel *tunnel, const char *error)
{
	stream_end(tunnel->stream, error);
	event_free(tunnel->readable);
	event_free(tunnel->writable);
	evbuffer_free(tunnel->unwritten);
	close(tunnel->fd);
	free(tunnel);
}

static void on_readable(int fd, UNUSED short what, void *context)
{
	struct relay_tunnel *tunnel = context;
	char piece[PIECE];
	ssize_t size = read(fd, piece, sizeof(piece));

	if (size > 0) {
		stream_send(tunnel->stream, piece, (size_t)size);
		if (stream_backlog(tunnel->stream) > STREAM_BACKLOG_HIGH)
			event_del(tunnel->readable);
	} else if (size == 0 || errno != EAGAIN) {
		destroy(tunnel, NULL);
	}
}

static void on_writable(int fd, UNUSED short what, void *context)
{
	struct relay_tunnel *tunnel = context;

	if (evbuffer_write(tunnel->unwritten, fd) < 0 && errno != EAGAIN)
		destroy(tunnel, "the link has closed");
	else if (evbuffer_get_length(tunnel->unwritten) > 0)
		event_add(tunnel->writable, NULL);
	else if (tunnel->stream)
		stream_pause(tunnel->stream, false);
	else
		destroy(tunnel, NULL);
}

static void on_bytes(void *context, void *data, size_t size)
{
	struct relay_tunnel *tunnel = context;

	evbuffer_add(tunnel->unwritten, data, size);
	free(data);
	if (size > 0)
		event_add(tunnel->writable, NULL);
	if (evbuffer_get_length(tunnel->unwritten) > STREAM_BACKLOG_HIGH)
		stream_pause(tunnel->stream, true);
}

static void on_drained(void *context)
{
	struct relay_tunnel *tunnel = context;

	event_add(tunnel->readable, NULL);
}

static void on_ended(void *context, enum stream_result result, UNUSED const char *error)
{
	struct relay_tunnel *tunnel = context;

	tunnel->stream = NULL;
	event_del(tunnel->readable);
	if (result != STREAM_DONE || evbuffer_get_length(tunnel->unwritten) == 0)
		destroy(tunnel, NULL);
}

void tunnel_start(struct loop *loop, struct stream *stream, int fd)
{
	static const struct stream_handlers handlers = {on_bytes, on_drained, on_ended};
	struct relay_tunnel *tunnel = xmalloc(sizeof(*tunnel));

	*tunnel = (struct relay_tunnel){
		.stream = stream,
		.fd = fd,
		.readable =
			event_new(loop_base(loop), fd, EV_READ | EV_PERSIST, on_readable, tunnel),
		.writable = event_new(loop_base(loop), fd, EV_WRITE, on_writable, tunnel),
		.unwritten = evbuffer_new(),
	};
	stream_accept(stream, &handlers, tunnel);
	event_add(tunnel->readable, NULL);
}

void tunnel_accept(struct loop *loop, struct stream *stream, struct block_service *blocks,
                   const void *data, size_t size)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
		stream_end(stream, "it has no descriptor left");
		return;
	}
	Kvy__Relay *request = message_unpack(&kvy__relay__descriptor, data, size);
	if (request)
		stream_share(stream, request->tenant_id.data, request->tenant_id.len);
	message_free(request);
	block_service_adopt(blocks, pair[0]);
	tunnel_start(loop, stream, pair[1]);
}
