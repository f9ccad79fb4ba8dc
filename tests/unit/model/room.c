#include "model/room.h"
#include "base/words.h"

#include <criterion/criterion.h>
#include <string.h>

static uint64_t gpus[] = {24 * GIB, 80 * GIB};
static Kvy__Resources resources = KVY__RESOURCES__INIT;
static Kvy__ModelSpec spec = KVY__MODEL_SPEC__INIT;
static struct room room = {.resources = &resources};

static void create(void)
{
	resources.memory = 32 * GIB;
	resources.gpu_memory = gpus;
	spec.memory = 4 * GIB;
}

TestSuite(room, .init = create);

static void take(uint64_t bytes, uint64_t devices, uint64_t shared_devices)
{
	room_take(&room, &(Kvy__Replica){.memory = bytes,
	                                 .devices = devices,
	                                 .shared_devices = shared_devices});
}

/* As a worker admits it. */
static uint64_t allowance(void)
{
	struct error error;
	uint64_t devices;

	cr_assert(room_fits(&room, &spec, &devices, &error), "%s", error.message);
	return room_allowance(&room, &spec, devices | room_shared_devices(&room, &spec));
}

Test(room, allows_the_need_and_half_of_the_rest_up_to_what_is_wanted)
{
	cr_assert_eq(allowance(), 18 * GIB);
	take(20 * GIB, 0, 0);
	cr_assert_eq(allowance(), 8 * GIB);
	spec.memory_wanted = 5 * GIB;
	cr_assert_eq(allowance(), 5 * GIB);
	take(8 * GIB, 0, 0);
	cr_assert_eq(allowance(), 4 * GIB);
}

Test(room, allows_a_share_of_the_discrete_gpus_that_the_model_may_use)
{
	resources.n_gpu_memory = 2;
	take(30 * GIB, 0, 0);
	cr_assert_eq(allowance(), 54 * GIB, "what runs on the CPU takes nothing from them");
	take(GIB, 2, 0);
	cr_assert_eq(allowance(), 14 * GIB);
	take(10 * GIB, 0, 1);
	cr_assert_eq(allowance(), 9 * GIB);
}

Test(room, allows_a_share_of_a_gpu_of_its_own_whatever_fills_the_host)
{
	resources.n_gpu_memory = 2;
	spec.gpus = 1;
	take(32 * GIB, 0, 0);
	cr_assert_eq(allowance(), 14 * GIB);
}

Test(room, allows_only_the_need_to_a_model_that_spills_from_the_gpus)
{
	resources.n_gpu_memory = 1;
	spec.memory = 40 * GIB;
	cr_assert_eq(allowance(), 40 * GIB);
}

Test(room, allows_a_model_with_no_gpu_layers_a_share_of_the_host_only)
{
	resources.n_gpu_memory = 2;
	spec.gpu_layers = "0";
	take(50 * GIB, 0, 3);
	cr_assert_eq(allowance(), 18 * GIB);
	take(70 * GIB, 0, 3);
	cr_assert_eq(allowance(), 10 * GIB, "the others have spilt into the host");
}

Test(room, allows_a_share_of_the_one_memory_of_a_jetson)
{
	resources.n_gpu_memory = 1;
	resources.integrated = true;
	take(20 * GIB, 0, 1);
	cr_assert_eq(allowance(), 8 * GIB);
}

static bool suits(const char *cause)
{
	Kvy__Policy policy = KVY__POLICY__INIT;
	struct error error = {""};
	bool suited =
		resources_suit(&resources, &(Kvy__Model){.spec = &spec, .policy = &policy}, &error);

	cr_assert(suited || strstr(error.message, cause), "%s", error.message);
	return suited;
}

Test(room, an_older_worker_suits_only_models_whose_options_it_knows)
{
	Kvy__Adapter projector = {.projector = true, .found = true};

	resources.has_builtin = true;
	spec.own_context = true;
	spec.n_adapters = 1;
	spec.adapters = (Kvy__Adapter *[]){&projector};
	cr_assert(suits(""));
	projector.found = false;
	cr_assert_not(suits("too old for --mmproj"));
	spec.allow_media_urls = true;
	cr_assert_not(suits("--allow-media-urls"));
	spec.sampling = "model";
	cr_assert_not(suits("--sampling"));
	spec.cache_type = "q8_0";
	cr_assert_not(suits("--cache-type"));
	spec.n_engine_args = 1;
	cr_assert_not(suits("--engine-arg"));
	resources.runs_llama_server = true;
	cr_assert(suits(""));
}

static Kvy__FreeMemory measured = KVY__FREE_MEMORY__INIT;
static uint64_t free_on_gpus[2];

static void measure(uint64_t host, uint64_t first_gpu, uint64_t second_gpu)
{
	free_on_gpus[0] = first_gpu * GIB;
	free_on_gpus[1] = second_gpu * GIB;
	measured.host = host * GIB;
	measured.gpus = free_on_gpus;
	measured.n_gpus = resources.n_gpu_memory;
	room.measured = &measured;
}

static uint64_t reserved_devices(void)
{
	uint64_t devices;

	return room_fits(&room, &spec, &devices, NULL) ? devices : UINT64_MAX;
}

Test(room, a_measurement_bounds_the_allowance_but_never_refuses_a_model)
{
	measure(10, 0, 0);
	cr_assert_eq(allowance(), 7 * GIB);
	take(20 * GIB, 0, 0);
	cr_assert_eq(allowance(), 7 * GIB, "the replica is not taken from the measurement too");
	measure(1, 0, 0);
	cr_assert_eq(allowance(), 4 * GIB);
	cr_assert_not(room_has_free_memory(&room, &spec, 0));
	measure(0, 0, 0);
	cr_assert(room_has_free_memory(&room, &spec, 0), "declared memory is not measured");
}

Test(room, a_gpu_that_another_program_fills_is_taken_last)
{
	resources.n_gpu_memory = 2;
	spec.gpus = 1;
	measure(32, 24, 80);
	cr_assert_eq(reserved_devices(), 1);
	measure(32, 2, 80);
	cr_assert_eq(reserved_devices(), 2);
	measure(32, 2, 1);
	cr_assert_eq(reserved_devices(), 1);
	cr_assert_not(room_has_free_memory(&room, &spec, 1));
	spec.gpus = 0;
	cr_assert_not(room_has_free_memory(&room, &spec, 0), "the host's memory is no stand-in");
	room_give_back(&room,
	               &(Kvy__Replica){.phase = KVY__REPLICA__PHASE__STOPPING, .devices = 2});
	cr_assert(room_has_free_memory(&room, &spec, 0));
}

/* How many GPUs a replica gets to itself; -1 when it does not fit. */
static int gpus_for_vllm(const char *flags)
{
	static uint64_t eight[8];
	Kvy__Variant command = KVY__VARIANT__INIT, *commands = &command;
	Kvy__Server server = KVY__SERVER__INIT;
	struct words words = {0};

	for (size_t i = 0; i < 8; i++)
		eight[i] = 80 * GIB;
	resources.gpu_memory = eight;
	cr_assert(words_add_command(&words, flags, NULL));
	command.words = words.items;
	command.n_words = words.count;
	command.runs_vllm = true;
	server.commands = &commands;
	server.n_commands = 1;
	spec.server = &server;
	uint64_t devices = reserved_devices();
	spec.server = NULL;
	words_finish(&words);
	return devices == UINT64_MAX ? -1 : __builtin_popcountll(devices);
}

Test(room, vllm_gets_the_gpus_that_its_flags_ask_for)
{
	static const struct {
		const char *command;
		int gpus;
	} cases[] = {
		{"vllm serve m", 1},
		{"vllm serve m -tp 2 -pp=2 --data_parallel_size 2", 8},
		{"sh -c 'exec vllm serve m --tensor-parallel \"4\"; echo'", 4},
		{"vllm serve m -tp 8 --tensor-parallel-size=2", 2},
		{"vllm serve m --data-parallel-size 16 --data-parallel-size-local 2", 2},
		{"vllm serve m --data-parallel-address 10.0.0.1 --gpu-memory-utilization 0.95", 1},
		{"vllm serve m -tp 16", -1},
		{"vllm serve m -tp 1e99", -1},
		{"vllm serve m --gpu-memory-utilization=0.4", 0},
		{"sh -c 'vllm serve m -tp $N'", 0},
		{"vllm serve m -tp", 0},
		{"vllm serve m --device-memory-utilization .5", 0},
		{"vllm serve m --config=c.yaml", 0},
		{"vllm serve m --device-ids 2", 0},
		{"env CUDA_VISIBLE_DEVICES=3 vllm serve m", 0},
	};

	resources.n_gpu_memory = 8;
	resources.runs_llama_server = spec.vllm_gpus = true;
	for (size_t i = 0; i < COUNT_OF(cases); i++)
		cr_expect_eq(gpus_for_vllm(cases[i].command), cases[i].gpus, "%s",
		             cases[i].command);
}

Test(room, vllm_reserves_nothing_without_gpus_or_with_a_record_or_worker_of_the_first_release)
{
	resources.runs_llama_server = spec.vllm_gpus = true;
	cr_assert_eq(gpus_for_vllm("vllm serve m -tp 2"), 0);
	resources.n_gpu_memory = 8;
	spec.vllm_gpus = false;
	cr_assert_eq(gpus_for_vllm("vllm serve m -tp 2"), 0);
	spec.vllm_gpus = true;
	resources.runs_llama_server = false;
	cr_assert_eq(gpus_for_vllm("vllm serve m -tp 2"), 0);
}

Test(room, vllm_is_refused_a_small_gpu_only_for_memory_or_gpus_that_the_admin_gave)
{
	Kvy__Variant command = KVY__VARIANT__INIT, *commands = &command;
	Kvy__Server server = KVY__SERVER__INIT;

	command.words = (char *[]){"vllm", "serve", "m"};
	command.n_words = 3;
	command.runs_vllm = true;
	server.commands = &commands;
	server.n_commands = 1;
	spec.server = &server;
	spec.memory = 30 * GIB;
	resources.runs_llama_server = spec.vllm_gpus = true;
	resources.n_gpu_memory = 2;
	cr_assert_eq(reserved_devices(), 2, "the GPU that holds the whole checkpoint comes first");
	resources.n_gpu_memory = 1;
	measure(32, 24, 0);
	cr_assert_eq(reserved_devices(), 1);
	cr_assert(room_has_free_memory(&room, &spec, 1));
	spec.gpus = 1;
	cr_assert_eq(reserved_devices(), UINT64_MAX);
	spec.gpus = 0;
	spec.memory_source = KVY__MODEL_SPEC__MEMORY_SOURCE__ADMIN;
	cr_assert_eq(reserved_devices(), UINT64_MAX);
	spec.server = NULL;
}
