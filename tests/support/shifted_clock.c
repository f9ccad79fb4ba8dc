/* Linked into kvyard-shifted: process PID's clock runs ahead by the seconds in $TEST_CLOCKS/PID. */
#include "base/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

kvy_time __real_clock_now(void);
kvy_time __wrap_clock_now(void);

kvy_time __wrap_clock_now(void)
{
	const char *directory = getenv("TEST_CLOCKS");
	char seconds[32] = "";
	char path[4096];

	snprintf(path, sizeof(path), "%s/%d", directory ? directory : "/nonexistent", getpid());
	FILE *file = fopen(path, "re");
	if (file) {
		if (!fgets(seconds, sizeof(seconds), file))
			seconds[0] = '\0';
		fclose(file);
	}
	return __real_clock_now() + strtoll(seconds, NULL, 10) * SECOND;
}
