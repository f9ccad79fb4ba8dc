#include "model/room.h"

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
