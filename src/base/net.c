#include "base/net.h"
#include "base/text.h"

#include <arpa/inet.h>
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

bool net_parse(const char *text, const char *port, struct host_port *address, struct error *error)
{
	struct in6_addr ignored;
	int end = 0;

	if (inet_pton(AF_INET6, text, &ignored) == 1)
		end = snprintf(address->host, sizeof(address->host), "%s", text);
	else if (sscanf(text, "[%255[0-9a-fA-F:.]]%n", address->host, &end) != 1)
		sscanf(text, "%255[0-9a-zA-Z._-]%n", address->host, &end);
	const char *rest = text + end;
	int digits = 0;

	if (end && !*rest && port)
		snprintf(address->port, sizeof(address->port), "%s", port);
	else if (!end || sscanf(rest, ":%5[0-9]%n", address->port, &digits) != 1 || rest[digits] ||
	         strtol(address->port, NULL, 10) > UINT16_MAX)
		return fail(error, "'%s' is not an address like %s", text,
		            port ? "host.example or 10.0.0.5:7070" : "127.0.0.1:8080");
	text_lower(address->host);
	return true;
}

char *net_format(const struct host_port *address)
{
	return xformat(strchr(address->host, ':') ? "[%s]:%s" : "%s:%s", address->host,
	               address->port);
}

bool net_is_loopback(const char *host)
{
	uint8_t bytes[4];

	return strcasecmp(host, "localhost") == 0 || strcmp(host, "::1") == 0 ||
	       (inet_pton(AF_INET, host, bytes) == 1 && bytes[0] == IN_LOOPBACKNET);
}

bool net_is_wildcard(const char *host)
{
	return strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
}

int net_listen_tcp(const char *address, struct error *error)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	struct addrinfo *found;
	struct host_port parts;

	if (!net_parse(address, NULL, &parts, error))
		return -1;
	int code = getaddrinfo(parts.host, parts.port, &hints, &found);
	if (code != 0) {
		error_format(error, "cannot resolve %s: %s", parts.host, gai_strerror(code));
		return -1;
	}
	int fd = listen_at(found->ai_addr, found->ai_addrlen, address, error);
	freeaddrinfo(found);
	return fd;
}

int net_reserve(int listener)
{
	struct sockaddr_storage address = {0};
	socklen_t size = sizeof(address);

	getsockname(listener, (struct sockaddr *)&address, &size);
	int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	close(listener);
	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	if (bind(fd, (struct sockaddr *)&address, size) == 0)
		return fd;
	close(fd);
	return -1;
}

int net_dial_blocking(const struct host_port *address, kvy_duration timeout)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	const struct timeval limit = {timeout / SECOND, timeout % SECOND * 1000 / MILLISECOND};
	struct addrinfo *found;
	int fd = -1;

	if (getaddrinfo(address->host, address->port, &hints, &found) != 0)
		return -1;
	for (const struct addrinfo *each = found; each && fd < 0; each = each->ai_next) {
		fd = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		if (fd < 0)
			continue;
		setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
		setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
		if (connect(fd, each->ai_addr, each->ai_addrlen) != 0) {
			close(fd);
			fd = -1;
		}
	}
	freeaddrinfo(found);
	return fd;
}

char *net_route_to(const struct host_port *address)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_DGRAM, .ai_flags = AI_NUMERICSERV};
	struct addrinfo *found;
	char *own = NULL;

	if (getaddrinfo(address->host, address->port, &hints, &found) != 0)
		return NULL;
	int fd = socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd >= 0 && connect(fd, found->ai_addr, found->ai_addrlen) == 0) {
		own = net_bound_address(fd);
		*strrchr(own, ':') = '\0';
	}
	if (fd >= 0)
		close(fd);
	freeaddrinfo(found);
	return own;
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
