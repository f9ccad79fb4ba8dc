#include "worker/engines/health.h"

#include <string.h>

#define BUSY_CPU_SHARE 50 /* more than one part in this many of a core is work, not polling */

void idle_counter_reset(struct idle_counter *idle)
{
	*idle = (struct idle_counter){0};
}

void idle_counter_add(struct idle_counter *idle, kvy_duration cpu_time, kvy_duration period)
{
	bool works = idle->sampled && cpu_time - idle->cpu_time > period / BUSY_CPU_SHARE;

	*idle = (struct idle_counter){works ? 0 : idle->checks + 1, true, cpu_time};
}

Kvy__Replica__Health health_of(unsigned unanswered, const struct idle_counter *idle)
{
	if (unanswered < HEALTH_MISSED_CHECKS)
		return KVY__REPLICA__HEALTH__HEALTHY;
	return idle->checks < HEALTH_MISSED_CHECKS ? KVY__REPLICA__HEALTH__BUSY
	                                           : KVY__REPLICA__HEALTH__SILENT;
}

/* A hosted API may limit the rate of probes, which says nothing against it. */
bool health_accepts(unsigned status)
{
	return status / 100 == 2 || status == 429;
}

bool health_is_probe_line(const char *line, const char *path)
{
	const char *request = strstr(line, "GET ");
	size_t length = strlen(path);

	if (!request)
		return false;
	request += strlen("GET ");
	return strncmp(request, path, length) == 0 && request[length] == ' ' &&
	       strstr(request + length, " 200");
}
