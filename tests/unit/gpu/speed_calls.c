/* Whole calls of libkvyard, to a worker in another process. */
#include "neighbour.h"
#include "sample.h"
#include "speed.h"

#define WORKING_SET (512 * MIB)
#define NEIGHBOUR_KERNEL_BYTES (128 * MIB) /* the most that one launch takes */

static struct {
	struct gpu_sample sample;
	struct kv *kv;
	uint8_t *source, *target, *pinned;
	void *stream;
} bench;

static kvy_gpu_memory memory_from(size_t first, kvy_pages *pages)
{
	*pages = bench.kv->pages;
	pages->table += first * PAGES_PER_BLOCK;
	return (kvy_gpu_memory){.pages = pages};
}

static void get(size_t turn, size_t size)
{
	size_t count = size / bench.sample.size;
	size_t first = turn * count % bench.sample.count;
	kvy_pages pages;
	const kvy_gpu_memory memory = memory_from(first, &pages);

	check(kvy_get_gpu(alice, &patient, &test_id, bench.kv->chain + first, count, &memory,
	                  NULL) == KVY_OK);
}

/* Under new names, so each is stored, and evicts once RAM is full. */
static void put(size_t turn, size_t size)
{
	static uint32_t serial;
	size_t count = size / bench.sample.size;
	kvy_block *chain = xcalloc(count, sizeof(*chain));
	kvy_pages pages;
	const kvy_gpu_memory memory = memory_from(turn * count % bench.sample.count, &pages);

	for (size_t i = 0; i < count; i++)
		chain[i].prefix = kvy_prefix_extend(i ? &chain[i - 1].prefix : NULL,
		                                    (uint32_t[]){0, ++serial}, 2);
	check(kvy_put_gpu(alice, &patient, &test_id, NULL, chain, count, 0, &memory, NULL) ==
	      KVY_OK);
	free(chain);
}

static void plain_copy(uint8_t *to, const uint8_t *from, size_t turn, size_t size)
{
	size_t offset = turn * size % WORKING_SET;

	check(gpu_runtime.copy(bench.stream, to + offset, from + offset, size) == 0);
	check(gpu_runtime.wait(bench.stream) == 0);
}

static void plain_device_copy(size_t turn, size_t size)
{
	plain_copy(bench.target, bench.source, turn, size);
}

static void plain_upload(size_t turn, size_t size)
{
	plain_copy(bench.target, bench.pinned, turn, size);
}

static void plain_download(size_t turn, size_t size)
{
	plain_copy(bench.pinned, bench.source, turn, size);
}

static void measure_blocks_of(size_t size, bool has_vram, double target)
{
	bench.sample = sample_new(1, WORKING_SET / size, size);
	bench.kv = kv_blank(MEMORY_PAGED, &bench.sample);
	printf("Calls for paged KV in blocks of %zu MiB; the peer is cudaMemcpyAsync.\n",
	       size / MIB);
	worker_start((struct budgets){2 * WORKING_SET, 0, has_vram ? "640MiB" : NULL});
	sample_put(&bench.sample, MEMORY_PAGED, 0);
	if (has_vram) {
		race("get from VRAM; device to device", 32 * MIB, get, plain_device_copy, target);
		race("get from VRAM; device to device", 256 * MIB, get, plain_device_copy, 0);
		worker_release_vram(true);
	}
	race("get from RAM; host to device", 32 * MIB, get, plain_upload, 0);
	check(kv_holds(bench.kv, &bench.sample, bench.sample.count));
	worker_release_vram(false);
	race("put; device to host", 32 * MIB, put, plain_download, 0);
	worker_stop();
	kv_free(bench.kv);
	free(bench.sample.bytes);
}

void measure_calls(bool has_vram)
{
	uint8_t *bytes = random_bytes(WORKING_SET);

	bench.source = device_new(WORKING_SET);
	bench.target = device_new(WORKING_SET);
	check(gpu_runtime.allocate_host((void **)&bench.pinned, WORKING_SET) == 0);
	check(gpu_runtime.create_stream(&bench.stream) == 0);
	memcpy(bench.pinned, bytes, WORKING_SET);
	device_copy(bench.source, bytes, WORKING_SET);
	free(bytes);
	measure_blocks_of(MIB, has_vram, 0.4);
	measure_blocks_of(32 * MIB, has_vram, 0.4);
	printf("Beside a process that keeps the GPU busy, which slows the peer too:\n");
	neighbour_start(NEIGHBOUR_KERNEL_BYTES);
	measure_blocks_of(MIB, has_vram, 0);
	printf("The busy process ran %llu kernels.\n", (unsigned long long)neighbour_stop());
	gpu_runtime.destroy_stream(bench.stream);
	gpu_runtime.release_host(bench.pinned);
	device_free(bench.source);
	device_free(bench.target);
}
