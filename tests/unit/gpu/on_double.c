/* Runs the cases on the double, with those that only it can stage. None of this is a GPU result. */
#include "double.h"
#include "gpu/pool.h"
#include "gpu/window.h"
#include "neighbour.h"
#include "sample.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct gpu_double *worker_double;

static void the_host_cannot_touch_device_memory(void)
{
	volatile uint8_t *memory = device_new(64);
	int status;
	pid_t child = fork();

	if (child == 0) {
		signal(SIGSEGV, SIG_DFL);
		_exit(*memory);
	}
	check(waitpid(child, &status, 0) == child);
	check(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
	device_free((void *)memory);
}

static void only_discrete_gpus_have_a_pool_or_share_windows(void)
{
	const struct gpu_budget quarter = {.percent = 25}, huge = {.bytes = 100 * GIB};
	struct gpu_device devices[GPU_MAX_DEVICES];
	struct gpu_handle handle;
	struct gpu_id id;
	struct error error;

	for (enum profile profile = PROFILE_DISCRETE; profile <= PROFILE_THOR; profile++) {
		bool discrete = profile == PROFILE_DISCRETE;

		gpu_double->profile = profile;
		check(gpu_discover(devices, &error) == (discrete ? DOUBLE_DEVICES : 1));
		check(gpu_budget_on(&quarter, devices) == (discrete ? DOUBLE_MEMORY / 4 : 0));
		check(gpu_budget_on(&huge, devices) == (discrete ? DOUBLE_MEMORY : 0));
		struct gpu_window *window = gpu_window_create(WINDOW_ON_DEVICE, 1);
		check(window && gpu_window_export(window, &id, &handle) == discrete);
		gpu_window_destroy(window);
	}
	gpu_double->profile = PROFILE_NO_DRIVER;
	check(gpu_discover(devices, &error) == 0 && strstr(error.message, "no driver"));
	gpu_double->profile = PROFILE_DISCRETE;
}

static void a_gpu_that_the_tier_would_harm_or_fail_on_has_no_pool(void)
{
	const struct gpu_budget half = {.percent = 50};
	struct gpu_device device = {.architecture = 80, .memory = 2 * GIB};

	check(gpu_budget_on(&half, &device) == GIB);
	device.exclusive = true;
	check(!gpu_budget_on(&half, &device) && strstr(gpu_pool_obstacle(&device), "compute mode"));
	device = (struct gpu_device){.architecture = 75, .memory = 2 * GIB};
	check(!gpu_budget_on(&half, &device) && strstr(gpu_pool_obstacle(&device), "sm_80"));
}

static void a_budget_is_a_size_or_a_share(void)
{
	const char *const refused[] = {"",     "%",  "101%", "-5%", "1.2.3%",
	                               "20%%", "20", "nan%", "lots"};
	struct gpu_budget budget;
	struct error error;

	check(gpu_budget_parse("12GiB", &budget, &error) && budget.bytes == 12 * GIB);
	check(gpu_budget_parse("12.5 %", &budget, &error) && budget.percent == 12.5 &&
	      !budget.bytes);
	check(gpu_budget_parse("0", &budget, &error) && !budget.bytes && budget.percent == 0);
	for (size_t i = 0; i < COUNT_OF(refused); i++)
		check(!gpu_budget_parse(refused[i], &budget, &error) &&
		      strstr(error.message, "20%"));
}

static void a_pool_leaves_a_crowded_gpu_its_headroom(void)
{
	struct gpu_pool *pool = gpu_pool_create(0, GIB);

	gpu_double->foreign_bytes = DOUBLE_MEMORY - GPU_HEADROOM - 2 * GPU_SLAB - MIB;
	while (gpu_pool_grow(pool))
		;
	check(gpu_pool_size(pool) == 2 * GPU_SLAB);
	gpu_double->foreign_bytes = 0;
	gpu_pool_destroy(pool);
}

static void a_failure_of_any_call_is_reported_and_leaks_nothing(void)
{
	uint8_t *memory = device_new(KIB);
	const struct iovec run = {memory, KIB};
	bool failed = true;

	for (int successes = 0; failed; successes++) {
		uint32_t checksum = 0;

		gpu_double->successes = successes;
		gpu_double->failures = 1;
		struct gpu_window *window = gpu_window_create(WINDOW_ON_DEVICE, KIB);
		if (window) {
			const struct iovec inside = {window->memory, KIB};

			gpu_copy_checksummed(window->stream, &inside, &run, KIB, &checksum);
			gpu_copy(window->stream, &run, &inside, KIB);
		}
		failed = !window || gpu_wait(window->stream);
		check(failed == (gpu_double->failures == 0));
		gpu_window_destroy(window);
		check(gpu_double->resources == 1);
	}
	gpu_double->failures = 0;
	device_free(memory);
}

static const struct test_case staged_cases[] = {
	CASE(the_host_cannot_touch_device_memory),
	CASE(only_discrete_gpus_have_a_pool_or_share_windows),
	CASE(a_gpu_that_the_tier_would_harm_or_fail_on_has_no_pool),
	CASE(a_budget_is_a_size_or_a_share),
	CASE(a_pool_leaves_a_crowded_gpu_its_headroom),
	CASE(a_failure_of_any_call_is_reported_and_leaks_nothing),
	{0},
};

static void use_shared_double(void)
{
	gpu_double = worker_double;
}

static void use_profile(enum profile profile)
{
	worker_double->profile = gpu_double->profile = profile;
}

int main(void)
{
	worker_double = mmap(NULL, sizeof(*worker_double), PROT_READ | PROT_WRITE,
	                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(worker_double != MAP_FAILED);
	neighbour_fork();
	worker_fork();
	worker_run(use_shared_double);
	run_cases("double", copy_cases);
	run_cases("double", staged_cases);
	run_cases("double", resource_cases);
	use_profile(PROFILE_ORIN);
	run_conformance("Orin double", false);
	use_profile(PROFILE_THOR);
	run_conformance("Thor double", false);
	use_profile(PROFILE_DISCRETE);
	run_conformance("double", true);
	run_cases("double", tier_cases);
	check(worker_double->resources == 0);
	run_cases("double", fault_cases);
	check(gpu_double->resources == 0);
	worker_join();
	neighbour_join();
	return 0;
}
