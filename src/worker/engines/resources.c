#include "worker/engines/resources.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "llama/locate.h"
#include "worker/engines/assignments.h"

#include <ctype.h>
#include <libgen.h>
#include <string.h>
#include <sys/param.h>
#include <sys/utsname.h>

_Static_assert(GPU_MAX_DEVICES <= MAX_GPUS, "every device needs a bit of a mask");

static bool read_gpu_memory(struct resources *resources, const char *setting, struct error *error)
{
	struct words sizes = {0};

	words_add_list(&sizes, setting);
	bool valid = sizes.count <= MAX_GPUS;
	for (size_t i = 0; i < sizes.count && valid; i++)
		valid = parse_size(sizes.items[i], &resources->gpu_memory[i]) &&
		        resources->gpu_memory[i] >= MIB && resources->gpu_memory[i] <= 65536 * GIB;
	resources->message.n_gpu_memory = sizes.count;
	words_finish(&sizes);
	return valid || fail(error,
	                     "--gpu-memory (KVYARD_GPU_MEMORY): '%s' is not a list of up to %d "
	                     "sizes, like 80GiB,80GiB",
	                     setting, MAX_GPUS);
}

/* "NVIDIA H100 80GB HBM3" becomes h100-80gb-hbm3. */
static void add_model_label(struct words *labels, const char *name)
{
	char value[64] = "";
	size_t length = 0;

	if (strncasecmp(name, "NVIDIA ", strlen("NVIDIA ")) == 0)
		name += strlen("NVIDIA ");
	for (bool gap = false; *name && length + 2 < sizeof(value); name++) {
		bool kept = isalnum((unsigned char)*name);

		if (kept && gap && length)
			value[length++] = '-';
		if (kept)
			value[length++] = *name;
		gap = !kept;
	}
	if (length)
		assignments_default(labels, "gpu", text_lower(value));
}

/* A selector picks a node and not a card, so a label must be true of every card. */
static void add_gpu_labels(struct resources *resources)
{
	const struct gpu_device *first = resources->devices;
	bool same_model = true, same_architecture = true;
	char architecture[16];

	for (size_t i = 1; i < resources->device_count; i++) {
		same_model &= strcmp(first[i].name, first->name) == 0;
		same_architecture &= first[i].architecture == first->architecture;
	}
	snprintf(architecture, sizeof(architecture), "sm_%d", first->architecture);
	if (same_architecture)
		assignments_default(&resources->automatic_labels, "cuda", architecture);
	if (same_model)
		add_model_label(&resources->automatic_labels, first->name);
	assignments_default(&resources->automatic_labels, "gpu-memory",
	                    first->integrated ? "integrated" : "discrete");
}

static void find_gpus(struct resources *resources, bool sized_by_operator)
{
	Kvy__Resources *message = &resources->message;
	size_t count = gpu_discover(resources->devices, &resources->why_no_gpu);

	resources->device_count = message->n_gpu_names = count;
	if (!count)
		return;
	for (size_t i = 0; i < count; i++) {
		resources->gpu_names[i] = resources->devices[i].name;
		if (!sized_by_operator)
			resources->gpu_memory[message->n_gpu_memory++] =
				resources->devices[i].memory;
	}
	message->gpu_names = resources->gpu_names;
	message->integrated = resources->devices->integrated;
	add_gpu_labels(resources);
}

/*
 * A Jetson's GPU cannot swap, and CUDA counts the page cache as used, so there the one budget is
 * what the kernel could hand out now.
 */
static void divide_memory(struct resources *resources, const struct settings *settings,
                          struct ram ram)
{
	Kvy__Resources *message = &resources->message;
	uint64_t whole = message->integrated
	                         ? ram.available - MIN(ram.available, INTEGRATED_RESERVE)
	                         : ram.total;

	resources->host_budget = whole;
	message->memory = settings->model_memory ? settings->model_memory
	                                         : whole - MIN(whole, settings->ram_budget);
}

void resources_set_labels(struct resources *resources, char *const *labels, size_t count)
{
	const struct words *own = &resources->own_labels, *automatic = &resources->automatic_labels;

	words_finish(&resources->labels);
	for (size_t i = 0; i < count; i++)
		words_add(&resources->labels, xstrdup(labels[i]));
	for (size_t i = 0; i < own->count; i++)
		words_add(&resources->labels, xstrdup(own->items[i]));
	/* The operator's label of the same key wins. */
	for (size_t i = 0; i < automatic->count; i++) {
		char *label = xstrdup(automatic->items[i]), *value = label;
		const char *key = strsep(&value, "=");

		assignments_default(&resources->labels, key, value);
		free(label);
	}
	resources->message.labels = resources->labels.items;
	resources->message.n_labels = resources->labels.count;
}

static bool use_join_labels(struct resources *resources, const char *text, struct error *error)
{
	struct words labels = {0};
	bool valid = words_add_labels(&labels, text, error);

	resources_set_labels(resources, labels.items, labels.count);
	words_finish(&labels);
	return valid || fail_within(error, "the join file's labels");
}

bool resources_find(struct resources *resources, const struct settings *settings, const char *node,
                    struct ram ram, struct error *error)
{
	Kvy__Resources *message = &resources->message;
	struct utsname system;

	kvy__resources__init(message);
	if (!words_add_labels(&resources->own_labels, settings->labels, error))
		return fail_within(error, "--labels (KVYARD_LABELS)");
	if (!read_gpu_memory(resources, settings->gpu_memory, error))
		return false;
	find_gpus(resources, settings->gpu_memory != NULL);
	divide_memory(resources, settings, ram);
	uname(&system);
	if (node)
		assignments_default(&resources->automatic_labels, "node", node);
	assignments_default(&resources->automatic_labels, "arch", system.machine);
	message->gpu_memory = resources->gpu_memory;
	message->cpu_name = resources->cpu_name = cpu_name_read("");
	message->cpus = cores_measure("");
	message->runs_llama_server = true;
	message->needs_gguf = !settings->engine;
	message->allows_exec = !settings->forbid_exec;
	return use_join_labels(resources, settings->member.labels, error);
}

void resources_finish(struct resources *resources)
{
	words_finish(&resources->labels);
	words_finish(&resources->own_labels);
	words_finish(&resources->automatic_labels);
	free(resources->cpu_name);
}

static char *own_engine_path(void)
{
	char *self = program_path();
	char *path = xformat("%s/kvyard-engine-llama", dirname(self));

	free(self);
	return path;
}

char *resources_engine_path(const struct settings *settings, struct error *error)
{
	char *path = settings->engine ? realpath(settings->engine, NULL) : own_engine_path();

	if (!path)
		error_format(error, "--engine (KVYARD_ENGINE): %s: %m", settings->engine);
	return path;
}

bool resources_check_llama_server(const struct settings *settings, const char *engine,
                                  struct error *error)
{
	char *own = own_engine_path();
	bool needed = strcmp(engine, own) == 0;
	char *server = needed ? llama_server_locate(settings->llama_server, error) : NULL;
	bool satisfied = !needed || server;

	free(server);
	free(own);
	return satisfied;
}
