/*
 * The memory that blocks pass through between an engine's KV and a worker, with its stream. A
 * client makes one, and a worker on its host may map it. No other device memory is ever shared.
 */
#pragma once

#include "gpu/stream.h"

/* The driver shares memory in these units, so a smaller window would expose its neighbours. */
#define GPU_WINDOW_UNIT (2 * MIB)

enum gpu_window_kind {
	WINDOW_ON_HOST,   /* pinned RAM, which kernels read and write in place */
	WINDOW_ON_DEVICE, /* can be exported */
	WINDOW_IMPORTED,
};

struct gpu_window {
	enum gpu_window_kind kind;
	int ordinal;
	uint8_t *memory;
	size_t size;
	struct gpu_stream *stream;
};

/* On the current device, with at least size bytes. NULL when CUDA fails or memory runs out. */
struct gpu_window *gpu_window_create(enum gpu_window_kind kind, size_t size);
/* False on integrated memory too, where a copy between processes would save nothing. */
bool gpu_window_export(const struct gpu_window *window, struct gpu_id *device,
                       struct gpu_handle *handle);
/* Maps another process's window, and makes its device current. */
struct gpu_window *gpu_window_import(int ordinal, const struct gpu_handle *handle,
                                     struct error *error);
/* Makes its device current. If that fails, so does what is queued next. */
void gpu_window_enter(const struct gpu_window *window);
/* From any thread. Only an imported one changes the current device. Safe on NULL. */
void gpu_window_destroy(struct gpu_window *window);
