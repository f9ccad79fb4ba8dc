#include "download/pieces.h"
#include "checkpoint/disk.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define PIECES_VERSION 1

struct pieces_header {
	uint32_t version;
	uint32_t piece_bytes;
	uint64_t count;
	char boot[48];
};

static uint64_t written_offset(size_t index)
{
	return sizeof(struct pieces_header) + index * sizeof(uint32_t);
}

static uint64_t synced_offset(const struct piece_counts *pieces, size_t index)
{
	return written_offset(pieces->count + index);
}

static struct pieces_header make_header(size_t count)
{
	struct pieces_header header = {PIECES_VERSION, PIECE_BYTES, count, ""};
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

	if (fd >= 0 && read(fd, header.boot, sizeof(header.boot) - 1) < 0)
		header.boot[0] = '\0';
	if (fd >= 0)
		close(fd);
	return header;
}

/* False if the counts had to start from nothing. */
static bool load(struct piece_counts *pieces, const struct pieces_header *wanted)
{
	size_t size = pieces->count * sizeof(uint32_t);
	struct pieces_header found;
	bool valid = disk_read(pieces->fd, &found, sizeof(found), 0) &&
	             memcmp(&found, wanted, offsetof(struct pieces_header, boot)) == 0;
	bool same_boot = valid && *wanted->boot && memcmp(&found, wanted, sizeof(found)) == 0;

	valid = valid && disk_read(pieces->fd, pieces->bytes, size,
	                           same_boot ? written_offset(0) : synced_offset(pieces, 0));
	for (size_t i = 0; valid && i < pieces->count; i++)
		valid = pieces->bytes[i] <= PIECE_BYTES;
	if (!valid)
		memset(pieces->bytes, 0, size);
	return valid;
}

bool pieces_open(struct piece_counts *pieces, const char *path, size_t count, struct error *error)
{
	const struct pieces_header header = make_header(count);

	*pieces = (struct piece_counts){xcalloc(count, sizeof(uint32_t)), count,
	                                open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)};
	return (pieces->fd >= 0 && (load(pieces, &header) || pieces_commit(pieces)) &&
	        disk_write(pieces->fd, pieces->bytes, count * sizeof(uint32_t),
	                   written_offset(0)) &&
	        disk_write(pieces->fd, &header, sizeof(header), 0)) ||
	       fail(error, "cannot write %s: %m", path);
}

void pieces_close(struct piece_counts *pieces)
{
	if (pieces->fd >= 0)
		close(pieces->fd);
	free(pieces->bytes);
}

uint64_t pieces_peek(const char *path, size_t count)
{
	const struct pieces_header header = make_header(count);
	struct piece_counts pieces = {xcalloc(count, sizeof(uint32_t)), count,
	                              open(path, O_RDONLY | O_CLOEXEC)};
	bool loaded = pieces.fd >= 0 && load(&pieces, &header);
	uint64_t sum = 0;

	for (size_t i = 0; loaded && i < count; i++)
		sum += pieces.bytes[i];
	pieces_close(&pieces);
	return sum;
}

bool pieces_note(const struct piece_counts *pieces, size_t index)
{
	return disk_write(pieces->fd, &pieces->bytes[index], sizeof(uint32_t),
	                  written_offset(index));
}

bool pieces_commit(const struct piece_counts *pieces)
{
	return disk_write(pieces->fd, pieces->bytes, pieces->count * sizeof(uint32_t),
	                  synced_offset(pieces, 0)) &&
	       fdatasync(pieces->fd) == 0;
}

bool pieces_clear(struct piece_counts *pieces, size_t first, size_t count)
{
	size_t size = count * sizeof(uint32_t);
	const void *zeros = memset(pieces->bytes + first, 0, size);

	return disk_write(pieces->fd, zeros, size, written_offset(first)) &&
	       disk_write(pieces->fd, zeros, size, synced_offset(pieces, first)) &&
	       fdatasync(pieces->fd) == 0;
}
