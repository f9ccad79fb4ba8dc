/* A file outside JetStream that says how far a cluster's records had come. */
#pragma once

#include "base/error.h"

#define HIGH_WATER_FILE "high-water"

/*
 * cluster is any text that tells one cluster from another. *revision becomes 0 when the directory
 * has no file, or another cluster's.
 */
bool high_water_load(const char *directory, const char *cluster, uint64_t *revision,
                     struct error *error);
/* Durable once it returns. */
bool high_water_save(const char *directory, const char *cluster, uint64_t revision,
                     struct error *error);
