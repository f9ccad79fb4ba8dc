#include "link/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#define MAX_UNSENT (1 << 20)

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

void socket_limit_backlog(int fd)
{
	setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MAX_UNSENT}, sizeof(int));
}

void socket_set_low_water(int fd, size_t bytes)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){(int)bytes}, sizeof(int));
}

enum flow socket_send(int fd, struct iovec *runs, size_t count, size_t *moved)
{
	const struct msghdr message = {.msg_iov = runs, .msg_iovlen = count};
	ssize_t result = sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	*moved = result > 0 ? (size_t)result : 0;
	return flow_of(result, FLOW_WANT_WRITE);
}

enum flow socket_receive(int fd, struct iovec *runs, size_t count, size_t *moved)
{
	struct msghdr message = {.msg_iov = runs, .msg_iovlen = count};
	ssize_t result = recvmsg(fd, &message, MSG_DONTWAIT);

	*moved = result > 0 ? (size_t)result : 0;
	return flow_of(result, FLOW_WANT_READ);
}

enum flow socket_send_file(int fd, int file, off_t *offset, size_t size)
{
	return flow_of(sendfile(fd, file, offset, size), FLOW_WANT_WRITE);
}

static struct msghdr message_of(struct iovec *run, union one_descriptor *control)
{
	memset(control, 0, sizeof(*control));
	return (struct msghdr){.msg_iov = run,
	                       .msg_iovlen = 1,
	                       .msg_control = control,
	                       .msg_controllen = CMSG_LEN(sizeof(int))};
}

enum flow socket_send_descriptor(int fd, const void *bytes, size_t size, int descriptor)
{
	struct iovec run = {(void *)bytes, size};
	union one_descriptor control;
	const struct msghdr message = message_of(&run, &control);

	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	control.header.cmsg_len = CMSG_LEN(sizeof(int));
	memcpy(CMSG_DATA(&control.header), &descriptor, sizeof(descriptor));
	return flow_of(sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL), FLOW_WANT_WRITE);
}

enum flow socket_receive_descriptor(int fd, void *bytes, size_t size, int *descriptor)
{
	struct iovec run = {memset(bytes, 0, size), size};
	union one_descriptor control;
	struct msghdr message = message_of(&run, &control);
	ssize_t result = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	*descriptor = -1;
	if (result > 0 && control.header.cmsg_type == SCM_RIGHTS &&
	    control.header.cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(descriptor, CMSG_DATA(&control.header), sizeof(*descriptor));
	return flow_of(result, FLOW_WANT_READ);
}
