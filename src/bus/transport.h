/* What stream.c and mirror.c need of bus.c, and it of them. No type of nats.c appears here. */
#pragma once

#include "bus/bus.h"

struct loop *bus_loop(struct bus *bus);
struct streams *bus_streams(struct bus *bus);
/* To a member of the other kind. may_wait lets it join a batch, which 0.1.0 cannot read. */
void bus_send_frame(struct bus *bus, const char *peer, const void *data, size_t size,
                    bool may_wait);

/* handlers must outlive the streams. */
struct streams *streams_create(struct bus *bus, const struct bus_handlers *handlers);
void streams_set_boot(struct streams *streams, uint64_t boot);
void streams_destroy(struct streams *streams);
void streams_receive(struct streams *streams, const char *peer, const uint8_t *data, size_t size);
size_t streams_count_calls(const struct streams *streams, unsigned method);
/* peer is NULL for all. */
void streams_fail(struct streams *streams, const char *peer, const char *why);
