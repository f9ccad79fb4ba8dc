/* Preloaded by the launcher. Left alone, ggml also takes modules from the system's directory and
 * the working one, and those may belong to another version of it. */
#include <dlfcn.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

void ggml_backend_load_all(void);
void ggml_backend_load_all_from_path(const char *directory);

void ggml_backend_load_all(void)
{
	static const char in_this_library;
	Dl_info library;
	char *path = dladdr(&in_this_library, &library) ? strdup(library.dli_fname) : NULL;

	ggml_backend_load_all_from_path(path ? dirname(path) : NULL);
	free(path);
}
