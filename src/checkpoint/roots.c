#include "checkpoint/roots.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

void roots_init(struct model_roots *roots, const char *setting)
{
	*roots = (struct model_roots){0};
	if (!setting || !*setting)
		return;
	roots->setting = setting;
	char *copy = xstrdup(setting);
	for (char *rest = copy, *item; (item = strsep(&rest, ":"));) {
		char *directory = realpath(text_trim(item), NULL);

		if (!directory)
			continue;
		roots->directories =
			xreallocarray(roots->directories, roots->count + 1, sizeof(char *));
		roots->directories[roots->count++] = directory;
	}
	free(copy);
}

void roots_finish(struct model_roots *roots)
{
	for (size_t i = 0; i < roots->count; i++)
		free(roots->directories[i]);
	free(roots->directories);
}

char *roots_locate(const struct model_roots *roots, const char *path)
{
	for (size_t i = 0; *path != '/' && i < roots->count; i++) {
		char *candidate = xformat("%s/%s", roots->directories[i], path);
		struct stat status;

		if (lstat(candidate, &status) == 0)
			return candidate;
		free(candidate);
	}
	return xstrdup(path);
}

static bool confines(const struct model_roots *roots, const char *location)
{
	for (size_t i = 0; i < roots->count; i++) {
		const char *root = roots->directories[i];
		size_t length = root[1] ? strlen(root) : 0;

		if (strncmp(root, location, length) == 0 &&
		    (location[length] == '/' || !location[length]))
			return true;
	}
	return !roots->setting;
}

static void explain_unresolved(const char *path, int cause, struct error *error)
{
	struct stat status;

	if (cause == ELOOP)
		error_format(error, "%s is a symlink loop", path);
	else if (cause == ENOENT && lstat(path, &status) == 0)
		error_format(error, "%s is a dangling symlink: its target does not exist", path);
	else if (cause == ENOENT)
		error_format(error, "%s does not exist", path);
	else
		error_format(error, "cannot read %s: %s", path, strerror(cause));
}

char *roots_resolve(const struct model_roots *roots, const char *path, struct error *error)
{
	char *location = realpath(path, NULL);

	if (!location) {
		explain_unresolved(path, errno, error);
		return NULL;
	}
	if (confines(roots, location))
		return location;
	error_format(error,
	             "%s%s%s is outside the model roots (%s); move it there, or add its directory "
	             "to KVYARD_MODEL_ROOTS",
	             path, strcmp(path, location) ? " -> " : "",
	             strcmp(path, location) ? location : "", roots->setting);
	free(location);
	return NULL;
}
