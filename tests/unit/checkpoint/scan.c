#include "checkpoint/listing.h"
#include "files.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

SCRATCH_SUITE(scan);

static uint64_t measure(const struct checkpoint_paths *paths)
{
	struct error error;
	uint64_t bytes;

	cr_assert(checkpoint_measure(paths, &bytes, &error), "%s", error.message);
	return bytes;
}

static void assert_refused(const struct checkpoint_paths *paths, const char *cause)
{
	struct error error;
	uint64_t bytes;

	cr_assert_not(checkpoint_measure(paths, &bytes, &error), "expected: %s", cause);
	assert_mentions(error.message, cause);
}

/* Names with their aliases after '=', then the entries. */
static void assert_layout(const struct checkpoint_paths *paths, const char *expected)
{
	struct checkpoint_listing listing;
	struct error error;
	char text[1024];
	FILE *out = fmemopen(text, sizeof(text), "w");

	cr_assert(listing_scan(&listing, paths, &error), "%s", error.message);
	for (size_t i = 0; i < listing.count; i++) {
		fputs(listing.files[i].name, out);
		for (size_t j = 0; j < listing.files[i].alias_count; j++)
			fprintf(out, "=%s", listing.files[i].aliases[j]);
		fputs(" ", out);
	}
	for (size_t i = 0; i < listing.entry_count; i++)
		fprintf(out, "[%s]", listing.entries[i]);
	fclose(out);
	cr_assert_str_eq(text, expected, "%s", text);
	listing_finish(&listing);
}

static struct checkpoint_paths *under(struct checkpoint_paths *paths, const char *roots)
{
	paths->roots = roots;
	return paths;
}

Test(scan, any_shard_stands_for_the_set_and_the_entry_is_the_first)
{
	write_sparse("m-00001-of-00002.gguf", 10);
	write_sparse("m-00002-of-00002.gguf", 20);
	write_sparse("other-00001-of-00001.gguf", 40);

	assert_layout(PATHS("m-00002-of-00002.gguf"),
	              "0/m-00001-of-00002.gguf 0/m-00002-of-00002.gguf [0/m-00001-of-00002.gguf]");
	assert_layout(PATHS("m-00001-of-00002.gguf", "m-00002-of-00002.gguf"),
	              "0/m-00001-of-00002.gguf 0/m-00002-of-00002.gguf "
	              "[0/m-00001-of-00002.gguf][0/m-00001-of-00002.gguf]");
	cr_assert_eq(measure(PATHS("m-00002-of-00002.gguf")), 30);
}

Test(scan, a_missing_shard_is_named)
{
	write_sparse("d/m-00001-of-00003.gguf", 10);
	write_sparse("d/m-00003-of-00003.gguf", 10);
	write_sparse("e/m-00002-of-00002.gguf", 10);

	assert_refused(PATHS("d/m-00003-of-00003.gguf"), "d/m-00002-of-00003.gguf is missing");
	assert_refused(PATHS("d"), "d/m-00002-of-00003.gguf is missing");
	assert_refused(PATHS("e/m-00002-of-00002.gguf"), "e/m-00001-of-00002.gguf");
	assert_refused(PATHS("e"), "e/m-00001-of-00002.gguf is missing");
}

Test(scan, a_hub_snapshot_is_staged_under_the_names_of_its_links)
{
	write_sparse("hub/blobs/11", 100);
	write_sparse("hub/blobs/22", 7);
	write_sparse("hub/blobs/unused", 1000);
	write_link("hub/snapshots/abc/model.gguf", "../../blobs/11");
	write_link("hub/snapshots/abc/config.json", "../../blobs/22");
	write_link("hub/snapshots/abc/vae/config.json", "../../../blobs/22");

	assert_layout(PATHS("hub/snapshots/abc"),
	              "0/config.json=0/vae/config.json 0/model.gguf [0]");
	assert_layout(PATHS("hub/snapshots/abc/model.gguf"), "0/model.gguf [0/model.gguf]");
	cr_assert_eq(measure(under(PATHS("hub/snapshots/abc"), "hub")), 107);
}

Test(scan, a_file_counts_once_however_it_is_reached)
{
	write_sparse("d/sub/weights", 100);
	write_link("d/link to dir", "sub");
	cr_assert_eq(link("d/sub/weights", "d/hard"), 0);

	cr_assert_eq(measure(PATHS("d", "d/hard", "./d//", "d/sub/../hard")), 100);
	assert_layout(PATHS("d", "d/hard"),
	              "0/hard=0/link to dir/weights=0/sub/weights=1/hard [0][1/hard]");
}

Test(scan, every_spelling_of_a_directory_gives_the_same_names)
{
	const char *const spellings[] = {"é d",      "é d/", "é d///", "./é d/.",
	                                 "é d/x/..", "link", "link/"};

	write_sparse("é d/x/权重", 1);
	write_link("link", "é d");
	for (size_t i = 0; i < COUNT_OF(spellings); i++)
		assert_layout(PATHS(spellings[i]), "0/x/权重 [0]");
}

Test(scan, git_and_cache_directories_are_skipped_inside_a_model_only)
{
	write_sparse(".cache/m/weights", 1);
	write_sparse(".cache/m/.gitattributes", 2);
	write_sparse(".cache/m/.git/lfs/objects/copy", 100);
	write_link(".cache/m/sub/.cache/huggingface/lock", "nowhere");

	cr_assert_eq(measure(PATHS(".cache/m")), 3);
	cr_assert_eq(measure(PATHS(".cache")), 3);
}

Test(scan, what_cannot_be_staged_is_named)
{
	write_link("up/sub/again", "..");
	write_link("ring/a", "a");
	write_link("dangling/weights", "../blobs/gone");
	write_link("device/weights", "/dev/null");
	write_text("lfs/weights", "version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\n");
	write_text("empty/.git/HEAD", "ref");
	cr_assert(mkdir("pipe", 0700) == 0 && mkfifo("pipe/weights", 0600) == 0);

	assert_refused(PATHS("up"), "up/sub/again is a symlink loop");
	assert_refused(PATHS("ring"), "ring/a is a symlink loop");
	assert_refused(PATHS("ring/a"), "ring/a is a symlink loop");
	assert_refused(PATHS("dangling"), "dangling/weights is a dangling symlink");
	assert_refused(PATHS("dangling/weights"), "dangling/weights is a dangling symlink");
	assert_refused(PATHS("device"), "device/weights is a FIFO, socket or device");
	assert_refused(PATHS("pipe"), "pipe/weights is a FIFO");
	assert_refused(PATHS("lfs"), "lfs/weights is a Git LFS pointer");
	assert_refused(PATHS("empty"), "empty is empty");
	assert_refused(PATHS("absent"), "absent does not exist");
	assert_refused(PATHS(""), "is empty");
	assert_refused(&(struct checkpoint_paths){0}, "1 to 4096 paths");
}

Test(scan, an_unreadable_file_or_directory_is_named)
{
	uid_t user = geteuid();

	/* Nothing is unreadable to root. */
	if (user == 0 && (chmod(".", 0777) != 0 || seteuid(65534) != 0))
		cr_skip_test("cannot give up root");
	write_text("a/weights", "x");
	write_text("b/sub/weights", "x");
	cr_assert(chmod("a/weights", 0) == 0 && chmod("b/sub", 0) == 0);

	assert_refused(PATHS("a"), "cannot read a/weights: Permission denied");
	assert_refused(PATHS("b"), "cannot read b/sub: Permission denied");
	cr_assert(chmod("b/sub", 0700) == 0 && seteuid(user) == 0);
}

Test(scan, roots_confine_every_path_after_its_links_are_resolved)
{
	write_sparse("models/good/weights", 5);
	write_sparse("models-private/secret", 9);
	write_link("models/file/leak", "../../models-private/secret");
	write_link("models/tree/leak", "../../models-private");
	write_link("root link", "models");

	cr_assert_eq(measure(under(PATHS("models/good"), "absent:: root link/ ")), 5);
	cr_assert_eq(measure(under(PATHS("models/file"), "models:models-private")), 9);
	cr_assert_eq(measure(under(PATHS("models/file"), "/")), 9);
	assert_refused(under(PATHS("models/file"), "models"), "models/file/leak -> ");
	assert_refused(under(PATHS("models/tree"), "models"), "models/tree/leak -> ");
	assert_refused(under(PATHS("models-private/secret"), "models"), "outside the model roots");
	assert_refused(under(PATHS("../models-private"), "models"), "outside the model roots");
	assert_refused(under(PATHS("models/good"), "absent"), "outside the model roots (absent)");
}

Test(scan, a_relative_path_is_looked_for_under_the_roots)
{
	write_sparse("first/other", 1);
	write_sparse("second/weights", 5);
	write_sparse("weights", 9);

	cr_assert_eq(measure(under(PATHS("weights"), "first:second")), 5);
}

Test(scan, depth_is_limited_to_what_a_manifest_takes)
{
	char path[128] = "";

	for (size_t i = 0; i < CHECKPOINT_MAX_DEPTH; i++)
		memcpy(path + 2 * i, "d/f", 4);
	write_text(path, "x");
	source_close(must_open(PATHS("d")));

	memcpy(strrchr(path, 'f'), "d/f", 4);
	write_text(path, "x");
	assert_refused(PATHS("d"), "limit of 32 levels");
}

Test(scan, links_that_multiply_files_end_at_the_limit)
{
	for (int i = 0; i < 182; i++) {
		char *file = xformat("files/%d", i);
		char *link = xformat("model/%d", i);

		write_text(file, "");
		write_link(link, "../files");
		free(file);
		free(link);
	}
	assert_refused(PATHS("model"), "limit of 32768 files");
}
