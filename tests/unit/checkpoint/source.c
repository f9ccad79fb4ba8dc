#include "base/file.h"
#include "base/text.h"
#include "files.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

SCRATCH_SUITE(source);

static struct digest revision_of(const char *path)
{
	struct source *source = must_open(PATHS(path));
	struct digest revision = *source_revision(source);

	source_close(source);
	return revision;
}

static bool has_revision(const char *path, struct digest expected)
{
	return digest_matches(&expected, revision_of(path).bytes, DIGEST_SIZE);
}

Test(source, the_manifest_has_the_documented_bytes_and_the_revision_is_their_digest)
{
	size_t size;

	write_text("m", "abc");
	struct source *source = must_open(PATHS("m"));
	const void *manifest = source_manifest(source, &size);
	char *hex = text_hex(manifest, size);

	cr_assert_str_eq(hex, "01"
	                      "0880808002"
	                      "1229"
	                      "0a03302f6d"
	                      "1003"
	                      "1a20"
	                      "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	                      "1a03302f6d");
	cr_assert(digest_matches(source_revision(source), digest_of(manifest, size).bytes,
	                         DIGEST_SIZE));
	free(hex);
	source_close(source);
}

Test(source, the_revision_follows_names_and_bytes_alone)
{
	write_text("here/a", "1");
	write_text("here/b", "2");
	write_sparse("here/zeros", 3);
	write_text("far/away/zeros", "");
	int fd = open("far/away/zeros", O_WRONLY);
	cr_assert_eq(write(fd, "\0\0\0", 3), 3);
	close(fd);
	write_text("far/blob", "2");
	write_link("far/away/b", "../blob");
	write_text("far/away/a", "1");
	cr_assert_eq(utimensat(AT_FDCWD, "here/a", (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
	struct digest revision = revision_of("here");

	cr_assert(has_revision("far/away/", revision));
	write_text("far/away/a", "3");
	cr_assert_not(has_revision("far/away", revision));
	cr_assert_eq(rename("here/a", "here/A"), 0);
	cr_assert_not(has_revision("here", revision));
}

Test(source, chunks_are_numbered_through_the_files)
{
	struct error error;
	size_t size;

	write_sparse("m/a", CHUNK_BYTES + 4);
	overwrite("m/a", CHUNK_BYTES, "tail");
	write_text("m/b", "");
	write_text("m/c", "last");
	struct source *source = must_open(PATHS("m"));
	for (uint64_t i = 1; i <= 2; i++) {
		char *data = source_read_chunk(source, i, &size, &error);

		cr_assert(data && size == 4 && memcmp(data, i == 1 ? "tail" : "last", 4) == 0);
		free(data);
	}
	cr_assert_null(source_read_chunk(source, 3, &size, &error));
	cr_assert_null(source_read_chunk(source, UINT64_MAX, &size, &error));
	assert_mentions(error.message, "there is no chunk");
	source_close(source);
}

Test(source, a_cached_file_is_not_read_and_still_counts_as_progress)
{
	struct hash_progress progress = {0};
	struct error error;

	write_noise("m/a", 2 * CHUNK_BYTES + 1, 1);
	write_noise("m/b", 2 * MIB, 2);
	struct digest revision = revision_of("m");
	uint64_t before = bytes_read();
	cr_assert(has_revision("m", revision));
	cr_assert_lt(bytes_read() - before, MIB);

	overwrite("m/b", 0, "new");
	source_close(source_open(PATHS("m"), "hashes", &progress, &error));
	cr_assert_geq(bytes_read() - before, 2 * MIB);
	cr_assert_lt(bytes_read() - before, 3 * MIB);
	cr_assert(progress.hashed == 10 * MIB + 1 && progress.total == 10 * MIB + 1);
}

Test(source, a_rewrite_that_keeps_size_and_mtime_is_not_served_from_the_cache)
{
	write_noise("m", MIB, 1);
	for (char text[] = "a"; text[0] < 'k'; text[0]++) {
		struct digest revision = revision_of("m");

		overwrite_quietly("m", 0, text);
		cr_assert_not(has_revision("m", revision));
	}
}

Test(source, a_damaged_or_unwritable_cache_only_costs_time)
{
	glob_t entries;

	write_noise("m", MIB, 1);
	struct digest revision = revision_of("m");
	cr_assert_eq(glob("hashes/*", 0, NULL, &entries), 0);
	overwrite(entries.gl_pathv[0], 90, "junk");
	globfree(&entries);
	cr_assert(has_revision("m", revision));

	directory_remove("hashes");
	write_text("hashes", "not a directory");
	cr_assert(has_revision("m", revision));
}

Test(source, cache_entries_that_lie_unused_are_removed)
{
	write_text("m", "x");
	write_text("hashes/1-1.chunks", "x");
	write_text("hashes/1-2.chunks", "x");
	utimensat(AT_FDCWD, "hashes/1-1.chunks", (struct timespec[]){{1, 0}, {1, 0}}, 0);
	revision_of("m");

	cr_assert(access("hashes/1-1.chunks", F_OK) != 0 && access("hashes/1-2.chunks", F_OK) == 0);
}

Test(source, holes_are_not_read_up_to_the_size_limit)
{
	struct hash_progress progress = {0};
	struct error error;

	write_sparse("m", CHECKPOINT_MAX_BYTES);
	overwrite("m", 600 * GIB, "island");
	uint64_t before = bytes_read();
	struct source *source = source_open(PATHS("m"), "hashes", &progress, &error);
	cr_assert(source, "%s", error.message);
	cr_assert_lt(bytes_read() - before, 3 * CHUNK_BYTES);
	cr_assert_eq(progress.hashed, CHECKPOINT_MAX_BYTES);
	source_close(source);

	write_sparse("m", CHECKPOINT_MAX_BYTES + 1);
	cr_assert_null(source_open(PATHS("m"), "hashes", NULL, &error));
	assert_mentions(error.message, "limit of 6 TiB");
}

Test(source, a_thousand_files_need_few_descriptors)
{
	for (int i = 0; i < 1000; i++) {
		char *path = xformat("m/%d", i);

		write_text(path, "x");
		free(path);
	}
	cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}), 0);
	struct source *source = must_open(PATHS("m"));
	cr_assert_eq(source_bytes(source), 1000);
	source_close(source);
}

Test(source, cancelled_hashing_reads_nothing_more)
{
	struct hash_progress progress = {.cancel = true};
	struct error error;

	write_noise("m", CHUNK_BYTES, 1);
	cr_assert_null(source_open(PATHS("m"), "hashes", &progress, &error));
	assert_mentions(error.message, "cancelled");
	cr_assert_eq(progress.hashed, 0);
}

static void *keep_appending(void *stop)
{
	FILE *file = fopen("m/growing", "a");

	for (; !*(atomic_bool *)stop; sched_yield()) {
		fputc('x', file);
		fflush(file);
	}
	fclose(file);
	return NULL;
}

Test(source, a_file_that_is_still_being_written_is_named)
{
	atomic_bool stop = false;
	struct error error = {""};
	pthread_t writer;

	write_text("m/growing", "x");
	pthread_create(&writer, NULL, keep_appending, &stop);
	/* A round succeeds if the writer happens not to run during it. */
	for (int round = 0; round < 2000 && !*error.message; round++)
		source_close(source_open(PATHS("m"), "hashes", NULL, &error));
	stop = true;
	pthread_join(writer, NULL);
	assert_mentions(error.message, "m/growing changed");
}

static void assert_read_refused(struct source *source, uint64_t chunk, const char *cause)
{
	struct error error;
	size_t size;

	cr_assert_null(source_read_chunk(source, chunk, &size, &error));
	assert_mentions(error.message, cause);
}

Test(source, a_changed_file_is_refused_but_a_new_mode_is_no_change)
{
	const char *const paths[] = {"m/0", "m/1", "m/2", "m/3", "m/4", "new"};
	struct error error;
	size_t size;

	for (size_t i = 0; i < COUNT_OF(paths); i++)
		write_text(paths[i], "weights");
	struct source *source = must_open(PATHS("m"));
	overwrite_quietly("m/0", 0, "W");
	cr_assert(truncate("m/1", 2) == 0 && unlink("m/2") == 0 && rename("new", "m/3") == 0 &&
	          chmod("m/4", 0644) == 0);

	assert_read_refused(source, 0, "m/0 changed");
	assert_read_refused(source, 1, "m/1 changed");
	assert_read_refused(source, 2, "cannot read m/2");
	assert_read_refused(source, 3, "m/3 changed");
	void *data = source_read_chunk(source, 4, &size, &error);
	cr_assert(data, "%s", error.message);
	free(data);
	source_close(source);
}
