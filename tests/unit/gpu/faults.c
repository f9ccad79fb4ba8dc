/* What only the double can do to a client and its worker. */
#include "double.h"
#include "neighbour.h"
#include "sample.h"

#include <limits.h>

#define BLOCK (BLOCK_PAGES * KIB)

static const struct budgets with_vram = {8 * MIB, 0, "1MiB"};

/* Whatever a call says, what it reports as done must be right. False if no call failed. */
static bool round_trip_under_faults(struct gpu_double *side, int successes, int failures,
                                    bool must_succeed)
{
	struct gpu_sample sample = sample_new(1, 2, BLOCK);
	struct kv *from = kv_filled(MEMORY_PAGED, &sample), *to = kv_blank(MEMORY_PAGED, &sample);

	side->successes = successes;
	side->failures = failures;
	worker_start(with_vram);
	kvy_status put = kv_put(from, alice, &patient, 0);
	kvy_status got = kv_get(to, alice, &patient, &test_id);
	int unused = atomic_exchange(&side->failures, 0);
	check(put != KVY_UNKNOWN && to->done <= from->done);
	check(got != KVY_OK || kv_holds(to, &sample, sample.count));
	sample_put(&sample, MEMORY_PAGED, 0);
	sample_expect(&sample, MEMORY_PAGED);
	worker_stop();
	kv_free(from);
	kv_free(to);
	free(sample.bytes);
	check(gpu_double->resources == 0);
	check((put == KVY_OK && got == KVY_OK) || (!must_succeed && unused < failures));
	return unused < failures;
}

/* Fails each call in turn: once, and then from there on, as a sticky CUDA error does. */
static void fail_each_call(struct gpu_double *side, bool must_succeed)
{
	int successes = 0;

	while (round_trip_under_faults(side, successes, 1, must_succeed))
		round_trip_under_faults(side, successes++, INT_MAX, must_succeed);
	check(successes > 0);
}

static void a_cuda_error_in_the_worker_costs_no_block(void)
{
	fail_each_call(worker_double, true);
}

static void a_cuda_error_in_the_client_is_a_miss_at_worst(void)
{
	fail_each_call(gpu_double, false);
}

static void a_bit_flipped_in_vram_is_healed_from_ram(void)
{
	struct gpu_sample sample = sample_new(1, 1, BLOCK);

	worker_start(with_vram);
	sample_put(&sample, MEMORY_HOST, 0);
	worker_release_vram(true);
	sample_expect(&sample, MEMORY_DEVICE);
	worker_release_vram(false);
	worker_double->flips = 1;
	sample_expect(&sample, MEMORY_DEVICE);
	check(worker_double->flips == 0 && worker_usage().vram_bytes == 0);
	sample_expect(&sample, MEMORY_DEVICE);
	uint64_t uploaded = worker_double->uploaded_bytes;
	sample_expect(&sample, MEMORY_DEVICE);
	check(worker_usage().vram_hits == 1 && worker_double->uploaded_bytes == uploaded);
	worker_stop();
	free(sample.bytes);
}

static void a_bit_flipped_in_the_window_is_caught_and_condemns_no_block(void)
{
	struct gpu_sample sample = sample_new(1, 1, BLOCK);
	struct kv *kv = kv_blank(MEMORY_DEVICE, &sample);

	worker_start(with_vram);
	worker_release_vram(true);
	sample_put(&sample, MEMORY_DEVICE, 0);
	worker_double->flips = 1;
	check(kv_get(kv, alice, &patient, &test_id) == KVY_CHECKSUM_MISMATCH && kv->done == 0);
	sample_expect(&sample, MEMORY_DEVICE);
	worker_stop();
	kv_free(kv);
	free(sample.bytes);
}

static void a_damaged_block_that_only_vram_holds_is_quarantined(void)
{
	for (enum memory_kind kind = MEMORY_HOST; kind <= MEMORY_DEVICE; kind++) {
		struct gpu_sample sample = sample_new(1, 1, BLOCK);
		struct kv *kv = kv_blank(kind, &sample);

		worker_start((struct budgets){MIB, 0, "1MiB"});
		sample_put(&sample, MEMORY_DEVICE, 0);
		empty_ram(MIB);
		worker_run(double_damage_pools);
		check(kv_get(kv, alice, &patient, &test_id) == KVY_MISS_QUARANTINED);
		check(kv_holds(kv, &sample, 0) && worker_usage().vram_bytes == 0);
		sample_put(&sample, kind, 0);
		sample_expect(&sample, kind);
		worker_stop();
		kv_free(kv);
		free(sample.bytes);
	}
}

static void a_gpu_that_dies_with_the_only_copy_costs_a_miss(void)
{
	struct gpu_sample sample = sample_new(1, 2, BLOCK);
	struct kv *kv = kv_blank(MEMORY_PAGED, &sample);

	worker_start((struct budgets){MIB, 0, "1MiB"});
	sample_put(&sample, MEMORY_PAGED, 0);
	empty_ram(MIB);
	worker_double->successes = 0;
	worker_double->failures = INT_MAX;
	check(kv_get(kv, alice, &patient, &test_id) == KVY_MISS_ABSENT && kv->done == 0);
	worker_release_vram(true);
	check(worker_usage().blocks == 0);
	sample_put(&sample, MEMORY_PAGED, 0);
	sample_expect(&sample, MEMORY_PAGED);
	worker_double->failures = 0;
	worker_stop();
	kv_free(kv);
	free(sample.bytes);
}

static void round_trip_with_no_mirror(void)
{
	struct gpu_sample sample = sample_new(1, 2, BLOCK);

	worker_start(with_vram);
	sample_put(&sample, MEMORY_PAGED, 0);
	sample_expect(&sample, MEMORY_PAGED);
	check(worker_usage().vram_reserved == 0 && worker_usage().blocks == 2);
	worker_stop();
	free(sample.bytes);
}

static void a_full_gpu_leaves_blocks_in_ram(void)
{
	worker_double->foreign_bytes = gpu_double->foreign_bytes = DOUBLE_MEMORY - MIB;
	round_trip_with_no_mirror();
	gpu_double->foreign_bytes = 0;
	round_trip_with_no_mirror();
	worker_double->foreign_bytes = 0;
}

static void a_jetson_has_no_vram_tier_and_copies_nothing_to_its_gpu(void)
{
	for (enum profile profile = PROFILE_ORIN; profile <= PROFILE_THOR; profile++) {
		uint64_t uploaded = worker_double->uploaded_bytes;

		worker_double->profile = gpu_double->profile = profile;
		round_trip_with_no_mirror();
		check(worker_double->uploaded_bytes == uploaded);
	}
	worker_double->profile = gpu_double->profile = PROFILE_DISCRETE;
}

static void either_side_runs_without_a_driver(void)
{
	worker_double->profile = PROFILE_NO_DRIVER;
	round_trip_with_no_mirror();
	worker_double->profile = PROFILE_DISCRETE;

	struct kv *kv = kv_blank(MEMORY_DEVICE, &(struct gpu_sample){1, 1, BLOCK, NULL});
	worker_start(with_vram);
	gpu_double->profile = PROFILE_NO_DRIVER;
	check(kv_get(kv, alice, &patient, &test_id) == KVY_IO_ERROR);
	gpu_double->profile = PROFILE_DISCRETE;
	worker_stop();
	kv_free(kv);
}

static void each_gpu_has_its_own_pool(void)
{
	struct gpu_sample sample = sample_new(1, 1, BLOCK);
	struct kv *on_first = kv_blank(MEMORY_DEVICE, &sample);

	worker_start(with_vram);
	sample_put(&sample, MEMORY_DEVICE, 0);
	check(gpu_runtime.select(1) == 0);
	check(kv_get(on_first, alice, &patient, &test_id) == KVY_INVALID_ARGUMENT);
	sample_expect(&sample, MEMORY_PAGED);
	check(worker_usage().vram_hits == 0 && worker_usage().vram_reserved == 2 * MIB);
	check(gpu_runtime.select(0) == 0);
	sample_expect(&sample, MEMORY_PAGED);
	check(worker_usage().vram_hits == 1);
	worker_stop();
	kv_free(on_first);
	free(sample.bytes);
}

static void a_put_waits_for_the_callers_stream_until_its_deadline(void)
{
	struct gpu_sample sample = sample_new(1, 1, BLOCK);
	struct kv *kv = kv_blank(MEMORY_DEVICE, &sample);

	worker_start(with_vram);
	check(kv_get(kv, alice, &patient, &test_id) == KVY_MISS_ABSENT);
	check(gpu_runtime.create_stream(&kv->gpu.stream) == 0);
	check(gpu_runtime.copy(kv->gpu.stream, kv->memory, sample.bytes, BLOCK) == 0);
	check(kv_put(kv, alice, &(kvy_call){.timeout_ms = 50}, 0) == KVY_MISS_TIMEOUT);
	check(worker_usage().blocks == 0);
	check(gpu_runtime.wait(kv->gpu.stream) == 0);
	check(kv_put(kv, alice, &patient, 0) == KVY_OK);
	sample_expect(&sample, MEMORY_HOST);
	worker_stop();
	gpu_runtime.destroy_stream(kv->gpu.stream);
	kv_free(kv);
	free(sample.bytes);
}

/* The driver reports all of the GPU as free throughout, as it does before vLLM's peak. */
static void the_tier_leaves_what_an_engine_has_claimed_and_not_yet_allocated(void)
{
	const uint64_t all = DOUBLE_MEMORY - 2 * GPU_HEADROOM;
	struct gpu_sample sample = sample_new(1, 2, BLOCK);

	worker_start(with_vram);
	worker_claim_gpus(1, all - MIB + 1);
	sample_put(&sample, MEMORY_PAGED, 0);
	sample_expect(&sample, MEMORY_PAGED);
	check(worker_usage().vram_reserved == 0);
	worker_claim_gpus(1, all - MIB);
	sample_expect(&sample, MEMORY_PAGED);
	check(worker_usage().vram_reserved == MIB);
	worker_claim_gpus(1, all - MIB + 1);
	check(worker_usage().vram_reserved == 0);
	sample_expect(&sample, MEMORY_PAGED);
	worker_stop();
	free(sample.bytes);
}

static void a_chain_costs_the_worker_one_launch_and_one_wait(void)
{
	struct gpu_sample first = sample_new(1, 1, BLOCK), put = sample_new(2, 40, BLOCK);
	struct gpu_sample in_ram = sample_new(3, 40, BLOCK);

	worker_start(with_vram);
	sample_put(&first, MEMORY_PAGED, 0);
	sample_put(&in_ram, MEMORY_HOST, 0);
	worker_double->launches = worker_double->waits = 0;
	sample_put(&put, MEMORY_PAGED, 0);
	check(worker_double->launches == 1 && worker_double->waits == 1);
	sample_expect(&in_ram, MEMORY_PAGED);
	check(worker_double->launches == 2 && worker_double->waits == 2);
	sample_expect(&put, MEMORY_HOST);
	worker_stop();
	free(first.bytes);
	free(put.bytes);
	free(in_ram.bytes);
}

static void a_damaged_block_ends_a_put_and_frees_the_rest_of_its_batch(void)
{
	struct gpu_sample first = sample_new(1, 1, BLOCK), sample = sample_new(2, 6, BLOCK);
	struct kv *kv = kv_filled(MEMORY_DEVICE, &sample);

	worker_start(with_vram);
	sample_put(&first, MEMORY_DEVICE, 0);
	worker_double->kernel_flips = 1;
	check(kv_put(kv, alice, &patient, 0) == KVY_CHECKSUM_MISMATCH && kv->done == 0);
	eventually(worker_usage().pins == 0);
	check(worker_usage().blocks == 1 && worker_usage().ram_bytes == BLOCK);
	check(worker_usage().vram_bytes == gpu_footprint(BLOCK));
	sample_put(&sample, MEMORY_DEVICE, 0);
	sample_expect(&sample, MEMORY_HOST);
	worker_stop();
	kv_free(kv);
	free(first.bytes);
	free(sample.bytes);
}

static void calls_are_right_beside_a_busy_process(void)
{
	struct gpu_sample sample = sample_new(1, 2, BLOCK);

	worker_start(with_vram);
	neighbour_start(GPU_PAGE);
	sample_put(&sample, MEMORY_PAGED, 0);
	sample_expect(&sample, MEMORY_PAGED);
	check(neighbour_stop() > 0);
	worker_stop();
	free(sample.bytes);
}

const struct test_case fault_cases[] = {
	CASE(the_tier_leaves_what_an_engine_has_claimed_and_not_yet_allocated),
	CASE(a_chain_costs_the_worker_one_launch_and_one_wait),
	CASE(a_damaged_block_ends_a_put_and_frees_the_rest_of_its_batch),
	CASE(calls_are_right_beside_a_busy_process),
	CASE(a_bit_flipped_in_vram_is_healed_from_ram),
	CASE(a_bit_flipped_in_the_window_is_caught_and_condemns_no_block),
	CASE(a_damaged_block_that_only_vram_holds_is_quarantined),
	CASE(a_gpu_that_dies_with_the_only_copy_costs_a_miss),
	CASE(a_full_gpu_leaves_blocks_in_ram),
	CASE(a_jetson_has_no_vram_tier_and_copies_nothing_to_its_gpu),
	CASE(either_side_runs_without_a_driver),
	CASE(each_gpu_has_its_own_pool),
	CASE(a_put_waits_for_the_callers_stream_until_its_deadline),
	CASE(a_cuda_error_in_the_client_is_a_miss_at_worst),
	CASE(a_cuda_error_in_the_worker_costs_no_block),
	{0},
};
