#include "base/file.h"
#include "rig.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

RIG_SUITE(staging);

Test(staging, brings_every_file_under_every_name)
{
	const struct checkpoint_paths *paths =
		PATHS("my modèl/", "a/lora.gguf", "b/lora.gguf", "my modèl/sub/模型.bin");

	write_noise("my modèl/sub/模型.bin", 2 * CHUNK_BYTES + 5, 1);
	write_link("my modèl/again.bin", "sub/模型.bin");
	write_text("my modèl/empty", "");
	write_text("a/lora.gguf", "first");
	write_text("b/lora.gguf", "second");
	struct staging_order order = {.source = must_open(paths)};
	order_start(&order);
	cr_assert_null(staging_entry(order.staging, 0));
	order_finish(&order);

	cr_assert_eq(order.chunks_sent, 3 + 2);
	assert_same_bytes("a/lora.gguf", staging_entry(order.staging, 1));
	assert_same_bytes("b/lora.gguf", staging_entry(order.staging, 2));
	assert_same_bytes("my modèl/again.bin", staging_entry(order.staging, 3));
	assert_same_bytes("my modèl/again.bin", staged_path(paths, "0/again.bin"));
	assert_same_bytes("my modèl/again.bin", staged_path(paths, "0/sub/模型.bin"));
	assert_same_bytes("my modèl/empty", staged_path(paths, "0/empty"));
	char *directory = realpath(staged_path(paths, "0"), NULL);
	cr_assert_str_eq(staging_entry(order.staging, 0), directory);
	cr_assert_null(staging_entry(order.staging, 4));
	free(directory);
	order_release(&order);
}

Test(staging, a_checkpoint_of_one_empty_file_needs_no_chunk)
{
	write_text("model", "");
	cr_assert_eq(stage(PATHS("model")), 0);
	assert_same_bytes("model", staged_path(PATHS("model"), "0/model"));
}

Test(staging, outlasts_loss_corruption_and_reordering)
{
	write_noise("model", 12 * CHUNK_BYTES + 1, 1);
	struct staging_order order = {must_open(PATHS("model")), .loss_percent = 30,
	                              .bad_copies = 3};
	order_start(&order);
	order_finish(&order);

	cr_assert_eq(order.chunks_sent, 13 + 3);
	cr_assert_gt(order.asked, order.chunks_sent + order.manifests_sent);
	assert_same_bytes("model", staging_entry(order.staging, 0));
	order_release(&order);
}

Test(staging, says_why_it_waits_and_goes_on_when_the_downloader_is_back)
{
	write_text("model", "weights");
	struct staging_order order = {must_open(PATHS("model")), .stalls = true};
	order_start(&order);
	RUN_UNTIL(order.asked == 2);
	cr_assert_null(staging_trouble(order.staging));
	order.loss_percent = 100;
	order.stalls = false;
	RUN_UNTIL(order.asked >= 6 || order.reports);
	cr_assert_eq(order.reports, 0);
	assert_mentions(staging_trouble(order.staging), "model at byte 0: the connection was lost");

	order.loss_percent = 0;
	order_finish(&order);
	order_release(&order);
}

Test(staging, gives_up_on_a_chunk_that_is_always_bad_and_names_its_file)
{
	write_text("model/weights.bin", "weights");
	struct staging_order order = {must_open(PATHS("model")), .bad_copies = 100,
	                              .release_when_done = true};
	order_start(&order);
	RUN_UNTIL(order.reports);

	assert_mentions(order.failure, "weights.bin");
	assert_mentions(order.failure, "SHA-256");
	cr_assert_eq(order.chunks_sent, 4);
	cr_assert_eq(stage(PATHS("model")), 1);
}

Test(staging, refuses_a_manifest_that_is_not_the_revisions)
{
	write_text("model", "weights");
	struct staging_order order = {must_open(PATHS("model")), .bad_copies = 100,
	                              .bad_manifests = true};
	order_start(&order);
	RUN_UNTIL(order.reports);

	assert_mentions(order.failure, "manifest");
	cr_assert_eq(order.manifests_sent, 4);
	cr_assert_eq(order.chunks_sent, 0);
	cr_assert_null(staging_entry(order.staging, 0));
	order_release(&order);
}

Test(staging, a_manifest_cannot_write_outside_the_cache)
{
	Kvy__ManifestFile file = KVY__MANIFEST_FILE__INIT;
	Kvy__Manifest message = {PROTOBUF_C_MESSAGE_INIT(&kvy__manifest__descriptor),
	                         CHUNK_BYTES,
	                         1,
	                         (Kvy__ManifestFile *[]){&file},
	                         1,
	                         &file.path};
	struct staging_order order = {0};

	file.path = "../../../escaped";
	uint8_t *encoding = manifest_encode(&message, &order.manifest_size);
	order.manifest = encoding;
	order_start(&order);
	RUN_UNTIL(order.reports);

	assert_mentions(order.failure, "../../../escaped");
	cr_assert_neq(access("escaped", F_OK), 0);
	cr_assert_eq(rmdir("cache"), 0, "something was written");
	order_release(&order);
	free(encoding);
}

Test(staging, names_a_source_file_that_changes_on_the_way)
{
	write_noise("model/weights.bin", 3 * CHUNK_BYTES, 1);
	struct staging_order order = {must_open(PATHS("model")), .stalls = true, .stall_after = 1};
	order_start(&order);
	RUN_UNTIL(staging_bytes(order.staging) > 0);
	overwrite("model/weights.bin", 0, "new");
	order.stalls = false;
	RUN_UNTIL(order.reports);

	assert_mentions(order.failure, "model/weights.bin changed");
	order_release(&order);
}

Test(staging, a_sparse_600_gib_checkpoint_needs_one_chunk_and_no_room)
{
	struct stat status;

	write_sparse("model", 600 * GIB);
	overwrite("model", 300 * GIB + 7, "island");
	rig.free_bytes = 16 * MIB;
	cr_assert_eq(stage(PATHS("model")), 1);

	const char *staged = staged_path(PATHS("model"), "0/model");
	cr_assert_eq(stat(staged, &status), 0);
	cr_assert_eq((uint64_t)status.st_size, 600 * GIB);
	cr_assert_leq((uint64_t)status.st_blocks * 512, 2 * CHUNK_BYTES);
	struct source *original = must_open(PATHS("model"));
	struct source *copy = must_open(PATHS(staged));
	cr_assert_arr_eq(source_revision(original), source_revision(copy), DIGEST_SIZE);
	source_close(original);
	source_close(copy);
}

Test(staging, stagings_of_one_revision_share_a_transfer)
{
	write_noise("model", 3 * CHUNK_BYTES, 1);
	struct staging_order first = {.source = must_open(PATHS("model"))};
	struct staging_order second = {.source = must_open(PATHS("model"))};
	order_start(&first);
	order_start(&second);
	order_finish(&first);
	order_finish(&second);

	cr_assert_eq(first.chunks_sent + second.chunks_sent, 3);
	cr_assert_str_eq(staging_entry(first.staging, 0), staging_entry(second.staging, 0));
	order_release(&first);
	order_release(&second);
}

Test(staging, goes_on_with_another_downloader_when_one_leaves_or_refuses)
{
	write_noise("model", 4 * CHUNK_BYTES, 1);
	struct staging_order leaves = {must_open(PATHS("model")), .stalls = true, .stall_after = 1};
	struct staging_order refuses = {must_open(PATHS("model")), .refusal = "no such model"};
	struct staging_order stays = {.source = must_open(PATHS("model"))};
	order_start(&leaves);
	order_start(&refuses);
	order_start(&stays);
	RUN_UNTIL(staging_bytes(stays.staging) == CHUNK_BYTES);
	order_release(&leaves);
	order_finish(&stays);

	cr_assert_eq(leaves.cancelled, 3);
	cr_assert_eq(leaves.reports, 0);
	assert_mentions(refuses.failure, "no such model");
	cr_assert_eq(stays.chunks_sent, 3);
	assert_same_bytes("model", staging_entry(stays.staging, 0));
	order_release(&refuses);
	order_release(&stays);
}

Test(staging, the_window_is_eight_chunks_and_a_stalled_transfer_must_share_it)
{
	write_noise("one", 9 * CHUNK_BYTES, 1);
	write_noise("two", 9 * CHUNK_BYTES, 2);
	struct staging_order stalled = {must_open(PATHS("one")), .stalls = true};
	struct staging_order later = {must_open(PATHS("two")), .stalls = true};
	order_start(&stalled);
	RUN_UNTIL(stalled.waiting == 8);
	order_start(&later);
	RUN_UNTIL(stalled.waiting == 4 && later.waiting == 4);
	later.stalls = false;
	order_finish(&later);
	RUN_UNTIL(stalled.waiting == 8);
	stalled.stalls = false;
	order_finish(&stalled);

	cr_assert_eq(rig.most_waiting, 8);
	assert_same_bytes("one", staging_entry(stalled.staging, 0));
	order_release(&stalled);
	order_release(&later);
}

Test(staging, forty_revisions_at_once_all_finish_within_sixteen_slots)
{
	struct staging_order *orders = xcalloc(40, sizeof(*orders));

	for (size_t i = 0; i < 40; i++) {
		char *path = xformat("model%zu", i);

		write_text(path, path);
		orders[i] = (struct staging_order){must_open(PATHS(path)), .stalls = true};
		order_start(&orders[i]);
		free(path);
	}
	RUN_UNTIL(rig.waiting == 16);
	for (size_t i = 0; i < 40; i++)
		orders[i].stalls = false;
	for (size_t i = 0; i < 40; i++) {
		order_finish(&orders[i]);
		order_release(&orders[i]);
	}
	cr_assert_eq(rig.most_waiting, 16);
	free(orders);
}

Test(staging, may_be_released_and_its_cache_closed_at_any_moment)
{
	uint64_t seed = 7;

	write_noise("model", 5 * CHUNK_BYTES, 1);
	for (int round = 0; round < 40; round++) {
		struct staging_order order = {must_open(PATHS("model")), .loss_percent = 20};

		order_start(&order);
		for (uint64_t steps = next_random(&seed) % 12; steps > 0; steps--)
			rig_step(INT64_MAX);
		cr_assert_str_empty(order.failure);
		order_release(&order);
		if (round % 3 == 0)
			rig_reopen(0);
		if (round % 9 == 0)
			directory_remove(staged_path(PATHS("model"), "0"));
	}
	stage(PATHS("model"));
	assert_same_bytes("model", staged_path(PATHS("model"), "0/model"));
}

Test(staging, a_failed_write_names_the_file_and_a_retry_succeeds)
{
	struct rlimit limit;

	write_noise("model", 2 * CHUNK_BYTES, 1);
	struct staging_order order = {must_open(PATHS("model")), .stalls = true};
	order_start(&order);
	RUN_UNTIL(order.waiting == 2);
	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &limit);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){CHUNK_BYTES + 100, limit.rlim_max});
	order.stalls = false;
	RUN_UNTIL(order.reports);
	setrlimit(RLIMIT_FSIZE, &limit);

	assert_mentions(order.failure, "cannot write");
	assert_mentions(order.failure, "0/model");
	order_release(&order);
	stage(PATHS("model"));
	assert_same_bytes("model", staged_path(PATHS("model"), "0/model"));
}

static void assert_a_failed_sync_keeps_nothing(unsigned chunks, struct staging_order order)
{
	write_noise("model", chunks * CHUNK_BYTES, 1);
	order.source = must_open(PATHS("model"));
	rig.syncs_fail = true;
	order_start(&order);
	RUN_UNTIL(order.reports);
	assert_mentions(order.failure, "cannot sync");
	order_release(&order);

	rig.syncs_fail = false;
	cr_assert_eq(stage(PATHS("model")), chunks);
}

Test(staging, bytes_whose_sync_failed_are_fetched_again)
{
	assert_a_failed_sync_keeps_nothing(2, (struct staging_order){0});
}

Test(staging, a_sync_that_fails_midway_ends_the_transfer_and_keeps_nothing)
{
	assert_a_failed_sync_keeps_nothing(
		17, (struct staging_order){.stalls = true, .stall_after = 16});
}
