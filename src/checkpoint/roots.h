/* The directories that models must lie under. */
#pragma once

#include "base/error.h"

struct model_roots {
	const char *setting; /* NULL when nothing is confined */
	char **directories;  /* those that exist, with links resolved */
	size_t count;
};

/* setting holds directories separated by colons, and must outlive the roots. It may be NULL. */
void roots_init(struct model_roots *roots, const char *setting);
void roots_finish(struct model_roots *roots);

/* A relative path under the first root that has it, else the path itself; the caller frees it. */
char *roots_locate(const struct model_roots *roots, const char *path);
/* The path with every link resolved, for the caller to free; NULL unless it is under a root. */
char *roots_resolve(const struct model_roots *roots, const char *path, struct error *error);
