/*
 * Linked into kvyard-shifted: a scan of files that are used in place hangs while $GATES/hung
 * exists, and leaves $GATES/scanning to say that it has begun.
 */
#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/staging.h"

#include <unistd.h>

bool __real_staging_is_intact(const struct staging *staging, struct error *error);
bool __wrap_staging_is_intact(const struct staging *staging, struct error *error);

bool __wrap_staging_is_intact(const struct staging *staging, struct error *error)
{
	const char *gates = getenv("GATES");
	char *hung = xformat("%s/hung", gates ? gates : "/nonexistent");
	char *scanning = xformat("%s/scanning", gates ? gates : "/nonexistent");

	if (access(hung, F_OK) == 0)
		file_replace(scanning, "", 0, error);
	while (access(hung, F_OK) == 0)
		usleep(20000);
	free(hung);
	free(scanning);
	return __real_staging_is_intact(staging, error);
}
