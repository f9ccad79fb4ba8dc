/*
 * The bytes under a link: a socket alone, TLS over it, or shared memory beside it. Nothing here
 * blocks or raises SIGPIPE. A transport may be moved by copying it.
 */
#pragma once

#include "base/clock.h"
#include "link/socket.h"

#include <openssl/types.h>

/* The longest wait for a batch. After it every byte counts, so that a slow link shows progress. */
#define BATCH_TIME (20 * MILLISECOND)

struct transport {
	int fd;                /* what to wait on; -1 once closed */
	struct cipher *cipher; /* NULL without TLS */
	struct ring *ring;     /* NULL without shared memory */
	size_t batch;          /* bytes that make the socket readable; 0 for any */
};

/*
 * Takes over a session from tls_accept() or tls_dial(), whose handshake the first send or receive
 * then makes. False when that is NULL, or memory runs out.
 */
bool transport_encrypt(struct transport *transport, SSL *session);

/*
 * Each sets *moved above 0 and is FLOW_DONE, or says why nothing moved. Either may want to read or
 * to write. A send that had to wait must be repeated with the same bytes, and perhaps more. A
 * receive is FLOW_MORE after a message that was for TLS itself.
 */
enum flow transport_send(struct transport *transport, struct iovec *runs, size_t count,
                         size_t *moved);
enum flow transport_receive(struct transport *transport, struct iovec *runs, size_t count,
                            size_t *moved);
/*
 * The same in the middle of a payload, of which `due` bytes are sure to come. When it has to wait,
 * it may set a batch, and the caller must then end that after BATCH_TIME.
 */
enum flow transport_receive_due(struct transport *transport, struct iovec *runs, size_t count,
                                size_t due, size_t *moved);
void transport_end_batch(struct transport *transport);
/* Whether it holds received bytes, for which the socket will not become readable. */
bool transport_has_input(const struct transport *transport);
/* Whether the other side has neither closed nor sent anything. */
bool transport_quiet(const struct transport *transport);
/* Whether it is a Unix socket. */
bool transport_is_local(const struct transport *transport);
/* False when it has TLS, and the other side showed no member's certificate. */
bool transport_may_be_member(const struct transport *transport);
/* Why TLS failed, or NULL. It lasts until the transport is closed. */
const char *transport_failure(const struct transport *transport);
void transport_close(struct transport *transport);

/* A dialer is a socket over which one side hands the other new connections. */
enum flow dialer_send(int dialer, int connection);
/* *connection is -1 when the message carried none. */
enum flow dialer_receive(int dialer, int *connection);
