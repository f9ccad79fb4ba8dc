/* Files for a test, in a scratch directory that is also its working directory. */
#pragma once

#include "../mentions.h"
#include "checkpoint/manifest.h"
#include "checkpoint/source.h"

#include <criterion/criterion.h>

#define PATHS(...)                                                                                 \
	(&(struct checkpoint_paths){(const char *const[]){__VA_ARGS__},                            \
	                            COUNT_OF(((const char *const[]){__VA_ARGS__})), NULL})
#define SCRATCH_SUITE(name) TestSuite(name, .init = scratch_enter, .fini = scratch_leave)

void scratch_enter(void);
void scratch_leave(void);

/* Each creates the file's parents. */
void write_text(const char *path, const char *text);
/* Bytes that depend on the seed, with no two chunks alike. */
void write_noise(const char *path, uint64_t size, uint64_t seed);
void write_sparse(const char *path, uint64_t size);
void write_link(const char *path, const char *target);
void overwrite(const char *path, uint64_t offset, const char *text);
/* The same, with the mtime put back. */
void overwrite_quietly(const char *path, uint64_t offset, const char *text);

void assert_same_bytes(const char *left, const char *right);
uint64_t next_random(uint64_t *state);
/* What this process has read from files so far. */
uint64_t bytes_read(void);
struct source *must_open(const struct checkpoint_paths *paths);
