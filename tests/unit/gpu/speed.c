#include "speed.h"
#include "base/units.h"
#include "gpu/pool.h"
#include "harness.h"

#include <sys/mman.h>

#define WORKING_SET (512 * MIB) /* well above a GPU's cache */
#define LARGEST (32 * MIB)
#define SLOTS (WORKING_SET / LARGEST)
#define KV_PAGE (32 * KIB)
#define WARM_TURNS 20
#define TURNS 201

static struct {
	struct gpu_stream *stream;
	void *plain_stream;
	uint8_t *ram;    /* pinned as the store pins its own */
	uint8_t *pinned; /* from cudaHostAlloc */
	uint8_t *source, *target;
	struct gpu_block *blocks[SLOTS];
	struct iovec pages[SLOTS][LARGEST / KV_PAGE];
} bench;

static int compare_times(const void *a, const void *b)
{
	kvy_duration difference = *(const kvy_duration *)a - *(const kvy_duration *)b;

	return (difference > 0) - (difference < 0);
}

void race(const char *measure, size_t size, contender *ours, contender *peer, double target)
{
	kvy_duration times[2][TURNS];
	double rates[2];

	for (size_t turn = 0; turn < WARM_TURNS + TURNS; turn++)
		for (int side = 0; side < 2; side++) {
			kvy_time start = clock_now();

			(side ? peer : ours)(turn, size);
			if (turn >= WARM_TURNS)
				times[side][turn - WARM_TURNS] = clock_now() - start;
		}
	for (int side = 0; side < 2; side++) {
		qsort(times[side], TURNS, sizeof(**times), compare_times);
		kvy_duration median = times[side][TURNS / 2];
		rates[side] = (double)size / (double)median;
	}
	printf("%-44s %8s  %7.1f GB/s  peer %7.1f GB/s  %5.2f x", measure, format_size(size).text,
	       rates[0], rates[1], rates[0] / rates[1]);
	if (target > 0)
		printf("  target %.1f %s", target,
		       rates[0] >= target * rates[1] ? "met" : "MISSED");
	printf("\n");
	fflush(stdout);
}

static struct iovec slot(uint8_t *memory, size_t turn)
{
	return (struct iovec){memory + turn % SLOTS * LARGEST, LARGEST};
}

static void plain_copy(uint8_t *to, uint8_t *from, size_t turn, size_t size)
{
	/* Half a lap from the other side, which may have left its slot in the cache. */
	turn += SLOTS / 2;
	check(gpu_runtime.copy(bench.plain_stream, slot(to, turn).iov_base,
	                       slot(from, turn).iov_base, size) == 0);
	check(gpu_runtime.wait(bench.plain_stream) == 0);
}

static void plain_upload(size_t turn, size_t size)
{
	plain_copy(bench.target, bench.pinned, turn, size);
}

static void plain_download(size_t turn, size_t size)
{
	plain_copy(bench.pinned, bench.source, turn, size);
}

static void plain_device_copy(size_t turn, size_t size)
{
	plain_copy(bench.target, bench.source, turn, size);
}

static void upload(size_t turn, size_t size)
{
	const struct iovec from = slot(bench.ram, turn);

	gpu_copy(bench.stream, bench.blocks[turn % SLOTS]->runs, &from, size);
	check(!gpu_wait(bench.stream));
}

static void download(size_t turn, size_t size)
{
	const struct iovec to = slot(bench.ram, turn);

	gpu_copy(bench.stream, &to, bench.blocks[turn % SLOTS]->runs, size);
	check(!gpu_wait(bench.stream));
}

static void copy_checksummed(const struct iovec *to, size_t turn, size_t size)
{
	uint32_t checksum = 0;

	gpu_copy_checksummed(bench.stream, to, bench.blocks[turn % SLOTS]->runs, size, &checksum);
	check(!gpu_wait(bench.stream));
}

static void copy_whole(size_t turn, size_t size)
{
	const struct iovec to = slot(bench.target, turn);

	copy_checksummed(&to, turn, size);
}

static void scatter(size_t turn, size_t size)
{
	copy_checksummed(bench.pages[turn % SLOTS], turn, size);
}

static void set_up(struct gpu_pool *pool)
{
	uint8_t *bytes = random_bytes(WORKING_SET);
	struct error error;

	bench.ram =
		mmap(NULL, WORKING_SET, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	check(bench.ram != MAP_FAILED);
	madvise(bench.ram, WORKING_SET, MADV_HUGEPAGE);
	check(gpu_pin(0, bench.ram, WORKING_SET, &error));
	check(gpu_runtime.allocate_host((void **)&bench.pinned, WORKING_SET) == 0);
	check(gpu_runtime.create_stream(&bench.plain_stream) == 0);
	check((bench.stream = gpu_stream_create()));
	bench.source = device_new(WORKING_SET);
	bench.target = device_new(WORKING_SET);
	memcpy(bench.ram, bytes, WORKING_SET);
	memcpy(bench.pinned, bytes, WORKING_SET);
	device_copy(bench.source, bytes, WORKING_SET);
	free(bytes);
	while (gpu_pool_grow(pool))
		;
	for (size_t i = 0; i < SLOTS; i++) {
		check((bench.blocks[i] = gpu_pool_take(pool, LARGEST)));
		/* An odd stride visits every page once, in no useful order. */
		for (size_t page = 0; page < LARGEST / KV_PAGE; page++)
			bench.pages[i][page] = (struct iovec){
				bench.target + i * LARGEST + page * 389 * KV_PAGE % LARGEST,
				KV_PAGE};
	}
}

static void tear_down(struct gpu_pool *pool)
{
	for (size_t i = 0; i < SLOTS; i++)
		gpu_pool_give(pool, bench.blocks[i]);
	gpu_pool_destroy(pool);
	device_free(bench.source);
	device_free(bench.target);
	gpu_stream_destroy(bench.stream);
	gpu_runtime.destroy_stream(bench.plain_stream);
	gpu_runtime.release_host(bench.pinned);
	gpu_unpin(0, bench.ram);
	munmap(bench.ram, WORKING_SET);
}

void measure_copies(void)
{
	struct gpu_pool *pool = gpu_pool_create(0, WORKING_SET);

	check(pool);
	set_up(pool);
	printf("In one process; the peer is cudaMemcpyAsync on pinned or device memory.\n");
	for (size_t size = MIB; size <= LARGEST; size *= 32) {
		double target = size == LARGEST ? 0.4 : 0;

		race("RAM to VRAM", size, upload, plain_upload, 0.9);
		race("VRAM to RAM", size, download, plain_download, 0.9);
		race("VRAM block copied with its checksum", size, copy_whole, plain_device_copy,
		     target);
		race("the same, scattered over 32 KiB pages", size, scatter, plain_device_copy,
		     target);
	}
	tear_down(pool);
}
