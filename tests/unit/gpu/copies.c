/* Streams, the kernel and the pool. */
#include "block/checksum.h"
#include "gpu/kernel.h"
#include "gpu/pool.h"
#include "gpu/window.h"
#include "harness.h"

/* Device memory, and what it should hold. */
struct mirrored {
	uint8_t *device, *host;
	size_t size;
};

static struct mirrored mirrored_new(size_t size)
{
	struct mirrored made = {device_new(size), random_bytes(size), size};

	device_copy(made.device, made.host, size);
	return made;
}

static void mirrored_check_and_free(struct mirrored *memory)
{
	check(device_equals(memory->device, memory->host, memory->size));
	device_free(memory->device);
	free(memory->host);
}

static struct gpu_stream *stream_new(void)
{
	struct gpu_stream *stream = gpu_stream_create();

	check(stream);
	return stream;
}

static void the_checksum_is_crc32c(void)
{
	struct gpu_stream *stream = stream_new();
	uint8_t *memory = device_new(32);
	uint32_t checksum = 0;

	device_copy(memory, "123456789", 9);
	gpu_copy_checksummed(stream, &(struct iovec){memory + 16, 9}, &(struct iovec){memory, 9}, 9,
	                     &checksum);
	check(!gpu_wait(stream));
	check(checksum == 0xe3069283);
	device_free(memory);
	gpu_stream_destroy(stream);
}

static void copy_and_compare(struct gpu_stream *stream, size_t size, size_t to_at, size_t from_at)
{
	struct mirrored from = mirrored_new(from_at + size + 64);
	struct mirrored to = mirrored_new(to_at + size + 64);
	uint32_t checksum = random_below(UINT32_MAX);
	uint32_t expected = checksum_extend(checksum, from.host + from_at, size);

	gpu_copy_checksummed(stream, &(struct iovec){to.device + to_at, size},
	                     &(struct iovec){from.device + from_at, size}, size, &checksum);
	check(!gpu_wait(stream));
	check(checksum == expected);
	memcpy(to.host + to_at, from.host + from_at, size);
	mirrored_check_and_free(&from);
	mirrored_check_and_free(&to);
}

static void any_size_and_alignment_matches_the_cpu_and_spares_its_neighbours(void)
{
	const size_t edges[] = {UNIT_BYTES, ROUND_BYTES, PIECE_BYTES, 3 * PIECE_BYTES};
	struct gpu_stream *stream = stream_new();

	for (size_t i = 0; i < COUNT_OF(edges); i++)
		for (size_t size = edges[i] - 1; size <= edges[i] + 1; size++) {
			copy_and_compare(stream, size, 64, 32);
			copy_and_compare(stream, size, 64, 3);
			copy_and_compare(stream, size, 8, 0);
		}
	for (int i = 0; i < 20; i++)
		copy_and_compare(stream, 1 + random_below(100 * KIB), random_below(5) * 8,
		                 i % 2 * 16);
	/* Every byte of a distance takes part. */
	copy_and_compare(stream, 17 * MIB + 5, 0, 0);
	gpu_stream_destroy(stream);
}

static void more_runs_than_one_launch_holds_are_gathered_in_order(void)
{
	enum {
		RUNS = 4200,
		SLOT = 96
	};
	struct gpu_stream *stream = stream_new();
	struct mirrored from = mirrored_new(RUNS * SLOT);
	struct mirrored to = mirrored_new(RUNS * SLOT);
	struct iovec *runs = xcalloc(RUNS, sizeof(*runs));
	uint32_t checksum = 0;
	size_t size = 0;

	for (size_t i = 0; i < RUNS; i++) {
		size_t at = random_below(RUNS) * SLOT;

		runs[i] = (struct iovec){from.device + at, i % 100 ? SLOT : 0};
		memcpy(to.host + size, from.host + at, runs[i].iov_len);
		size += runs[i].iov_len;
	}
	gpu_copy_checksummed(stream, &(struct iovec){to.device, size}, runs, size, &checksum);
	check(!gpu_wait(stream));
	check(checksum == checksum_extend(0, to.host, size));
	mirrored_check_and_free(&from);
	mirrored_check_and_free(&to);
	free(runs);
	gpu_stream_destroy(stream);
}

static void a_host_window_is_read_and_written_in_place(void)
{
	const size_t size = 200 * KIB;
	struct gpu_window *window = gpu_window_create(WINDOW_ON_HOST, size);
	struct mirrored from = mirrored_new(size), to = mirrored_new(size);
	uint32_t written = 0, read = 0;

	check(window && window->size >= size);
	const struct iovec middle = {window->memory, size};
	gpu_copy_checksummed(window->stream, &middle, &(struct iovec){from.device, size}, size,
	                     &written);
	check(!gpu_wait(window->stream));
	check(memcmp(window->memory, from.host, size) == 0);
	gpu_copy_checksummed(window->stream, &(struct iovec){to.device, size}, &middle, size,
	                     &read);
	check(!gpu_wait(window->stream));
	check(written == checksum_extend(0, from.host, size) && read == written);
	memcpy(to.host, from.host, size);
	mirrored_check_and_free(&from);
	mirrored_check_and_free(&to);
	gpu_window_destroy(window);
}

static struct gpu_pool *full_grown_pool(uint64_t budget)
{
	struct gpu_pool *pool = gpu_pool_create(0, budget);

	check(pool && gpu_pool_size(pool) == 0);
	while (gpu_pool_grow(pool))
		;
	check(gpu_pool_size(pool) == budget);
	return pool;
}

static void scattered_free_pages_still_hold_a_block(void)
{
	enum {
		PAGES = 16
	};
	const size_t size = PAGES / 2 * GPU_PAGE - 7;
	struct gpu_pool *pool = full_grown_pool(PAGES * GPU_PAGE);
	struct gpu_stream *stream = stream_new();
	uint8_t *bytes = random_bytes(size), *back = xmalloc(size);
	struct gpu_block *small[PAGES];

	for (size_t i = 0; i < PAGES; i++)
		check((small[i] = gpu_pool_take(pool, 1)));
	check(!gpu_pool_take(pool, 1));
	for (size_t i = 0; i < PAGES; i += 2)
		gpu_pool_give(pool, small[i]);
	check(!gpu_pool_take(pool, size + GPU_PAGE));
	struct gpu_block *block = gpu_pool_take(pool, size);
	check(block && block->count == PAGES / 2);
	gpu_copy(stream, block->runs, &(struct iovec){bytes, size}, size);
	for (size_t i = 1; i < PAGES; i += 2)
		gpu_copy(stream, small[i]->runs, &(struct iovec){bytes, GPU_PAGE}, GPU_PAGE);
	gpu_copy(stream, &(struct iovec){back, size}, block->runs, size);
	check(!gpu_wait(stream));
	check(memcmp(back, bytes, size) == 0);

	gpu_pool_give(pool, block);
	for (size_t i = 1; i < PAGES; i += 2)
		gpu_pool_give(pool, small[i]);
	gpu_pool_destroy(pool);
	gpu_stream_destroy(stream);
	free(bytes);
	free(back);
}

static void trimming_returns_the_slabs_that_hold_no_block(void)
{
	const uint64_t budget = 2 * GPU_SLAB + MIB;
	struct gpu_pool *pool = full_grown_pool(budget);
	struct gpu_block *large = gpu_pool_take(pool, 2 * GPU_SLAB);
	struct gpu_block *small = gpu_pool_take(pool, 100);

	check(large && large->count == 2 && small);
	gpu_pool_give(pool, large);
	gpu_pool_trim(pool);
	check(gpu_pool_size(pool) == MIB);
	check(gpu_pool_grow(pool) && gpu_pool_size(pool) == GPU_SLAB + MIB);
	gpu_pool_give(pool, small);
	gpu_pool_trim(pool);
	check(gpu_pool_size(pool) == 0);
	gpu_pool_destroy(pool);
}

static void pageable_memory_is_out_of_a_kernels_reach(void)
{
	uint8_t *device = device_new(100), *host = xmalloc(100);

	check(gpu_reaches(device, 100));
	check(!gpu_reaches(host, 100));
	check(!gpu_reaches(NULL, 100) && !gpu_reaches(device, SIZE_MAX));
	device_free(device);
	free(host);
}

const struct test_case copy_cases[] = {
	CASE(the_checksum_is_crc32c),
	CASE(any_size_and_alignment_matches_the_cpu_and_spares_its_neighbours),
	CASE(more_runs_than_one_launch_holds_are_gathered_in_order),
	CASE(a_host_window_is_read_and_written_in_place),
	CASE(scattered_free_pages_still_hold_a_block),
	CASE(trimming_returns_the_slabs_that_hold_no_block),
	CASE(pageable_memory_is_out_of_a_kernels_reach),
	{0},
};
