/* Finds what this node offers to models. */
#pragma once

#include "base/words.h"
#include "checkpoint/room.h"
#include "worker/engines/host.h"

struct resources {
	Kvy__Resources message;
	struct words labels;
	uint64_t gpu_memory[MAX_GPUS];
};

/* Leaves has_builtin to the caller. Needs resources_finish() even when it fails. */
bool resources_find(struct resources *resources, const struct replica_host *host,
                    struct error *error);
void resources_finish(struct resources *resources);
