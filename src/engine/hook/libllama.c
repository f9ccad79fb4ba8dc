#include "engine/hook/libllama.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct libllama llama;
static struct hook_memory *shared;

static bool find_functions(void)
{
	bool complete = true;

#define FIND(result, name, parameters) *(void **)&llama.name = dlsym(RTLD_NEXT, "llama_" #name);
#define CHECK(result, name, parameters) complete &= llama.name != NULL;
	LLAMA_FUNCTIONS(FIND)
	LLAMA_BATCH_FUNCTIONS(FIND)
	LLAMA_FUNCTIONS(CHECK)
	*(void **)&llama.ggml_version = dlsym(RTLD_NEXT, "ggml_version");
	*(void **)&llama.ggml_commit = dlsym(RTLD_NEXT, "ggml_commit");
	return complete && llama.ggml_version && llama.ggml_commit;
}

static void attach(void)
{
	const char *number = getenv(HOOK_FD_VARIABLE);
	int fd = number ? (int)strtol(number, NULL, 10) : -1;
	struct stat status;

	if (!find_functions() || fstat(fd, &status) != 0 ||
	    status.st_size < (off_t)sizeof(struct hook_memory))
		return;
	struct hook_memory *memory =
		mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return;
	madvise(memory, status.st_size, MADV_DONTDUMP);
	if (memory->version == HOOK_VERSION && memory->size == (uint64_t)status.st_size)
		shared = memory;
}

struct hook_memory *hook_attach(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, attach);
	return shared;
}
