/*
 * Addresses and listening sockets. A socket is non-blocking and closes on exec; -1 means failure.
 */
#pragma once

#include "base/clock.h"
#include "base/error.h"

struct host_port {
	char host[256]; /* in lower case, with no brackets */
	char port[6];
};

/* Reads HOST:PORT or [V6]:PORT; and, given a port to go by, a host alone. */
bool net_parse(const char *text, const char *port, struct host_port *address, struct error *error);
char *net_format(const struct host_port *address); /* for the caller to free */
/* This host's own address on the way there, for the caller to free; or NULL. Sends nothing. */
char *net_route_to(const struct host_port *address);
/* A blocking socket, whose connecting and each later call give up after the timeout. */
int net_dial_blocking(const struct host_port *address, kvy_duration timeout);
/* Neither looks a name up. */
bool net_is_loopback(const char *host);
bool net_is_wildcard(const char *host);

/* address is HOST:PORT or [V6]:PORT; port 0 takes a free one. */
int net_listen_tcp(const char *address, struct error *error);
/*
 * Closes a TCP listener, and returns a socket that keeps its port from those who ask for a free
 * one. A program that names the port can still listen there.
 */
int net_reserve(int listener);
/* Replaces a stale socket. The directory's path may be of any length. */
int net_listen_unix(const char *path, struct error *error);
/* HOST:PORT of a bound TCP socket, for the caller to free. */
char *net_bound_address(int fd);
