/* The file that `export` writes and `apply` reads. */
#pragma once

#include "cli/entry.h"

#define CLUSTER_FILE_VERSION 1

struct file_entry {
	json_t *entry;
	size_t line;
	json_t *lines; /* of each of its keys */
};

struct file_section {
	bool is_present;
	struct file_entry *entries; /* whose names differ, in any letter case */
	size_t count;
};

struct cluster_file {
	struct file_section tenants, models;
};

/* Looks at nothing but the data. Needs cluster_file_finish() even when it fails. */
bool cluster_file_parse(struct cluster_file *file, const char *data, size_t size,
                        struct error *error);
void cluster_file_finish(struct cluster_file *file);

/* Puts the entry, and the line of the key that the message seems to be about, before it. False. */
bool file_entry_blame(const struct entry_kind *kind, const struct file_entry *entry,
                      struct error *error);
