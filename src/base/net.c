#include "base/net.h"

#include <fcntl.h>
#include <libgen.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int listen_at(const struct sockaddr *address, socklen_t size, const char *name,
                     struct error *error)
{
	const int on = 1;
	int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0 && address->sa_family != AF_UNIX) {
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	}
	if (fd >= 0 && bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;
	error_format(error, "cannot listen on %s: %m", name);
	if (fd >= 0)
		close(fd);
	return -1;
}

int net_listen_tcp(const char *address, struct error *error)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	struct addrinfo *found;
	char host[256];
	char port[6];
	int end = 0;

	if ((sscanf(address, "[%255[^]]]:%5[0-9]%n", host, port, &end) != 2 &&
	     sscanf(address, "%255[^:]:%5[0-9]%n", host, port, &end) != 2) ||
	    address[end] || strtol(port, NULL, 10) > UINT16_MAX) {
		error_format(error, "'%s' is not an address like 127.0.0.1:8080", address);
		return -1;
	}
	int code = getaddrinfo(host, port, &hints, &found);
	if (code != 0) {
		error_format(error, "cannot resolve %s: %s", host, gai_strerror(code));
		return -1;
	}
	int fd = listen_at(found->ai_addr, found->ai_addrlen, address, error);
	freeaddrinfo(found);
	return fd;
}

int net_listen_unix(const char *path, struct error *error)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char *copy = xstrdup(path);
	const char *slash = strrchr(path, '/');
	int directory = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);

	free(copy);
	if (directory < 0) {
		error_format(error, "cannot listen on %s: %m", path);
		return -1;
	}
	/* sun_path holds 107 bytes, so reach the directory through its descriptor. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", directory,
	         slash ? slash + 1 : path);
	unlink(address.sun_path);
	int fd = listen_at((struct sockaddr *)&address, sizeof(address), path, error);
	close(directory);
	return fd;
}

char *net_bound_address(int fd)
{
	struct sockaddr_storage address = {0};
	socklen_t size = sizeof(address);
	char host[NI_MAXHOST] = "";
	char port[NI_MAXSERV] = "";

	getsockname(fd, (struct sockaddr *)&address, &size);
	getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
	            NI_NUMERICHOST | NI_NUMERICSERV);
	return xformat(address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

int net_listen_loopback(const char *address, struct error *error)
{
	int fd = net_listen_tcp(address, error);

	if (fd < 0)
		return -1;
	char *bound = net_bound_address(fd);
	if (strncmp(bound, "127.", strlen("127.")) != 0 &&
	    strncmp(bound, "[::1]", strlen("[::1]")) != 0) {
		error_format(error,
		             "%s is not a loopback address, and keys would cross the network "
		             "unencrypted; use 127.0.0.1, behind a TLS proxy if need be",
		             address);
		close(fd);
		fd = -1;
	}
	free(bound);
	return fd;
}
