/* The parts of a worker that copies use. */
#pragma once

#include "metrics/samples.h"
#include "worker/directory/directory.h"
#include "worker/tenants.h"

struct copy_host {
	struct loop *loop;
	struct bus *bus;
	const struct settings *settings;
	struct store *store;
	struct worker_directory *directory;
	const struct node_tenants *tenants;
	struct samples *samples;
};
