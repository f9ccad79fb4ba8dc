/* The result of a scan. */
#pragma once

#include "checkpoint/disk.h"
#include "checkpoint/scan.h"

struct listed_file {
	char *name;     /* once staged */
	char *shown;    /* as the operator knows it */
	char *location; /* with every link resolved */
	dev_t device;
	struct stamp stamp;
	char **aliases; /* its other names, sorted */
	size_t alias_count;
};

struct checkpoint_listing {
	struct listed_file *files; /* each once, sorted by name */
	size_t count;
	char **entries; /* one for each path */
	char **origins; /* what each of those stands for here */
	size_t entry_count;
	uint64_t bytes;
};

/* Whether or not it succeeds, the listing needs listing_finish(). */
bool listing_scan(struct checkpoint_listing *listing, const struct checkpoint_paths *paths,
                  struct error *error);
void listing_finish(struct checkpoint_listing *listing);
