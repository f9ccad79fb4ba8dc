#include "link/transport.h"
#include "link/cipher.h"
#include "link/ring.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* Waking a receiver for each segment takes a quarter of a fast sender's time. */
#define MAX_BATCH ((size_t)256 << 10)
#define MIN_BATCH ((size_t)64 << 10)

bool transport_encrypt(struct transport *transport, SSL *session)
{
	transport->cipher = cipher_create(transport->fd, session);
	return transport->cipher != NULL;
}

enum flow transport_send(struct transport *transport, struct iovec *runs, size_t count,
                         size_t *moved)
{
	if (transport->cipher)
		return cipher_send(transport->cipher, runs, count, moved);
	if (transport->ring)
		return ring_send(transport->ring, runs, count, moved);
	return socket_send(transport->fd, runs, count, moved);
}

enum flow transport_receive(struct transport *transport, struct iovec *runs, size_t count,
                            size_t *moved)
{
	if (transport->cipher)
		return cipher_receive(transport->cipher, runs, count, moved);
	if (transport->ring)
		return ring_receive(transport->ring, runs, count, moved, NULL);
	return socket_receive(transport->fd, runs, count, moved);
}

static void set_batch(struct transport *transport, size_t bytes)
{
	if (bytes != transport->batch)
		socket_set_low_water(transport->fd, MAX(bytes, 1));
	transport->batch = bytes;
}

void transport_end_batch(struct transport *transport)
{
	set_batch(transport, 0);
}

enum flow transport_receive_due(struct transport *transport, struct iovec *runs, size_t count,
                                size_t due, size_t *moved)
{
	enum flow flow = transport_receive(transport, runs, count, moved);

	/* TLS may already hold some of what is due. */
	if (transport->cipher || transport->ring)
		return flow;
	if (flow == FLOW_WANT_READ)
		set_batch(transport, due >= MIN_BATCH ? MIN(due, MAX_BATCH) : 0);
	else if (*moved >= due)
		transport_end_batch(transport);
	return flow;
}

bool transport_has_input(const struct transport *transport)
{
	if (transport->cipher)
		return cipher_has_input(transport->cipher);
	return transport->ring && ring_has_input(transport->ring);
}

bool transport_quiet(const struct transport *transport)
{
	/* Beside shared memory, bytes on the socket are only wake-ups. */
	struct pollfd watch = {.fd = transport->fd, .events = transport->ring ? POLLRDHUP : POLLIN};

	return transport->fd >= 0 && !transport_has_input(transport) && poll(&watch, 1, 0) == 0;
}

bool transport_is_local(const struct transport *transport)
{
	int domain = AF_UNSPEC;

	getsockopt(transport->fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof(domain)});
	return domain == AF_UNIX;
}

bool transport_may_be_member(const struct transport *transport)
{
	return !transport->cipher || cipher_peer_is_member(transport->cipher);
}

const char *transport_failure(const struct transport *transport)
{
	return transport->cipher ? cipher_failure(transport->cipher) : NULL;
}

void transport_close(struct transport *transport)
{
	cipher_destroy(transport->cipher);
	ring_destroy(transport->ring);
	if (transport->fd >= 0)
		close(transport->fd);
	*transport = (struct transport){.fd = -1};
}

enum flow dialer_send(int dialer, int connection)
{
	const char version = 1;

	return socket_send_descriptor(dialer, &version, 1, connection);
}

enum flow dialer_receive(int dialer, int *connection)
{
	char version;

	return socket_receive_descriptor(dialer, &version, 1, connection);
}
