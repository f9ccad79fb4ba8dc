#include "base/host.h"
#include "base/file.h"
#include "base/units.h"

#include <sched.h>
#include <string.h>
#include <sys/param.h>

#define USUAL_CPUS 4 /* when the affinity mask cannot be read */
#define MAX_CPU_NAME 100

/* Never NULL: what cannot be read is empty. */
static char *read_text(const char *root, const char *path)
{
	char *whole = xformat("%s%s", root, path);
	char *text = file_read(whole, MIB, NULL, &(struct error){""});

	free(whole);
	return text ? text : xstrdup("");
}

static uint64_t read_number(const char *table, const char *key)
{
	const char *line = strstr(table, key);

	return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

static char *read_group_file(const char *group, const char *file)
{
	char *path = xformat("/%s", file);
	char *text = read_text(group, path);

	free(path);
	return text;
}

/* The next three give UINT64_MAX for a group with no limit. */
static uint64_t group_memory(const char *group)
{
	char *text = read_group_file(group, "memory.max");
	uint64_t bytes = strtoull(text, NULL, 10);

	free(text);
	return bytes ? bytes : UINT64_MAX;
}

static uint64_t group_available(const char *group)
{
	uint64_t limit = group_memory(group);

	if (limit == UINT64_MAX)
		return limit;
	char *current = read_group_file(group, "memory.current");
	char *table = read_group_file(group, "memory.stat");
	uint64_t used = strtoull(current, NULL, 10);
	uint64_t cache =
		read_number(table, "\nactive_file ") + read_number(table, "\ninactive_file ");

	free(table);
	free(current);
	used -= MIN(used, cache);
	return limit - MIN(limit, used);
}

/* cpu.max is "QUOTA PERIOD" or "max PERIOD". */
static uint64_t group_cores(const char *group)
{
	char *text = read_group_file(group, "cpu.max"), *rest;
	uint64_t quota = strtoull(text, &rest, 10);
	uint64_t period = strtoull(rest, NULL, 10);

	free(text);
	return quota && period ? quota / period : UINT64_MAX;
}

/* A group of cgroup v2 is also held to the limits of those above it. */
static uint64_t group_limit(const char *root, uint64_t (*read)(const char *group))
{
	char *groups = read_text(root, "/proc/self/cgroup");
	char *group = strstr(groups, "0::/");
	uint64_t limit = UINT64_MAX;

	if (group)
		group[strcspn(group, "\n")] = '\0';
	while (group) {
		char *directory = xformat("%s/sys/fs/cgroup%s", root, group + strlen("0::"));
		uint64_t own = read(directory);
		char *slash = strrchr(group, '/');

		limit = MIN(limit, own);
		if (slash)
			*slash = '\0';
		else
			group = NULL;
		free(directory);
	}
	free(groups);
	return limit;
}

struct ram ram_measure(const char *root)
{
	char *table = read_text(root, "/proc/meminfo");
	uint64_t limit = group_limit(root, group_memory);
	uint64_t left = limit == UINT64_MAX ? limit : group_limit(root, group_available);
	uint64_t total = read_number(table, "MemTotal:") * KIB;
	uint64_t available = read_number(table, "MemAvailable:") * KIB;

	free(table);
	return (struct ram){MIN(total, limit), MIN(available, left)};
}

char *cpu_name_read(const char *root)
{
	char *table = read_text(root, "/proc/cpuinfo");
	const char *line = strstr(table, "model name");

	line = line ? line : strstr(table, "CPU part");
	line = line ? line + strcspn(line, ":\n") : "";
	line += strspn(line, ": ");
	char *name = xformat("%.*s", (int)MIN(strcspn(line, "\n"), MAX_CPU_NAME), line);
	free(table);
	return name;
}

unsigned cores_measure(const char *root)
{
	cpu_set_t allowed;
	bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
	uint64_t count = known ? (uint64_t)CPU_COUNT(&allowed) : USUAL_CPUS;
	uint64_t limit = group_limit(root, group_cores);
	char *smt = read_text(root, "/sys/devices/system/cpu/smt/active");

	if (*smt == '1')
		count = (count + 1) / 2;
	free(smt);
	return (unsigned)MAX(MIN(count, limit), 1);
}
