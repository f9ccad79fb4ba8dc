#include "worker/blocks/budgets.h"
#include "base/descriptors.h"
#include "base/host.h"
#include "base/log.h"
#include "base/units.h"

#include <inttypes.h>
#include <sys/statvfs.h>

static void check_ram(const struct settings *settings)
{
	uint64_t total = ram_measure("").total;

	if (total && settings->ram_budget > total)
		log_warn(
			"--ram-budget (KVYARD_RAM_BUDGET) is %s, but the host or its control group "
			"has %s of memory; lower it, or the worker will be killed as blocks fill "
			"that",
			format_size(settings->ram_budget).text, format_size(total).text);
	else if (total && settings->model_memory > total - settings->ram_budget)
		log_warn("--ram-budget and --model-memory are %s and %s, but the host or its "
		         "control group has %s of memory; lower one of them",
		         format_size(settings->ram_budget).text,
		         format_size(settings->model_memory).text, format_size(total).text);
}

static void check_disk(const struct settings *settings, const char *directory)
{
	struct statvfs space;
	bool known = statvfs(directory, &space) == 0 || statvfs(settings->dir, &space) == 0;
	uint64_t total = known ? (uint64_t)space.f_blocks * space.f_frsize : 0;

	if (total && settings->disk_budget > total)
		log_warn("--disk-budget (KVYARD_DISK_BUDGET) is %s, but the file system of %s has "
		         "%s; "
		         "blocks will take what is free there",
		         format_size(settings->disk_budget).text, directory,
		         format_size(total).text);
}

void block_budgets_check(const struct settings *settings, const char *directory)
{
	check_ram(settings);
	check_disk(settings, directory);
	if (descriptor_limit() < ENOUGH_DESCRIPTORS)
		log_warn("the limit of %" PRIu64 " open files bounds this worker's connections and "
		         "requests; " DESCRIPTORS_REMEDY " to %d or more",
		         descriptor_limit(), ENOUGH_DESCRIPTORS);
}
