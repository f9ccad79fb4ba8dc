/* Opening a channel: the socket, TLS or shared memory, and the hellos. */
#include "base/tls.h"
#include "link/channel.h"
#include "link/cipher.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

struct dial {
	struct link *link;
	const struct address *address;
	const struct link_timeout *timeout;
	struct error *error;
};

static kvy_status give_up(const struct dial *dial, const char *why)
{
	error_format(dial->error, "%s", why);
	return channel_break(dial->link);
}

static kvy_status not_connected(const struct dial *dial, int code)
{
	errno = code;
	error_format(dial->error, "cannot connect: %m");
	return channel_break(dial->link);
}

static kvy_status connect_to(const struct dial *dial, const struct sockaddr *address,
                             socklen_t size)
{
	const int on = 1;
	int fd = socket(address->sa_family, SOCKET_TYPE, 0);
	int code = 0;
	kvy_status status;

	link_init(dial->link, fd);
	if (fd < 0)
		return not_connected(dial, errno);
	if (address->sa_family != AF_UNIX)
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	if (connect(fd, address, size) == 0)
		return KVY_OK;
	if (errno != EINPROGRESS)
		return not_connected(dial, errno);
	if (!channel_again(dial->link, FLOW_WANT_WRITE, dial->timeout, &status))
		return status;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof(code)});
	return code ? not_connected(dial, code) : KVY_OK;
}

static kvy_status dial_tcp(const struct dial *dial)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	struct addrinfo *found;
	kvy_status status = KVY_MISS_UNAVAILABLE;
	int code = getaddrinfo(dial->address->place, dial->address->port, &hints, &found);

	if (code != 0) {
		error_format(dial->error, "cannot resolve its host: %s", gai_strerror(code));
		return status;
	}
	for (struct addrinfo *at = found; at && status == KVY_MISS_UNAVAILABLE; at = at->ai_next)
		status = connect_to(dial, at->ai_addr, at->ai_addrlen);
	freeaddrinfo(found);
	return status;
}

static kvy_status dial_tls(const struct dial *dial)
{
	const struct address *address = dial->address;

	if (!address->tls)
		return give_up(dial, "a tls:// URL needs the cluster's CA, and none was given");
	kvy_status status = dial_tcp(dial);
	if (status != KVY_OK ||
	    transport_encrypt(&dial->link->transport,
	                      tls_dial(address->tls, address->place, address->member)))
		return status;
	return not_connected(dial, ENOMEM);
}

static kvy_status dial_unix(const struct dial *dial)
{
	const char *path = dial->address->place;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int file = -1;

	if (strlen(path) < sizeof(address.sun_path)) {
		memcpy(address.sun_path, path, strlen(path));
	} else {
		file = open(path, O_PATH | O_CLOEXEC);
		if (file < 0)
			return not_connected(dial, errno);
		snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
	}
	kvy_status status = connect_to(dial, (struct sockaddr *)&address, sizeof(address));
	if (file >= 0)
		close(file);
	return status;
}

static kvy_status dial_through(const struct dial *dial)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCKET_TYPE, 0, pair) != 0)
		return not_connected(dial, errno);
	link_init(dial->link, pair[0]);
	enum flow flow = dialer_send(dial->address->dialer, pair[1]);
	close(pair[1]);
	/* A dialer fills up only when its worker has stopped taking connections. */
	return flow == FLOW_DONE ? KVY_OK : give_up(dial, "it takes no connections");
}

static const char *why_broken(const struct link *link)
{
	if (transport_failure(&link->transport))
		return transport_failure(&link->transport);
	if (link->in.start < link->in.end && link->in.bytes[link->in.start] == TLS_ALERT)
		return "it speaks TLS, so its URL must start with tls://";
	return link->broken ? "cannot map the memory that it shares" : "it closed the connection";
}

static bool again(const struct dial *dial, enum flow flow, kvy_status *status)
{
	if (flow == FLOW_BROKEN)
		error_format(dial->error, "%s", why_broken(dial->link));
	return channel_again(dial->link, flow, dial->timeout, status);
}

static kvy_status greet(const struct dial *dial, uint32_t features)
{
	struct link *link = dial->link;
	struct hello hello = {0};
	kvy_status status;

	link_queue_hello(link, features);
	while (again(dial, link_send(link, &(struct payload){0}), &status))
		continue;
	while (status == KVY_OK &&
	       again(dial,
	             features ? link_accept_ring(link, &hello) : link_receive_hello(link, &hello),
	             &status))
		continue;
	if (status != KVY_OK || (hello_valid(&hello) && !(hello.features & ~features)))
		return status;
	if (memcmp(hello.magic, OUR_HELLO.magic, sizeof(hello.magic)) != 0)
		return give_up(dial, "it is not a worker's direct link");
	error_format(dial->error,
	             "it speaks version %d of the direct link, and this side version %d",
	             hello.version, LINK_VERSION);
	return channel_break(link);
}

static kvy_status reach(const struct dial *dial)
{
	switch (dial->address->kind) {
	case ADDRESS_UNIX:
		return dial_unix(dial);
	case ADDRESS_TCP:
		return dial_tcp(dial);
	case ADDRESS_TLS:
		return dial_tls(dial);
	default:
		return dial_through(dial);
	}
}

kvy_status channel_open(struct link *link, const struct address *address,
                        const struct link_timeout *timeout, struct error *error)
{
	struct error unwanted;
	const struct dial dial = {link, address, timeout, error ? error : &unwanted};

	link_init(link, -1);
	error_format(dial.error, "it did not answer in time");
	kvy_status status = reach(&dial);
	if (status != KVY_OK)
		return status;
	return greet(&dial, transport_is_local(&link->transport) && !address->tunnelled
	                            ? FEATURE_RING
	                            : 0);
}
