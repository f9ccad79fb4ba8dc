/* Finds what this node offers to models. */
#pragma once

#include "base/host.h"
#include "base/settings.h"
#include "base/words.h"
#include "gpu/device.h"
#include "model/room.h"

/* What integrated memory keeps for the system, the worker and the CUDA contexts. */
#define INTEGRATED_RESERVE GIB

struct resources {
	Kvy__Resources message;
	struct words labels; /* the admin's, and these two: */
	struct words own_labels, automatic_labels;
	uint64_t gpu_memory[MAX_GPUS];
	char *gpu_names[GPU_MAX_DEVICES];
	char *cpu_name;
	uint64_t host_budget; /* for models and blocks together */
	size_t device_count;
	struct gpu_device devices[GPU_MAX_DEVICES];
	struct error why_no_gpu;
};

/*
 * Fills zeroed resources, but leaves has_builtin to the caller. node may be NULL. Needs
 * resources_finish() even when it fails.
 */
bool resources_find(struct resources *resources, const struct settings *settings, const char *node,
                    struct ram ram, struct error *error);
/* Replaces the admin's labels, which are the join file's at first. */
void resources_set_labels(struct resources *resources, char *const *labels, size_t count);
void resources_finish(struct resources *resources);

/* Where kvyard-engine-llama should be, for the caller to free. NULL for a bad --engine. */
char *resources_engine_path(const struct settings *settings, struct error *error);
/* Whether the engine at that path has its llama-server. Another program as --engine needs none. */
bool resources_check_llama_server(const struct settings *settings, const char *engine,
                                  struct error *error);
