/*
 * A call between a frontend and a worker: messages of any size in both directions, in order.
 * Core NATS loses messages silently, so frames are numbered and credited, and a gap or silence
 * ends the stream in an error. No function here calls a handler.
 */
#pragma once

#include "bus/bus.h"

#define STREAM_MAX_MESSAGE (64 * MIB)
#define STREAM_FLOW_ID_SIZE 16
/* A producer stops above this, until `drained`. */
#define STREAM_BACKLOG_HIGH (256 * KIB)

enum stream_result {
	STREAM_DONE,
	STREAM_REFUSED, /* the peer ended it with an error */
	STREAM_LOST,    /* a gap, silence or a peer that is gone: trying again may help */
};

struct stream_handlers {
	void (*message)(void *context, void *data, size_t size); /* optional; frees data */
	void (*drained)(void *context);                          /* optional */
	/* The stream is no longer valid. */
	void (*ended)(void *context, enum stream_result result, const char *error);
};

/* handlers must outlive the stream. The peer hears of the call with its first message. */
struct stream *stream_open(struct bus *bus, const char *peer, unsigned method,
                           const struct stream_handlers *handlers, void *context);
/* Before the first message: of the workers that run under the peer's name, only this one answers.
 */
void stream_address(struct stream *stream, uint64_t boot);
void stream_accept(struct stream *stream, const struct stream_handlers *handlers, void *context);
/*
 * From now on, what it sends shares one window with the other streams to that peer that have this
 * id, a tenant's. However many they are, they then leave only a short queue on a slow link. Small
 * messages are exempt. An id of another size is ignored.
 */
void stream_share(struct stream *stream, const uint8_t *id, size_t size);
const char *stream_peer(const struct stream *stream);

void stream_send(struct stream *stream, const void *data, size_t size);
/* Takes over data, which came from malloc. */
void stream_give(struct stream *stream, void *data, size_t size);
void stream_send_message(struct stream *stream, const void *message);
size_t stream_backlog(const struct stream *stream);
/* Withholds credit, so that the peer soon stops sending. */
void stream_pause(struct stream *stream, bool paused);

/*
 * Gives the stream up; no handler follows. With no error, what was sent is delivered first.
 * Safe on NULL and inside a handler.
 */
void stream_end(struct stream *stream, const char *error);
