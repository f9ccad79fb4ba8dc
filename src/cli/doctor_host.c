/* The checks that need no other host. They change nothing. */
#include "base/descriptors.h"
#include "base/units.h"
#include "cli/doctor.h"
#include "cluster/nats_program.h"
#include "cluster/program_run.h"
#include "gpu/pool.h"
#include "worker/engines/resources.h"

#include <errno.h>
#include <libgen.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#define BLOCK_NAME_LENGTH 255
#define MIN_FREE_DISK GIB

static void check_vram(struct doctor *doctor, const struct resources *resources)
{
	const char *setting = doctor->call->settings.vram_budget;
	struct gpu_budget budget = {0};
	struct error error;

	if (setting && !gpu_budget_parse(setting, &budget, &error)) {
		doctor_note(doctor, FINDING_PROBLEM, "vram", NULL, "--vram-budget: %s",
		            error.message);
		return;
	}
	if (!budget.bytes && budget.percent == 0)
		return;
	if (!resources->device_count)
		doctor_note(doctor, FINDING_PROBLEM, "vram", "fix the GPU, or unset --vram-budget",
		            "a VRAM tier is asked for, and there is no GPU");
	for (size_t i = 0; i < resources->device_count; i++) {
		const struct gpu_device *device = &resources->devices[i];
		const char *obstacle = gpu_pool_obstacle(device);

		if (obstacle)
			doctor_note(doctor, FINDING_WARNING, "vram", NULL, "no tier on GPU %d: %s",
			            device->ordinal, obstacle);
		else
			doctor_note(doctor, FINDING_OK, "vram", NULL, "%s for blocks on GPU %d",
			            format_size(gpu_budget_on(&budget, device)).text,
			            device->ordinal);
	}
}

static void check_gpus(struct doctor *doctor, const struct resources *resources)
{
	if (!resources->device_count)
		doctor_note(
			doctor, FINDING_WARNING, "gpu",
			"nothing on a CPU host; otherwise see that nvidia-smi works for this user, "
			"and check CUDA_VISIBLE_DEVICES; on a Jetson, the user needs the host's "
			"groups "
			"video and render",
			"%s", resources->why_no_gpu.message);
	for (size_t i = 0; i < resources->device_count; i++) {
		const struct gpu_device *device = &resources->devices[i];
		bool old = device->architecture < GPU_MIN_ARCHITECTURE;

		doctor_note(doctor, old ? FINDING_WARNING : FINDING_OK, "gpu",
		            old ? "move blocks through host memory: libkvyard's kernel needs sm_80"
		                : NULL,
		            "GPU %d: %s, sm_%d, %s%s", device->ordinal, device->name,
		            device->architecture, format_size(device->memory).text,
		            device->integrated ? " shared with the host" : "");
	}
	check_vram(doctor, resources);
}

static void check_memory(struct doctor *doctor, const struct resources *resources)
{
	uint64_t blocks = doctor->call->settings.ram_budget;
	uint64_t models = resources->message.memory;
	uint64_t whole = resources->host_budget;
	enum finding finding = blocks > whole            ? FINDING_PROBLEM
	                       : models > whole - blocks ? FINDING_WARNING
	                                                 : FINDING_OK;

	doctor_note(doctor, finding, "memory",
	            finding == FINDING_PROBLEM   ? "lower --ram-budget"
	            : finding == FINDING_WARNING ? "lower --model-memory or --ram-budget"
	                                         : NULL,
	            "of %s%s, %s is for blocks and %s for models", format_size(whole).text,
	            resources->message.integrated ? " that the host and its GPU can share" : "",
	            format_size(blocks).text, format_size(models).text);
}

/* The rest of the first line with this start, or NULL. */
static const char *find_line(const struct words *lines, const char *start)
{
	for (size_t i = 0; i < lines->count; i++)
		if (strncmp(lines->items[i], start, strlen(start)) == 0)
			return lines->items[i] + strlen(start);
	return NULL;
}

static void try_engine(struct doctor *doctor, char *path, bool host_has_gpu)
{
	if (doctor->call->settings.llama_server)
		setenv("KVYARD_LLAMA_SERVER", doctor->call->settings.llama_server, 1);

	struct program_run run = program_run(path, "--devices");
	const char *server = find_line(&run.lines, "server ");
	bool uses_gpu = find_line(&run.lines, "gpu ") != NULL;

	if (!run.succeeded || !find_line(&run.lines, "cpu "))
		doctor_note(doctor, FINDING_PROBLEM, "engine",
		            "give --llama-server one that runs here, or install kvyard again",
		            "%s does not work: %s", path,
		            run.succeeded ? "it lists no device" : run.how.message);
	else if (host_has_gpu && !uses_gpu)
		doctor_note(doctor, FINDING_WARNING, "engine",
		            "build llama.cpp with -DGGML_CUDA=ON, and give its server as "
		            "--llama-server",
		            "%s cannot use this host's GPU", server ? server : path);
	else
		doctor_note(doctor, FINDING_OK, "engine", NULL, "%s runs on the CPU%s%s%s", path,
		            uses_gpu ? " and the GPU" : "", server ? ", with " : "",
		            server ? server : "");
	words_finish(&run.lines);
}

static void check_engine(struct doctor *doctor, bool host_has_gpu)
{
	struct error error;
	char *path = resources_engine_path(&doctor->call->settings, &error);

	if (!path)
		doctor_note(doctor, FINDING_PROBLEM, "engine", "correct or unset --engine", "%s",
		            error.message);
	else if (access(path, F_OK) != 0)
		doctor_note(doctor, FINDING_WARNING, "engine",
		            "install kvyard again, with its engine",
		            "there is no %s, so only other engines can run here", path);
	else if (!resources_check_llama_server(&doctor->call->settings, path, &error))
		doctor_note(doctor, FINDING_WARNING, "engine",
		            "put a llama-server on PATH, or give one as --llama-server",
		            "only other engines can run here: %s", error.message);
	else
		try_engine(doctor, path, host_has_gpu);
	free(path);
}

static void check_nats_server(struct doctor *doctor)
{
	struct nats_program program;
	struct error error;

	if (nats_program_find(&program, doctor->call->settings.nats_server, &error))
		doctor_note_nats_version(doctor, program.path, program.version);
	else
		doctor_note(doctor, FINDING_WARNING, "nats-server", NULL,
		            "`kvyard up` cannot run here: %s", error.message);
	free(program.path);
}

static void check_space(struct doctor *doctor, const char *directory, const struct statfs *system)
{
	uint64_t budget = doctor->call->settings.disk_budget;
	uint64_t spare = (uint64_t)system->f_bavail * system->f_frsize;
	enum finding finding = FINDING_WARNING;
	const char *fix = NULL;

	if (system->f_blocks && spare < MIN_FREE_DISK) {
		finding = FINDING_PROBLEM;
		fix = "free some space, or choose another --dir";
	} else if (budget && system->f_namelen < BLOCK_NAME_LENGTH) {
		finding = FINDING_PROBLEM;
		fix = "choose a --dir on a file system that allows names of 255 bytes";
	} else if (system->f_type == TMPFS_MAGIC || system->f_type == RAMFS_MAGIC) {
		fix = "choose a --dir on a disk: this one takes RAM, and a reboot empties it";
	} else if (spare < budget) {
		fix = "lower --disk-budget, unless blocks already fill it: checkpoints need room "
		      "too";
	} else {
		finding = FINDING_OK;
	}
	doctor_note(doctor, finding, "disk", fix, "%s has %s free, and blocks may take %s",
	            directory, format_size(spare).text, format_size(budget).text);
}

static void check_disk(struct doctor *doctor)
{
	const struct settings *settings = &doctor->call->settings;
	bool chosen = settings->join || (settings->dir && *settings->dir);
	char *directory = chosen ? member_directory(settings) : xstrdup(".");
	char *path = xstrdup(directory);
	char *nearest = path;
	struct statfs system;

	/* What does not exist yet would be made in the nearest directory that does. */
	while (access(nearest, F_OK) != 0 && errno == ENOENT && nearest[1])
		nearest = dirname(nearest);

	char *inside = xformat("%s/.", nearest);

	if (access(inside, W_OK | X_OK) == 0 && statfs(inside, &system) == 0)
		check_space(doctor, directory, &system);
	else
		doctor_note(doctor, chosen ? FINDING_PROBLEM : FINDING_WARNING, "disk",
		            "give --dir a directory that this user can write to",
		            "cannot keep state in %s: %s", directory, strerror(errno));
	free(inside);
	free(path);
	free(directory);
}

static void check_limits(struct doctor *doctor)
{
	struct rlimit files, file_size, addresses;

	getrlimit(RLIMIT_NOFILE, &files);
	getrlimit(RLIMIT_FSIZE, &file_size);
	getrlimit(RLIMIT_AS, &addresses);
	/* A member raises its own soft limit. */
	bool few = files.rlim_max < ENOUGH_DESCRIPTORS;
	doctor_note(doctor, few ? FINDING_WARNING : FINDING_OK, "limits",
	            few ? "raise the hard limit to 8192 or more (ulimit -Hn, LimitNOFILE=)" : NULL,
	            "a process may have %llu open files", (unsigned long long)files.rlim_max);
	if (file_size.rlim_cur != RLIM_INFINITY)
		doctor_note(doctor, FINDING_WARNING, "limits",
		            "lift the limit (ulimit -f, LimitFSIZE=)",
		            "no file of a checkpoint can be larger than %s",
		            format_size(file_size.rlim_cur).text);
	if (addresses.rlim_cur != RLIM_INFINITY)
		doctor_note(doctor, FINDING_WARNING, "limits",
		            "lift the limit (ulimit -v, LimitAS=)",
		            "a process may map %s, and CUDA and engines map far more than they use",
		            format_size(addresses.rlim_cur).text);
}

static void check_worker(struct doctor *doctor)
{
	struct resources *resources = xcalloc(1, sizeof(*resources));
	const char *node = doctor->join ? doctor->join->name : NULL;
	struct error error;

	if (resources_find(resources, &doctor->call->settings, node, ram_measure(""), &error)) {
		char *labels = words_join(resources->labels.items, resources->labels.count, ",");

		doctor_note(doctor, FINDING_OK, "labels", NULL, "%s", labels);
		free(labels);
		check_gpus(doctor, resources);
		check_memory(doctor, resources);
	} else {
		doctor_note(doctor, FINDING_PROBLEM, "settings", NULL, "%s", error.message);
	}
	check_engine(doctor, resources->device_count > 0);
	resources_finish(resources);
	free(resources);
}

void doctor_check_host(struct doctor *doctor)
{
	if (!doctor->join || strcmp(doctor->join->name, JOIN_FRONTEND) != 0)
		check_worker(doctor);
	if (!doctor->call->settings.join)
		check_nats_server(doctor);
	check_disk(doctor);
	check_limits(doctor);
}
