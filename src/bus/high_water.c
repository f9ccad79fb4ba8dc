#include "bus/high_water.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* The file is one line: this, the cluster's digest, a space and the revision. */
#define FORMAT "kvyard_high_water 1 "
#define MAX_FILE 256

static char *start_of_line(const char *cluster)
{
	char *hex = text_hex(digest_of(cluster, strlen(cluster)).bytes, DIGEST_SIZE);
	char *start = xformat(FORMAT "%s ", hex);

	free(hex);
	return start;
}

static bool parse(const char *text, const char *cluster, uint64_t *revision)
{
	char *start = start_of_line(cluster);
	size_t length = strlen(start);
	bool ours = strncmp(text, start, length) == 0;
	char *end;

	free(start);
	if (strncmp(text, FORMAT, strlen(FORMAT)) != 0 || strlen(text) <= length)
		return false;
	uint64_t number = strtoull(text + length, &end, 10);
	*revision = ours ? number : 0;
	return strcmp(end, "\n") == 0;
}

bool high_water_load(const char *directory, const char *cluster, uint64_t *revision,
                     struct error *error)
{
	char *path = xformat("%s/" HIGH_WATER_FILE, directory);
	bool loaded = access(path, F_OK) != 0 && errno == ENOENT;
	char *text = loaded ? NULL : file_read(path, MAX_FILE, NULL, error);

	*revision = 0;
	if (text)
		loaded = parse(text, cluster, revision) ||
		         fail(error, "%s is damaged, or from a newer kvyard; delete it", path);
	free(text);
	free(path);
	return loaded;
}

bool high_water_save(const char *directory, const char *cluster, uint64_t revision,
                     struct error *error)
{
	char *path = xformat("%s/" HIGH_WATER_FILE, directory);
	char *start = start_of_line(cluster);
	char *line = xformat("%s%" PRIu64 "\n", start, revision);
	bool saved = file_replace(path, line, strlen(line), error);

	free(line);
	free(start);
	free(path);
	return saved;
}
