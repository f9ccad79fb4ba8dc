/*
 * Preloaded behind the hook, it makes llama-server a slow one, or stops it at a chosen point. PACE
 * names a file with two numbers: the microseconds that each token in slot 1 takes longer, and the
 * position there at which batches wait until the file changes (0 for none).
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

struct pace {
	long delay, stop;
};

static struct pace read_pace(void)
{
	char line[64] = "", *rest;
	FILE *file = fopen(getenv("PACE"), "re");

	if (!file || !fgets(line, sizeof(line), file))
		abort();
	fclose(file);
	long delay = strtol(line, &rest, 10);
	return (struct pace){delay, strtol(rest, NULL, 10)};
}

/* Returns the position before the batch. */
static long begin_batch(void *context)
{
	long position = position_of(context);

	for (long stop; (stop = read_pace().stop) && position >= stop;)
		usleep(POLL_MICROSECONDS);
	return position;
}

static int32_t end_batch(void *context, long before, int32_t result)
{
	long tokens = position_of(context) - before;

	if (tokens > 0)
		usleep((useconds_t)(tokens * read_pace().delay));
	return result;
}

int32_t llama_decode(void *context, struct batch batch)
{
	int32_t (*real)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
	long before = begin_batch(context);

	return end_batch(context, before, real(context, batch));
}

int32_t llama_process(void *context, int type, void *batch)
{
	int32_t (*real)(void *, int, void *) = dlsym(RTLD_NEXT, "llama_process");
	long before = begin_batch(context);

	return end_batch(context, before, real(context, type, batch));
}
