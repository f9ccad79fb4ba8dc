#include "link/transport.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

union one_descriptor {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static enum flow flow_of(ssize_t result, enum flow blocked)
{
	if (result > 0)
		return FLOW_DONE;
	return result < 0 && (errno == EAGAIN || errno == EINTR) ? blocked : FLOW_BROKEN;
}

enum flow transport_send(struct transport *transport, struct iovec *runs, size_t count,
                         size_t *moved)
{
	const struct msghdr message = {.msg_iov = runs, .msg_iovlen = count};
	ssize_t result = sendmsg(transport->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	*moved = result > 0 ? (size_t)result : 0;
	return flow_of(result, FLOW_WANT_WRITE);
}

enum flow transport_receive(struct transport *transport, struct iovec *runs, size_t count,
                            size_t *moved)
{
	struct msghdr message = {.msg_iov = runs, .msg_iovlen = count};
	ssize_t result = recvmsg(transport->fd, &message, MSG_DONTWAIT);

	*moved = result > 0 ? (size_t)result : 0;
	return flow_of(result, FLOW_WANT_READ);
}

enum flow transport_send_file(struct transport *transport, int file, off_t *offset, size_t size)
{
	return flow_of(sendfile(transport->fd, file, offset, size), FLOW_WANT_WRITE);
}

bool transport_quiet(const struct transport *transport)
{
	struct pollfd watch = {.fd = transport->fd, .events = POLLIN};

	return transport->fd >= 0 && poll(&watch, 1, 0) == 0;
}

bool transport_is_local(const struct transport *transport)
{
	int domain = AF_UNSPEC;

	getsockopt(transport->fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof(domain)});
	return domain == AF_UNIX;
}

void transport_close(struct transport *transport)
{
	if (transport->fd >= 0)
		close(transport->fd);
	transport->fd = -1;
}

static struct msghdr dialer_message(struct iovec *byte, union one_descriptor *control)
{
	memset(control, 0, sizeof(*control));
	return (struct msghdr){.msg_iov = byte,
	                       .msg_iovlen = 1,
	                       .msg_control = control,
	                       .msg_controllen = CMSG_LEN(sizeof(int))};
}

enum flow dialer_send(int dialer, int connection)
{
	char version = 1;
	struct iovec byte = {&version, 1};
	union one_descriptor control;
	const struct msghdr message = dialer_message(&byte, &control);

	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	control.header.cmsg_len = CMSG_LEN(sizeof(int));
	memcpy(CMSG_DATA(&control.header), &connection, sizeof(connection));
	return flow_of(sendmsg(dialer, &message, MSG_DONTWAIT | MSG_NOSIGNAL), FLOW_WANT_WRITE);
}

enum flow dialer_receive(int dialer, int *connection)
{
	char version;
	struct iovec byte = {&version, 1};
	union one_descriptor control;
	struct msghdr message = dialer_message(&byte, &control);
	ssize_t result = recvmsg(dialer, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	*connection = -1;
	if (result > 0 && control.header.cmsg_type == SCM_RIGHTS &&
	    control.header.cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(connection, CMSG_DATA(&control.header), sizeof(*connection));
	return flow_of(result, FLOW_WANT_READ);
}
