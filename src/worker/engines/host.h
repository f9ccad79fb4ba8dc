/* What the engine runner needs of its worker. */
#pragma once

#include "bus/stream.h"
#include "metrics/samples.h"
#include "worker/directory/directory.h"

struct replica_host {
	struct loop *loop;
	struct bus *bus;
	struct block_service *blocks;
	struct downloader *downloader;
	const struct settings *settings;
	const char *node;
	struct worker_directory *directory;
	struct samples *samples;
	loop_task *changed; /* a replica is in another phase, or has another load */
	void *context;
};
