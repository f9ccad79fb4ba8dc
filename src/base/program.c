#include "base/program.h"
#include "base/file.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_is_usable(const char *path, int mode)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, mode) == 0;
}

char *file_find_in(const char *directory, const char *name, int mode)
{
	char *path = xformat("%s/%s", directory, name);

	if (file_is_usable(path, mode))
		return path;
	free(path);
	return NULL;
}

char *program_find_on(const char *list, const char *name)
{
	char *copy = xstrdup(list ? list : "");
	char *rest = copy;
	char *found = NULL;

	for (const char *directory; !found && (directory = strsep(&rest, ":"));)
		if (*directory == '/')
			found = file_find_in(directory, name, X_OK);
	free(copy);
	return found;
}

char *file_find_installed(const char *installed, const char *name, int mode)
{
	char *self = program_path();
	const char *programs = dirname(self);
	char *directory = xformat("%s/%s", programs, installed);
	char *found = file_find_in(programs, name, mode);

	if (!found)
		found = file_find_in(directory, name, mode);
	free(directory);
	free(self);
	return found;
}
