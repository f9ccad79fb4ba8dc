#include "harness.h"

#include <sys/param.h>

static uint64_t random_state = 0x9e3779b97f4a7c15;

void check_failed(const char *file, int line, const char *what)
{
	printf("FAILED\n%s:%d: %s\n", file, line, what);
	fflush(stdout);
	_Exit(1);
}

void run_cases(const char *title, const struct test_case *cases)
{
	for (; cases->name; cases++) {
		printf("%s: %s ", title, cases->name);
		fflush(stdout);
		cases->run();
		printf("ok\n");
	}
	fflush(stdout);
}

static uint64_t random_next(void)
{
	random_state ^= random_state << 13;
	random_state ^= random_state >> 7;
	random_state ^= random_state << 17;
	return random_state;
}

uint64_t random_below(uint64_t bound)
{
	return random_next() % bound;
}

uint8_t *random_bytes(size_t size)
{
	uint8_t *bytes = xmalloc(size);

	for (size_t at = 0; at < size; at += sizeof(uint64_t))
		memcpy(bytes + at, &(uint64_t){random_next()}, MIN(sizeof(uint64_t), size - at));
	return bytes;
}

uint8_t *device_new(size_t size)
{
	void *memory;

	check(gpu_runtime.allocate(&memory, size) == 0);
	return memory;
}

void device_free(void *memory)
{
	check(gpu_runtime.release(memory) == 0);
}

void device_copy(void *to, const void *from, size_t size)
{
	void *stream;

	check(gpu_runtime.create_stream(&stream) == 0);
	check(gpu_runtime.copy(stream, to, from, size) == 0);
	check(gpu_runtime.wait(stream) == 0);
	check(gpu_runtime.destroy_stream(stream) == 0);
}

bool device_equals(const void *memory, const void *expected, size_t size)
{
	void *held = xmalloc(size);

	device_copy(held, memory, size);
	bool equal = memcmp(held, expected, size) == 0;
	free(held);
	return equal;
}
