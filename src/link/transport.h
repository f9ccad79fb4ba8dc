/* The bytes under a link. Nothing here blocks or raises SIGPIPE. */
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

struct transport {
	int fd; /* what to wait on; -1 once closed */
};

/* Each sets *moved above 0 and is FLOW_DONE, or says why nothing moved. */
enum flow transport_send(struct transport *transport, struct iovec *runs, size_t count,
                         size_t *moved);
enum flow transport_receive(struct transport *transport, struct iovec *runs, size_t count,
                            size_t *moved);
/* Moves *offset on. This one does raise SIGPIPE, and waits for the disk. */
enum flow transport_send_file(struct transport *transport, int file, off_t *offset, size_t size);
/* Whether the other side has neither closed nor sent anything. */
bool transport_quiet(const struct transport *transport);
/* Whether it is a Unix socket. */
bool transport_is_local(const struct transport *transport);
void transport_close(struct transport *transport);

/* A dialer is a socket over which one side hands the other new connections. */
enum flow dialer_send(int dialer, int connection);
/* *connection is -1 when the message carried none. */
enum flow dialer_receive(int dialer, int *connection);
