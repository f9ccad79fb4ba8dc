#include "gpu/window.h"
#include "gpu/runtime.h"

struct gpu_window *gpu_window_create(enum gpu_window_kind kind, size_t size)
{
	struct gpu_window *window = calloc(1, sizeof(*window));
	int (*allocate)(void **, size_t) =
		kind == WINDOW_ON_HOST ? gpu_runtime.allocate_host : gpu_runtime.allocate;

	if (!window)
		return NULL;
	window->kind = kind;
	window->size = (size + GPU_WINDOW_UNIT - 1) / GPU_WINDOW_UNIT * GPU_WINDOW_UNIT;
	if (gpu_runtime.current(&window->ordinal) == 0)
		window->stream = gpu_stream_create();
	if (window->stream && allocate((void **)&window->memory, window->size) == 0)
		return window;
	gpu_stream_destroy(window->stream);
	free(window);
	return NULL;
}

bool gpu_window_export(const struct gpu_window *window, struct gpu_id *id,
                       struct gpu_handle *handle)
{
	struct gpu_device device;

	if (gpu_runtime.describe(window->ordinal, &device) || device.integrated)
		return false;
	*id = device.id;
	return gpu_runtime.export_memory(window->memory, handle) == 0;
}

struct gpu_window *gpu_window_import(int ordinal, const struct gpu_handle *handle,
                                     struct error *error)
{
	struct gpu_window made = {.kind = WINDOW_IMPORTED, .ordinal = ordinal};
	int code = gpu_runtime.select(ordinal);

	if (!code)
		code = gpu_runtime.import_memory(handle, (void **)&made.memory, &made.size);
	if (code) {
		error_format(error, "%s", gpu_runtime.explain(code));
		return NULL;
	}
	made.stream = gpu_stream_create();
	struct gpu_window *window = made.stream ? malloc(sizeof(*window)) : NULL;
	if (window) {
		*window = made;
		return window;
	}
	gpu_stream_destroy(made.stream);
	gpu_runtime.close_import(made.memory);
	error_format(error, "cannot create a stream");
	return NULL;
}

void gpu_window_enter(const struct gpu_window *window)
{
	gpu_runtime.select(window->ordinal);
}

void gpu_window_destroy(struct gpu_window *window)
{
	if (!window)
		return;
	if (window->kind == WINDOW_IMPORTED)
		gpu_window_enter(window);
	gpu_stream_destroy(window->stream);
	if (window->kind == WINDOW_ON_HOST)
		gpu_runtime.release_host(window->memory);
	else if (window->kind == WINDOW_ON_DEVICE)
		gpu_runtime.release(window->memory);
	else
		gpu_runtime.close_import(window->memory);
	free(window);
}
