/* kvyard-gpu-check: the cases and the benchmarks on this host's first GPU. */
#include "neighbour.h"
#include "sample.h"
#include "speed.h"

#define NOT_RUN 77

static void run_tests(bool has_vram)
{
	run_cases("gpu", copy_cases);
	run_conformance("gpu", has_vram);
	if (has_vram)
		run_cases("gpu", tier_cases);
	else
		printf("skipped: the VRAM tier's cases, as integrated memory has no such tier\n");
}

int main(int argc, char **argv)
{
	const char *part = argc == 2 ? argv[1] : "";
	struct gpu_device devices[GPU_MAX_DEVICES];
	struct error error;
	int ordinal;

	if (argc > 2 || (argc == 2 && strcmp(part, "tests") != 0 && strcmp(part, "speed") != 0)) {
		fprintf(stderr, "usage: %s [tests|speed]\n", argv[0]);
		return 2;
	}
	gpu_number_by_bus();
	neighbour_fork();
	worker_fork();
	size_t count = gpu_discover(devices, &error);
	if (!count) {
		printf("NOT_RUN_HARDWARE: %s\n", error.message);
		worker_join();
		neighbour_join();
		return NOT_RUN;
	}
	check(gpu_current(&ordinal));
	printf("%s, sm_%d, %llu MiB, %s\n", devices->name, devices->architecture,
	       (unsigned long long)(devices->memory / MIB),
	       devices->integrated ? "integrated" : "discrete");
	if (strcmp(part, "speed") != 0)
		run_tests(!devices->integrated);
	if (strcmp(part, "tests") != 0) {
		measure_copies();
		measure_calls(!devices->integrated);
	}
	worker_join();
	neighbour_join();
	return 0;
}
