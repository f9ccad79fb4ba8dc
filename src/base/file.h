#pragma once

#include "base/error.h"

#include <stdio.h>

/* The whole file with a NUL after it, for the caller to free. size may be NULL. */
char *file_read(const char *path, size_t limit, size_t *size, struct error *error);
/* The same for one that is open. name is for errors. */
char *file_read_stream(FILE *file, const char *name, size_t limit, size_t *size,
                       struct error *error);
/* Atomic and durable. Only the owner can read the result. */
bool file_replace(const char *path, const void *data, size_t size, struct error *error);
/* For a path from the user: file_replace() would put a file in the place of a pipe or a device. */
bool file_check_replaceable(const char *path, struct error *error);
/* With its parents. Only the owner can enter what is created. */
bool directory_create(const char *path, struct error *error);
/* Creates the directory and keeps other processes out of it until the descriptor closes; or -1. */
int directory_lock(const char *path, struct error *error);
/* Everything below path and path itself, without following links. */
void directory_remove(const char *path);
/* The running program's path, for the caller to free. */
char *program_path(void);
