#include "llama/locate.h"
#include "base/program.h"

#include <string.h>
#include <unistd.h>

#define SERVER "llama-server"
#define HOOK "kvyard-llama-hook.so"

static char *find_on_path(const char *name)
{
	return program_find_on(getenv("PATH"), name);
}

static char *find_installed(const char *name, int mode)
{
	return file_find_installed(LIBRARIES_FROM_PROGRAMS, name, mode);
}

static char *find_chosen(const char *setting, struct error *error)
{
	char *found = !strchr(setting, '/')           ? find_on_path(setting)
	              : file_is_usable(setting, X_OK) ? xstrdup(setting)
	                                              : file_find_in(setting, SERVER, X_OK);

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
