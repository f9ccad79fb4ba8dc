#include "bus/server_version.h"
#include "base/memory.h"

#include <string.h>

#define DIGITS "0123456789"
#define MAX_DIGITS 6
#define WRITES_ANYWHERE "lets a worker write to any subject, and so damage records (CVE-2026-33249)"

static const struct flawed_versions {
	struct server_version first, fixed;
	const char *flaw;
} flawed[] = {
	{{0, 0, 0}, {2, 9, 0}, "is too old for kvyard"},
	{{2, 9, 0},
         {2, 10, 0},
         "does not sync changes to disk before it acknowledges them, so a power cut can lose some"},
	{{2, 11, 0}, {2, 11, 15}, WRITES_ANYWHERE},
	{{2, 12, 0}, {2, 12, 6}, WRITES_ANYWHERE},
};

static bool read_number(const char **text, unsigned *number)
{
	size_t length = strspn(*text, DIGITS);

	*number = (unsigned)strtoul(*text, NULL, 10);
	*text += length;
	return length > 0 && length <= MAX_DIGITS;
}

bool server_version_parse(const char *text, struct server_version *version)
{
	struct server_version read;

	text += strcspn(text, DIGITS);
	if (!read_number(&text, &read.major) || *text++ != '.' ||
	    !read_number(&text, &read.minor) || *text++ != '.' || !read_number(&text, &read.patch))
		return false;
	*version = read;
	return true;
}

bool server_version_is_before(struct server_version version, struct server_version other)
{
	if (version.major != other.major)
		return version.major < other.major;
	if (version.minor != other.minor)
		return version.minor < other.minor;
	return version.patch < other.patch;
}

bool server_version_can_sync(struct server_version version)
{
	return !server_version_is_before(version, (struct server_version){2, 10, 0});
}

const char *server_version_flaw(struct server_version version)
{
	for (const struct flawed_versions *each = flawed; each < flawed + COUNT_OF(flawed); each++)
		if (!server_version_is_before(version, each->first) &&
		    server_version_is_before(version, each->fixed))
			return each->flaw;
	return NULL;
}
