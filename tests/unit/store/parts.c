/* Properties of the arena and of the names of files. */
#include "rig.h"
#include "store/arena.h"
#include "store/disk/record.h"

#include <criterion/criterion.h>

#define ARENA_PAGES 16411 /* not a whole number of groups */
#define PIECES 400

struct arena_piece {
	struct iovec *runs;
	size_t count, size;
};

static void mark_pages(const struct arena_piece *piece, const uint8_t *base, bool *taken,
                       bool value)
{
	size_t total = 0;

	for (const struct iovec *run = piece->runs; run < piece->runs + piece->count; run++) {
		size_t first = (size_t)((uint8_t *)run->iov_base - base) / PAGE;

		for (size_t i = 0; i < arena_footprint(run->iov_len) / PAGE; i++) {
			if (first + i >= ARENA_PAGES || taken[first + i] == value)
				cr_assert_fail("page %zu was given out twice or does not exist",
				               first + i);
			taken[first + i] = value;
		}
		total += run->iov_len;
	}
	if (total != piece->size)
		cr_assert_fail("runs of %zu bytes for a payload of %zu", total, piece->size);
}

Test(arena, churn_never_overlaps_keeps_runs_long_and_frees_into_one_run)
{
	static struct arena_piece pieces[PIECES];
	static bool taken[ARENA_PAGES];
	struct error error;
	struct arena *arena = arena_create(ARENA_PAGES * PAGE, &error);
	size_t whole = ARENA_PAGES * PAGE;
	size_t count;
	struct iovec *first = arena_take(arena, whole, &count);
	struct iovec all = *first;
	size_t used = 0;
	size_t large_bytes = 0;
	size_t large_runs = 0;
	uint64_t seed = 5;

	arena_give(arena, first, 1);
	free(first);
	for (int step = 0; step < 20000 + PIECES; step++) {
		struct arena_piece *piece = &pieces[step < PIECES ? rig_random(&seed, PIECES)
		                                                  : (uint32_t)step % PIECES];
		size_t size = rig_random(&seed, 8) ? rig_random(&seed, 20000)
		                                   : MIB + rig_random(&seed, MIB);

		if (piece->runs) {
			mark_pages(piece, all.iov_base, taken, false);
			arena_give(arena, piece->runs, piece->count);
			used -= arena_footprint(piece->size);
			free(piece->runs);
			piece->runs = NULL;
		}
		if (step >= 20000 || used + arena_footprint(size) > whole)
			continue;

		struct iovec *runs = arena_take(arena, size, &count);

		*piece = (struct arena_piece){runs, count, size};
		mark_pages(piece, all.iov_base, taken, true);
		used += arena_footprint(size);
		large_bytes += size >= MIB ? size : 0;
		large_runs += size >= MIB ? count : 0;
	}
	cr_assert_gt(large_bytes / large_runs, 128 * KIB, "%zu a run", large_bytes / large_runs);
	free(arena_take(arena, whole, &count));
	cr_assert_eq(count, 1);
	arena_destroy(arena);
}

static struct block_record random_record(uint64_t *seed)
{
	struct block_record record;

	for (size_t i = 0; i < sizeof(record); i++)
		((uint8_t *)&record)[i] = rig_random(seed, 256);
	record.size %= KVY_MAX_BLOCK_BYTES + 1;
	record.durable = rig_random(seed, 2);
	return record;
}

static bool parse(const char *path, struct block_record *record)
{
	char *folder = xstrdup(path);
	char *slash = strchr(folder, '/');

	if (slash)
		*slash = '\0';

	bool parsed = slash && record_parse_folder(folder, &record->owner) &&
	              record_parse_file(slash + 1, record);

	free(folder);
	return parsed;
}

Test(record, a_path_round_trips_and_a_changed_one_is_refused_or_names_another_block)
{
	uint64_t seed = 3;

	for (int i = 0; i < 3000; i++) {
		struct block_record record = random_record(&seed);
		struct record_path path = record_path(&record);
		size_t length = strlen(path.text);
		size_t at = 1 + rig_random(&seed, length - 1);
		char *cut = xformat("%.*s", (int)at, path.text);
		char *doubled = xformat("%s%s", cut, path.text + at - 1);
		char *rotated = xformat("%s%s", path.text + at, cut);
		struct block_record parsed;

		cr_assert(parse(path.text, &parsed) &&
		          memcmp(&parsed, &record, offsetof(struct block_record, durable) + 1) ==
		                  0 &&
		          !parse(cut, &parsed) && !parse(doubled, &parsed) &&
		          !parse(rotated, &parsed));
		path.text[at] = (char)rig_random(&seed, 256);
		if (parse(path.text, &parsed))
			cr_assert_str_eq(record_path(&parsed).text, path.text);
		free(cut);
		free(doubled);
		free(rotated);
	}
}

Test(record, version_1_is_as_documented)
{
	struct block_record record = {{{0xa0}, 2}, {{{0xb0}}, {{0xc0}}}, {{0xd0}}, 3, 14, 5, true};
	const uint8_t expected[144] = {
		'K',      'V',      'Y',         'B',         1,           [8] = 14,    [12] = 5,
		[16] = 3, [24] = 2, [32] = 0xa0, [48] = 0xb0, [80] = 0xc0, [112] = 0xd0};
	char *path = xformat("v1-a0%030d-%016d/b0%062d-c0%062d-d0%062d-%016d-0000000e-%08d.durable",
	                     0, 2, 0, 0, 0, 3, 5);
	uint8_t header[sizeof(expected)];

	cr_assert_eq(record_shape(record.size).header, sizeof(expected));
	record_write_header(&record, header);
	cr_assert_arr_eq(header, expected, sizeof(expected));
	cr_assert_str_eq(record_path(&record).text, path);
	free(path);
}
