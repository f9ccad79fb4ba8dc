/*
 * A worker's checkpoints: the cache, and the ways in and out of it. The frontend says where to get
 * each chunk over the direct link, and sends it over NATS when that fails.
 */
#pragma once

#include "bus/bus.h"
#include "checkpoint/staging.h"
#include "worker/blocks/service.h"

struct downloader *downloader_create(struct loop *loop, struct bus *bus,
                                     struct block_service *blocks, const struct settings *settings,
                                     struct error *error);
/* Every staging must have been released. Safe on NULL. */
void downloader_destroy(struct downloader *downloader);
const struct checkpoint_cache *downloader_cache(const struct downloader *downloader);
/* For the heartbeat. Valid until the next call. */
Kvy__Stock *downloader_report(struct downloader *downloader);

/* Whom to ask for one model. */
struct download_source {
	struct downloader *downloader;
	const char *model;
	char frontend[MEMBER_NAME_SIZE];
};

/* Names the frontend that gave the latest order, also in the middle of a transfer. */
void download_source_set_frontend(struct download_source *source, const char *frontend);
/* staging_start() for the model's revision, of DIGEST_SIZE bytes. The source must outlive it. */
struct staging *download_source_stage(struct download_source *source, const Kvy__ModelSpec *model,
                                      const struct staging_watcher *watcher);
