/*
 * Copies that one GPU carries out in order. A stream is for one thread at a time, whose current
 * device must be the stream's. After a failure, nothing more is queued until gpu_wait() reports it.
 */
#pragma once

#include "gpu/device.h"

#include <sys/uio.h>

struct gpu_stream;

/* On the current device. NULL when CUDA fails or memory runs out. */
struct gpu_stream *gpu_stream_create(void);
/* Nothing may be queued. Safe on NULL. */
void gpu_stream_destroy(struct gpu_stream *stream);

/* Queues a copy for the copy engines. Each side is host or device runs of at least size bytes. */
void gpu_copy(struct gpu_stream *stream, const struct iovec *to, const struct iovec *from,
              size_t size);
/*
 * Queues a copy for the kernel, which must reach both sides, of less than 4 GiB. By the end of
 * gpu_wait(), *checksum is extended over the very bytes written, as checksum_extend() would.
 * Such copies may overlap in time unless a gpu_copy() or a wait lies between them.
 */
void gpu_copy_checksummed(struct gpu_stream *stream, const struct iovec *to,
                          const struct iovec *from, size_t size, uint32_t *checksum);
/* Waits for all that was queued. NULL if it all succeeded, or else the cause. */
const char *gpu_wait(struct gpu_stream *stream);

/* Marks what has been queued so far on a cudaStream_t of the application's. */
bool gpu_mark(struct gpu_stream *stream, void *other);
/* Tells whether that has finished. Both are false when CUDA fails. */
bool gpu_poll_mark(struct gpu_stream *stream, bool *passed);
