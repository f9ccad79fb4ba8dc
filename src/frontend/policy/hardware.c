#include "frontend/policy/hardware.h"
#include "model/room.h"

#include <math.h>
#include <sys/param.h>

/* The request by whose time hardware is compared. */
#define PROMPT_TOKENS 2000
#define REPLY_TOKENS 200
#define GRADE_FACTOR 1.5
#define MAX_GUESSED_CORES 256

static bool is_same_kind(const Kvy__Resources *one, const Kvy__Resources *other)
{
	if (one->cpus != other->cpus || strcmp(one->cpu_name, other->cpu_name) != 0 ||
	    one->n_gpu_memory != other->n_gpu_memory || one->n_gpu_names != other->n_gpu_names)
		return false;
	for (size_t i = 0; i < one->n_gpu_names; i++)
		if (strcmp(one->gpu_names[i], other->gpu_names[i]) != 0)
			return false;
	/* Cards of one name differ by a few MiB, and an Orin's name does not give its size. */
	for (size_t i = 0; i < one->n_gpu_memory; i++)
		if (one->gpu_memory[i] / GIB != other->gpu_memory[i] / GIB)
			return false;
	return true;
}

/* Any discrete GPU, then any integrated one, then any CPU. Larger GPUs tend to be faster. */
static double guess_speed(const Kvy__Resources *resources, const Kvy__ModelSpec *spec)
{
	double gibibytes = 0;

	if (spec->server && *spec->server->url)
		return 1;
	for (size_t i = 0; i < resources->n_gpu_memory; i++)
		gibibytes = fmax(gibibytes, (double)resources->gpu_memory[i] / GIB);
	if (gibibytes == 0 || strcmp(spec->gpu_layers, "0") == 0)
		return sqrt(MIN(MAX(resources->cpus, 1), MAX_GUESSED_CORES));
	return resources->integrated ? 24 + fmin(gibibytes, 128) / 4 : 84 + 4 * gibibytes;
}

static float usable(float rate)
{
	return isnormal(rate) && rate > 0 ? rate : 0;
}

/* count for a kind that has not been measured. */
static size_t find_kind(const struct hardware_speeds *speeds, const Kvy__Resources *resources)
{
	size_t i = 0;

	while (i < speeds->count && !is_same_kind(speeds->kinds[i].resources, resources))
		i++;
	return i;
}

/* A busy node measures less than its hardware can do, so the best of a kind counts. */
static void add_speed(struct hardware_speeds *speeds, const Kvy__Resources *resources,
                      const Kvy__Speed *speed)
{
	size_t i = find_kind(speeds, resources);

	if (i == MAX_MEASURED_KINDS || usable(speed->prefill) == 0)
		return;
	if (i == speeds->count)
		speeds->kinds[speeds->count++] = (struct measured_kind){.resources = resources};
	speeds->kinds[i].prefill = fmaxf(speeds->kinds[i].prefill, speed->prefill);
	speeds->kinds[i].decode = fmaxf(speeds->kinds[i].decode, usable(speed->decode));
}

static double measured_speed(const struct hardware_speeds *speeds, const struct measured_kind *kind)
{
	double decoding = speeds->knows_decode ? REPLY_TOKENS / (double)kind->decode : 0;

	return 1 / (PROMPT_TOKENS / (double)kind->prefill + decoding);
}

void hardware_speeds_init(struct hardware_speeds *speeds, const struct cluster *cluster,
                          struct model_revision revision)
{
	uint64_t tag = spec_tag(revision.spec_digest);
	double log_sum = 0;

	*speeds = (struct hardware_speeds){.spec = revision.spec, .knows_decode = true};
	NODES_EACH (node, cluster)
		for (size_t i = 0; node->online && i < node->heartbeat->n_speeds; i++)
			if (node->heartbeat->speeds[i]->spec == tag)
				add_speed(speeds, node->heartbeat->resources,
				          node->heartbeat->speeds[i]);
	for (size_t i = 0; i < speeds->count; i++)
		speeds->knows_decode &= speeds->kinds[i].decode > 0;
	for (size_t i = 0; i < speeds->count; i++)
		log_sum += log(measured_speed(speeds, &speeds->kinds[i]) /
		               guess_speed(speeds->kinds[i].resources, revision.spec));
	speeds->scale = exp(log_sum / (double)MAX(speeds->count, 1));
}

unsigned hardware_grade(const struct hardware_speeds *speeds, const struct node *node)
{
	const Kvy__Resources *resources = node->heartbeat->resources;
	size_t i = find_kind(speeds, resources);
	double speed = i < speeds->count ? measured_speed(speeds, &speeds->kinds[i])
	                                 : speeds->scale * guess_speed(resources, speeds->spec);
	double grade = MAX_SPEED_GRADE / 2.0 + log(speed) / log(GRADE_FACTOR);

	return (unsigned)fmin(fmax(grade, 0), MAX_SPEED_GRADE);
}
