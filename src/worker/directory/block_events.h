/* Tells the frontends which blocks and prefix hashes this worker holds: as changes, or whole. */
#pragma once

#include "bus/stream.h"
#include "worker/blocks/service.h"
#include "worker/directory/prefix_index.h"

struct block_events *block_events_create(struct loop *loop, struct bus *bus,
                                         struct block_service *blocks, uint64_t boot);
/* Call bus_stop() first. Safe on NULL. */
void block_events_destroy(struct block_events *events);

/* It follows the store, and its changes are published with the store's. */
struct prefix_index *block_events_index(struct block_events *events);
/* Of the last batch that was published. */
uint64_t block_events_last_number(const struct block_events *events);

/* Changes are waiting, and are published with the next batch. */
void block_events_schedule(struct block_events *events);
/* Publishes the changes that are waiting. */
void block_events_flush(struct block_events *events);
/* Answers METHOD_DUMP. */
void block_events_dump(struct block_events *events, struct stream *stream);
