#include "base/host.h"
#include "base/file.h"
#include "base/units.h"

#include <sched.h>
#include <string.h>
#include <sys/param.h>

#define USUAL_CPUS 4 /* when the affinity mask cannot be read */

/* Never NULL: what cannot be read is empty. */
static char *read_text(const char *root, const char *path)
{
	char *whole = xformat("%s%s", root, path);
	char *text = file_read(whole, MIB, NULL, &(struct error){""});

	free(whole);
	return text ? text : xstrdup("");
}

static uint64_t read_kibibytes(const char *table, const char *key)
{
	const char *line = strstr(table, key);

	return line ? strtoull(line + strlen(key), NULL, 10) * KIB : 0;
}

/* Of memory.max; UINT64_MAX for "max". */
static uint64_t parse_bytes(const char *text)
{
	uint64_t bytes = strtoull(text, NULL, 10);

	return bytes ? bytes : UINT64_MAX;
}

/* Of cpu.max, which is "QUOTA PERIOD" or "max PERIOD". */
static uint64_t parse_cores(const char *text)
{
	char *rest;
	uint64_t quota = strtoull(text, &rest, 10);
	uint64_t period = strtoull(rest, NULL, 10);

	return quota && period ? quota / period : UINT64_MAX;
}

/* A group of cgroup v2 is also held to the limits of those above it. */
static uint64_t group_limit(const char *root, const char *file, uint64_t (*parse)(const char *text))
{
	char *groups = read_text(root, "/proc/self/cgroup");
	char *group = strstr(groups, "0::/");
	uint64_t limit = UINT64_MAX;

	if (group)
		group[strcspn(group, "\n")] = '\0';
	while (group) {
		char *path = xformat("/sys/fs/cgroup%s/%s", group + strlen("0::"), file);
		char *text = read_text(root, path);
		char *slash = strrchr(group, '/');

		limit = MIN(limit, parse(text));
		if (slash)
			*slash = '\0';
		else
			group = NULL;
		free(text);
		free(path);
	}
	free(groups);
	return limit;
}

struct ram ram_measure(const char *root)
{
	char *table = read_text(root, "/proc/meminfo");
	uint64_t limit = group_limit(root, "memory.max", parse_bytes);
	uint64_t total = read_kibibytes(table, "MemTotal:");
	uint64_t available = read_kibibytes(table, "MemAvailable:");

	free(table);
	return (struct ram){MIN(total, limit), MIN(available, limit)};
}

unsigned cores_measure(const char *root)
{
	cpu_set_t allowed;
	bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
	uint64_t count = known ? (uint64_t)CPU_COUNT(&allowed) : USUAL_CPUS;
	uint64_t limit = group_limit(root, "cpu.max", parse_cores);
	char *smt = read_text(root, "/sys/devices/system/cpu/smt/active");

	if (*smt == '1')
		count = (count + 1) / 2;
	free(smt);
	return (unsigned)MAX(MIN(count, limit), 1);
}
