/* What a worker on each kind of host offers for placement. */
#include "worker/engines/resources.h"
#include "base/file.h"
#include "double.h"
#include "store/store.h"
#include "worker/engines/free_memory.h"
#include "worker/engines/gpu_claim.h"

static const struct ram ram = {.total = 8 * GIB, .available = 6 * GIB};
static struct resources found;

static void find_on(enum profile profile, struct settings settings)
{
	gpu_double->profile = profile;
	resources_finish(&found);
	memset(&found, 0, sizeof(found));
	check(resources_find(&found, &settings, "w1", ram, &(struct error){""}));
	gpu_double->profile = PROFILE_DISCRETE;
}

static bool has_label(const char *label)
{
	return words_contain(found.message.labels, found.message.n_labels, label);
}

static bool fits(struct room *room, uint64_t memory, uint32_t gpus)
{
	Kvy__ModelSpec spec = KVY__MODEL_SPEC__INIT;
	Kvy__Replica replica = KVY__REPLICA__INIT;

	spec.memory = replica.memory = memory;
	spec.gpus = gpus;
	if (!room_fits(room, &spec, &replica.devices, &(struct error){""}))
		return false;
	room_take(room, &replica);
	return true;
}

static void discrete_gpus_add_their_memory_to_the_hosts(void)
{
	find_on(PROFILE_DISCRETE, (struct settings){.ram_budget = GIB});
	check(has_label("cuda=sm_90") && has_label("gpu=discrete-double"));
	check(has_label("gpu-memory=discrete") && found.message.n_gpu_names == DOUBLE_DEVICES);
	check(room_free_bytes(&(struct room){.resources = &found.message}) ==
	      7 * GIB + DOUBLE_DEVICES * DOUBLE_MEMORY);

	find_on(PROFILE_NO_DRIVER, (struct settings){.ram_budget = GIB});
	check(found.message.n_labels == 2 && found.message.memory == 7 * GIB);
}

static void on_a_jetson_models_and_blocks_share_one_budget(void)
{
	for (enum profile profile = PROFILE_ORIN; profile <= PROFILE_THOR; profile++) {
		struct room room = {.resources = &found.message};

		find_on(profile, (struct settings){.ram_budget = 2 * GIB});
		check(has_label(profile == PROFILE_ORIN ? "cuda=sm_87" : "cuda=sm_110"));
		check(has_label("gpu-memory=integrated"));
		check(room_free_bytes(&room) + 2 * GIB == ram.available - INTEGRATED_RESERVE);
		check(fits(&room, 2 * GIB, 1) && !fits(&room, 2 * GIB, 0) && fits(&room, GIB, 0));
	}
}

static void settings_win_but_do_not_hide_integrated_memory(void)
{
	find_on(PROFILE_ORIN, (struct settings){.ram_budget = 7 * GIB,
	                                        .gpu_memory = "2GiB",
	                                        .labels = "gpu=mine"});
	check(has_label("gpu=mine") && !has_label("gpu=orin-double"));
	check(found.message.n_gpu_memory == 1 && *found.message.gpu_memory == 2 * GIB);
	check(found.message.integrated && found.message.memory == 0);
}

static uint64_t claim_of(const char *command, bool declared, Kvy__Replica__Phase phase)
{
	Kvy__Variant variant = KVY__VARIANT__INIT;
	Kvy__Server server = KVY__SERVER__INIT;
	Kvy__ModelSpec spec = KVY__MODEL_SPEC__INIT;
	Kvy__Replica replica = KVY__REPLICA__INIT;
	uint64_t claims[MAX_GPUS] = {0};
	struct words words = {0};

	check(words_add_command(&words, command ? command : "none", &(struct error){""}));
	variant.words = words.items;
	variant.n_words = words.count;
	variant.runs_vllm = command && strstr(command, "vllm");
	server.commands = (Kvy__Variant *[]){&variant};
	server.n_commands = 1;
	spec.server = command ? &server : NULL;
	spec.memory_declared = declared;
	replica.phase = phase;
	replica.memory = GIB;
	replica.devices = 2;
	gpu_claim_add(claims, &found, &spec, &replica);
	words_finish(&words);
	check(claims[0] == 0);
	return claims[1];
}

static void an_engine_claims_all_that_it_may_come_to_use(void)
{
	const Kvy__Replica__Phase ready = KVY__REPLICA__PHASE__READY;
	const char *const halves[] = {"vllm serve m --gpu-memory-utilization 0.5",
	                              "vllm serve m --gpu_memory_utilization=.5 --port 1",
	                              "sh -c 'exec vllm serve m --gpu-memory-utilization \"0.5\"'"};
	const char *const unknown[] = {
		"vllm serve m", "start-vllm.sh", "vllm serve m --gpu-memory-utilization $SHARE",
		"vllm serve m --gpu-memory-utilization .5 --kv-cache-memory-bytes 1G"};

	find_on(PROFILE_DISCRETE, (struct settings){.gpu_memory = "2GiB,2GiB"});
	check(claim_of(NULL, false, KVY__REPLICA__PHASE__LOADING) == STORE_WHOLE_GPU);
	check(claim_of(NULL, false, ready) == GIB);
	check(claim_of("server", true, ready) == GIB);
	check(claim_of("server", false, ready) == DOUBLE_MEMORY);
	for (size_t i = 0; i < COUNT_OF(halves); i++)
		check(claim_of(halves[i], false, ready) == DOUBLE_MEMORY / 2);
	for (size_t i = 0; i < COUNT_OF(unknown); i++)
		check(claim_of(unknown[i], true, ready) == DOUBLE_MEMORY);
}

/* 0 if it is not measured. */
static uint64_t free_on_gpu(struct settings settings, const char *library, uint64_t in_tier)
{
	struct free_memory memory;

	find_on(PROFILE_DISCRETE, settings);
	free_memory_init(&memory, &found, &settings, library);
	const Kvy__FreeMemory *measured = free_memory_measure(&memory, in_tier);
	uint64_t bytes = measured->n_gpus ? measured->gpus[DOUBLE_DEVICES - 1] : 0;

	check(measured->host > 0);
	free_memory_finish(&memory);
	return bytes;
}

static void the_vram_tier_counts_as_free_and_declared_sizes_are_not_measured(void)
{
	check(free_on_gpu((struct settings){0}, NVML_DOUBLE, 0) == MIB);
	check(free_on_gpu((struct settings){.vram_budget = "64MiB"}, NVML_DOUBLE, GIB) == 65 * MIB);
	check(free_on_gpu((struct settings){.gpu_memory = "1GiB"}, NVML_DOUBLE, 0) == 0);
	check(free_on_gpu((struct settings){0}, "/absent.so", 0) == 0);
}

static void write_under(const char *root, const char *directory, const char *name, const char *text)
{
	char *path = xformat("%s/%s/%s", root, directory, name);
	struct error error;

	*strrchr(path, '/') = '\0';
	check(directory_create(path, &error));
	path[strlen(path)] = '/';
	check(file_replace(path, text, strlen(text), &error));
	free(path);
}

static void ram_is_bounded_by_the_tightest_control_group(void)
{
	char root[] = "/tmp/kvyard-ram-XXXXXX";

	check(mkdtemp(root));
	write_under(root, "proc", "meminfo",
	            "MemTotal:  8388608 kB\nMemFree:  1024 kB\nMemAvailable:  4194304 kB\n");
	check(ram_measure(root).total == 8 * GIB && ram_measure(root).available == 4 * GIB);
	write_under(root, "proc/self", "cgroup", "0::/slice/unit\n");
	write_under(root, "sys/fs/cgroup/slice/unit", "memory.max", "max\n");
	write_under(root, "sys/fs/cgroup/slice", "memory.max", "6442450944\n");
	check(ram_measure(root).total == 6 * GIB && ram_measure(root).available == 4 * GIB);
	write_under(root, "sys/fs/cgroup", "memory.max", "1073741824\n");
	check(ram_measure(root).total == GIB && ram_measure(root).available == GIB);
	write_under(root, "sys/fs/cgroup/slice", "memory.current", "6442450944\n");
	write_under(root, "sys/fs/cgroup/slice", "memory.stat",
	            "anon 1\nfile 9999999999\ninactive_file 2097152\nactive_file 1048576\n");
	check(ram_measure(root).total == GIB && ram_measure(root).available == 3 * MIB);
	directory_remove(root);
}

const struct test_case resource_cases[] = {
	CASE(discrete_gpus_add_their_memory_to_the_hosts),
	CASE(on_a_jetson_models_and_blocks_share_one_budget),
	CASE(settings_win_but_do_not_hide_integrated_memory),
	CASE(an_engine_claims_all_that_it_may_come_to_use),
	CASE(the_vram_tier_counts_as_free_and_declared_sizes_are_not_measured),
	CASE(ram_is_bounded_by_the_tightest_control_group),
	{0},
};
