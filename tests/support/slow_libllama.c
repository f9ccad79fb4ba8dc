/*
 * Preloaded behind the hook, it makes llama-server a slow one, or stops it at a chosen point. PACE
 * names a file with two numbers: the microseconds that each batch takes longer, and the position in
 * slot 1 at which batches wait until the file changes (0 for none).
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define POLL_MICROSECONDS 5000

struct batch {
	int32_t count;
	void *arrays[6];
};

int32_t llama_decode(void *context, struct batch batch);
int32_t llama_process(void *context, int type, void *batch);

static long position_of(void *context)
{
	void *(*get_memory)(void *) = dlsym(RTLD_NEXT, "llama_get_memory");
	int32_t (*last)(void *, int32_t) = dlsym(RTLD_NEXT, "llama_memory_seq_pos_max");

	return last(get_memory(context), 1) + 1;
}

static void keep_pace(void *context)
{
	for (;;) {
		char line[64] = "", *rest;
		FILE *file = fopen(getenv("PACE"), "re");

		if (!file)
			return;
		fgets(line, sizeof(line), file);
		fclose(file);
		long delay = strtol(line, &rest, 10), stop = strtol(rest, NULL, 10);
		if (!stop || position_of(context) < stop) {
			usleep((useconds_t)delay);
			return;
		}
		usleep(POLL_MICROSECONDS);
	}
}

int32_t llama_decode(void *context, struct batch batch)
{
	int32_t (*real)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");

	keep_pace(context);
	return real(context, batch);
}

int32_t llama_process(void *context, int type, void *batch)
{
	int32_t (*real)(void *, int, void *) = dlsym(RTLD_NEXT, "llama_process");

	keep_pace(context);
	return real(context, type, batch);
}
