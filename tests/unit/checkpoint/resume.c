#include "base/file.h"
#include "rig.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MODEL PATHS("model")

RIG_SUITE(resume);

Test(resume, keeps_the_chunks_of_a_cancelled_transfer)
{
	write_noise("model", 6 * CHUNK_BYTES, 1);
	struct staging_order order = {must_open(MODEL), .stalls = true, .stall_after = 4};
	order_start(&order);
	RUN_UNTIL(staging_bytes(order.staging) == 4 * CHUNK_BYTES);
	order_release(&order);

	cr_assert_eq(stage(MODEL), 2);
	assert_same_bytes("model", staged_path(MODEL, "0/model"));
}

static void stage_until_killed(struct staging_order *order)
{
	rig.loop = loop_create();
	rig_reopen(0);
	order_start(order);
	RUN_UNTIL(order->chunks_sent >= 18);
	raise(SIGKILL);
}

Test(resume, after_a_kill_at_most_the_window_is_sent_again)
{
	struct staging_order *order = mmap(NULL, sizeof(*order), PROT_READ | PROT_WRITE,
	                                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int status;

	write_noise("model", 20 * CHUNK_BYTES, 1);
	*order = (struct staging_order){must_open(MODEL), .stalls = true, .stall_after = 18};
	checkpoint_cache_close(rig.cache);
	rig.cache = NULL;
	pid_t child = fork();
	if (child == 0)
		stage_until_killed(order);
	cr_assert(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);

	rig_reopen(0);
	cr_assert_leq(order->chunks_sent + stage(MODEL), 20 + 8);
	assert_same_bytes("model", staged_path(MODEL, "0/model"));
	source_close(order->source);
}

Test(resume, a_torn_chunk_of_an_unfinished_transfer_is_not_trusted)
{
	write_noise("model", 3 * CHUNK_BYTES, 1);
	stage(MODEL);
	cr_assert_eq(unlink(staged_path(MODEL, "../seal")), 0);
	overwrite(staged_path(MODEL, "0/model"), CHUNK_BYTES + 9, "torn");

	cr_assert_eq(stage(MODEL), 1);
	assert_same_bytes("model", staged_path(MODEL, "0/model"));
}

Test(resume, a_finished_revision_is_neither_fetched_nor_read)
{
	write_noise("model", 3 * CHUNK_BYTES, 1);
	stage(MODEL);
	rig_reopen(0);
	struct staging_order order = {.source = must_open(MODEL)};
	uint64_t before = bytes_read();
	order_start(&order);
	order_finish(&order);

	cr_assert_lt(bytes_read() - before, MIB);
	cr_assert_eq(order.asked, 0);
	order_release(&order);
}

static void assert_mended(unsigned chunks)
{
	cr_assert_eq(stage(MODEL), chunks);
	assert_same_bytes("model/big", staged_path(MODEL, "0/big"));
	assert_same_bytes("model/big", staged_path(MODEL, "0/same"));
	assert_same_bytes("model/small", staged_path(MODEL, "0/small"));
	assert_same_bytes("model/zeros", staged_path(MODEL, "0/zeros"));
}

Test(resume, damage_to_a_finished_revision_is_mended_with_only_what_was_lost)
{
	write_noise("model/big", 2 * CHUNK_BYTES + 10, 1);
	write_link("model/same", "big");
	write_text("model/small", "config");
	write_sparse("model/zeros", MIB);
	assert_mended(4);

	overwrite(staged_path(MODEL, "0/big"), CHUNK_BYTES, "flipped");
	assert_mended(1);
	overwrite_quietly(staged_path(MODEL, "0/big"), 5, "flipped");
	assert_mended(1);
	cr_assert_eq(truncate(staged_path(MODEL, "0/big"), CHUNK_BYTES + 1), 0);
	assert_mended(2);
	overwrite(staged_path(MODEL, "0/small"), 6, " and more");
	assert_mended(0);
	overwrite(staged_path(MODEL, "0/zeros"), 6, "not zero");
	assert_mended(0);
	cr_assert_eq(unlink(staged_path(MODEL, "0/small")), 0);
	assert_mended(1);
	cr_assert_eq(unlink(staged_path(MODEL, "0/same")), 0);
	assert_mended(0);
	overwrite(staged_path(MODEL, "../seal"), 40, "junk");
	assert_mended(0);
	overwrite(staged_path(MODEL, "../manifest"), 4, "junk");
	assert_mended(0);
	directory_remove("cache");
	assert_mended(4);
}

Test(resume, a_link_left_in_place_of_a_file_is_replaced_not_followed)
{
	write_text("model", "weights");
	write_text("precious", "keep");
	write_text("expected", "keep");
	stage(MODEL);
	cr_assert_eq(unlink(staged_path(MODEL, "0/model")), 0);
	write_link(staged_path(MODEL, "0/model"), "../../../../precious");

	cr_assert_eq(stage(MODEL), 1);
	assert_same_bytes("expected", "precious");
}

Test(resume, damage_is_noticed_while_another_staging_holds_the_revision)
{
	write_text("model", "weights");
	struct staging_order holder = {.source = must_open(MODEL)};
	order_start(&holder);
	order_finish(&holder);
	cr_assert_eq(unlink(staging_entry(holder.staging, 0)), 0);

	cr_assert_eq(stage(MODEL), 1);
	assert_same_bytes("model", staging_entry(holder.staging, 0));
	order_release(&holder);
}

Test(resume, a_new_revision_copies_what_is_here_and_counts_it_as_progress)
{
	write_noise("old/weights", 5 * CHUNK_BYTES, 1);
	write_noise("model/renamed", 5 * CHUNK_BYTES, 1);
	overwrite("model/renamed", 2 * CHUNK_BYTES, "tuned");
	stage(PATHS("old"));
	struct staging_order order = {must_open(MODEL), .stalls = true};
	order_start(&order);
	RUN_UNTIL(staging_bytes(order.staging) == 4 * CHUNK_BYTES);
	order.stalls = false;
	order_finish(&order);

	cr_assert_eq(order.chunks_sent, 1);
	assert_same_bytes("model/renamed", staged_path(MODEL, "0/renamed"));
	assert_same_bytes("old/weights", staged_path(PATHS("old"), "0/weights"));
	order_release(&order);
}

Test(resume, a_damaged_chunk_of_another_revision_is_not_copied)
{
	write_noise("old", 3 * CHUNK_BYTES, 1);
	write_noise("model", 3 * CHUNK_BYTES, 1);
	stage(PATHS("old"));
	overwrite(staged_path(PATHS("old"), "0/old"), CHUNK_BYTES, "rot");

	cr_assert_eq(stage(MODEL), 1);
	assert_same_bytes("model", staged_path(MODEL, "0/model"));
}

Test(resume, every_stored_file_starts_with_its_version)
{
	const char *const names[] = {"../manifest", "../seal"};
	struct error error;

	write_text("model", "weights");
	stage(MODEL);
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		char *data = file_read(staged_path(MODEL, names[i]), MIB, NULL, &error);

		cr_assert(data && data[0] == 1, "%s", names[i]);
		free(data);
	}
}
