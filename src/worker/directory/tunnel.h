/* Carries a link's bytes over a stream, both ways, at the pace of each reader. */
#pragma once

#include "bus/stream.h"
#include "worker/blocks/service.h"

/* Takes over both. When either ends, so does the other. */
void tunnel_start(struct loop *loop, struct stream *stream, int fd);
/* Answers METHOD_RELAY: the other end is a new connection to the block service. */
void tunnel_accept(struct loop *loop, struct stream *stream, struct block_service *blocks,
                   const void *data, size_t size);
