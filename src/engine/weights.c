#include "engine/weights.h"

#include <fnmatch.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define SHARD_COUNT "-of-[0-9][0-9][0-9][0-9][0-9].gguf"
#define CONVERT "the built-in engine reads only GGUF: convert it, or serve it with --exec"

static bool is_named(const char *pattern, const char *name)
{
	return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

/* Not a later shard, a vision projector or a hidden file. */
static bool starts_a_model(const char *name)
{
	if (is_named("*" SHARD_COUNT, name) && !is_named("*-00001" SHARD_COUNT, name))
		return false;
	return is_named("[!.]*.gguf", name) && !is_named("mmproj*", name);
}

static bool check_magic(const char *path, struct error *error)
{
	char magic[4] = "";
	FILE *file = fopen(path, "re");

	if (!file)
		return fail(error, "cannot open %s: %m", path);
	size_t size = fread(magic, 1, sizeof(magic), file);
	fclose(file);
	if (size == sizeof(magic) && memcmp(magic, "GGUF", sizeof(magic)) == 0)
		return true;
	if (is_named("*.safetensors", path))
		return fail(error, "%s is safetensors, and " CONVERT, path);
	return fail(error, "%s is not a GGUF file", path);
}

static char *search(const char *directory, struct error *error)
{
	char *roots[] = {(char *)directory, NULL};
	FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, NULL);
	char *models[2] = {0};
	size_t count = 0;
	bool safetensors = false;

	if (!walk) {
		error_format(error, "cannot read %s: %m", directory);
		return NULL;
	}
	for (FTSENT *entry; count < COUNT_OF(models) && (entry = fts_read(walk));) {
		safetensors |= is_named("*.safetensors", entry->fts_name);
		if (entry->fts_info == FTS_F && starts_a_model(entry->fts_name))
			models[count++] = xstrdup(entry->fts_path);
	}
	fts_close(walk);
	if (count == 1)
		return models[0];
	if (count > 1)
		error_format(error, "there is more than one model (%s, %s): name one file",
		             models[0], models[1]);
	else if (safetensors)
		error_format(error, "%s holds safetensors, and " CONVERT, directory);
	else
		error_format(error, "%s holds no .gguf model", directory);
	free(models[0]);
	free(models[1]);
	return NULL;
}

char *weights_locate(const char *path, struct error *error)
{
	struct stat status;
	bool directory = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
	char *file = directory ? search(path, error) : xstrdup(path);

	if (file && check_magic(file, error))
		return file;
	free(file);
	return NULL;
}
