#include "store/disk/blockdir.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "block/checksum.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define INCOMING "incoming"
#define CHUNK (256 * KIB)
#define MAX_MARGIN GIB
#define MARGIN_FRACTION 20

struct blockdir {
	char *path;
	int lock;
	int root;
	_Atomic kvy_time quiet_until;
};

/* The two pieces of a file that are not the payload's own whole pages. */
struct record_edges {
	_Alignas(RECORD_ALIGNMENT) uint8_t header[RECORD_ALIGNMENT];
	uint8_t tail[RECORD_ALIGNMENT];
};

uint32_t span_checksum(const struct block_name *name, struct store_span payload)
{
	uint32_t crc = checksum_begin(name);

	for (size_t i = 0; i < payload.count; i++)
		crc = checksum_extend(crc, payload.runs[i].iov_base, payload.runs[i].iov_len);
	return crc;
}

/* Turns errno into a status, and logs it at most once a minute. */
static kvy_status failure(struct blockdir *disk, const char *action)
{
	int code = errno;
	kvy_time now = clock_now();

	if (now >= disk->quiet_until) {
		disk->quiet_until = now + MINUTE;
		log_warn("cannot %s a block in %s: %s", action, disk->path, strerror(code));
	}
	return code == ENOSPC || code == EDQUOT ? KVY_NO_SPACE : KVY_IO_ERROR;
}

struct blockdir *blockdir_open(const char *path, struct error *error)
{
	int lock = directory_lock(path, error);

	if (lock < 0)
		return NULL;

	int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (root < 0) {
		error_format(error, "cannot open %s: %s", path, strerror(errno));
		close(lock);
		return NULL;
	}

	struct blockdir *disk = xmalloc(sizeof(*disk));

	*disk = (struct blockdir){.path = xstrdup(path), .lock = lock, .root = root};
	return disk;
}

void blockdir_close(struct blockdir *disk)
{
	if (!disk)
		return;
	close(disk->root);
	close(disk->lock);
	free(disk->path);
	free(disk);
}

static DIR *open_listing(struct blockdir *disk, const char *name)
{
	int fd = openat(disk->root, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (fd >= 0 && !listing)
		close(fd);
	return listing;
}

static void scan_folder(struct blockdir *disk, const char *name,
                        const struct blockdir_visitor *visitor)
{
	struct block_record record;

	if (!record_parse_folder(name, &record.owner))
		return;
	visitor->folder(visitor->context, &record.owner);
	if (!visitor->file)
		return;

	DIR *listing = open_listing(disk, name);

	if (!listing) {
		failure(disk, "list");
		return;
	}
	for (struct dirent *item; (item = readdir(listing));)
		if (item->d_name[0] != '.' && (!record_parse_file(item->d_name, &record) ||
		                               !visitor->file(visitor->context, &record)))
			unlinkat(dirfd(listing), item->d_name, 0);
	closedir(listing);
}

bool blockdir_scan(struct blockdir *disk, const struct blockdir_visitor *visitor,
                   struct error *error)
{
	DIR *listing = open_listing(disk, ".");

	if (!listing)
		return fail(error, "cannot list %s: %s", disk->path, strerror(errno));
	unlinkat(disk->root, INCOMING, 0);
	for (struct dirent *item; (item = readdir(listing));)
		scan_folder(disk, item->d_name, visitor);
	closedir(listing);
	return true;
}

struct blockdir_space blockdir_measure(struct blockdir *disk)
{
	struct statvfs space;

	/* A file system that states no size will refuse a write by itself. */
	if (fstatvfs(disk->root, &space) != 0 || space.f_blocks == 0)
		return (struct blockdir_space){.free = INT64_MAX};

	uint64_t margin = (uint64_t)space.f_blocks * space.f_frsize / MARGIN_FRACTION;

	return (struct blockdir_space){(uint64_t)space.f_bavail * space.f_frsize,
	                               margin < MAX_MARGIN ? margin : MAX_MARGIN};
}

bool blockdir_is_beside(const struct blockdir *disk, const char *path)
{
	struct stat ours, theirs;

	return fstat(disk->root, &ours) == 0 && stat(path, &theirs) == 0 &&
	       ours.st_dev == theirs.st_dev;
}

/* Moves all the parts, which it uses up. The end of a file reads as ENODATA. */
static bool transfer(int fd, struct iovec *parts, size_t count, bool writing)
{
	while (count) {
		int batch = count < IOV_MAX ? (int)count : IOV_MAX;
		ssize_t moved = writing ? writev(fd, parts, batch) : readv(fd, parts, batch);

		if (moved < 0 && errno == EINTR)
			continue;
		if (moved == 0)
			errno = ENODATA;
		if (moved <= 0)
			return false;
		for (; count && (size_t)moved >= parts->iov_len; count--)
			moved -= (ssize_t)parts++->iov_len;
		if (count)
			*parts = (struct iovec){(uint8_t *)parts->iov_base + moved,
			                        parts->iov_len - moved};
	}
	return true;
}

/*
 * Large files bypass the page cache: the device moves the bytes, and they are not held twice. A
 * last partial page goes through edges, as the rest of it may hold another tenant's old bytes.
 */
static bool transfer_file(int fd, struct store_span payload, struct record_edges *edges,
                          bool writing)
{
	struct record_shape shape = record_shape(payload.size);
	struct iovec *parts = xcalloc(payload.count + 2, sizeof(*parts));
	size_t count = payload.count + 1;
	size_t tail = shape.padding ? RECORD_ALIGNMENT - shape.padding : 0;
	uint8_t *tail_home = NULL;

	parts[0] = (struct iovec){edges->header, shape.header};
	for (size_t i = 0; i < payload.count; i++)
		parts[i + 1] = payload.runs[i];
	if (tail) {
		parts[count - 1].iov_len -= tail;
		tail_home = (uint8_t *)parts[count - 1].iov_base + parts[count - 1].iov_len;
		parts[count++] = (struct iovec){edges->tail, RECORD_ALIGNMENT};
	}
	if (tail && writing)
		memset(mempcpy(edges->tail, tail_home, tail), 0, shape.padding);
	if (shape.aligned)
		fcntl(fd, F_SETFL, O_DIRECT);

	bool moved = transfer(fd, parts, count, writing);

	if (moved && tail && !writing)
		memcpy(tail_home, edges->tail, tail);
	free(parts);
	return moved;
}

static bool sync_path(struct blockdir *disk, const char *path)
{
	int fd = openat(disk->root, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	int code = fsync(fd) == 0 ? 0 : errno;

	close(fd);
	errno = code;
	return code == 0;
}

static bool create_folder(struct blockdir *disk, const char *folder)
{
	if (mkdirat(disk->root, folder, 0700) != 0)
		return false;
	if (sync_path(disk, ".") && sync_path(disk, ".."))
		return true;

	int code = errno;

	unlinkat(disk->root, folder, AT_REMOVEDIR);
	errno = code;
	return false;
}

static kvy_status write_incoming(struct blockdir *disk, const struct block_record *record,
                                 struct store_span payload)
{
	int fd = openat(disk->root, INCOMING, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
	                0600);
	struct record_edges edges;
	kvy_status status = KVY_OK;

	if (fd < 0)
		return failure(disk, "create");
	record_write_header(record, edges.header);
	if (!transfer_file(fd, payload, &edges, true))
		status = failure(disk, "write");
	else if (record->durable && fsync(fd) != 0)
		status = failure(disk, "sync");
	if (close(fd) != 0 && status == KVY_OK)
		status = failure(disk, "write");
	return status;
}

/* The rename is the commit: a file has a block's name only once it is whole. */
kvy_status blockdir_write(struct blockdir *disk, const struct block_record *record,
                          struct store_span payload)
{
	struct record_path folder = record_folder(&record->owner);
	struct record_path path = record_path(record);
	kvy_status status = write_incoming(disk, record, payload);

	if (status == KVY_OK && renameat(disk->root, INCOMING, disk->root, path.text) != 0 &&
	    (errno != ENOENT || !create_folder(disk, folder.text) ||
	     renameat(disk->root, INCOMING, disk->root, path.text) != 0))
		status = failure(disk, "commit");
	if (status != KVY_OK) {
		unlinkat(disk->root, INCOMING, 0);
		return status;
	}
	if (!record->durable || sync_path(disk, folder.text))
		return KVY_OK;
	status = failure(disk, "sync");

	bool undone = unlinkat(disk->root, path.text, 0) == 0 && sync_path(disk, folder.text);

	return undone ? status : KVY_UNKNOWN;
}

static struct record_path durable_path(const struct block_record *record)
{
	struct block_record durable = *record;

	durable.durable = true;
	return record_path(&durable);
}

/* A cached block's file may have been made durable since the record was taken. */
static int open_block(struct blockdir *disk, const struct block_record *record)
{
	int fd = openat(disk->root, record_path(record).text, O_RDONLY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT && !record->durable)
		fd = openat(disk->root, durable_path(record).text, O_RDONLY | O_CLOEXEC);
	return fd;
}

static bool has_wrong_length(int fd, const struct block_record *record)
{
	struct record_shape shape = record_shape(record->size);
	struct stat file;

	return fstat(fd, &file) == 0 &&
	       (uint64_t)file.st_size != shape.header + record->size + shape.padding;
}

static bool edges_are_intact(const struct block_record *record, const struct record_edges *edges)
{
	static const uint8_t zeros[RECORD_ALIGNMENT];
	struct record_shape shape = record_shape(record->size);
	uint8_t header[RECORD_ALIGNMENT];

	record_write_header(record, header);
	return memcmp(header, edges->header, shape.header) == 0 &&
	       memcmp(zeros, edges->tail + RECORD_ALIGNMENT - shape.padding, shape.padding) == 0;
}

static bool read_bytes(int fd, void *bytes, size_t size)
{
	return !size || transfer(fd, &(struct iovec){bytes, size}, 1, false);
}

static bool read_and_discard(int fd, const struct block_record *record, struct record_edges *edges,
                             uint32_t *crc)
{
	struct record_shape shape = record_shape(record->size);
	uint8_t *chunk = xmalloc(CHUNK);
	bool whole = read_bytes(fd, edges->header, shape.header);

	*crc = checksum_begin(&record->name);
	for (size_t left = record->size, length; whole && left; left -= length) {
		length = left < CHUNK ? left : CHUNK;
		whole = read_bytes(fd, chunk, length);
		*crc = checksum_extend(*crc, chunk, length);
	}
	free(chunk);
	return whole &&
	       read_bytes(fd, edges->tail + RECORD_ALIGNMENT - shape.padding, shape.padding);
}

static bool read_into(int fd, const struct block_record *record, struct store_span payload,
                      struct record_edges *edges, uint32_t *crc)
{
	if (!transfer_file(fd, payload, edges, false))
		return false;
	*crc = span_checksum(&record->name, payload);
	return true;
}

kvy_status blockdir_read(struct blockdir *disk, const struct block_record *record,
                         const struct store_span *payload)
{
	int fd = open_block(disk, record);
	kvy_status status = KVY_MISS_QUARANTINED;
	struct record_edges edges;
	uint32_t crc;

	if (fd < 0)
		return errno == ENOENT ? status : failure(disk, "open");
	if (has_wrong_length(fd, record)) {
		close(fd);
		return status;
	}
	if (payload ? read_into(fd, record, *payload, &edges, &crc)
	            : read_and_discard(fd, record, &edges, &crc)) {
		if (crc == record->checksum && edges_are_intact(record, &edges))
			status = KVY_OK;
	} else if (errno != ENODATA && errno != EIO) {
		status = failure(disk, "read");
	}
	close(fd);
	return status;
}

kvy_status blockdir_make_durable(struct blockdir *disk, const struct block_record *record)
{
	struct record_path path = record_path(record);
	struct record_path durable = durable_path(record);

	if (!sync_path(disk, path.text) ||
	    renameat(disk->root, path.text, disk->root, durable.text) != 0 ||
	    !sync_path(disk, record_folder(&record->owner).text))
		return failure(disk, "sync");
	return KVY_OK;
}

bool blockdir_is_cut(struct blockdir *disk, const struct block_record *record)
{
	int fd = open_block(disk, record);

	if (fd < 0)
		return errno == ENOENT;

	bool cut = has_wrong_length(fd, record);

	close(fd);
	return cut;
}

bool blockdir_remove(struct blockdir *disk, const struct block_record *record)
{
	if (unlinkat(disk->root, record_path(record).text, 0) == 0 ||
	    (errno == ENOENT && unlinkat(disk->root, durable_path(record).text, 0) == 0) ||
	    errno == ENOENT)
		return true;
	failure(disk, "remove");
	return false;
}

bool blockdir_purge(struct blockdir *disk, const struct store_owner *owner)
{
	struct record_path folder = record_folder(owner);
	DIR *listing = open_listing(disk, folder.text);

	if (listing) {
		for (struct dirent *item; (item = readdir(listing));)
			unlinkat(dirfd(listing), item->d_name, 0);
		closedir(listing);
	}
	if ((unlinkat(disk->root, folder.text, AT_REMOVEDIR) == 0 || errno == ENOENT ||
	     errno == ENOTDIR) &&
	    sync_path(disk, "."))
		return true;
	failure(disk, "purge");
	return false;
}
