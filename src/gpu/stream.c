#include "gpu/stream.h"
#include "gpu/kernel.h"
#include "gpu/runtime.h"

#include <sys/param.h>

#define MAX_PIECES 4096

/* Pinned, so that a launch needs no copy of its work or of its results. */
struct gpu_launch_buffer {
	struct gpu_piece pieces[MAX_PIECES];
	uint32_t shares[MAX_PIECES];
	struct crc_tables tables;
};

struct gpu_stream {
	void *handle;
	void *mark;
	struct gpu_launch_buffer *launch_buffer;
	struct crc_tables *device_tables;
	uint32_t *checksums[MAX_PIECES]; /* where each piece's share goes */
	size_t launched, queued;
	int failure;
};

struct gpu_cursor {
	const struct iovec *run;
	size_t offset;
};

static bool set_up(struct gpu_stream *stream)
{
	const size_t size = sizeof(struct crc_tables);

	if (gpu_runtime.create_stream(&stream->handle) || gpu_runtime.create_event(&stream->mark) ||
	    gpu_runtime.allocate_host((void **)&stream->launch_buffer,
	                              sizeof(*stream->launch_buffer)) ||
	    gpu_runtime.allocate((void **)&stream->device_tables, size))
		return false;
	crc_tables_fill(&stream->launch_buffer->tables);
	gpu_copy(stream, &(struct iovec){stream->device_tables, size},
	         &(struct iovec){&stream->launch_buffer->tables, size}, size);
	return !gpu_wait(stream);
}

struct gpu_stream *gpu_stream_create(void)
{
	struct gpu_stream *stream = calloc(1, sizeof(*stream));

	if (stream && set_up(stream))
		return stream;
	gpu_stream_destroy(stream);
	return NULL;
}

void gpu_stream_destroy(struct gpu_stream *stream)
{
	if (!stream)
		return;
	if (stream->device_tables)
		gpu_runtime.release(stream->device_tables);
	if (stream->launch_buffer)
		gpu_runtime.release_host(stream->launch_buffer);
	if (stream->mark)
		gpu_runtime.destroy_event(stream->mark);
	if (stream->handle)
		gpu_runtime.destroy_stream(stream->handle);
	free(stream);
}

static void launch(struct gpu_stream *stream)
{
	size_t first = stream->launched;

	if (!stream->failure && first < stream->queued)
		stream->failure = gpu_runtime.launch(stream->handle, stream->device_tables,
		                                     &stream->launch_buffer->pieces[first],
		                                     &stream->launch_buffer->shares[first],
		                                     stream->queued - first);
	stream->launched = stream->queued;
}

/* Waits even after a failure, so that no earlier copy outlives its memory. */
static void drain(struct gpu_stream *stream)
{
	launch(stream);
	int code = gpu_runtime.wait(stream->handle);
	if (!stream->failure)
		stream->failure = code;
	for (size_t i = 0; !stream->failure && i < stream->queued; i++)
		*stream->checksums[i] ^= stream->launch_buffer->shares[i];
	stream->launched = stream->queued = 0;
}

/* The bytes that lie side by side from the cursor on. There must be some. */
static size_t stretch(struct gpu_cursor *cursor)
{
	while (cursor->offset == cursor->run->iov_len)
		*cursor = (struct gpu_cursor){cursor->run + 1, 0};
	return cursor->run->iov_len - cursor->offset;
}

static uint8_t *take(struct gpu_cursor *cursor, size_t size)
{
	cursor->offset += size;
	return (uint8_t *)cursor->run->iov_base + cursor->offset - size;
}

static size_t next_step(struct gpu_cursor *to, struct gpu_cursor *from, size_t most)
{
	size_t room = stretch(to);
	size_t held = stretch(from);

	return MIN(MIN(room, held), most);
}

void gpu_copy(struct gpu_stream *stream, const struct iovec *to, const struct iovec *from,
              size_t size)
{
	struct gpu_cursor target = {to, 0}, source = {from, 0};

	launch(stream);
	while (size && !stream->failure) {
		size_t step = next_step(&target, &source, size);

		stream->failure = gpu_runtime.copy(stream->handle, take(&target, step),
		                                   take(&source, step), step);
		size -= step;
	}
}

void gpu_copy_checksummed(struct gpu_stream *stream, const struct iovec *to,
                          const struct iovec *from, size_t size, uint32_t *checksum)
{
	struct gpu_cursor target = {to, 0}, source = {from, 0};

	*checksum = ~crc_shift(&stream->launch_buffer->tables, ~*checksum, size);
	while (size && !stream->failure) {
		size_t step = next_step(&target, &source, MIN(size, PIECE_BYTES));

		/* An odd end goes alone, so that the rest moves in whole units. */
		if (step > UNIT_BYTES)
			step -= step % UNIT_BYTES;
		size -= step;
		stream->checksums[stream->queued] = checksum;
		stream->launch_buffer->pieces[stream->queued++] =
			(struct gpu_piece){take(&target, step), take(&source, step), step, size};
		if (stream->queued == MAX_PIECES)
			drain(stream);
	}
}

const char *gpu_wait(struct gpu_stream *stream)
{
	drain(stream);
	int code = stream->failure;
	stream->failure = 0;
	return code ? gpu_runtime.explain(code) : NULL;
}

bool gpu_mark(struct gpu_stream *stream, void *other)
{
	return gpu_runtime.record(stream->mark, other) == 0;
}

bool gpu_poll_mark(struct gpu_stream *stream, bool *passed)
{
	return gpu_runtime.poll(stream->mark, passed) == 0;
}
