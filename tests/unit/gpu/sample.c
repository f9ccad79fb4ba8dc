#include "sample.h"

#define PAGE_GAP 64

struct gpu_sample sample_new(uint32_t seed, size_t count, size_t size)
{
	return (struct gpu_sample){seed, count, size, random_bytes(count * size)};
}

static void shuffle_pages(struct kv *kv)
{
	size_t page_count = kv->count * PAGES_PER_BLOCK + 3;

	kv->table = xcalloc(page_count, sizeof(*kv->table));
	for (size_t i = 0; i < page_count; i++) {
		size_t other = random_below(i + 1);

		kv->table[i] = kv->table[other];
		kv->table[other] = i;
	}
	kv->pages = (kvy_pages){.planes = kv->planes,
	                        .plane_count = PLANES,
	                        .page_count = page_count,
	                        .page_size = kv->block_size / BLOCK_PAGES,
	                        .page_stride = kv->block_size / BLOCK_PAGES + PAGE_GAP,
	                        .pages_per_block = PAGES_PER_BLOCK,
	                        .table = kv->table};
	kv->gpu.pages = &kv->pages;
	kv->size = PLANES * page_count * kv->pages.page_stride;
}

struct kv *kv_blank(enum memory_kind kind, const struct gpu_sample *sample)
{
	struct kv *kv = xmalloc(sizeof(*kv));

	*kv = (struct kv){kind, sample->count, sample->size, .size = sample->count * sample->size};
	if (kind == MEMORY_PAGED)
		shuffle_pages(kv);
	kv->background = random_bytes(kv->size);
	kv->memory = kind == MEMORY_HOST ? xmalloc(kv->size) : device_new(kv->size);
	device_copy(kv->memory, kv->background, kv->size);
	for (size_t i = 0; i < PLANES; i++)
		kv->planes[i] = kv->memory + i * (kv->size / PLANES);
	kv->chain = xcalloc(kv->count, sizeof(*kv->chain));
	for (size_t i = 0; i < kv->count; i++) {
		kv->chain[i].prefix =
			kvy_prefix_extend(i ? &kv->chain[i - 1].prefix : NULL, &sample->seed, 1);
		if (kind != MEMORY_PAGED) {
			kv->chain[i].data = kv->memory + i * sample->size;
			kv->chain[i].size = sample->size;
		}
	}
	return kv;
}

/* What the memory should be with the first count blocks in it. */
static uint8_t *picture(const struct kv *kv, const struct gpu_sample *sample, size_t count)
{
	uint8_t *image = memcpy(xmalloc(kv->size), kv->background, kv->size);
	const size_t page_size = kv->pages.page_size;

	if (kv->kind != MEMORY_PAGED)
		return memcpy(image, sample->bytes, count * sample->size);
	for (size_t page = 0; page < count * BLOCK_PAGES; page++) {
		size_t plane = page % BLOCK_PAGES / PAGES_PER_BLOCK;
		size_t number =
			kv->table[page / BLOCK_PAGES * PAGES_PER_BLOCK + page % PAGES_PER_BLOCK];

		memcpy(image + plane * (kv->size / PLANES) + number * kv->pages.page_stride,
		       sample->bytes + page * page_size, page_size);
	}
	return image;
}

struct kv *kv_filled(enum memory_kind kind, const struct gpu_sample *sample)
{
	struct kv *kv = kv_blank(kind, sample);
	uint8_t *image = picture(kv, sample, sample->count);

	device_copy(kv->memory, image, kv->size);
	free(image);
	return kv;
}

void kv_free(struct kv *kv)
{
	if (kv->kind == MEMORY_HOST)
		free(kv->memory);
	else
		device_free(kv->memory);
	free(kv->background);
	free(kv->table);
	free(kv->chain);
	free(kv);
}

kvy_status kv_put(struct kv *kv, kvy_client *client, const kvy_call *call, unsigned flags)
{
	if (kv->kind == MEMORY_HOST)
		return kvy_put(client, call, &test_id, NULL, kv->chain, kv->count, flags,
		               &kv->done);
	return kvy_put_gpu(client, call, &test_id, NULL, kv->chain, kv->count, flags, &kv->gpu,
	                   &kv->done);
}

kvy_status kv_get(struct kv *kv, kvy_client *client, const kvy_call *call, const kvy_identity *id)
{
	if (kv->kind == MEMORY_HOST)
		return kvy_get(client, call, id, kv->chain, kv->count, &kv->done);
	return kvy_get_gpu(client, call, id, kv->chain, kv->count, &kv->gpu, &kv->done);
}

bool kv_holds(const struct kv *kv, const struct gpu_sample *sample, size_t count)
{
	uint8_t *image = picture(kv, sample, count);
	bool equal = device_equals(kv->memory, image, kv->size);

	free(image);
	return equal;
}

void sample_put(const struct gpu_sample *sample, enum memory_kind kind, unsigned flags)
{
	struct kv *kv = kv_filled(kind, sample);

	check(kv_put(kv, alice, &patient, flags) == KVY_OK && kv->done == sample->count);
	kv_free(kv);
}

void sample_expect(const struct gpu_sample *sample, enum memory_kind kind)
{
	struct kv *kv = kv_blank(kind, sample);

	check(kv_get(kv, alice, &patient, &test_id) == KVY_OK && kv->done == sample->count);
	check(kv->chain[0].generation && kv->chain[0].size == sample->size);
	check(kv_holds(kv, sample, sample->count));
	kv_free(kv);
}

void empty_ram(size_t budget)
{
	struct gpu_sample all = sample_new(UINT16_MAX, 1, budget);
	struct kv *kv = kv_filled(MEMORY_HOST, &all);

	eventually(kv_put(kv, alice, &patient, 0) == KVY_OK);
	check(kvy_invalidate(alice, &patient, &test_id, kv->chain, 1) == KVY_OK);
	eventually(worker_usage().ram_bytes == 0);
	kv_free(kv);
	free(all.bytes);
}
