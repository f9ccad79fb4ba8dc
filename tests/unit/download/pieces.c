#include "download/pieces.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <unistd.h>

#define BOOT_OFFSET 16

static char path[] = "/tmp/kvyard-pieces-XXXXXX";
static int fd;

/* Two pieces, with 100 bytes synced and 20 more written. */
static void start(void)
{
	struct piece_counts pieces;
	struct error error;

	fd = mkstemp(path);
	cr_assert(pieces_open(&pieces, path, 2, &error));
	pieces.bytes[0] = 100;
	cr_assert(pieces_note(&pieces, 0) && pieces_commit(&pieces));
	pieces.bytes[1] = 20;
	cr_assert(pieces_note(&pieces, 1));
	pieces_close(&pieces);
}

static void finish(void)
{
	close(fd);
	unlink(path);
}

TestSuite(pieces, .init = start, .fini = finish);

Test(pieces, a_kill_keeps_what_was_written_and_a_reboot_what_was_synced)
{
	struct piece_counts pieces;
	struct error error;

	cr_assert_eq(pieces_peek(path, 2), 120);
	cr_assert_eq(pwrite(fd, "?", 1, BOOT_OFFSET), 1);
	cr_assert(pieces_open(&pieces, path, 2, &error));
	pieces_close(&pieces);
	cr_assert_eq(pieces_peek(path, 2), 100);
}

Test(pieces, another_version_or_length_counts_nothing)
{
	cr_assert_eq(pieces_peek(path, 1), 0);
	cr_assert_eq(pwrite(fd, "\2", 1, 0), 1);
	cr_assert_eq(pieces_peek(path, 2), 0);
}
