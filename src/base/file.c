#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

char *file_read_stream(FILE *file, const char *name, size_t limit, size_t *size,
                       struct error *error)
{
	char *data = xmalloc(limit + 1);
	size_t length = fread(data, 1, limit + 1, file);
	bool whole = true;

	if (ferror(file))
		whole = fail(error, "cannot read %s: %m", name);
	else if (length > limit)
		whole = fail(error, "%s is larger than the limit of %zu bytes", name, limit);
	if (!whole) {
		free(data);
		return NULL;
	}
	data[length] = '\0';
	if (size)
		*size = length;
	return xreallocarray(data, length + 1, 1);
}

char *file_read(const char *path, size_t limit, size_t *size, struct error *error)
{
	FILE *file = fopen(path, "rbe");

	if (!file) {
		error_format(error, "cannot open %s: %m", path);
		return NULL;
	}
	char *data = file_read_stream(file, path, limit, size, error);
	fclose(file);
	return data;
}

static bool sync_parent(const char *path)
{
	char *copy = xstrdup(path);
	int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	free(copy);
	if (fd < 0)
		return false;
	bool synced = fsync(fd) == 0;
	close(fd);
	return synced;
}

bool file_check_replaceable(const char *path, struct error *error)
{
	struct stat status;

	return stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
	       fail(error, "%s is a directory, a pipe or a device; give the name of a file", path);
}

bool file_replace(const char *path, const void *data, size_t size, struct error *error)
{
	char *draft = xformat("%s.XXXXXX", path);
	int fd = mkostemp(draft, O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "wb");
	bool done = file && fwrite(data, 1, size, file) == size && fflush(file) == 0 &&
	            fsync(fd) == 0 && rename(draft, path) == 0 && sync_parent(path);

	if (!done) {
		error_format(error, "cannot write %s: %m", path);
		unlink(draft);
	}
	if (file)
		fclose(file);
	free(draft);
	return done;
}

bool directory_create(const char *path, struct error *error)
{
	char *walked = xformat("%s/", path);
	bool done = true;

	for (char *slash = walked; done && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(walked, 0700) != 0 && errno != EEXIST)
			done = fail(error, "cannot create the directory %s: %m", walked);
		*slash = '/';
	}
	free(walked);
	return done;
}

/* A process that has just been killed takes a moment to let go. */
static bool take_lock(int fd)
{
	for (int attempt = 0; attempt < 50; attempt++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0)
			return true;
		usleep(20000);
	}
	return false;
}

int directory_lock(const char *path, struct error *error)
{
	if (!directory_create(path, error))
		return -1;
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0) {
		error_format(error, "cannot open the directory %s: %m", path);
		return -1;
	}
	if (!take_lock(fd)) {
		error_format(error,
		             "%s is in use by another kvyard; stop it or choose another --dir",
		             path);
		close(fd);
		return -1;
	}
	return fd;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *walk)
{
	remove(path);
	return 0;
}

void directory_remove(const char *path)
{
	nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

char *program_path(void)
{
	char *path = realpath("/proc/self/exe", NULL);

	return path ? path : xstrdup(program_invocation_name);
}
