/*
 * Keeps the second copies that a worker holds for its peers within their share of its store. A copy
 * keeps its place for COPY_SHARE_TENURE, which also bounds the traffic, and then gives way to newer
 * ones. It stays as an ordinary block if it has been hit here, is kept, or the store has free room.
 */
#pragma once

#include "base/clock.h"
#include "store/store.h"

#include "control.pb-c.h"

#define COPY_SHARE_TENURE (10 * MINUTE)
#define COPY_SHARE_MAX_BLOCKS ((size_t)1 << 17)

uint64_t copy_share_bytes(const struct store *store, uint64_t percent);

struct copy_share *copy_share_create(struct store *store, uint64_t percent);
void copy_share_destroy(struct copy_share *share); /* safe on NULL */

uint64_t copy_share_used(const struct copy_share *share);
/* What it would admit now. */
uint64_t copy_share_room(struct copy_share *share, kvy_time now);
/* Counts the blocks that the store lacks, and makes room for them; or does nothing, and is false.
 */
bool copy_share_admit(struct copy_share *share, const Kvy__ChainSet *chains, kvy_time now);
/* After the copy: stops counting those that did not come. */
void copy_share_settle(struct copy_share *share, const Kvy__ChainSet *chains);
