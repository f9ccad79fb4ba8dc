#include "files.h"
#include "base/file.h"
#include "checkpoint/disk.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char *scratch;

void scratch_enter(void)
{
	scratch = xformat("%s/kvyard-checkpoint-XXXXXX", P_tmpdir);
	cr_assert(mkdtemp(scratch) && chdir(scratch) == 0);
}

void scratch_leave(void)
{
	directory_remove(scratch);
	free(scratch);
}

static void create_parents(const char *path)
{
	char *copy = xstrdup(path);
	struct error error;

	cr_assert(directory_create(dirname(copy), &error), "%s", error.message);
	free(copy);
}

void write_sparse(const char *path, uint64_t size)
{
	create_parents(path);
	int fd = disk_open(path, O_WRONLY | O_CREAT | O_TRUNC);
	cr_assert(fd >= 0 && ftruncate(fd, (off_t)size) == 0, "%s", path);
	close(fd);
}

static void write_at(const char *path, uint64_t offset, const void *data, size_t size)
{
	int fd = disk_open(path, O_WRONLY);

	cr_assert(fd >= 0 && disk_write(fd, data, size, offset), "%s", path);
	close(fd);
}

void overwrite(const char *path, uint64_t offset, const char *text)
{
	write_at(path, offset, text, strlen(text));
}

void overwrite_quietly(const char *path, uint64_t offset, const char *text)
{
	struct stat before;

	cr_assert_eq(stat(path, &before), 0);
	overwrite(path, offset, text);
	cr_assert_eq(
		utimensat(AT_FDCWD, path, (struct timespec[]){before.st_atim, before.st_mtim}, 0),
		0);
}

void write_text(const char *path, const char *text)
{
	write_sparse(path, 0);
	overwrite(path, 0, text);
}

uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return *state >> 24;
}

void write_noise(const char *path, uint64_t size, uint64_t seed)
{
	uint64_t *words = xcalloc(CHUNK_BYTES, 1);

	write_sparse(path, size);
	for (uint64_t offset = 0; offset < size; offset += CHUNK_BYTES) {
		for (size_t i = 0; i < CHUNK_BYTES / sizeof(*words); i += 61)
			words[i] = next_random(&seed);
		write_at(path, offset, words,
		         size - offset < CHUNK_BYTES ? size - offset : CHUNK_BYTES);
	}
	free(words);
}

void write_link(const char *path, const char *target)
{
	create_parents(path);
	cr_assert_eq(symlink(target, path), 0);
}

void assert_same_bytes(const char *left, const char *right)
{
	struct error error;
	struct stat status;
	size_t size;

	cr_assert_eq(stat(left, &status), 0, "%s", left);
	char *expected = file_read(left, (size_t)status.st_size, NULL, &error);
	char *actual = file_read(right, (size_t)status.st_size, &size, &error);
	cr_assert(expected && actual, "%s", error.message);
	cr_assert(size == (size_t)status.st_size && memcmp(expected, actual, size) == 0,
	          "%s differs from %s", right, left);
	free(expected);
	free(actual);
}

uint64_t bytes_read(void)
{
	struct error error;
	char *counters = file_read("/proc/self/io", 4096, NULL, &error);

	if (!counters)
		cr_skip_test("this kernel does not count a process's reads");
	uint64_t bytes = strtoull(counters + strlen("rchar: "), NULL, 10);
	free(counters);
	return bytes;
}

struct source *must_open(const struct checkpoint_paths *paths)
{
	struct error error;
	struct source *source = source_open(paths, "hashes", NULL, &error);

	cr_assert(source, "%s", error.message);
	return source;
}
