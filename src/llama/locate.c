#include "llama/locate.h"
#include "base/file.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SERVER "llama-server"
#define HOOK "kvyard-llama-hook.so"

static bool is_usable(const char *path, int mode)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, mode) == 0;
}

static char *find_in(const char *directory, const char *name, int mode)
{
	char *path = xformat("%s/%s", directory, name);

	if (is_usable(path, mode))
		return path;
	free(path);
	return NULL;
}

static char *find_on_path(const char *name)
{
	const char *variable = getenv("PATH");
	char *list = xstrdup(variable ? variable : "");
	char *rest = list;
	char *found = NULL;

	for (const char *directory; !found && (directory = strsep(&rest, ":"));)
		if (*directory == '/')
			found = find_in(directory, name, X_OK);
	free(list);
	return found;
}

/* Beside this program in a build directory, or else in an installation's own library directory. */
static char *find_installed(const char *name, int mode)
{
	char *self = program_path();
	const char *programs = dirname(self);
	char *libraries = xformat("%s/%s", programs, LIBRARIES_FROM_PROGRAMS);
	char *found = find_in(programs, name, mode);

	if (!found)
		found = find_in(libraries, name, mode);
	free(libraries);
	free(self);
	return found;
}

static char *find_chosen(const char *setting, struct error *error)
{
	char *found = !strchr(setting, '/')      ? find_on_path(setting)
	              : is_usable(setting, X_OK) ? xstrdup(setting)
	                                         : find_in(setting, SERVER, X_OK);

	if (!found)
		error_format(error, "--llama-server (KVYARD_LLAMA_SERVER): there is no program %s",
		             setting);
	return found;
}

char *llama_server_locate(const char *setting, struct error *error)
{
	if (setting && *setting)
		return find_chosen(setting, error);
	char *found = find_on_path(SERVER);

	if (!found)
		found = find_installed("llama.cpp/" SERVER, X_OK);
	if (!found)
		error_format(error, "there is no " SERVER " on PATH or installed with kvyard; "
		                    "install one, or name it in KVYARD_LLAMA_SERVER");
	return found;
}

char *llama_hook_locate(struct error *error)
{
	char *found = find_installed(HOOK, R_OK);

	if (!found)
		error_format(error, HOOK " is missing from this installation");
	return found;
}
