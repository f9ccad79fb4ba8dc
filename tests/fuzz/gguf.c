/* A GGUF's header, and the memory that is planned for it. */
#include "fuzz.h"
#include "llama/memory_plan.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *file_with(const uint8_t *data, size_t size)
{
	static char *path;
	static int fd;

	if (!path) {
		fd = memfd_create("gguf", MFD_CLOEXEC);
		path = xformat("/proc/self/fd/%d", fd);
	}
	bool written = ftruncate(fd, 0) == 0 && pwrite(fd, data, size, 0) == (ssize_t)size;
	assert(written);
	return path;
}

static void try_plans(const struct gguf_model *model)
{
	struct memory_request request = {.slots = ENGINE_DEFAULT_SLOTS, .own_context = true};
	struct memory_plan least = memory_plan(model, &request, 0);
	struct memory_plan some = memory_plan(model, &request, GIB);
	struct memory_plan most = memory_plan(model, &request, UINT64_MAX);

	assert(0 < least.context && least.context <= some.context && some.context <= most.context);
	assert(most.context <= ENGINE_MAX_CONTEXT && some.kv_tokens >= some.context);
	assert(least.bytes <= some.bytes && some.bytes <= most.bytes);
	assert(some.bytes <= GIB || some.bytes == least.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *path = file_with(data, size);
	struct error error;
	struct gguf_model *model = gguf_model_open(path, &error);

	gguf_check_adapter(path, &error);
	if (!model)
		return 0;
	for (size_t i = 0; i < model->token_count; i++)
		assert(memmem(data, size, model->tokens[i].text, model->tokens[i].size));
	try_plans(model);
	gguf_model_close(model);
	return 0;
}
