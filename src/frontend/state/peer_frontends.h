/* The frontends that are alive, this one included, as their beacons show them. */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <stddef.h>

struct cluster;

void cluster_hear_beacon(struct cluster *cluster, const char *name, kvy_time now);
size_t cluster_count_frontends(const struct cluster *cluster);
bool cluster_frontend_is_dead(const struct cluster *cluster, const char *name, kvy_time now);
/* Another live frontend that is not among those named, or NULL. */
const char *cluster_other_frontend(const struct cluster *cluster, char *const *except,
                                   size_t count);

/* For cluster.c. */
void peer_frontends_tick(struct cluster *cluster, bool paused, kvy_time now);
void peer_frontends_finish(struct cluster *cluster);
