/* Listening sockets. Each is non-blocking and closes on exec; -1 means failure. */
#pragma once

#include "base/error.h"

/* address is HOST:PORT or [V6]:PORT; port 0 takes a free one. */
int net_listen_tcp(const char *address, struct error *error);
/* The same, but refuses an address that other hosts can reach, since nothing is encrypted. */
int net_listen_loopback(const char *address, struct error *error);
/* Replaces a stale socket. The directory's path may be of any length. */
int net_listen_unix(const char *path, struct error *error);
/* HOST:PORT of a bound TCP socket, for the caller to free. */
char *net_bound_address(int fd);
