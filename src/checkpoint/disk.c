#include "checkpoint/disk.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define RECORD_VERSION 1
#define RECORD_HEADER (1 + DIGEST_SIZE)

struct stamp stamp_of(const struct stat *status)
{
	return (struct stamp){status->st_ino,
	                      (uint64_t)status->st_size,
	                      {status->st_mtim.tv_sec, status->st_mtim.tv_nsec},
	                      {status->st_ctim.tv_sec, status->st_ctim.tv_nsec}};
}

bool stamp_equals(const struct stamp *left, const struct stamp *right)
{
	return memcmp(left, right, sizeof(*left)) == 0;
}

bool stamp_equals_but_for_ctime(const struct stamp *left, const struct stamp *right)
{
	return memcmp(left, right, offsetof(struct stamp, changed)) == 0;
}

static bool has_stamp(int fd, const struct stamp *wanted)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return false;
	struct stamp stamp = stamp_of(&status);
	return stamp_equals_but_for_ctime(&stamp, wanted);
}

int extent_open(const struct extent *extent)
{
	int fd = disk_open(extent->path, O_RDONLY);

	if (fd < 0)
		return -1;
	if (extent->stamp.size && !has_stamp(fd, &extent->stamp)) {
		close(fd);
		return -1;
	}
	posix_fadvise(fd, (off_t)extent->offset, (off_t)extent->size, POSIX_FADV_WILLNEED);
	return fd;
}

int disk_open(const char *path, int access)
{
	return open(path, access | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0644);
}

bool disk_read(int fd, void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));

		if (count == 0)
			errno = ENODATA;
		if (count > 0)
			done += (size_t)count;
		else if (errno != EINTR)
			return false;
	}
	return true;
}

bool disk_write(int fd, const void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t count =
			pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));

		if (count >= 0)
			done += (size_t)count;
		else if (errno != EINTR)
			return false;
	}
	return true;
}

void disk_mark_data(int fd, uint64_t size, uint8_t *chunks, uint8_t mark)
{
	for (uint64_t next = 0; next < chunks_in(size);) {
		off_t start = lseek(fd, (off_t)(next * CHUNK_BYTES), SEEK_DATA);

		if (start < 0 ? errno == ENXIO : (uint64_t)start >= size)
			return;
		off_t hole = start < 0 ? -1 : lseek(fd, start, SEEK_HOLE);
		/* What cannot be shown to be a hole counts as data. */
		uint64_t first = start < 0 ? next : (uint64_t)start / CHUNK_BYTES;
		next = chunks_in(hole <= start || (uint64_t)hole > size ? size : (uint64_t)hole);
		memset(chunks + first, mark, next - first);
	}
}

bool record_read(const char *path, void *payload, size_t size)
{
	struct error ignored;
	size_t length;
	char *record = file_read(path, RECORD_HEADER + size, &length, &ignored);
	bool valid = record && length == RECORD_HEADER + size && record[0] == RECORD_VERSION;

	if (valid) {
		struct digest digest = digest_of(record + RECORD_HEADER, size);

		valid = digest_matches(&digest, record + 1, DIGEST_SIZE);
	}
	if (valid)
		memcpy(payload, record + RECORD_HEADER, size);
	free(record);
	return valid;
}

bool record_write(const char *path, const void *payload, size_t size, struct error *error)
{
	uint8_t *record = xmalloc(RECORD_HEADER + size);
	struct digest digest = digest_of(payload, size);

	record[0] = RECORD_VERSION;
	memcpy(record + 1, digest.bytes, DIGEST_SIZE);
	memcpy(record + RECORD_HEADER, payload, size);
	bool written = file_replace(path, record, RECORD_HEADER + size, error);
	free(record);
	return written;
}
