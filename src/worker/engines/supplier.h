/*
 * A worker's checkpoints: the cache, and the ways in and out of it. The frontend says where to get
 * each chunk over the direct link, and sends it over NATS when that fails.
 */
#pragma once

#include "bus/bus.h"
#include "checkpoint/staging.h"
#include "worker/blocks/service.h"

struct supply *supply_create(struct loop *loop, struct bus *bus, struct block_service *blocks,
                             const struct settings *settings, struct error *error);
/* Every staging must have been released. Safe on NULL. */
void supply_destroy(struct supply *supply);
const struct checkpoint_cache *supply_depot(const struct supply *supply);
/* For the heartbeat. Valid until the next call. */
Kvy__Stock *supply_stock(struct supply *supply);

/* Whom to ask for one model. */
struct supplier {
	struct supply *supply;
	const char *model;
	char frontend[MEMBER_NAME_SIZE];
};

/* Names the frontend that gave the latest order, also in the middle of a transfer. */
void supplier_direct(struct supplier *supplier, const char *frontend);
/* staging_start() for the model's revision, of DIGEST_SIZE bytes. The supplier must outlive it. */
struct staging *supplier_stage(struct supplier *supplier, const Kvy__ModelSpec *model,
                               const struct staging_watcher *watcher);
