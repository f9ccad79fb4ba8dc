/* Which worker should send a chunk to which, so that the frontend sends each about once. */
#pragma once

#include "frontend/state/cluster.h"

/* How far the workers that stage one revision have come. An empty tracker is NULL. */
struct chunk_tracker;

/*
 * Notes that the node is about to get the chunk, and picks at random another that has it or is
 * ahead in getting it. NULL when the frontend must send it.
 */
const struct node *chunk_tracker_refer(struct chunk_tracker **tracker,
                                       const struct cluster *cluster, const struct node *asker,
                                       const Kvy__Fetch *fetch);
void chunk_tracker_free(struct chunk_tracker *tracker);

bool fetch_avoids(const Kvy__Fetch *fetch, const char *url);
