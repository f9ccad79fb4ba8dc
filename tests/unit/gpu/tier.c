/* The VRAM tier's own behaviour, and that of the calls for device memory. */
#include "link/channel.h"
#include "sample.h"

#include <pthread.h>

#define BLOCK (128 * KIB)
#define POOL_BLOCKS 8

static const struct budgets small_pool = {32 * MIB, 0, "1MiB"};

static uint64_t hits_in_a_read_of(const struct gpu_sample *sample)
{
	uint64_t before = worker_usage().vram_hits;

	sample_expect(sample, MEMORY_PAGED);
	return worker_usage().vram_hits - before;
}

static void hot_blocks_outlast_a_flood_of_puts_but_not_hotter_blocks(void)
{
	struct gpu_sample hot = sample_new(1, POOL_BLOCKS, BLOCK), flood = sample_new(2, 20, BLOCK);
	struct gpu_sample hotter = sample_new(3, 2, BLOCK);

	worker_start(small_pool);
	sample_put(&hot, MEMORY_PAGED, 0);
	check(hits_in_a_read_of(&hot) == POOL_BLOCKS);
	sample_put(&flood, MEMORY_DEVICE, 0);
	check(hits_in_a_read_of(&hot) == POOL_BLOCKS);
	/* A chain that is longer than the pool does not push out its own start either. */
	check(hits_in_a_read_of(&flood) == 0);
	check(hits_in_a_read_of(&flood) == 0);
	check(hits_in_a_read_of(&flood) == POOL_BLOCKS);

	sample_put(&hotter, MEMORY_HOST, 0);
	check(hits_in_a_read_of(&hotter) == 0);
	check(hits_in_a_read_of(&hotter) == 0);
	check(hits_in_a_read_of(&hotter) == 2);
	check(worker_usage().vram_bytes == MIB && worker_usage().vram_reserved == MIB);
	sample_expect(&hot, MEMORY_HOST);
	worker_stop();
	free(hot.bytes);
	free(flood.bytes);
	free(hotter.bytes);
}

static void a_block_past_the_pool_and_the_window_is_served_from_ram(void)
{
	struct gpu_sample small = sample_new(1, 1, BLOCK), large = sample_new(2, 1, 3 * MIB);

	worker_start(small_pool);
	sample_put(&small, MEMORY_DEVICE, 0);
	sample_put(&large, MEMORY_PAGED, 0);
	check(hits_in_a_read_of(&large) == 0);
	check(hits_in_a_read_of(&small) == 1);
	worker_stop();
	free(small.bytes);
	free(large.bytes);
}

static void a_chain_of_several_batches_arrives_whole(void)
{
	struct gpu_sample sample = sample_new(1, 300, BLOCK_PAGES * 16);

	worker_start(small_pool);
	sample_put(&sample, MEMORY_DEVICE, 0);
	sample_expect(&sample, MEMORY_HOST);
	sample_expect(&sample, MEMORY_DEVICE);
	worker_stop();
	free(sample.bytes);
}

static void a_chain_with_gaps_is_put_around_the_blocks_that_are_held(void)
{
	struct gpu_sample sample = sample_new(1, 7, BLOCK);
	struct kv *kv = kv_filled(MEMORY_PAGED, &sample);

	worker_start(small_pool);
	check(kv_put(kv, alice, &patient, 0) == KVY_OK);
	uint64_t held = kv->chain[3].generation, replaced = kv->chain[4].generation;
	check(kvy_invalidate(alice, &patient, &test_id, kv->chain + 1, 2) == KVY_OK);
	check(kvy_invalidate(alice, &patient, &test_id, kv->chain + 4, 3) == KVY_OK);
	check(kv_put(kv, alice, &patient, 0) == KVY_OK);
	check(kv->chain[3].generation == held && kv->chain[4].generation != replaced);
	sample_expect(&sample, MEMORY_HOST);
	worker_stop();
	kv_free(kv);
	free(sample.bytes);
}

static void a_chain_on_disk_that_outgrows_ram_arrives_whole(void)
{
	struct gpu_sample sample = sample_new(1, 10, BLOCK);

	worker_start((struct budgets){MIB, 64 * MIB, "1MiB"});
	sample_put(&sample, MEMORY_PAGED, KVY_PUT_DURABLE);
	sample_expect(&sample, MEMORY_PAGED);
	worker_stop();
	free(sample.bytes);
}

static void lent_memory_goes_back_to_the_driver_and_no_block_is_lost(void)
{
	struct gpu_sample sample = sample_new(1, 4, BLOCK);

	worker_start(small_pool);
	sample_put(&sample, MEMORY_PAGED, 0);
	worker_release_vram(true);
	check(worker_usage().vram_reserved == 0);
	check(hits_in_a_read_of(&sample) == 0 && worker_usage().vram_reserved == 0);
	worker_release_vram(false);
	check(hits_in_a_read_of(&sample) == 0);
	check(hits_in_a_read_of(&sample) == 4);
	worker_stop();
	free(sample.bytes);
}

static void vram_and_ram_together_hold_more_than_either(void)
{
	struct gpu_sample samples[3 * POOL_BLOCKS - 2];

	worker_start((struct budgets){MIB, 0, "2MiB"});
	for (size_t i = 0; i < COUNT_OF(samples); i++) {
		samples[i] = sample_new(1 + i, 1, BLOCK);
		sample_put(&samples[i], MEMORY_DEVICE, 0);
	}
	/* The oldest were demoted to make room in VRAM, long after they had left RAM. */
	check(worker_usage().blocks == COUNT_OF(samples));
	for (size_t i = 0; i < COUNT_OF(samples); i++) {
		sample_expect(&samples[i], i % 2 ? MEMORY_PAGED : MEMORY_HOST);
		free(samples[i].bytes);
	}
	worker_stop();
}

static void a_chain_in_vram_that_outgrows_ram_is_read_without_it(void)
{
	struct gpu_sample sample = sample_new(1, 2 * POOL_BLOCKS, BLOCK);

	worker_start((struct budgets){MIB, 0, "4MiB"});
	sample_put(&sample, MEMORY_PAGED, 0);
	empty_ram(MIB);
	check(hits_in_a_read_of(&sample) == sample.count && worker_usage().ram_bytes == 0);
	sample_expect(&sample, MEMORY_HOST);
	worker_stop();
	free(sample.bytes);
}

static void a_model_has_the_hottest_blocks_demoted_and_the_rest_miss(void)
{
	struct gpu_sample cold = sample_new(1, 4, BLOCK), hot = sample_new(2, POOL_BLOCKS, BLOCK);
	struct kv *kv = kv_blank(MEMORY_DEVICE, &cold);

	worker_start((struct budgets){MIB, 0, "4MiB"});
	sample_put(&hot, MEMORY_DEVICE, 0);
	sample_put(&cold, MEMORY_DEVICE, 0);
	sample_expect(&hot, MEMORY_DEVICE);
	empty_ram(MIB);
	worker_claim_gpus(2, STORE_WHOLE_GPU); /* another GPU */
	check(worker_usage().vram_bytes == (cold.count + hot.count) * BLOCK);
	worker_release_vram(true);
	check(worker_usage().vram_reserved == 0 && worker_usage().blocks == hot.count);
	sample_expect(&hot, MEMORY_PAGED);
	check(kv_get(kv, alice, &patient, &test_id) == KVY_MISS_ABSENT);
	worker_stop();
	kv_free(kv);
	free(cold.bytes);
	free(hot.bytes);
}

static void a_quota_takes_blocks_that_only_vram_holds(void)
{
	struct gpu_sample sample = sample_new(1, 4, BLOCK);

	worker_start((struct budgets){MIB, 0, "4MiB"});
	sample_put(&sample, MEMORY_DEVICE, 0);
	empty_ram(MIB);
	worker_set_quota(BLOCK);
	eventually(worker_usage().blocks == 1 && worker_usage().vram_bytes == BLOCK);
	sample.count = 1;
	sample_expect(&sample, MEMORY_DEVICE);
	worker_stop();
	free(sample.bytes);
}

static void a_block_that_only_vram_holds_can_be_made_durable(void)
{
	struct gpu_sample sample = sample_new(1, 1, BLOCK), filler = sample_new(2, 1, MIB);

	/* Writeback waits a second, so RAM is most likely taken before it has a file. */
	worker_start((struct budgets){MIB + BLOCK / 2, 64 * MIB, "4MiB"});
	sample_put(&sample, MEMORY_DEVICE, 0);
	sample_put(&filler, MEMORY_HOST, 0);
	sample_put(&sample, MEMORY_DEVICE, KVY_PUT_DURABLE);
	worker_restart();
	sample_expect(&sample, MEMORY_HOST);
	worker_stop();
	free(sample.bytes);
	free(filler.bytes);
}

/* A miss is allowed, as the tiers are too small; another block's bytes are not. */
static void *put_get_and_invalidate(void *context)
{
	const struct gpu_sample *sample = context;
	struct kv *from = kv_filled(MEMORY_DEVICE, sample);
	struct kv *to[] = {kv_blank(MEMORY_PAGED, sample), kv_blank(MEMORY_HOST, sample)};

	for (int i = 0; i < 12; i++) {
		kv_put(from, alice, &patient, 0);
		kvy_status status = kv_get(to[i % 2], alice, &patient, &test_id);
		check(status != KVY_CHECKSUM_MISMATCH && status != KVY_MISS_QUARANTINED);
		check(status != KVY_OK || kv_holds(to[i % 2], sample, sample->count));
		if (i % 5 == 4)
			kvy_invalidate(alice, &patient, &test_id, from->chain, 2);
	}
	kv_free(from);
	kv_free(to[0]);
	kv_free(to[1]);
	return NULL;
}

static void clients_that_overflow_both_tiers_get_no_wrong_byte_and_leak_nothing(void)
{
	enum {
		CLIENTS = 6
	};
	struct gpu_sample samples[CLIENTS];
	pthread_t threads[CLIENTS];

	worker_start((struct budgets){256 * KIB, 0, "1MiB"});
	for (size_t i = 0; i < CLIENTS; i++)
		samples[i] = sample_new(1 + i, 8, 16 * KIB);
	for (size_t i = 0; i < CLIENTS; i++)
		check(pthread_create(&threads[i], NULL, put_get_and_invalidate, &samples[i % 5]) ==
		      0);
	for (size_t i = 0; i < 20; i++) {
		usleep(20000);
		worker_release_vram(i % 4 == 2);
	}
	for (size_t i = 0; i < CLIENTS; i++)
		pthread_join(threads[i], NULL);
	worker_purge();
	eventually(worker_usage().vram_bytes == 0 && worker_usage().ram_bytes == 0);
	worker_stop();
	for (size_t i = 0; i < CLIENTS; i++)
		free(samples[i].bytes);
}

static void a_remote_worker_serves_device_memory_through_the_socket(void)
{
	struct gpu_sample sample = sample_new(1, 4, BLOCK);

	worker_start(small_pool);
	kvy_close(alice);
	check(kvy_open(worker_data_url(), ALICE_KEY, &alice) == KVY_OK);
	sample_put(&sample, MEMORY_PAGED, 0);
	sample_expect(&sample, MEMORY_PAGED);
	sample_expect(&sample, MEMORY_HOST);
	check(worker_usage().vram_bytes == 0);
	worker_stop();
	free(sample.bytes);
}

static void pages_that_hold_more_than_the_block_are_no_hit(void)
{
	struct gpu_sample sample = sample_new(1, 1, BLOCK);
	struct kv *kv = kv_blank(MEMORY_PAGED, &(struct gpu_sample){1, 1, 2 * BLOCK, NULL});

	worker_start(small_pool);
	sample_put(&sample, MEMORY_HOST, 0);
	check(kv_get(kv, alice, &patient, &test_id) == KVY_INCOMPATIBLE && kv->done == 0);
	worker_stop();
	kv_free(kv);
	free(sample.bytes);
}

static kvy_status put_with(struct kv *kv, const kvy_pages *pages)
{
	return kvy_put_gpu(alice, &patient, &test_id, NULL, kv->chain, kv->count, 0,
	                   &(kvy_gpu_memory){.pages = pages}, NULL);
}

static void memory_that_a_kernel_would_stray_from_is_refused(void)
{
	struct kv *host = kv_blank(MEMORY_HOST, &(struct gpu_sample){1, 2, BLOCK, NULL});
	struct kv *kv = kv_blank(MEMORY_PAGED, &(struct gpu_sample){1, 2, BLOCK, NULL});
	kvy_pages pages[] = {kv->pages, kv->pages, kv->pages, kv->pages,
	                     kv->pages, kv->pages, kv->pages};

	pages[0].table = (uint32_t[]){0, 1, 2, kv->pages.page_count};
	pages[1].planes = host->planes;
	pages[2].page_stride = kv->pages.page_size - 1;
	pages[3].page_count = (size_t)1 << 32;
	pages[4].page_count = SIZE_MAX / 2;
	pages[5].plane_count = KVY_MAX_BLOCK_PAGES;
	pages[6].page_size = pages[6].page_stride = KVY_MAX_BLOCK_BYTES;
	worker_start(small_pool);
	check(put_with(host, NULL) == KVY_INVALID_ARGUMENT);
	check(put_with(kv, NULL) == KVY_INVALID_ARGUMENT);
	for (size_t i = 0; i < COUNT_OF(pages); i++)
		check(put_with(kv, &pages[i]) == (i < 5 ? KVY_INVALID_ARGUMENT : KVY_TOO_LARGE));
	check(put_with(kv, &kv->pages) == KVY_OK);
	worker_stop();
	kv_free(kv);
	kv_free(host);
}

static const struct link_timeout forever = {.deadline = INT64_MAX, .stall = MINUTE};

static kvy_status answer(struct link *link)
{
	struct frame frame;
	kvy_status status = channel_receive(link, &frame, &forever);

	return status == KVY_OK ? frame.status : status;
}

/* Opens a bare link as Alice, and attaches the window to it. */
static kvy_status attach(struct link *link, const char *url, const struct gpu_window *window)
{
	const char *texts[SCOPE_TEXTS] = {ALICE_KEY};
	char scope[256];
	struct address address;
	struct {
		struct gpu_id id;
		struct gpu_handle handle;
	} attachment;

	for (size_t i = 0; i < IDENTITY_FIELDS; i++)
		texts[1 + i] = identity_get(&test_id, i);
	texts_encode(texts, SCOPE_TEXTS, scope);
	check(address_parse(url, strlen(url), &address));
	check(channel_open(link, &address, &forever, NULL) == KVY_OK);
	link_queue(link, FRAME_SCOPE, KVY_OK, scope, texts_size(texts, SCOPE_TEXTS));
	check(answer(link) == KVY_OK);
	check(gpu_window_export(window, &attachment.id, &attachment.handle));
	link_queue(link, FRAME_ATTACH, KVY_OK, &attachment, sizeof(attachment));
	return answer(link);
}

static kvy_status get_in_window(struct link *link, size_t size)
{
	struct link_request *request =
		link_compose(link, FRAME_GET, KVY_OK, sizeof(*request) + sizeof(struct wanted));

	*request =
		(struct link_request){.timeout_ms = patient.timeout_ms, .flags = REQUEST_IN_WINDOW};
	request->blocks[0] = (struct wanted){.size = size};
	link_seal(link, request);
	return answer(link);
}

static void a_request_that_does_not_fit_its_window_ends_the_connection(void)
{
	struct gpu_window *window = gpu_window_create(WINDOW_ON_DEVICE, 1);
	struct link link;

	check(window);
	worker_start(small_pool);
	check(attach(&link, worker_local_url(), window) == KVY_OK);
	check(get_in_window(&link, window->size) == KVY_MISS_ABSENT);
	check(get_in_window(&link, window->size + 1) == KVY_MISS_UNAVAILABLE);
	check(attach(&link, worker_data_url(), window) == KVY_UNAUTHORIZED);
	check(get_in_window(&link, 1) == KVY_MISS_UNAVAILABLE);
	worker_stop();
	gpu_window_destroy(window);
}

static void clients_that_give_up_and_free_their_windows_leave_the_tier_working(void)
{
	struct gpu_sample sample = sample_new(1, POOL_BLOCKS, BLOCK);
	struct kv *kv = kv_filled(MEMORY_DEVICE, &sample);

	worker_start(small_pool);
	for (uint32_t ms = 1; ms <= 8; ms++) {
		kvy_client *client;

		check(kvy_open(worker_local_url(), ALICE_KEY, &client) == KVY_OK);
		kv_get(kv, client, &patient, &test_id);
		kv_put(kv, client, &(kvy_call){.timeout_ms = ms}, 0);
		kvy_close(client);
	}
	sample_put(&sample, MEMORY_DEVICE, 0);
	sample_expect(&sample, MEMORY_DEVICE);
	eventually(hits_in_a_read_of(&sample) == POOL_BLOCKS);
	worker_stop();
	kv_free(kv);
	free(sample.bytes);
}

static void *read_again_and_again(void *context)
{
	struct kv *kv = context;

	for (int i = 0; i < 6; i++)
		check(kv_get(kv, alice, &patient, &test_id) == KVY_OK);
	return NULL;
}

static void readers_that_share_a_small_pool_get_their_own_bytes(void)
{
	enum {
		READERS = 4
	};
	struct gpu_sample samples[] = {sample_new(1, 6, BLOCK), sample_new(2, 6, BLOCK)};
	pthread_t threads[READERS];
	struct kv *kvs[READERS];

	worker_start(small_pool);
	sample_put(&samples[0], MEMORY_PAGED, 0);
	sample_put(&samples[1], MEMORY_PAGED, 0);
	for (size_t i = 0; i < READERS; i++)
		kvs[i] = kv_blank(MEMORY_PAGED, &samples[i % 2]);
	for (size_t i = 0; i < READERS; i++)
		check(pthread_create(&threads[i], NULL, read_again_and_again, kvs[i]) == 0);
	for (size_t i = 0; i < READERS; i++) {
		worker_release_vram(i % 2 == 0);
		pthread_join(threads[i], NULL);
		check(kv_holds(kvs[i], &samples[i % 2], 6));
		kv_free(kvs[i]);
	}
	worker_stop();
	free(samples[0].bytes);
	free(samples[1].bytes);
}

const struct test_case tier_cases[] = {
	CASE(hot_blocks_outlast_a_flood_of_puts_but_not_hotter_blocks),
	CASE(a_block_past_the_pool_and_the_window_is_served_from_ram),
	CASE(a_chain_of_several_batches_arrives_whole),
	CASE(a_chain_with_gaps_is_put_around_the_blocks_that_are_held),
	CASE(a_chain_on_disk_that_outgrows_ram_arrives_whole),
	CASE(lent_memory_goes_back_to_the_driver_and_no_block_is_lost),
	CASE(vram_and_ram_together_hold_more_than_either),
	CASE(a_chain_in_vram_that_outgrows_ram_is_read_without_it),
	CASE(a_model_has_the_hottest_blocks_demoted_and_the_rest_miss),
	CASE(a_quota_takes_blocks_that_only_vram_holds),
	CASE(a_block_that_only_vram_holds_can_be_made_durable),
	CASE(clients_that_overflow_both_tiers_get_no_wrong_byte_and_leak_nothing),
	CASE(a_remote_worker_serves_device_memory_through_the_socket),
	CASE(pages_that_hold_more_than_the_block_are_no_hit),
	CASE(memory_that_a_kernel_would_stray_from_is_refused),
	CASE(a_request_that_does_not_fit_its_window_ends_the_connection),
	CASE(clients_that_give_up_and_free_their_windows_leave_the_tier_working),
	CASE(readers_that_share_a_small_pool_get_their_own_bytes),
	{0},
};
