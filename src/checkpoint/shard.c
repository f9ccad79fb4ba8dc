#include "checkpoint/shard.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SUFFIX_LENGTH (sizeof("-00001-of-00002.gguf") - 1)

struct shard_place {
	unsigned number, count;
};

static struct shard_place parse(const char *name)
{
	size_t length = strlen(name);

	if (length < SUFFIX_LENGTH)
		return (struct shard_place){0};
	const char *suffix = name + length - SUFFIX_LENGTH;
	if (suffix[0] != '-' || strspn(suffix + 1, "0123456789") != 5 ||
	    strncasecmp(suffix + 6, "-of-", 4) != 0 || strspn(suffix + 10, "0123456789") != 5 ||
	    strcasecmp(suffix + 15, ".gguf") != 0)
		return (struct shard_place){0};
	const struct shard_place place = {(unsigned)strtoul(suffix + 1, NULL, 10),
	                                  (unsigned)strtoul(suffix + 10, NULL, 10)};
	return place.number >= 1 && place.number <= place.count ? place : (struct shard_place){0};
}

unsigned shard_count(const char *name)
{
	return parse(name).count;
}

unsigned shard_number(const char *name)
{
	return parse(name).number;
}

char *shard_name(const char *name, unsigned number)
{
	if (!shard_count(name))
		return xstrdup(name);
	int stem = (int)(strlen(name) - SUFFIX_LENGTH);
	return xformat("%.*s-%05u%s", stem, name, number, name + stem + 6);
}
