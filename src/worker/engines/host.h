/* What the engine runner needs of its worker. */
#pragma once

#include "bus/stream.h"
#include "metrics/samples.h"
#include "worker/directory/directory.h"
#include "worker/tenants.h"

struct replica_host {
	struct loop *loop;
	struct bus *bus;
	struct block_service *blocks;
	struct downloader *downloader;
	const struct settings *settings;
	const char *node;
	struct worker_directory *directory;
	struct samples *samples;
	const struct node_tenants *tenants;
	loop_task *changed;      /* frontends should hear of it at once, as of a phase */
	loop_task *load_changed; /* they should hear of it soon */
	void *context;
};
