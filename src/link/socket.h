/* Single steps on a socket. Nothing here blocks or raises SIGPIPE. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

/* What a step of I/O came to. */
enum flow {
	FLOW_DONE,
	FLOW_MORE, /* some was moved; call again */
	FLOW_WANT_READ,
	FLOW_WANT_WRITE,
	FLOW_BROKEN,
};

/* Keeps the kernel from queueing megabytes for a TCP reader that does not take them. */
void socket_limit_backlog(int fd);

/* A TCP socket is readable only once it holds that many bytes, is full or has ended. */
void socket_set_low_water(int fd, size_t bytes);

/* Each sets *moved above 0 and is FLOW_DONE, or says why nothing moved. */
enum flow socket_send(int fd, struct iovec *runs, size_t count, size_t *moved);
enum flow socket_receive(int fd, struct iovec *runs, size_t count, size_t *moved);
/* Moves *offset on. This one does raise SIGPIPE, and waits for the disk. */
enum flow socket_send_file(int fd, int file, off_t *offset, size_t size);

/* A few bytes that travel in one piece over a Unix socket, with a descriptor. */
enum flow socket_send_descriptor(int fd, const void *bytes, size_t size, int descriptor);
/* *descriptor is -1 when none came with them. */
enum flow socket_receive_descriptor(int fd, void *bytes, size_t size, int *descriptor);
