/* Finds programs, and the files that are installed with this one. Paths are for the caller to free.
 */
#pragma once

#include <stdbool.h>

/* A regular file for which access() allows the mode. */
bool file_is_usable(const char *path, int mode);
/* These three return NULL where there is no usable file. */
char *file_find_in(const char *directory, const char *name, int mode);
/* list is like PATH, and may be NULL. Its relative directories are passed over. */
char *program_find_on(const char *list, const char *name);
/* Beside this program, as in a build directory, or else in `installed`, relative to there. */
char *file_find_installed(const char *installed, const char *name, int mode);
